//! Real users' work, run as they run it. The inputs are in `tests/workloads/`.

use crate::harness::{Library, Mpi, Python, Script, Testbed, sh};

/// Spares Open MPI its slow search for networks that the test bed lacks.
fn without_probes(script: Script) -> Script {
    script
        .env("OMPI_MCA_btl", "^ofi,uct,openib")
        .env("OMPI_MCA_mtl", "^ofi")
        .env("OMPI_MCA_pml", "ob1")
        .env("OMPI_MCA_osc", "^ucx")
        .env("UCX_MEM_EVENTS", "no")
}

/// On two nodes, with `$PYTHON` for the interpreter.
fn python(interpreter: std::path::PathBuf, script: &str) -> Script {
    without_probes(sh(script))
        .env("PYTHON", interpreter)
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .nodes(2)
}

#[test]
fn cmake_finds_mpiexec_and_ctest_runs_several_jobs_at_once() {
    let script = r#"
        rankrun links links >/dev/null; PATH=$PWD/links:$PATH
        cmake -S "$TESTS/workloads" -B build; cmake --build build
        grep -x "MPIEXEC_EXECUTABLE:FILEPATH=$PWD/links/mpiexec" build/CMakeCache.txt
        ctest --test-dir build -j 3 --output-on-failure"#;
    let outcome = without_probes(sh(script)).run();
    outcome.ok().stdout_has("0 tests failed out of 6");
}

#[test]
fn mpi4py_futures_spawns_its_workers_or_finds_them_started() {
    needs!(Testbed, Mpi::OpenMpi5);
    let interpreter = Mpi::OpenMpi5.prefix().unwrap().join("bin/python");
    let script = r#"
        mpiexec -H node1:2,node2 -n 1 $PYTHON "$TESTS/workloads/pool.py" &&
        mpiexec -H node1:2,node2 -n 3 $PYTHON -m mpi4py.futures "$TESTS/workloads/pool.py""#;
    let outcome = python(interpreter, script).run();
    outcome.ok().lines(["328350 node1 node2"; 2]).stderr("");
}

#[test]
fn executorlib_runs_its_tasks_in_a_dvm_by_one_variable() {
    needs!(Python::Wheels);
    let script = r#"
        rankrun links links >/dev/null; PATH=$PWD/links:${1%/*}:$PATH
        rankrun dvm start -H head:2 --no-ready-msg --report-uri uri; trap 'rankrun dvm stop' EXIT
        RANKRUN_DVM=file:uri python "$TESTS/workloads/executorlib_tasks.py" 3
        rankrun dvm ps --all | grep -c python"#;
    let outcome = sh(script).args([Python::Wheels.path()]).run();
    outcome.ok().stdout_has("1 3 5\n3\n");
}

#[test]
fn dask_mpi_computes_on_workers_of_both_nodes() {
    needs!(Testbed, Python::Dask);
    let script = r#"
        export DASK_TEMPORARY_DIRECTORY=$PWD
        mpirun -H node1:2,node2:2 --map-by node $PYTHON "$TESTS/workloads/dask_sum.py""#;
    let outcome = python(Python::Dask.path(), script).run();
    outcome.ok().stdout("328350 node1 node2\n");
}

#[test]
fn lightning_trains_one_model_on_both_nodes() {
    needs!(Testbed, Python::Torch);
    let script = r#"
        export TORCHINDUCTOR_CACHE_DIR=$PWD/cache
        mpirun --torch -H node1:2,node2:2 $PYTHON "$TESTS/workloads/lightning_fit.py" | grep ^result >results
        cut -d' ' -f2,3 results; cut -d' ' -f4 results | uniq | wc -l"#;
    let outcome = python(Python::Torch.path(), script).timeout(180).run();
    outcome.ok().lines(["0 0", "1 0", "2 1", "3 1", "1"]);
}

#[test]
fn jax_finds_its_coordinator() {
    needs!(Testbed, Python::Torch);
    let script =
        r#"mpirun -H node2,node1 $PYTHON "$TESTS/workloads/jax_devices.py" | grep ^process"#;
    let outcome = python(Python::Torch.path(), script).run();
    outcome.ok().lines(["process 0 sees 2", "process 1 sees 2"]);
}

#[test]
fn lammps_gives_the_result_that_it_gives_under_its_own_mpirun() {
    needs!(Testbed);
    // LAMMPS reads its input on rank 0's stdin.
    let script = r#"
        simulate() {
            "$@" -H node1,node2 -np 2 lmp -log none <"$TESTS/workloads/argon.lammps" >log || fail "$(<log)"
            sed -n '/^ *Step/,/^Loop time/ { s/^Loop time of [^ ]*//; p }' log
        }
        simulate mpirun >ours
        simulate mpirun.openmpi --allow-run-as-root >theirs
        diff ours theirs && cat ours"#;
    let outcome = without_probes(sh(script)).nodes(2).run();
    outcome
        .ok()
        .stdout_has("on 2 procs for 30 steps with 864 atoms");
}

