//! The components of Open MPI that disqualify themselves without their hardware.

use std::collections::BTreeMap;

use super::parameters::{Parameters, Selection, UnclearLine};
use super::{Decision, HARDWARE_IS_PRESENT, set_among};
use crate::OpenMpiSeries::{self, V4_1, V5_0};
use crate::parameter_file::Audience;
use crate::{Environment, Hardware, OpenMpi};

/// The components that probe through one library.
struct Stack {
    name: &'static str,
    /// Each with its framework, and the series in which it cannot win without hardware.
    components: &'static [(&'static str, &'static str, &'static [OpenMpiSeries])],
    could_use: fn(Hardware) -> bool,
    /// A parameter that names one of these is somebody's choice.
    words: &'static [&'static str],
    /// So is a variable that begins with one of these.
    variables: &'static [&'static str],
}

const BOTH: &[OpenMpiSeries] = &[V4_1, V5_0];

const LIBFABRIC: Stack = Stack {
    name: "libfabric",
    components: &[("mtl", "ofi", BOTH), ("btl", "ofi", BOTH)],
    could_use: |hardware| hardware.fabric,
    words: &["ofi", "usnic", "cm"],
    variables: &["FI_", "PSM3_"],
};

/// It asks libfabric for its own provider alone.
const USNIC: Stack = Stack {
    name: "usNIC",
    components: &[("btl", "usnic", BOTH)],
    could_use: |hardware| hardware.verbs,
    ..LIBFABRIC
};

const PSM: Stack = Stack {
    name: "PSM",
    components: &[("mtl", "psm", &[V4_1]), ("mtl", "psm2", BOTH)],
    could_use: |hardware| hardware.omni_path,
    words: &["psm", "psm2", "cm"],
    variables: &["PSM_", "PSM2_"],
};

const VERBS: Stack = Stack {
    name: "verbs",
    components: &[("btl", "openib", &[V4_1])],
    could_use: |hardware| hardware.verbs,
    words: &["openib"],
    variables: &[],
};

const UCX: Stack = Stack {
    name: "UCX",
    // In 4.1, osc/ucx needs no hardware, and serves windows that span nodes over TCP.
    components: &[("pml", "ucx", BOTH), ("osc", "ucx", &[V5_0])],
    // They ask for a transport of verbs, `cuda_ipc` or `rocm_ipc`.
    could_use: |hardware| hardware.verbs || hardware.gpu || hardware.amd_graphics,
    words: &["ucx", "uct", "ucc", "hcoll"],
    variables: &["UCX_", "UCC_"],
};

const UCT: Stack = Stack {
    name: "UCT",
    components: &[("btl", "uct", BOTH)],
    could_use: |hardware| hardware.verbs,
    ..UCX
};

/// Adds to the lists of excluded components, and returns whether the library may still call UCX.
pub fn exclude(
    library: &OpenMpi,
    environment: &Environment,
    hardware: Hardware,
    decision: &mut Decision,
) -> Result<bool, UnclearLine> {
    let parameters = Parameters::read(library, environment)?;
    let objection = |stack: &Stack| {
        if (stack.could_use)(hardware) {
            return Some(HARDWARE_IS_PRESENT.to_owned());
        }
        let needs_none = library.software_fabric && stack.name == LIBFABRIC.name;
        (needs_none.then(|| "it may have a provider that needs no hardware".to_owned()))
            .or_else(|| parameters.naming(stack.words))
            .or_else(|| set_among(environment, stack.variables))
    };
    let mut additions = BTreeMap::<_, Vec<_>>::new();
    for stack in [LIBFABRIC, USNIC, PSM, VERBS, UCX, UCT] {
        let components = stack
            .components
            .iter()
            .filter(|(framework, component, series)| {
                series.contains(&library.series)
                    && parameters.selection(framework).may_use(component)
            });
        match objection(&stack) {
            None => components.for_each(|&(framework, component, _)| {
                additions.entry(framework).or_default().push(component)
            }),
            Some(why) if components.count() > 0 => decision.kept.push((stack.name, why)),
            Some(_) => {}
        }
    }
    additions.retain(|&framework, components| {
        let Selection::AllBut(list) = parameters.selection(framework) else {
            decision
                .kept
                .push((framework, "its list is one that cannot be added to".into()));
            return false;
        };
        let excluded: Vec<_> = list
            .split_terminator(',')
            .chain(components.iter().copied())
            .collect();
        let name = format!("{}{framework}", Audience::Any.prefix());
        decision
            .variables
            .push((name, format!("^{}", excluded.join(","))));
        true
    });
    let is_left = |(framework, component, _): &(&str, &str, _)| {
        parameters.selection(framework).may_use(component)
            && !additions
                .get(framework)
                .is_some_and(|added| added.contains(component))
    };
    let mut callers = UCX.components.iter().chain(UCT.components);
    // libfabric has a provider on UCX.
    Ok(hardware.fabric || parameters.naming(UCX.words).is_some() || callers.any(is_left))
}
