//! PBS, LSF and Grid Engine, through stand-ins for their variables and programs.

use super::on_nodes;
use crate::harness::{Script, Testbed};

const SLOTS: [&str; 3] = ["node1", "node1", "node2"];

/// Runs with `./PATH` standing for a scheduler's remote shell, which must get `options`.
fn with_remote_shell(script: &str, path: &str, options: &str) -> Script {
    let program = format!(
        "#!/bin/sh\nfor option in {options}; do [ \"$1\" = $option ] && shift || exit; done\n\
         exec cluster exec \"$1\" sh -c \"$2\" </dev/null\n"
    );
    on_nodes(2, script)
        .executable(path, program)
        .set_up("for node in 1 2; do firewall node$node 'tcp dport 22 reject'; done")
}

#[test]
fn pbs_starts_daemons_by_ssh() {
    needs!(Testbed);
    let script = "PBS_ENVIRONMENT=PBS_BATCH PBS_JOBID=7 PBS_NODEFILE=nodes rankrun hostname";
    let script = on_nodes(2, script).file("nodes", SLOTS.join("\n"));
    script.run().ok().lines(SLOTS);
}

#[test]
fn lsf_starts_daemons_by_blaunch() {
    needs!(Testbed);
    let script = "PATH=$PWD:$PATH LSB_JOBID=7 LSB_MCPU_HOSTS='node1 2 node2 1' rankrun hostname";
    with_remote_shell(script, "blaunch", "")
        .run()
        .ok()
        .lines(SLOTS);
}

#[test]
fn grid_engine_starts_daemons_by_qrsh() {
    needs!(Testbed);
    let script = "SGE_ROOT=$PWD ARC=lx JOB_ID=7 PE_HOSTFILE=nodes rankrun hostname";
    with_remote_shell(script, "bin/lx/qrsh", "-inherit -V")
        .file(
            "nodes",
            "node1 2 all.q@node1 UNDEFINED\nnode2 1 all.q@node2 UNDEFINED\n",
        )
        .run()
        .ok()
        .lines(SLOTS);
}
