//! Command lines as scripts and frameworks write them, with a stand-in for each program.

use crate::harness::{Library, Mpi, Script, Testbed, sh};

/// Prints its rank, host, name and arguments, then each variable that `$SHOW` names.
const STAND_IN: &str = r#"#!/bin/bash
line="$OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $(hostname) ${0##*/} $*"
for name in $SHOW; do line="${line% } ${!name}"; done
echo "${line% }"
"#;

/// Two packages of eight cores, on every host.
const SIXTEEN_CORES: &str = "package:2 numa:1 core:8 pu:1";

/// Each of `programs` is a stand-in, found both as `./NAME` and on the `PATH`.
fn with(programs: &[&str], line: &str) -> Script {
    let script = sh(format!("PATH=$PWD:$PATH\n{line}"));
    (programs.iter()).fold(script, |script, name| script.executable(name, STAND_IN))
}

/// What the stand-ins print when each host has this many ranks.
fn ranks(hosts: &[(&str, usize)], rest: &str) -> Vec<String> {
    let each = hosts.iter().flat_map(|(host, count)| vec![host; *count]);
    let size = each.clone().count();
    let line = |(rank, host)| format!("{rank}/{size} {host} {rest}");
    each.enumerate().map(line).collect()
}

/// A hostfile that gives this host as many slots as the script's author had cores.
fn roomy(programs: &[&str], line: &str) -> Script {
    with(programs, line)
        .file("slots", "localhost slots=64")
        .env("OMPI_MCA_orte_default_hostfile", "slots")
}

#[test]
fn ctest() {
    let line = "mpiexec -n 4 --oversubscribe ./unit_tests --gtest_filter='Halo*'";
    let expected = ranks(&[("head", 4)], "unit_tests --gtest_filter=Halo*");
    with(&["unit_tests"], line)
        .run()
        .ok()
        .lines(expected)
        .stderr("");
}

#[test]
fn petsc() {
    let line = "mpiexec --oversubscribe -n 3 ./poisson -ksp_type cg -n 64";
    let expected = ranks(&[("head", 3)], "poisson -ksp_type cg -n 64");
    with(&["poisson"], line).run().ok().lines(expected);
}

#[test]
fn openfoam() {
    let line = "mpirun -np 16 pisoFoam -parallel < /dev/null > log.pisoFoam 2>&1 &
        wait $! && cat log.pisoFoam";
    let expected = ranks(&[("head", 16)], "pisoFoam -parallel");
    roomy(&["pisoFoam"], line).run().ok().lines(expected);
}

#[test]
fn input_on_stdin() {
    let outcome = roomy(&[], "mpirun -np 8 pw.x -nk 2 < scf.in | tee scf.out")
        .executable("pw.x", "#!/bin/sh\nsed \"s/^/$OMPI_COMM_WORLD_RANK $* /\"")
        .file("scf.in", "&control\n")
        .run();
    outcome.ok().stdout("0 -nk 2 &control\n");
    assert_eq!(outcome.file("scf.out"), outcome.stdout);
}

#[test]
fn horovod() {
    needs!(Testbed);
    let line = r#"mpirun --version | grep -q 'Open MPI' &&
        mpirun --allow-run-as-root --tag-output -np 8 -H node1:4,node2:4 -bind-to none \
        -map-by slot -mca pml ob1 -mca btl ^openib -mca plm_rsh_args "-p 22 -o LogLevel=ERROR" \
        -x PATH -x NCCL_SOCKET_IFNAME=eth1 python fit.py"#;
    let lines = ranks(
        &[("node1", 4), ("node2", 4)],
        "python fit.py ob1 ^openib eth1",
    );
    let tagged = (0..)
        .zip(lines)
        .map(|(rank, line)| format!("[1,{rank}]<stdout>:{line}"));
    with(&["python"], line)
        .env("SHOW", "OMPI_MCA_pml OMPI_MCA_btl NCCL_SOCKET_IFNAME")
        .nodes(2)
        .run()
        .ok()
        .lines(tagged)
        .stderr("");
}

#[test]
fn deepspeed() {
    needs!(Testbed);
    let line = "mpirun -n 16 -hostfile hosts --mca btl ^openib --mca btl_tcp_if_include eth0 \
        -x UCX_TLS=tcp python -u tune.py";
    with(&["python"], line)
        .file("hosts", "node1 slots=8\nnode2 slots=8\n")
        .env("SHOW", "OMPI_MCA_btl_tcp_if_include UCX_TLS")
        .nodes(2)
        .run()
        .ok()
        .lines(ranks(
            &[("node1", 8), ("node2", 8)],
            "python -u tune.py eth0 tcp",
        ));
}

