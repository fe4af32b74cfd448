//! What must hold for any input. The seed is fixed, so a failure repeats.

use std::sync::Arc;

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use rankrun_placement::*;

use crate::support::*;

/// Text made of the pieces that the parsers look for.
fn soup() -> impl Strategy<Value = String> {
    let pieces = "a|n1|0|7|65535|99999999999|-|,|:|::|;|=|[|]|@|^|+n|+e|*|#|.| |\n|\r|é|\u{feff}|slots|max_slots|\
                  port|user|rank 0=a |slot=|ppr|core|pe|pe-list|file|span|(x|)";
    vec(select(Vec::from_iter(pieces.split('|'))), 0..9).prop_map(|pieces| pieces.concat())
}

fn program() -> impl Strategy<Value = String> {
    let one_of = |choices: &'static str| select(Vec::from_iter(choices.split('|')));
    let options = [
        one_of("|-n 1|-n 2|-n 3|-n 5|-n 11"),
        one_of("|||-H b,a|-H c:2|-H ^a|-hosts a,c|-H +e:1"),
        one_of(
            "|||--byslot|--bynode|--map-by package|--map-by numa:span|--map-by hwthread|-N 2|--npersocket 2|-ppn 2|--map-by seq",
        ),
        one_of(
            "|||--bind-to none|--bind-to core|--bind-to numa|--bind-to core:2|--bind-to core:overload-allowed|--threads 2",
        ),
        one_of("||--rank-by node|--rank-by span|--rank-by core"),
        one_of(
            "||||--cpus-per-proc 2|--cpu-set 0,1|--gpus-per-proc 1|--oversubscribe|--use-hwthread-cpus",
        ),
    ];
    options.prop_map(|options| options.join(" "))
}

fn job() -> impl Strategy<Value = String> {
    vec(program(), 1..3).prop_map(|programs| programs.join(" : "))
}

fn mixed_cluster() -> Vec<Node> {
    let mut nodes = cluster("a slots=4\nb slots=6 max_slots=8\nc slots=3", "core:2 pu:1");
    nodes[1].topology = topology(EIGHT, &["4-7", "0-3", "0-3"]);
    nodes[2].topology = topology(THREADED, &["4-7"]);
    nodes
}

fn bound_cpus(share: &Share) -> CpuSet {
    share
        .ranks
        .iter()
        .filter_map(|rank| rank.cpus.as_ref())
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_refused_or_gives_harmless_host_names(text in soup()) {
        let selections = [HostSelection::from_list(&text), HostSelection::from_file("hosts", &text)];
        let hosts = selections.iter().flatten().flat_map(HostSelection::hosts);
        for host in hosts.chain(Rankfile::parse("ranks", &text).iter().flat_map(Rankfile::hosts)) {
            for name in host.user.iter().chain([&host.name]) {
                prop_assert!(!name.is_empty() && !name.starts_with('-'));
                prop_assert!(name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-:".contains(letter)));
            }
        }
    }

    #[test]
    fn any_word_is_read_or_refused_with_a_reason(text in soup()) {
        let errors = [text.parse::<MapBy>().err(), text.parse::<RankBy>().err(), text.parse::<BindTo>().err(), text.parse::<DefaultSlots>().err()];
        for error in errors.into_iter().flatten() {
            prop_assert!(error.to_string().contains('"'), "{error} quotes no word");
        }
    }

    #[test]
    fn a_range_keeps_its_padding(first in 0u32..120, more in 0u32..20, width in 1usize..5) {
        let list = HostSelection::from_list(&format!("n[{first:0width$}-{:0width$}]", first + more)).unwrap();
        let expected = (first..=first + more).map(|number| format!("n{number:0width$}"));
        prop_assert!(list.hosts().into_iter().map(|host| host.name).eq(expected));
    }

    #[test]
    fn cpu_sets_behave_as_sets_and_survive_text(a in btree_set(0u32..200, 0..20), b in btree_set(0u32..200, 0..20)) {
        let set = |cpus: std::collections::BTreeSet<u32>| CpuSet::from_iter(cpus);
        let (x, y) = (set(a.clone()), set(b.clone()));
        prop_assert!(x.iter().eq(a.iter().copied()));
        prop_assert_eq!(x.to_string().parse(), Ok(x.clone()));
        prop_assert_eq!([x.union(&y), x.intersection(&y), x.difference(&y)], [&a | &b, &a & &b, &a - &b].map(set));
        prop_assert_eq!((x.is_subset(&y), x.intersects(&y)), (a.is_subset(&b), !a.is_disjoint(&b)));
    }

    #[test]
    fn a_garbled_topology_from_a_peer_still_binds_within_its_cpus(levels in vec(vec(vec(0u64..300, 0..3), 0..4), 7), job in job()) {
        let topology: Topology = serde_json::from_value(serde_json::json!({"levels": levels, "gpus": []})).unwrap();
        prop_assert_eq!(&serde_json::from_str::<Topology>(&serde_json::to_string(&topology).unwrap()).unwrap(), &topology);
        let nodes = nodes(HostSelection::from_list("a:*,b:4,c:2").unwrap().hosts(), &Arc::new(topology));
        for (node, share) in map(&requests(&job), &nodes).iter().flat_map(|map| &map.shares) {
            prop_assert!(bound_cpus(share).is_subset(nodes[*node].topology.cpus()));
        }
    }

    #[test]
    fn ranks_land_only_on_wanted_hosts(job in prop_oneof![program(), job()]) {
        let nodes = mixed_cluster();
        if let Ok(map) = map(&requests(&job), &nodes) {
            let wanted = wanted(&requests(&job), &Vec::from_iter(nodes.iter().map(|node| node.host.clone()))).unwrap();
            prop_assert!(map.shares.iter().all(|(node, _)| wanted.contains(node)));
        }
    }

    #[test]
    fn jobs_at_once_share_nothing_unless_allowed(jobs in vec(job(), 1..8)) {
        let mut nodes = mixed_cluster();
        let mut running: Vec<(usize, Share)> = Vec::new();
        for job in jobs {
            let map = match map(&requests(&job), &nodes) {
                Ok(map) => map,
                Err(error) => {
                    prop_assert_eq!(error.is_busy(), map(&requests(&job), &mixed_cluster()).is_ok());
                    continue;
                }
            };
            show(&map, &nodes);
            let may_share = job.contains("over");
            let may_exceed = may_share || job.contains("-hosts") || job.contains("-ppn");
            for (node, share) in &map.shares {
                prop_assert!(share.ranks.iter().all(|rank| rank.cpus.as_ref().is_none_or(|cpus| !cpus.is_empty())));
                let gpus = Vec::from_iter(share.ranks.iter().flat_map(|rank| &rank.gpus));
                for (_, other) in running.iter().filter(|(other, _)| other == node && !may_share) {
                    prop_assert!(!bound_cpus(share).intersects(&bound_cpus(other)), "{job}");
                    prop_assert!(!other.ranks.iter().flat_map(|rank| &rank.gpus).any(|gpu| gpus.contains(&gpu)));
                }
                let node = &mut nodes[*node];
                node.used.take(share);
                prop_assert!(may_exceed || node.used.slots() <= node.slots());
                prop_assert!(node.used.slots() <= node.host.max_slots.unwrap_or(u32::MAX));
            }
            running.extend(map.shares);
        }
        running.iter().for_each(|(node, share)| nodes[*node].used.give_back(share));
        prop_assert!(nodes.iter().all(|node| node.used == Usage::default()));
    }
}
