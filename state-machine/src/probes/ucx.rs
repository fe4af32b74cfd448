//! What UCX does while it loads: it hooks eight memory calls, waiting after each for other threads
//! to leave the patched code, and it opens a module for each kind of hardware.

use super::{Decision, HARDWARE_IS_PRESENT, set_among};
use crate::{Environment, Hardware, Ucx};

pub fn shorten_start(
    ucx: &Ucx,
    mpi_uses_it: bool,
    environment: &Environment,
    hardware: Hardware,
    decision: &mut Decision,
) {
    if hardware != Hardware::default() {
        return decision
            .kept
            .push(("UCX's start", HARDWARE_IS_PRESENT.into()));
    }
    let mut set = |what, prefixes: &[&str], name: &str, value: &str| {
        let is_in_file = |prefix: &&&str| ucx.files.iter().any(|text| sets(text, prefix));
        let in_file = prefixes
            .iter()
            .find(is_in_file)
            .map(|prefix| format!("a ucx.conf sets {prefix}*"));
        match set_among(environment, prefixes).or(in_file) {
            Some(why) => decision.kept.push((what, why)),
            None => decision.variables.push((name.into(), value.into())),
        }
    };
    let hooks = "UCX's memory hooks";
    if !mpi_uses_it && !ucx.has_other_users {
        return set(
            hooks,
            &["UCX_MEM_", "UCX_RCACHE_ENABLE"],
            "UCX_MEM_EVENTS",
            "no",
        );
    }
    if ucx.knows_modules {
        set(
            "UCX's modules",
            &["UCX_MODULE"],
            "UCX_MODULES",
            "^ib,rdmacm,cuda,rocm",
        );
    }
    // Without hooks UCX has no registration cache, and may pick other protocols. So they stay.
    match (ucx.knows_grace, ucx.loads_before_threads) {
        (true, true) => set(hooks, &["UCX_MEM_"], "UCX_MEM_BISTRO_GRACE_DURATION", "0"),
        (true, false) => decision
            .kept
            .push((hooks, "threads may be running when it loads".into())),
        (false, _) => {}
    }
}

fn sets(text: &str, prefix: &str) -> bool {
    text.lines()
        .any(|line| line.contains(prefix) && !line.trim_start().starts_with(['#', ';']))
}