#[test]
fn nccl_tests() {
    needs!(Testbed);
    let line = "mpirun --hostfile hosts -n 32 -N 8 --bind-to none --mca pml ^cm \
        -x FI_PROVIDER=efa -x LD_LIBRARY_PATH all_gather_perf -b 1K -e 2G -f 2";
    let hosts = [("node1", 8), ("node2", 8), ("node3", 8), ("node4", 8)];
    with(&["all_gather_perf"], line)
        .file("hosts", "node[1-4] slots=96\n")
        .env("LD_LIBRARY_PATH", "/nccl")
        .env("SHOW", "FI_PROVIDER LD_LIBRARY_PATH")
        .nodes(4)
        .run()
        .ok()
        .lines(ranks(&hosts, "all_gather_perf -b 1K -e 2G -f 2 efa /nccl"));
}

#[test]
fn ranks_per_node_bound_to_numa_nodes() {
    let line = "mpirun -np 16 --map-by ppr:8:node --bind-to numa -mca coll_hcoll_enable 0 \
        -x NCCL_DEBUG=WARN --do-not-launch --display map:json ./bench";
    let outcome = sh(line)
        .file("hosts", "a\nb\n")
        .env("OMPI_MCA_orte_default_hostfile", "hosts")
        .env("HWLOC_SYNTHETIC", SIXTEEN_CORES)
        .run();
    let expected = [["a 0-7"; 8], ["b 0-7"; 8]].concat();
    assert_eq!(crate::placement::seats(outcome.ok()), expected);
}

#[test]
fn kubeflow() {
    needs!(Testbed);
    let line = "OMPI_MCA_orte_default_hostfile=hosts OMPI_MCA_orte_keep_fqdn_hostnames=true \
        OMPI_MCA_orte_set_default_slots=3 OMPI_MCA_plm_rsh_args='-o ConnectionAttempts=10' \
        mpirun python fit.py";
    with(&["python"], line)
        .file("hosts", "node1\nnode2\n")
        .nodes(2)
        .run()
        .ok()
        .lines(ranks(&[("node1", 3), ("node2", 3)], "python fit.py"))
        .stderr("");
}

#[test]
fn a_wrapper_that_picks_a_gpu() {
    let line = "mpirun -np 4 sh -c 'CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_LOCAL_RANK exec ./md'";
    let outcome = roomy(&["md"], line)
        .env("SHOW", "CUDA_VISIBLE_DEVICES")
        .run();
    outcome
        .ok()
        .lines((0..4).map(|rank| format!("{rank}/4 head md {rank}")));
}

#[test]
fn bare_inside_a_slurm_allocation() {
    needs!(Testbed);
    with(
        &["climate"],
        "salloc -Q -N 2 --ntasks-per-node 3 mpirun ./climate",
    )
    .nodes(2)
    .slurm()
    .run()
    .ok()
    .lines(ranks(&[("node1", 3), ("node2", 3)], "climate"));
}

#[test]
fn hybrid_inside_a_slurm_allocation() {
    needs!(Testbed);
    let job = r#"export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
        mpirun -n "$SLURM_NTASKS" --map-by slot:PE="$SLURM_CPUS_PER_TASK" -x OMP_NUM_THREADS ./hybrid"#;
    with(
        &["hybrid"],
        "salloc -Q -N 2 -n 2 -c 1 bash $TESTS/e2e/harness/run.sh job",
    )
    .file("job", job)
    .env("SHOW", "OMP_NUM_THREADS")
    .nodes(2)
    .slurm()
    .run()
    .ok()
    .lines(ranks(&[("node1", 1), ("node2", 1)], "hybrid 1"));
}

#[test]
fn hybrid_inside_a_pbs_allocation() {
    let line = r#"mpirun -machinefile "$PBS_NODEFILE" --map-by ppr:2:socket:PE=8 \
        --report-bindings --do-not-launch --display map:json ./hybrid"#;
    let outcome = sh(line)
        .file("nodes", "a\n".repeat(32))
        .env("PBS_ENVIRONMENT", "PBS_BATCH")
        .env("PBS_JOBID", "7.server")
        .env("PBS_NODEFILE", "nodes")
        .env("HWLOC_SYNTHETIC", "package:2 numa:1 core:16 pu:1")
        .run();
    outcome.ok().stderr_has("Rank 3 bound to package[1]");
    assert_eq!(
        crate::placement::seats(&outcome),
        ["a 0-7", "a 8-15", "a 16-23", "a 24-31"]
    );
}