#[test]
fn an_openshmem_program_runs_by_oshrun() {
    needs!(Testbed, Mpi::OpenMpi5);
    let script = r#"
        rankrun links links >/dev/null
        OMPI_CC=cc OSHMEM_CC=cc "$PREFIX/bin/oshcc" -o ring "$TESTS/programs/shmem_ring.c" &&
        links/oshrun -H node1:2,node2 -np 3 ./ring"#;
    let script = sh(script).env("PREFIX", Mpi::OpenMpi5.prefix().unwrap());
    let outcome = script.nodes(2).run();
    outcome
        .ok()
        .lines(["0 of 3 got 2", "1 of 3 got 0", "2 of 3 got 1"]);
}

#[test]
fn a_hybrid_batch_script_gives_each_thread_a_cpu() {
    needs!(Testbed);
    let script = r#"
        mpicc.openmpi -fopenmp -o hybrid "$TESTS/programs/hybrid.c"
        sbatch -Q "$TESTS/workloads/hybrid.sbatch"
        await test -s status; cat out
        is_idle() { [[ ! $(squeue -h) ]]; }; await is_idle
        exit "$(<status)""#;
    let ranks = [
        "rank 0 on node1: 2 threads on 2 cpus",
        "rank 1 on node2: 2 threads on 2 cpus",
    ];
    let outcome = without_probes(sh(script)).nodes(2).slurm_affinity().run();
    outcome.ok().lines(ranks.repeat(3));
}

#[test]
fn kubeflows_variables_alone_reach_a_worker_whose_sshd_is_late() {
    needs!(Testbed);
    // Only the long names resolve.
    let names = r#"
        sed -E 's/ (node[12])$/ \1.job.default.svc/' /etc/hosts >names && cat names >/etc/hosts"#;
    let script = r#"
        cluster crash node2
        was_refused() { cluster exec node2 nstat -asz TcpOutRsts | grep -q 'Rsts  *[1-9]'; }
        start mpirun --allow-run-as-root sh -c 'echo $(hostname)$K_MPI_JOB_ROLE; exec ./hello'
        await was_refused; cluster boot node2
        wait $!"#;
    let hostfile = "node1.job.default.svc slots=2\nnode2.job.default.svc slots=2\n";
    let greetings = (0..4).map(|rank| format!("rank {rank} of 4, sum 10, 2 on this node"));
    without_probes(sh(script))
        .env("K_MPI_JOB_ROLE", "launcher")
        .env("OMPI_MCA_orte_default_hostfile", "hostfile")
        .env("OMPI_MCA_orte_keep_fqdn_hostnames", "true")
        .env("OMPI_MCA_orte_set_default_slots", "2")
        .env("OMPI_MCA_plm_rsh_args", "-o ConnectionAttempts=10")
        .file("hostfile", hostfile)
        .program(Mpi::OpenMpi4, "hello")
        .nodes(2)
        .set_up(names)
        .run()
        .ok()
        .lines(greetings.chain(["node1", "node1", "node2", "node2"].map(String::from)));
}
