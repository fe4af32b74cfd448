//! What UCX does while it loads: it hooks eight memory calls, waiting after each for other threads
//! to leave the patched code, and it opens a module for each kind of hardware.

use super::{Decision, HARDWARE_IS_PRESENT, has_gpu, set_among};
use crate::{Environment, Hardware, Ucx};

pub fn shorten_start(
    ucx: &Ucx,
    mpi_uses_it: bool,
    environment: &Environment,
    hardware: Hardware,
    decision: &mut Decision,
) {
    // A GPU's module adds hooks of its own, when threads may long be running.
    if has_gpu(hardware) {
        (decision.kept).push(("UCX's memory hooks", HARDWARE_IS_PRESENT.into()));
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
    if !has_gpu(hardware) && !mpi_uses_it && !ucx.has_other_users {
        return set(
            hooks,
            &["UCX_MEM_", "UCX_RCACHE_ENABLE"],
            "UCX_MEM_EVENTS",
            "no",
        );
    }
    let modules = [
        ("ib,rdmacm", hardware.verbs),
        ("cuda", hardware.gpu),
        ("rocm", hardware.amd_graphics),
    ];
    let idle = Vec::from_iter(modules.iter().filter(|it| !it.1).map(|it| it.0));
    if ucx.knows_modules && !idle.is_empty() {
        let list = format!("^{}", idle.join(","));
        set("UCX's modules", &["UCX_MODULE"], "UCX_MODULES", &list);
    }
    // Without hooks UCX has no registration cache, and may pick other protocols. So they stay.
    match (
        ucx.knows_grace && !has_gpu(hardware),
        ucx.loads_before_threads,
    ) {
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
