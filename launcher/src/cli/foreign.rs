//! Options of other launchers that rankrun has no option for, and what becomes of each.

use client::Dialect;

use self::Treatment::{Harmless, Ignored, Means, MeansForAll, Refused};

pub struct Foreign {
    names: &'static [&'static str],
    /// As in `FILE`, if a value follows it.
    pub value: Option<&'static str>,
    condition: Option<Condition>,
    pub treatment: Treatment,
}

/// While it holds, the row also beats an option of ours with the same name.
enum Condition {
    Dialect(Dialect),
    Value(fn(&str) -> bool),
}

#[derive(Clone, Copy)]
pub enum Treatment {
    /// It stands for these words, and then its value if they need one.
    Means(&'static [&'static str]),
    /// Likewise, and for every program that does not say otherwise.
    MeansForAll(&'static [&'static str]),
    /// It asks for what rankrun does anyway, or tunes a part that rankrun does not have.
    Harmless,
    /// The job is the same without it, so it draws a warning.
    Ignored(&'static str),
    Refused(&'static str),
}

const fn flag(names: &'static [&'static str], treatment: Treatment) -> Foreign {
    Foreign {
        names,
        value: None,
        condition: None,
        treatment,
    }
}

const fn valued(
    names: &'static [&'static str],
    value: &'static str,
    treatment: Treatment,
) -> Foreign {
    Foreign {
        value: Some(value),
        ..flag(names, treatment)
    }
}

impl Foreign {
    const fn only_in(mut self, dialect: Dialect) -> Self {
        self.condition = Some(Condition::Dialect(dialect));
        self
    }

    const fn if_value(mut self, test: fn(&str) -> bool) -> Self {
        self.condition = Some(Condition::Value(test));
        self
    }
}

pub const NO_RESTARTS: &str =
    "no rank is restarted alone; --max-restarts starts the whole job again";
pub const USE_DVM: &str = "start a DVM with prte, and run the jobs in it with prun";
const USE_DEBUGGER: &str = "use --stop-on-exec, and then `rankrun attach --rank N`";
const USE_ATTACH: &str =
    "`rankrun attach --rank N` opens gdb on a rank, and --hold-on-crash keeps one that crashes";
const PRELOAD: &str = "LD_PRELOAD";

/// The option that keeps Intel's files of default options from being read.
pub const NO_DEFAULT_FILES: &str = "noconf";

