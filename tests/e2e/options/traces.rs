//! What other tools look for to recognize a launcher.

use crate::harness::{Testbed, sh};

#[test]
fn a_worker_has_an_orted_while_a_job_of_open_mpis_mpirun_runs() {
    needs!(Testbed);
    let script = r#"count() { "$@" -H node1 sh -c 'pgrep -cx orted || :'; }
        count mpirun --mca orte_abort_on_non_zero_status 1; count rankrun; count mpirun -ppn 1"#;
    sh(script).nodes(1).run().ok().stdout("1\n0\n0\n");
}

/// PETSc's configure rejects a launcher whose ranks have this variable unless its MPI is MPICH.
#[test]
fn only_hydras_dialect_has_hydras_mark() {
    let script = r#"for dialect in hydra open-mpi intel; do
            mpiexec --dialect $dialect -n 1 printenv | grep -c MPIR_CVAR_CH3 || :
        done"#;
    sh(script).run().ok().stdout("1\n0\n0\n");
}

/// JAX serves its coordinator in rank 0, at this address and on a port made from the number.
#[test]
fn open_mpi_4s_uri_names_the_host_of_rank_0() {
    needs!(Testbed);
    let script = r#"mpirun -H node2,node1 printenv OMPI_MCA_orte_hnp_uri | uniq |
        sed -E 's,^[0-9]+\.0;tcp://(.*):[0-9]+$,\1,'"#;
    sh(script).nodes(2).run().ok().stdout("10.77.0.2\n");
}
