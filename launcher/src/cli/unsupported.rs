//! Options of other launchers that are refused by name, each with the reason.

use super::Error;

const NO_RESTARTS: &str = "a failed rank is never restarted";
const USE_EXPORT: &str = "set the whole value with -x NAME=VALUE";
const USE_DVM: &str = "start a DVM with prte, and run the jobs in it with prun";
const SAME_PROGRAMS: &str = "Open MPI ignores it too; leave it out";

const OPTIONS: &[(&[&str], &str)] = &[
    (&["autorestart", "max-restarts"], NO_RESTARTS),
    (&["prepend-env", "append-env"], USE_EXPORT),
    (
        &["unset-env", "genvexcl", "envexcl"],
        "run the program as: env -u NAME PROGRAM",
    ),
    (
        &[
            "hnp",
            "report-uri",
            "ompi-server",
            "nameserver",
            "system-server",
            "system-server-only",
        ],
        USE_DVM,
    ),
    (&["singleton"], "start the program with mpirun -n 1"),
    (&["soft", "arch", "file"], SAME_PROGRAMS),
    (&["xterm"], "run the program as: xterm -e PROGRAM"),
    (&["stop-in-app"], "use --stop-in-init or --stop-on-exec"),
    (
        &["debug", "debugger", "tv"],
        "use --stop-on-exec and --output-proctable, then attach",
    ),
    (
        &["debug-daemons-file"],
        "use --debug-daemons, and redirect stderr",
    ),
    (&["spawn-timeout"], "use --launch-timeout"),
    (
        &["memory-alloc-kinds", "gpu-support"],
        "pass the MPI library's own parameter with --mca",
    ),
    (
        &["pmix-prefix", "app-pmix-prefix", "no-app-prefix"],
        "rankrun uses no PMIx library",
    ),
    (&["xml-file"], "use --xml, and redirect stdout"),
    (&["membind"], "run the program under numactl"),
    (
        &["enable-x", "disable-x"],
        "pass -X or -x to ssh with --mca plm_ssh_args",
    ),
    (&["pmi-port"], "ranks inherit a PMI-1 socket"),
    (&["order-nodes"], "hosts are used in the order given"),
    (&["localhost"], "choose the network with --iface"),
    (
        &["demux", "topolib", "profile"],
        "it tunes Hydra's own workings; leave it out",
    ),
];

/// The refusal of the option `name`, which the user typed as `typed`.
pub fn refusal(name: &str, typed: &str) -> Option<Error> {
    let (_, why) = OPTIONS.iter().find(|(names, _)| names.contains(&name))?;
    Some(Error::Unsupported {
        what: typed.to_owned(),
        why,
    })
}
