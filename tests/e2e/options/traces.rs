//! What other tools look for to recognize a launcher.

use crate::harness::{Testbed, sh};

#[test]
fn a_worker_has_an_orted_while_a_job_of_open_mpis_mpirun_runs() {
    needs!(Testbed);
    let script = r#"count() { "$@" -H node1 sh -c 'pgrep -cx orted || :'; }
        count mpirun --mca orte_abort_on_non_zero_status 1; count rankrun; count mpirun -ppn 1"#;
    sh(script).nodes(1).run().ok().stdout("1\n0\n0\n");
}
