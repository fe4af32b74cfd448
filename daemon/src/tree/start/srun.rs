//! The options and variables of the srun that starts daemons. They hold for Slurm 20.11 to 25.11.

use std::os::unix::ffi::OsStrExt;

use tokio::process::Command;

use super::script::EXTERNAL_LAUNCHER;
use crate::StartSettings;

const OPTIONS: [&str; 10] = [
    "--ntasks-per-node=1",
    // Beside the steps of other launchers.
    "--overlap",
    "--mpi=none",
    "--cpu-bind=none",
    "--export=ALL",
    // The end of one daemon or node is not the end of the others.
    "--kill-on-bad-exit=0",
    "--no-kill",
    "--wait=0",
    "--label",
    // SIGINT is passed on, so daemons can clean up. SIGTERM would become SIGKILL.
    "--disable-status",
];

/// srun takes variables that start like this for options. They describe the user's tasks, and
/// would shut a daemon in to a task's share of the node, end all with one, or divert their streams.
const TASK_VARIABLES: &[&str] = &[
    "SLURM_BCAST",
    "SLURM_CPUS_PER_",
    "SLURM_CPU_BIND",
    "SLURM_DEBUG",
    "SLURM_DISTRIBUTION",
    "SLURM_DIST_PLANESIZE",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_EXPORT_ENV",
    "SLURM_GPUS",
    "SLURM_GPU_BIND",
    "SLURM_GRES",
    "SLURM_HINT",
    "SLURM_MEM_BIND",
    "SLURM_MEM_PER_",
    "SLURM_NTASKS_PER_",
    "SLURM_OOM_KILL_STEP",
    "SLURM_SRUN_MULTI",
    "SLURM_STDERRMODE",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_THREADS_PER_CORE",
    "SLURM_TRES_BIND",
    "SLURM_TRES_PER_TASK",
    "SLURM_UNBUFFEREDIO",
    "SRUN_CPUS_PER_TASK",
    "SRUN_ERROR",
    "SRUN_EXPORT_ENV",
    "SRUN_INPUT",
    "SRUN_OUTPUT",
];

/// From 23.11 on, Slurm drops `--no-kill` from an external launcher's step, and so ends all of it
/// when one node fails. But only such a step gets more GPUs than the job asked for one task.
fn is_external_launcher(settings: &StartSettings) -> bool {
    let is_set = |name| std::env::var_os(name).is_some();
    let per_task = std::env::var("SLURM_TRES_PER_TASK").unwrap_or_default();
    !settings.outlives_nodes || is_set("SLURM_GPUS_PER_TASK") || per_task.contains("gres")
}

/// `component` is that of a heterogeneous job.
pub fn options(
    settings: &StartSettings,
    hosts: &str,
    count: usize,
    component: Option<u32>,
) -> Vec<String> {
    let mut words = Vec::from_iter(component.map(|index| format!("--het-group={index}")));
    words.push(format!("--nodes={count}"));
    words.push(format!("--ntasks={count}"));
    words.push(format!("--nodelist={hosts}"));
    words.extend(OPTIONS.map(String::from));
    // Slurm itself puts this among the user's arguments.
    let given = settings.agent_arguments.iter();
    words.extend(given.filter(|word| *word != "--external-launcher").cloned());
    words
}

pub fn set_variables(settings: &StartSettings, srun: &mut Command) {
    for (name, _) in std::env::vars_os() {
        let starts_with = |start: &&str| name.as_bytes().starts_with(start.as_bytes());
        if TASK_VARIABLES.iter().any(starts_with) {
            srun.env_remove(name);
        }
    }
    match is_external_launcher(settings) {
        true => srun.env(EXTERNAL_LAUNCHER, "1"),
        false => srun.env_remove(EXTERNAL_LAUNCHER),
    };
}