#[rustfmt::skip]
static OPTIONS: &[Foreign] = &[
    // Open MPI
    flag(&["d", "debug-devel"], Means(&["--debug-daemons"])),
    flag(&["display-diffable-map"], Means(&["--display", "map:parseable"])),
    flag(&["novm", "use-regexp", "fwd-mpirun-port", "do-not-resolve", "enable-instant-on-support"], Harmless),
    flag(&["uniform-nodes", "no-app-prefix"], Harmless),
    flag(&["soft"], Ignored("the job gets all its ranks or none")),
    valued(&["arch", "file", "cf", "cartofile"], "VALUE", Ignored("Open MPI ignores it too")),
    flag(&["p", "parseable", "parsable"], Ignored("use --display map:parseable")),
    flag(&["debug-daemons-file"], Ignored("use --debug-daemons, and redirect stderr")),
    flag(&["debug"], Ignored(USE_DEBUGGER)),
    valued(&["debugger"], "LIST", Ignored(USE_DEBUGGER)),
    valued(&["report-events"], "URI", Ignored("use --trace-file")),
    valued(&["spawn-timeout"], "TIME", Ignored("use --launch-timeout")),
    valued(&["gpu-support"], "BOOL", Ignored("pass the MPI library's own parameter with --mca")),
    valued(&["pmix-prefix"], "DIR", Ignored("rankrun uses no PMIx library")),
    flag(&["app-pmix-prefix"], Refused("use --prepend-env LD_LIBRARY_PATH DIR/lib")),
    flag(&["autorestart"], Refused(NO_RESTARTS)),
    flag(&["hnp", "ompi-server", "system-server", "system-server-only"], Refused(USE_DVM)),
    flag(&["singleton"], Refused("start the program with mpirun -n 1")),
    flag(&["xterm"], Refused(USE_ATTACH)),
    flag(&["stop-in-app"], Refused("use --stop-in-init or --stop-on-exec")),
    flag(&["xml-file"], Refused("use --xml, and redirect stdout")),
    flag(&["index-argv-by-rank"], Refused("ranks find their number in OMPI_COMM_WORLD_RANK")),
    flag(&["keepalive", "set-sid"], Refused("it is an option of prte")),
    flag(&["activate", "alloc-id", "alloc-refid", "session-id"], Refused("a run has one allocation; use --add-host")),
    // Hydra, and Intel's launcher
    flag(&["debug"], Means(&["--verbose"])).only_in(Dialect::Hydra),
    flag(&["dac"], Means(&["--enable-recovery"])),
    flag(&["enable-auto-cleanup"], Means(&["--disable-recovery"])),
    valued(&["g"], "N", MeansForAll(&["--gpus-per-proc"])),
    valued(&["machine", "machines", "machinelist", "hosts-group"], "LIST", MeansForAll(&["-hosts"])),
    valued(&["demux", "topolib", "localhost"], "NAME", Harmless),
    flag(&["hybrid-hosts", "disable-hostname-propagation"], Harmless),
    valued(&["membind"], "POLICY", Harmless).if_value(is_usual_memory_policy),
    valued(&["membind"], "POLICY", Ignored("run the program under numactl")),
    valued(&["launcher", "bootstrap"], "NAME", Ignored("daemons are started by ssh or the scheduler's own command"))
        .if_value(|name| ["pdsh", "ll", "persist"].contains(&name)),
    flag(&["enable-hostname-propagation"], Ignored("the MPI library finds its host's name itself")),
    flag(&["pmi-port"], Ignored("ranks inherit a PMI-1 socket")),
    flag(&["profile"], Ignored("use --trace-file")),
    valued(&["output-from"], "RANK", Ignored("every rank's output is shown")),
    flag(&["nameserver"], Refused(USE_DVM)),
    flag(&["order-nodes"], Refused("hosts are used in the order given")),
    flag(&["rankmap"], Refused("use --rankfile")),
    flag(&["gpu-subdevs-per-proc"], Refused("set ZE_AFFINITY_MASK in a wrapper script")),
    // Intel's alone
    valued(&["s"], "RANKS", Means(&["--stdin"])).if_value(names_ranks),
    valued(&["tune"], "FILE", Means(&["-genv", "I_MPI_TUNING_BIN"])).only_in(Dialect::Intel),
    flag(&["debug"], Means(&["--verbose"])).only_in(Dialect::Intel),
    valued(&["machine"], "FILE", MeansForAll(&["-machinefile"])).only_in(Dialect::Intel),
    valued(&["gwdir"], "DIR", MeansForAll(&["--wdir"])),
    valued(&["gpath"], "DIRS", MeansForAll(&["--path"])),
    valued(&["ghost"], "HOST", MeansForAll(&["-hosts"])),
    valued(&["genvexcl"], "NAMES", MeansForAll(&["--unset-env"])),
    valued(&["r", "rsh"], "COMMAND", Means(&["--launcher-exec"])),
    valued(&["branch-count"], "N", Means(&["--tree-width"])),
    valued(&["branch-count", "tree-width"], "N", MeansForAll(&["--mca", "routed", "direct"]))
        .if_value(|width| ["0", "-1"].contains(&width)),
    flag(&["prepend-timestamp"], Means(&["--timestamp-output"])),
    flag(&["silent-abort"], Means(&["-genv", "I_MPI_SILENT_ABORT", "1"])),
    flag(&["prot"], Means(&["-genv", "I_MPI_PRINT_PROT", "1"])),
    flag(&["ilp64"], MeansForAll(&["--prepend-env", PRELOAD, "libmpi_ilp64.so"])),
    valued(&["trace", "check", "check-mpi", "check_mpi"], "LIBRARY", MeansForAll(&["--prepend-env", PRELOAD]))
        .if_value(|word| word.ends_with(".so")),
    flag(&["trace"], MeansForAll(&["--prepend-env", PRELOAD, "libVT.so"])),
    flag(&["check", "check-mpi", "check_mpi"], MeansForAll(&["--prepend-env", PRELOAD, "libVTmc.so"])),
    flag(&["trace-imbalance", "trace_imbalance"], MeansForAll(&["--prepend-env", PRELOAD, "libVTim.so"])),
    flag(&[NO_DEFAULT_FILES, "cleanup", "ordered-output", "prefork", "pmi-aggregate", "pmi-noaggregate", "idb"], Harmless),
    valued(&["pmi-connect", "use-app-topology"], "VALUE", Harmless),
    flag(&["trace-pt2pt", "trace-collectives"], Ignored("name the tracer's filter file in VT_CONFIG")),
    flag(&["v6"], Ignored("choose the network with --iface")),
    valued(&["gdb-args"], "WORDS", Ignored(USE_DEBUGGER)),
    flag(&["tv", "tva", "gdb", "gdba", "gdb-ia"], Refused(USE_DEBUGGER)),
    flag(&["aps", "mps"], Refused("run the program as: aps PROGRAM")),
];

pub fn is_usual_memory_policy(policy: &str) -> bool {
    ["none", "firsttouch"].contains(&policy)
}

/// Open MPI's `-s` takes no value, and no program has such a name.
fn names_ranks(word: &str) -> bool {
    let is_list = word.starts_with(|first: char| first.is_ascii_digit())
        && word
            .chars()
            .all(|it| it.is_ascii_digit() || ",-".contains(it));
    is_list || ["all", "none"].contains(&word)
}

fn named(name: &str) -> impl Iterator<Item = &'static Foreign> {
    (OPTIONS.iter()).filter(move |option| option.names.contains(&name))
}

/// The row whose condition holds. `value` is the word after the option.
pub fn overriding(name: &str, value: &str, dialect: Dialect) -> Option<&'static Foreign> {
    named(name).find(|option| match option.condition {
        Some(Condition::Dialect(only)) => only == dialect,
        Some(Condition::Value(test)) => test(value),
        None => false,
    })
}

pub fn find(name: &str) -> Option<&'static Foreign> {
    named(name).find(|option| option.condition.is_none())
}

pub fn depends_on_dialect(name: &str) -> bool {
    named(name).any(|option| matches!(option.condition, Some(Condition::Dialect(_))))
}

/// Each name that works, with the option that it stands for.
pub fn synonyms() -> impl Iterator<Item = (&'static str, &'static str)> {
    OPTIONS.iter().flat_map(|option| {
        let meaning = match option.treatment {
            Means(words) | MeansForAll(words) => Some(words[0]),
            _ => None,
        };
        (option.names.iter()).filter_map(move |name| Some((*name, meaning?)))
    })
}