#[test]
fn grid_engine() {
    let line = r#"export TMPDIR=$PWD/scratch; mkdir scratch; cp solver scratch
        mpirun -np "$NSLOTS" -wd "$TMPDIR" ./solver | sed "s|$PWD/||""#;
    with(&["solver"], line)
        .file("pe_hosts", "head 5 all.q@head UNDEFINED\n")
        .env("SGE_ROOT", "/sge")
        .env("ARC", "lx-amd64")
        .env("PE_HOSTFILE", "pe_hosts")
        .env("JOB_ID", "7")
        .env("NSLOTS", "5")
        .env("SHOW", "PWD")
        .run()
        .lines(ranks(&[("head", 5)], "solver scratch"));
}

#[test]
fn coupled_models() {
    let line = "mpirun -np 24 ./atmosphere : -np 8 -x OMP_NUM_THREADS=2 ./ocean : -np 1 ./coupler";
    let program = |rank| match rank {
        0..24 => "atmosphere",
        24..32 => "ocean 2",
        _ => "coupler",
    };
    roomy(&["atmosphere", "ocean", "coupler"], line)
        .env("SHOW", "OMP_NUM_THREADS")
        .run()
        .ok()
        .lines((0..33).map(|rank| format!("{rank}/33 head {}", program(rank))));
}

#[test]
fn mpi4py_pools_learn_the_slot_total() {
    let line = "mpiexec -n 1 python pool.py; mpiexec -n 9 python -m mpi4py.futures pool.py";
    let alone = ranks(&[("head", 1)], "python pool.py 64");
    let static_pool = ranks(&[("head", 9)], "python -m mpi4py.futures pool.py 64");
    let outcome = roomy(&["python"], line)
        .env("SHOW", "OMPI_UNIVERSE_SIZE")
        .run();
    outcome.ok().lines([alone, static_pool].concat());
}

#[test]
fn dask_mpi() {
    let command = "dask-mpi --scheduler-file sched.json --nthreads 4";
    let outcome = roomy(&["dask-mpi"], &format!("mpirun -np 6 {command}")).run();
    outcome.ok().lines(ranks(&[("head", 6)], command));
}

#[test]
fn a_rankfile_with_logs_and_a_limit() {
    let line =
        "mpirun -rf ranks.txt --output-filename logs --timestamp-output --timeout 900 ./solver";
    let outcome = with(&["solver"], line)
        .file("ranks.txt", "rank 0=head slot=0\n")
        .run();
    outcome.ok().stdout_has("<stdout>: 0/1 head solver\n");
    assert!(
        outcome
            .file("logs/1/rank.0/stdout")
            .ends_with("0/1 head solver\n")
    );
}

#[test]
fn fault_tolerance_with_a_state_trace() {
    let line = "mpirun --with-ft ulfm -n 6 --mca state_base_verbose 5 --debug-daemons ./resilient";
    roomy(&["resilient"], line)
        .env("SHOW", "OMPI_MCA_mpi_ft_enable")
        .run()
        .ok()
        .lines(ranks(&[("head", 6)], "resilient 1"))
        .stderr_has("@1 STATE MAP COMPLETE");
}

#[test]
fn hydra_deals_ranks_round_its_hosts() {
    needs!(Testbed);
    let line = "mpiexec -f hosts -ppn 2 -n 6 -genv A 1 -l -launcher ssh ./solver";
    let host = |rank: usize| ["node1", "node2"][rank / 2 % 2];
    with(&["solver"], line)
        .file("hosts", "node1\nnode2\n")
        .env("SHOW", "A")
        .nodes(2)
        .run()
        .ok()
        .lines((0..6).map(|rank| format!("[{rank}] {rank}/6 {} solver 1", host(rank))));
}

#[test]
fn open_mpis_own_mpirun_hands_over_to_us() {
    needs!(Mpi::OpenMpi5);
    let script = r#"export OMPI_PRTERUN=$(readlink -f "$(command -v rankrun)")
        "$1/bin/mpirun" --version
        "$1/bin/mpirun" -n 2 --oversubscribe --stdout pipe ./hello"#;
    sh(script)
        .args(Mpi::OpenMpi5.prefix())
        .program(Mpi::OpenMpi5, "hello")
        .run()
        .ok()
        .stdout_has("mpirun (rankrun)")
        .stdout_has("rank 0 of 2, sum 3")
        .stdout_has("rank 1 of 2, sum 3")
        .stderr("");
}

#[test]
fn a_rank_of_any_launcher_can_start_a_run_of_its_own() {
    let outer = [
        "rankrun",
        "mpirun.openmpi --allow-run-as-root",
        "with_open_stdin mpiexec.mpich",
    ];
    for mpi in Mpi::installed() {
        for outer in outer {
            sh(format!("{outer} -n 1 rankrun -n 2 --oversubscribe ./hello"))
                .program(mpi, "hello")
                .run()
                .ok()
                .lines((0..2).map(|rank| format!("rank {rank} of 2, sum 3, 2 on this node")))
                .lacks("warning");
        }
    }
}
