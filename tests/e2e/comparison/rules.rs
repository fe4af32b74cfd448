//! The deliberate differences. A rule accounts only for the fields that its row speaks of, and only
//! where the case has the row's cause.

use super::Launcher::{self, Hydra4, Hydra5, Intel, OpenMpi4, OpenMpi5};
use super::pair::Pair;

pub struct Rule {
    /// The first cell of its row in docs/migrating.md or docs/placement.md.
    pub row: &'static str,
    pub launchers: &'static [Launcher],
    /// Whether it accounts for a difference in this field, or in `status` or `size`.
    pub explains: fn(&Pair, &str) -> bool,
}

const OPEN_MPI: &[Launcher] = &[OpenMpi4, OpenMpi5];
const HYDRA: &[Launcher] = &[Hydra4, Hydra5];
const HYDRA_AND_INTEL: &[Launcher] = &[Hydra4, Hydra5, Intel];
const ALL: &[Launcher] = &[OpenMpi4, OpenMpi5, Hydra4, Hydra5, Intel];

const fn rule(
    row: &'static str,
    launchers: &'static [Launcher],
    explains: fn(&Pair, &str) -> bool,
) -> Rule {
    Rule {
        row,
        launchers,
        explains,
    }
}

fn is_cpus(field: &str) -> bool {
    field == "cpus" || field.starts_with("I_MPI_PIN_")
}

fn is_local_number(field: &str) -> bool {
    field.contains("LOCAL") || field.ends_with("NODE_RANK")
}

/// A rank's host, and all that follows from it.
fn is_place(field: &str) -> bool {
    field == "host" || is_cpus(field) || is_local_number(field)
}

fn is_users(field: &str) -> bool {
    field.starts_with("USER_") || field == "OMP_NUM_THREADS"
}

