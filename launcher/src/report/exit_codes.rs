//! The line of Hydra's `-print-all-exitcodes`.

use client::{Ending, Signal};

pub fn line(launcher: &str, hosts: &[(String, Vec<Ending>)]) -> String {
    let of_host = |(host, endings): &(String, Vec<Ending>)| {
        let codes = Vec::from_iter(endings.iter().map(|it| wait_status(*it).to_string()));
        format!(" [{host}] {}", codes.join(","))
    };
    let hosts = String::from_iter(hosts.iter().map(of_host));
    format!("[mpiexec@{launcher}] Exit codes:{hosts}\n")
}

/// As `waitpid` gives it.
fn wait_status(ending: Ending) -> i32 {
    match ending {
        Ending::Exited(code) => i32::from(code) << 8,
        Ending::Signaled {
            signal: Signal(number),
            core_dumped,
            ..
        } => number | i32::from(core_dumped) << 7,
    }
}
