//! PMI clients other than MPICH: Slurm's libpmi2, and scripts that speak PMI-1 themselves.

use crate::harness::{Pmi2, Script, Testbed, sh};

fn with_client(text: &str) -> Script {
    sh(text).program(Pmi2, "pmi2_client")
}

#[test]
fn pmi2_serves_keys_attributes_and_names_on_one_node() {
    with_client("rankrun -n 4 --oversubscribe ./pmi2_client '(vector,(0,1,4))' 4")
        .run()
        .ok()
        .lines(["passed"; 4]);
}

#[test]
fn pmi2_serves_keys_attributes_and_names_on_two_nodes() {
    needs!(Testbed);
    with_client("rankrun -H node1:2,node2:2 --bind-to none ./pmi2_client '(vector,(0,2,2))' 2")
        .nodes(2)
        .run()
        .ok()
        .lines(["passed"; 4]);
}

#[test]
fn a_pmi2_spawn_gives_each_program_its_arguments_and_directory() {
    with_client("rankrun -n 1 --oversubscribe ./pmi2_client parent")
        .run()
        .ok()
        .lines(["passed"; 4]);
}

#[test]
fn a_pmi2_abort_ends_the_job_or_only_its_caller() {
    let abort = |whole_job| {
        with_client("rankrun -n 2 --oversubscribe ./pmi2_client abort $1")
            .args([whole_job])
            .run()
    };
    abort("1").status(1).stderr_has("out of ideas");
    abort("0").lines(["passed"]).stderr_has("the job goes on");
}

/// Matched in the order of entry, rank 0's first barrier would end with rank 1's second.
#[test]
fn barriers_entered_in_different_orders_match_by_tag() {
    let rank = r#"enter() { echo "cmd=barrier_in group=WORLD:$1" >&$PMI_FD; }
        leave() { read -r line <&$PMI_FD; echo "$PMI_RANK $1 $line"; }
        if ((PMI_RANK == 0)); then enter 1; enter 2; leave first; leave second
        else enter 2; leave first; enter 1; leave second; fi"#;
    sh("rankrun -n 2 --oversubscribe bash rank")
        .file("rank", rank)
        .run()
        .ok()
        .lines([
            "0 first cmd=barrier_out tag=2",
            "0 second cmd=barrier_out tag=1",
            "1 first cmd=barrier_out tag=2",
            "1 second cmd=barrier_out tag=1",
        ]);
}