pub const RULES: &[Rule] = &[
    rule("Environment on other hosts", OPEN_MPI, |it, field| {
        field == "USER_KEPT" && it.only_adds(field)
    }),
    rule("`-x`", OPEN_MPI, |it, field| {
        let is_given = it.has_programs() && it.has(&format!("-x {field}"));
        let stays_on_its_line = it.has("--app")
            && it
                .differing(field)
                .all(|rank| !it.ours.ranks[rank].contains_key(field));
        is_users(field) && is_given && (it.only_adds(field) || stays_on_its_line)
    }),
    rule("`OMP_NUM_THREADS` above 1", ALL, |it, field| {
        is_cpus(field)
            && it.binding().is_none()
            && !it.has("I_MPI_PIN_DOMAIN")
            && it.makes_room_for_threads()
    }),
    rule("The universe size", OPEN_MPI, |it, field| {
        let is_selected = it.has(">hosts") && it.has(" -H ");
        field == "OMPI_UNIVERSE_SIZE" && (is_selected || it.counts_launching_host(field))
    }),
    rule("Local ranks", OPEN_MPI, |it, field| {
        is_local_number(field) && it.is_reordered_on_each_host(field)
    }),
    // Open MPI
    rule(
        "More ranks than cores, within the slots",
        OPEN_MPI,
        |it, field| it.is_refused_for_cpus(field) && it.binding().is_none(),
    ),
    rule(
        "More ranks than cpus with `--oversubscribe`, and a binding",
        OPEN_MPI,
        |it, field| {
            let is_shared = field == "cpus" && it.ours.repeats(field) && it.is_unbound(it.real);
            it.has("oversubscribe")
                && (it.binding().is_some() || it.has("PE="))
                && (it.is_refused_for_cpus(field) || is_shared)
        },
    ),
    rule(
        "`--map-by node` over uneven slots",
        &[OpenMpi5],
        |it, field| it.is_refused(field, "failed to map") && it.mapping().starts_with("node"),
    ),
    rule("`--bind-to hwthread` alone", &[OpenMpi5], |it, field| {
        it.is_refused_for_cpus(field) && it.binding() == Some("hwthread")
    }),
    rule(
        "A binding wider than the mapping",
        &[OpenMpi5],
        |it, field| it.is_refused(field, "binding can only be done to the mapped object"),
    ),
    rule(
        "`--rank-by` an object; `fill` or `span` with `slot` or `node`",
        &[OpenMpi5],
        |it, field| it.is_refused(field, "When ranking by FILL or by SPAN"),
    ),
    rule(
        "A mapping by object, oversubscribed",
        &[OpenMpi5],
        |it, field| {
            let is_heaped = is_place(field) && it.real.hosts() == 1 && it.ours.hosts() > 1;
            let is_beyond = field == "size" && !it.has(" -n") && it.has("PE=");
            it.has("oversubscribe")
                && (is_heaped || is_beyond || it.is_refused(field, "Out of resource"))
        },
    ),
    rule(
        "Several programs with `--map-by node`",
        OPEN_MPI,
        |it, field| {
            is_place(field)
                && it.has_programs()
                && it.mapping().starts_with("node")
                && it.moves_only_later_programs()
        },
    ),
    rule(
        "`ppr:N:OBJECT` with a smaller `-n`",
        &[OpenMpi5],
        |it, field| {
            field == "size"
                && it.mapping().starts_with("ppr")
                && it.has(" -n")
                && (it.real.ranks.is_empty() || it.real.ranks.len() > it.ours.ranks.len())
        },
    ),
    rule(
        "Several programs, oversubscribed or with `:SPAN`",
        OPEN_MPI,
        |it, field| {
            is_place(field)
                && (it.has("oversubscribe") || it.mapping().ends_with(":span"))
                && it.moves_only_later_programs()
        },
    ),
    rule(
        "Several programs with `ppr` or `-N`",
        OPEN_MPI,
        |it, field| {
            let is_later = is_place(field) && it.moves_only_later_programs();
            it.has_programs()
                && it.mapping().starts_with("ppr")
                && (is_later || it.we_refuse(field, "ranks per node or object"))
        },
    ),
    rule("`PE=n` with `--bind-to none`", &[OpenMpi5], |it, field| {
        it.is_refused(field, "PE=") && it.binding() == Some("none")
    }),
    rule(
        "A default binding beside `PE=n`, or the reverse",
        OPEN_MPI,
        |it, field| {
            let is_refused = it.is_refused(field, "\"PE=N\"")
                || it.is_refused(field, "conflicting binding policy");
            let is_overruled = field == "cpus" && it.has("binding_policy='none'");
            it.has("PE=") && it.has("_policy=") && (is_refused || is_overruled)
        },
    ),
    rule(
        "`PE=n` without `-n`, or on more slots than its cpus fill",
        &[OpenMpi4],
        |it, field| it.is_refused_for_cpus(field) && it.has("PE="),
    ),
    rule("`ppr` beyond a host's slots", OPEN_MPI, |it, field| {
        it.is_refused(field, "not enough slots") && it.mapping().starts_with("ppr")
    }),
    rule(
        "Qualifiers, `ppr` or `socket` in the default mapping's variable",
        &[OpenMpi5],
        |it, field| {
            let is_plain = !it.mapping().contains(':') && it.mapping() != "socket";
            it.has("default_mapping_policy") && !is_plain && it.did_not_run(field)
        },
    ),
    rule(
        "`--oversubscribe` beside the default mapping's variable",
        &[OpenMpi5],
        |it, field| {
            let is_refused =
                it.is_refused(field, "not enough slots") || it.is_refused(field, "already filled");
            let is_bound = field == "cpus" && it.is_unbound(it.ours);
            it.has("default_mapping_policy")
                && it.has("--oversubscribe")
                && (is_refused || is_bound)
        },
    ),
    rule(
        "Several programs with `overload-allowed`",
        &[OpenMpi5],
        |it, field| {
            it.is_refused(field, "no available cpus")
                && it.has_programs()
                && it.has("overload-allowed")
        },
    ),
    rule("Hosts beside `--app`", &[OpenMpi4], |it, field| {
        let is_here = it.real.column("host").iter().all(|&host| host == "head");
        let is_moved = is_here && (is_place(field) || field == "OMPI_UNIVERSE_SIZE");
        it.has("--app") && it.has("node") && (is_moved || it.did_not_run(field))
    }),
    rule("A comment in an appfile", &[OpenMpi5], |it, field| {
        it.has("'# generated\\n-n") && it.did_not_run(field)
    }),
    // Open MPI 4.1 alone
    rule("The launching host in a list", &[OpenMpi4], |it, field| {
        is_place(field)
            && it.real.column("host")[0] == "head"
            && it.ours.column("host")[0] != "head"
            && it.has("head")
    }),
    rule("The order of a host's ranks", &[OpenMpi4], |it, field| {
        field == "cpus" && it.is_reordered_on_each_host(field)
    }),
    rule(
        "Several programs, mapped by an object",
        &[OpenMpi4],
        |it, field| {
            let is_later = it
                .differing(field)
                .all(|rank| it.ours.ranks[rank]["program"] == "b");
            field == "cpus"
                && is_later
                && ["socket", "numa", "l3cache"]
                    .iter()
                    .any(|word| it.mapping().starts_with(word))
        },
    ),
    rule(
        "No mapping, and more than two ranks",
        &[OpenMpi4],
        |it, field| {
            field == "cpus"
                && it.mapping().is_empty()
                && it.ours.ranks.len() > 2
                && it.binding() != Some("none")
        },
    ),
    rule(
        "`slot`, `node` or `-N`, bound to more than a core",
        &[OpenMpi4],
        |it, field| {
            let by_host = ["slot", "node"]
                .iter()
                .any(|word| it.mapping().ends_with(word));
            let is_wide = it.binding().map_or(it.ours.ranks.len() > 2, |to| {
                ["socket", "numa", "l3cache"].contains(&to)
            });
            field == "cpus" && by_host && is_wide
        },
    ),
    rule(
        "`ppr` on an object, with no binding",
        &[OpenMpi4],
        |it, field| {
            field == "cpus"
                && it.mapping().starts_with("ppr")
                && it.mapping().ends_with("socket")
                && it.binding().is_none()
        },
    ),
    rule(
        "Oversubscription allowed, with no binding",
        &[OpenMpi4],
        |it, field| {
            field == "cpus"
                && it.has("oversubscribe")
                && it.binding().is_none()
                && it.is_unbound(it.ours)
        },
    ),
    rule("`:SPAN`", &[OpenMpi4], |it, field| {
        is_place(field) && it.mapping().ends_with(":span")
    }),
    rule(
        "`--map-by node`, oversubscribed",
        &[OpenMpi4],
        |it, field| {
            is_place(field)
                && it.mapping().starts_with("node")
                && it.has("oversubscribe")
                && it.differing("host").next().is_some()
        },
    ),
    // Hydra and Intel's launcher
    rule(
        "A host that is listed twice, with others between",
        HYDRA_AND_INTEL,
        |it, field| {
            (is_local_number(field) || is_cpus(field)) && it.real.repeats("MPI_LOCALRANKID")
        },
    ),
    rule("`HYDRA_BINDING`", HYDRA, |it, field| {
        let is_here = |rank: usize| it.real.ranks[rank]["host"] == "head";
        field == "cpus" && it.has("HYDRA_BINDING") && it.differing(field).all(|rank| !is_here(rank))
    }),
    rule("`-wdir` of one program", &[Intel], |it, field| {
        field == "directory" && it.has_programs() && it.has("-wdir")
    }),
    rule("A count in `-f` or `-hosts`", &[Intel], |it, field| {
        let is_counted = ["head", "localhost", "node1", "node2", "node3"]
            .iter()
            .any(|host| it.has(&format!("{host}:")));
        let is_moved =
            field == "size" || (is_place(field) && it.differing("host").next().is_some());
        let has_per_host = ["-ppn", "-perhost", "rr ", "PERHOST"]
            .iter()
            .any(|text| it.has(text));
        is_counted
            && !it.has("-machine")
            && ((is_moved && !has_per_host) || it.is_refused(field, "Unable to run bstrap_proxy"))
    }),
    rule(
        "`I_MPI_PIN` variables beside `-genvlist`",
        &[Intel],
        |it, field| is_cpus(field) && it.has("-genvlist") && it.has("export I_MPI_PIN"),
    ),
    rule(
        "`spread` or `scatter` with a domain of `numa`, `socket` or `cache3`",
        &[Intel],
        |it, field| {
            let domain = it.value(&["I_MPI_PIN_DOMAIN='", "I_MPI_PIN_DOMAIN "]);
            let is_wide = matches!(domain, Some("numa" | "socket" | "cache3"));
            is_cpus(field)
                && is_wide
                && (it.has("spread") || it.has("scatter"))
                && it.real.widths().all(|width| width <= 2)
                && it.ours.widths().all(|width| width > 2)
        },
    ),
    rule(
        "A NUMA node with more ranks than cpus left",
        &[Intel],
        |it, field| {
            is_cpus(field)
                && it.has("EXCLUDE_LIST")
                && it.real.repeats("cpus")
                && !it.ours.repeats("cpus")
        },
    ),
    rule(
        "`-rr` beside `-machinefile` and `-configfile`",
        &[Intel],
        |it, field| {
            is_place(field) && it.has(" -rr ") && it.has("-machine") && it.has("-configfile")
        },
    ),
    rule("A rank exits with a status", &[Intel], |it, field| {
        field == "status"
            && (it.real.status, it.ours.status) == (255, 3)
            && !it.real.ranks.is_empty()
    }),
    rule(
        "`allcores` with no more ranks than packages",
        &[Intel],
        |it, field| {
            is_cpus(field)
                && it.has("I_MPI_PIN_PROCESSOR_LIST")
                && it.has("allcores")
                && it.real.widths().any(|width| width > 1)
                && it.ours.widths().all(|width| width == 1)
        },
    ),
];
