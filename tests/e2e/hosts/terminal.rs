//! ssh and srun never meet the terminal.

use super::on_nodes;
use crate::harness::Testbed;

/// Runs `./attached` on a terminal, with job control.
const ON_TERMINAL: &str =
    "script -qec 'bash -m $TESTS/e2e/harness/run.sh ./attached' /dev/null | tr -d '\\r'";

const CONDITIONS: &str = r#"
    run() { rankrun --leave-session-attached -H node1,node2 hostname; }
    run <&-; echo closed
    run </dev/null; echo null
    run & wait $!; echo background
    stty tostop
    run; echo tostop
    run >log 2>&1 & wait $!; cat log; echo background tostop
"#;

#[test]
fn daemon_logs_are_relayed_whatever_state_the_terminal_is_in() {
    needs!(Testbed);
    for prefix in ["", "salloc -Q -N2"] {
        let script = on_nodes(2, &format!("{prefix} {ON_TERMINAL}")).slurm();
        let outcome = script.file("attached", CONDITIONS).run();
        for condition in [
            "closed",
            "null",
            "background",
            "tostop",
            "background tostop",
        ] {
            outcome.stdout_has(&format!("\n{condition}\n"));
        }
        for text in [
            "[node1] daemon 1 joined",
            "[node2] daemon 2 joined",
            "node2\n",
        ] {
            let count = outcome.stdout.matches(text).count();
            outcome.check(count == 5, format!("expected {text:?} five times"));
        }
    }
}

#[test]
fn a_question_from_ssh_fails_the_launch_instead_of_hanging_it() {
    needs!(Testbed);
    let asking = "-oBatchMode=no -oUserKnownHostsFile=/dev/null -oStrictHostKeyChecking=ask";
    let script =
        format!("rankrun -H node1 --launch-timeout 1000 --mca plm_rsh_args '{asking}' true");
    let outcome = on_nodes(1, ON_TERMINAL).file("attached", script).run();
    outcome.stdout_has("Host key verification failed");
}
