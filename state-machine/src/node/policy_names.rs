//! A job's placement policy as PRRTE tells it to the ranks.

use placement::{Mapping, Object, Policy, RankBy, Share, Topology};
use pmix_server::PolicyNames;

fn name(object: Object) -> &'static str {
    match object {
        Object::Package => "PACKAGE",
        Object::Numa => "NUMA",
        Object::L3Cache => "L3CACHE",
        Object::L2Cache => "L2CACHE",
        Object::L1Cache => "L1CACHE",
        Object::Core => "CORE",
        Object::HwThread => "HWTHREAD",
    }
}

pub fn of(policy: &Policy, share: &Share, topology: &Topology) -> PolicyNames {
    let cpu = match policy.hwthreads {
        Some(true) => Object::HwThread,
        _ => Object::Core,
    };
    let bound_to = policy.bind_to.and_then(|bind| bind.object);
    let mapping = (policy.mapping).unwrap_or(Mapping::Object(bound_to.unwrap_or(cpu)));
    let (mapped_to, ranking) = match mapping {
        Mapping::Object(object) if policy.span => (Some(object), "SPAN"),
        Mapping::Object(object) => (Some(object), "FILL"),
        Mapping::Node => (None, "NODE"),
        _ => (None, "SLOT"),
    };
    // Unless the policy says, it is the object whose cpus the node's first rank got.
    let binding = share.ranks.first().and_then(|rank| {
        let cpus = rank.cpus.as_ref()?;
        let mut likely = mapped_to
            .into_iter()
            .chain([cpu, Object::Numa])
            .chain(Object::ALL);
        let fitting = likely.find(|&object| topology.objects(object).contains(cpus));
        bound_to.or(fitting).or(Some(cpu))
    });
    PolicyNames {
        mapping: mapping_name(policy, mapping),
        ranking: policy.rank_by.map_or(ranking, |rank_by| match rank_by {
            RankBy::Slot => "SLOT",
            RankBy::Node => "NODE",
            RankBy::Span | RankBy::Object { span: true, .. } => "SPAN",
            RankBy::Fill | RankBy::Object { .. } => "FILL",
        }),
        binding: binding.map_or("NONE", name),
    }
}

fn mapping_name(policy: &Policy, mapping: Mapping) -> String {
    let start = match mapping {
        _ if policy.rankfile.is_some() => "BYUSER".into(),
        Mapping::Rankfile => "BYUSER".into(),
        Mapping::Slot => "BYSLOT".into(),
        Mapping::Node => "BYNODE".into(),
        Mapping::Object(object) => format!("BY{}", name(object)),
        Mapping::PerResource { .. } | Mapping::PerHost(_) => "PPR".into(),
        Mapping::Sequential => "SEQUENTIAL".into(),
    };
    let oversubscribes = policy.oversubscribe == Some(true);
    let qualifiers = [
        (policy.no_local, "NO_USE_LOCAL"),
        (oversubscribes, "OVERSUBSCRIBE"),
        (!oversubscribes, "NOOVERSUBSCRIBE"),
        (policy.span, "SPAN"),
        (policy.ordered, "ORDERED"),
    ];
    let words = Vec::from_iter(qualifiers.iter().filter(|it| it.0).map(|it| it.1));
    format!("{start}:{}", words.join(","))
}
