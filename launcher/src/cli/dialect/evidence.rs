//! What points to a dialect: names, options, variables and installations.

use std::path::Path;

use client::Dialect::{self, Hydra, Intel, OpenMpi};

use crate::cli::Context;

/// The dialects that have some name, option or variable. Intel's launcher derives from Hydra.
pub type Dialects = &'static [Dialect];

const OPEN_MPI: Dialects = &[OpenMpi];
const HYDRA_OR_INTEL: Dialects = &[Hydra, Intel];
const INTEL: Dialects = &[Intel];

/// A word of the command's file name, as in `mpiexec.hydra` and `mpirun-openmpi-mp`.
#[rustfmt::skip]
const NAMES: [(Dialects, &[&str]); 4] = [
    (OPEN_MPI, &["openmpi", "orterun", "prterun", "oshrun", "prun"]),
    (INTEL, &["intel", "impi"]),
    (&[Hydra], &["mpich", "mvapich"]),
    (HYDRA_OR_INTEL, &["hydra"]),
];

/// Options as typed, without their dashes. In a mixture the earlier row holds: a script with any
/// of Hydra's options counts on running any number of ranks. Left out are those that Open MPI shares
/// with another, and those that rankrun offers to everybody.
#[rustfmt::skip]
const OPTIONS: [(Dialects, &[&str]); 4] = [
    (INTEL, &[
        "bootstrap-exec-args", "branch-count", "check", "check-mpi", "check_mpi", "cleanup", "cpu-bind",
        "envexcl", "gdb-args", "genvexcl", "ghost", "gpath", "grr", "gtool", "gtoolfile", "gwdir",
        "hosts-group", "idb", "ilp64", "noconf", "ordered-output", "perhost", "pmi-aggregate",
        "pmi-connect", "pmi-noaggregate", "prefork", "prepend-timestamp", "print-rank-map", "prot", "r",
        "rr", "rsh", "silent-abort", "trace", "trace-collectives", "trace-imbalance", "trace-pt2pt",
        "trace_imbalance", "use-app-topology", "v6",
    ]),
    (&[Hydra], &[
        "disable-hostname-propagation", "enable-hostname-propagation", "g", "hybrid-hosts", "order-nodes",
        "output-from", "pmi-port", "rankmap", "skip-launch-node", "topolib",
    ]),
    (HYDRA_OR_INTEL, &[
        "binding", "bootstrap", "bootstrap-exec", "configfile", "dac", "demux", "disable-auto-cleanup",
        "disable-x", "enable-auto-cleanup", "enable-x", "env", "envall", "envlist", "envnone", "errfile",
        "errfile-pattern", "f", "genv", "genvall", "genvlist", "genvnone", "hostlist", "hosts", "l",
        "localhost", "machine", "machinelist", "machines", "membind", "outfile", "outfile-pattern", "ppn",
        "prepend-pattern", "prepend-rank", "print-all-exitcodes", "profile", "rmk", "usize",
    ]),
    (OPEN_MPI, &[
        "add-host", "add-hostfile", "allow-run-as-root", "am", "amca", "app", "arch", "bind-to-core",
        "bind-to-socket", "bindto", "bycore", "bynode", "byslot", "c", "cartofile", "cf", "continuous",
        "cpu-list", "cpu-set", "cpus-per-proc", "cpus-per-rank", "d", "debug-daemons-file", "debug-devel",
        "debugger", "default-hostfile", "disable-recovery", "display", "display-allocation", "display-comm",
        "display-comm-finalize", "display-devel-allocation", "display-devel-map", "display-diffable-map",
        "display-map", "display-topo", "do-not-resolve", "enable-instant-on-support", "file",
        "fwd-environment", "fwd-mpirun-port", "gmca", "gomca", "gpu-support", "H", "hetero-nodes",
        "initial-errhandler", "leave-session-attached", "mapby", "max-vm-size", "mca",
        "merge-stderr-to-stdout", "N", "no-aggregate-help", "no-app-prefix", "nooversubscribe", "noprefix",
        "novm", "npernode", "npersocket", "omca", "output", "output-directory", "output-filename",
        "oversubscribe", "p", "parsable", "parseable", "pernode", "personality", "pmix-prefix", "pmixmca",
        "ppr", "prefix", "prtemca", "pset", "rank-by", "rankby", "rankfile", "report-child-jobs-separately",
        "report-events", "report-pid", "report-state-on-timeout", "report-uri", "rf", "rtos",
        "runtime-options",
        "set-cwd-to-session-dir", "set-env", "show-progress", "soft", "spawn-timeout", "stream-buffering",
        "tag-output", "timestamp-output", "uniform-nodes", "use-hwthread-cpus", "use-regexp", "wd",
        "with-ft", "x", "xml",
    ]),
];

/// Only those that describe one job. Slurm sets every launcher's choice of srun in each allocation,
/// and container images allow root whatever their MPI.
#[rustfmt::skip]
const VARIABLES: [(Dialects, &[&str]); 3] = [
    (INTEL, &["I_MPI_HYDRA_HOST_FILE", "I_MPI_PERHOST"]),
    (HYDRA_OR_INTEL, &["HYDRA_HOST_FILE"]),
    (OPEN_MPI, &[
        "OMPI_MCA_orte_default_hostfile", "OMPI_MCA_prte_default_hostfile", "PRTE_MCA_prte_default_hostfile",
        "OMPI_MCA_orte_default_dash_host", "OMPI_MCA_orte_set_default_slots",
    ]),
];

/// A program that only that MPI installs. Intel's also has Hydra's.
const PROGRAMS: [(Dialects, &str); 3] = [
    (INTEL, "hydra_bstrap_proxy"),
    (&[Hydra], "hydra_pmi_proxy"),
    (OPEN_MPI, "ompi_info"),
];

fn find<'a>(
    table: &'static [(Dialects, &[&'static str])],
    is_there: impl Fn(&str) -> bool + 'a,
) -> impl Iterator<Item = (Dialects, &'static str)> + 'a {
    table.iter().filter_map(move |(dialects, words)| {
        Some((*dialects, *words.iter().find(|it| is_there(it))?))
    })
}

pub fn in_name(file: &str) -> Option<Dialects> {
    let mut found = find(&NAMES, |word| file.split(['.', '-']).any(|it| it == word));
    found.next().map(|(dialects, _)| dialects)
}

pub fn in_options(typed: &[String]) -> impl Iterator<Item = (Dialects, &'static str)> {
    find(&OPTIONS, |option| typed.iter().any(|it| it == option))
}

pub fn in_variables(context: &Context) -> impl Iterator<Item = (Dialects, &'static str)> {
    find(&VARIABLES, |name| context.variable_os(name).is_some())
}

/// Debian installs two MPIs side by side, and links `mpiexec` to the chosen one's.
pub fn in_directory(directory: &Path, context: &Context) -> Option<Dialects> {
    let mut installed = PROGRAMS
        .iter()
        .filter(|(_, program)| (context.is_file)(&directory.join(program)));
    let (first, _) = installed.next()?;
    let chosen = installed.next().and_then(|_| {
        let links = context.links_from(&directory.join("mpiexec"));
        links
            .iter()
            .find_map(|link| in_name(&link.file_name()?.to_string_lossy()))
    });
    Some(
        chosen
            .filter(|chosen| !chosen.contains(&first[0]))
            .unwrap_or(first),
    )
}

pub fn only(dialect: Dialect) -> Dialects {
    match dialect {
        OpenMpi => OPEN_MPI,
        Hydra => &[Hydra],
        Intel => INTEL,
    }
}
