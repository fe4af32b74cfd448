//! Skipping probes: when it happens, what survives it, and that it changes no choice of the library.

use crate::harness::{Library, Mpi, Python, Script, Testbed, sh};

const SKIPPED: &str = "skipped where no host has the hardware";

/// Shell words that give the calling host a device tree without any hardware.
const BARE: &str =
    "mount -t tmpfs tmpfs /sys/class; mkdir /sys/class/net; mount -t tmpfs tmpfs /sys/module";

/// `./linked` is linked to the library, and prints the variables that are set for it.
fn linked(mpi: Mpi, script: &str) -> Script {
    sh(script).program(mpi, "linked").set_up(BARE)
}

#[test]
fn debians_exclusions_survive_and_one_option_turns_skipping_off() {
    linked(
        Mpi::OpenMpi4,
        "rankrun -v -n 1 ./linked mtl btl; rankrun -v --full-probe -n 1 ./linked mtl",
    )
    .run()
    .ok()
    .stdout_has("mtl=^ofi,psm,psm2\n")
    .stdout_has("mtl is unset\n")
    .stderr_has(SKIPPED)
    .stderr_has("none skipped, as asked");
}

#[test]
fn the_files_that_the_library_reads_are_those_that_count() {
    let script = "
        show() { rankrun -n 1 \"$@\" ./linked mtl; }
        export OPAL_SYSCONFDIR=$PWD/site
        show
        show -x OMPI_MCA_mca_base_param_files=named
        show --mca mtl ^given
        show --mca mtl chosen
        show -x OPAL_SYSCONFDIR=/nowhere
        echo 'mtl = ^forced' >site/openmpi-mca-params-override.conf
        show";
    let outcome = linked(Mpi::OpenMpi4, script)
        .file("site/openmpi-mca-params.conf", "# Ours.\nmtl = ^ofi,site\n")
        .file("named", "mtl = ^ofi,named\n")
        .run();
    let lines: Vec<_> = outcome.ok().stdout.lines().collect();
    assert_eq!(
        lines[..2],
        ["mtl=^ofi,site,psm,psm2", "mtl=^ofi,named,psm,psm2"]
    );
    assert!(
        lines[2].starts_with("mtl=^given,") && lines[2].ends_with("psm2"),
        "{outcome}"
    );
    assert_eq!(lines[3..], ["mtl=chosen", "mtl is unset", "mtl is unset"]);
}

#[test]
fn the_library_is_found_as_the_loader_finds_it() {
    needs!(Mpi::OpenMpi5);
    let script = r#"
        echo 'int MPI_Finalized(int *); int between(int *f) { return MPI_Finalized(f); }' >between.c
        cc -shared -fPIC between.c -o libbetween.so $(pkg-config --libs ompi-c)
        cc -DMPI_Finalized=between "$TESTS/programs/linked.c" -o indirect -L. -lbetween '-Wl,-rpath,$ORIGIN'
        rankrun -n 1 ./indirect mtl
        rankrun -n 1 -x LD_LIBRARY_PATH="$1/lib" ./indirect mtl
        rankrun -v -n 1 true"#;
    linked(Mpi::OpenMpi4, script)
        .args(Mpi::OpenMpi5.prefix())
        .run()
        .ok()
        .stdout("mtl=^ofi,psm,psm2\nmtl=^ofi,psm2\n")
        .stderr_has("probes of true: none skipped, since it runs nothing that is linked to");
}

#[test]
fn a_dvm_sees_that_a_programs_library_has_come_to_use_mpi() {
    let script = r#"
        echo 'int between(int *f) { return *f = 0; }' >between.c; cc -shared -fPIC between.c -o libbetween.so
        cc -DMPI_Finalized=between "$TESTS/programs/linked.c" -o indirect -L. -lbetween '-Wl,-rpath,$ORIGIN'
        rankrun dvm start --no-ready-msg; trap 'rankrun dvm stop' EXIT
        show() { rankrun dvm run -n 1 ./indirect mtl; }
        show
        echo 'int MPI_Finalized(int *); int between(int *f) { return MPI_Finalized(f); }' >between.c
        cc -shared -fPIC between.c -o libbetween.so $(pkg-config --libs ompi-c)
        is_skipped() { [[ $(show) == mtl=^ofi,psm,psm2 ]]; }
        await is_skipped"#;
    linked(Mpi::OpenMpi4, script)
        .run()
        .ok()
        .stdout("mtl is unset\n");
}

#[test]
fn the_library_is_found_behind_any_wrapper() {
    let script = r#"
        echo 'int main(int c, char **v) { return execvp(v[2], v + 2); }' | cc -include unistd.h -xc - -o own
        cp linked sub/beside
        show() { rankrun -v -n 1 "$@" >out 2>&1; grep -q '^mtl=^ofi,psm' out || fail "$*: $(cat out)"; }
        show env A=1 ./linked mtl
        show ./own argument nice -n 1 timeout 60 ./linked mtl
        show sh -c 'ulimit -c 0; cd sub && ./beside mtl 2>log.$PMIX_RANK | cat'
        show bash -euo pipefail -c '"$0" "$@"' ./linked mtl
        show ./per_rank ./linked mtl
        show sub/names
        show sh sub/names"#;
    let per_rank = r#"#!/usr/bin/env bash
        set -euo pipefail
        # Each rank gets a device, unlike under ./other.
        device=$((OMPI_COMM_WORLD_LOCAL_RANK % 4))
        export CUDA_VISIBLE_DEVICES=$device
        case $device in 0) echo first ;; *) sleep 0 ;; esac
        if [ -n "${TRACE-}" ]; then exec env >trace.$PMIX_RANK "$@"; fi
        exec nice -n $device "$@""#;
    let names = "#!/bin/sh\nhere=$(dirname \"$0\")\n\"$here/beside\" mtl\n";
    linked(Mpi::OpenMpi4, script)
        .executable("per_rank", per_rank)
        .executable("sub/names", names)
        .run()
        .ok();
}

/// Each seems to run `./linked`, but runs another MPI's program or changes what Open MPI reads.
#[test]
fn a_wrapper_that_may_mislead_has_nothing_skipped() {
    let script = r#"
        mkdir sub; cc "$TESTS/programs/linked.c" -o sub/linked $(pkg-config --libs mpich)
        cp sub/linked linked0; echo 'set -- sub/linked mtl' >settings
        build() { echo "int main(int c, char **v) { $2; }" | cc -include unistd.h -include stdlib.h -xc - -o $1; }
        build fixed 'execv("sub/linked", v + 1)'
        build tuning 'setenv("FI_PROVIDER", "tcp", 1); execv(v[1], v + 1)'
        show() {
            rankrun -v -n 1 "${@:2}" ./linked mtl >out 2>&1 || fail "$*: $(cat out)"
            grep -q '^mtl is unset' out && grep -q "none skipped, since .*$1" out || fail "$*: $(cat out)"
        }
        shell() { show "$1" sh -c "$2" sh; }
        shell 'runs nothing' 'echo "$1"; echo mtl is unset # ./linked'
        shell several 'if false; then "$@"; else sub/linked mtl; fi'
        shell several 'cd sub; exec "$@"'
        shell several 'for turn in 1 2; do "$@"; cd sub || :; done'
        shell 'cannot be told' 'exec "$1$PMIX_RANK" mtl'
        shell 'cannot be told' 'p=$1; true && p=sub/linked; env $p mtl'
        shell 'cannot be told' '$(echo sub/linked) mtl; exit; "$@"'
        shell 'cannot be told' '. ./settings; exec "$@"'
        shell 'cannot be told' 'set -e sub/linked mtl; exec "$@"'
        shell 'change LD_LIBRARY_PATH' 'export LD_LIBRARY_PATH=/nowhere; exec "$@"'
        shell 'change HOME' 'HOME=/nowhere "$@"'
        show 'change OPAL_SYSCONFDIR' env OPAL_SYSCONFDIR=/nowhere
        show several env -C sub
        show several ./fixed
        show 'other settings' ./tuning
        build interpreter 'execv(v[2], v + 2)'; echo 'setenv UCX_TLS tcp' >code
        show 'change UCX_TLS' ./interpreter code
        echo '[ "$1" = again ] && exec ./itself; exec "$@"' >itself; chmod +x itself
        show 'too many' sh itself"#;
    linked(Mpi::OpenMpi4, script).run().ok();
}

#[test]
fn the_wheels_of_mpi4py_and_open_mpi_are_known() {
    needs!(Python::Wheels);
    let script = r#"
        rankrun -v -n 2 --oversubscribe env "$1" -c 'from mpi4py import MPI; print(MPI.COMM_WORLD.size)'
        MPI4PY_MPIABI=mpich rankrun -v -n 1 "$1" -c pass"#;
    sh(script)
        .args([Python::Wheels.path()])
        .set_up(BARE)
        .run()
        .ok()
        .stdout("2\n2\n")
        .stderr_has("OMPI_MCA_mtl=^ofi,psm2 OMPI_MCA_osc=^ucx OMPI_MCA_pml=^ucx UCX_MEM_EVENTS=no")
        .stderr_has("none skipped, since MPI4PY_MPIABI is set");
}

#[test]
fn python_is_known_by_its_mpi4py() {
    needs!(Mpi::OpenMpi5);
    sh(r#"PATH=$1/bin:$PATH rankrun -n 1 python show : -n 1 --oversubscribe ./show"#)
        .args(Mpi::OpenMpi5.prefix())
        .executable(
            "show",
            "#!/usr/bin/env python3\nimport os\nprint(os.environ['OMPI_MCA_pml'])\n",
        )
        .set_up(BARE)
        .run()
        .ok()
        .stdout("^ucx\n^ucx\n");
}

#[test]
fn libfabric_is_kept_for_a_release_that_would_take_its_net_provider() {
    let script = "
        cc -shared -o libfabric.so.1 -x c - <<<'const char *provider = \"net\";'
        touch openmpi-mca-params.conf
        OPAL_SYSCONFDIR=$PWD rankrun -n 1 -x LD_LIBRARY_PATH=$PWD ./linked mtl";
    let debians_4_1_4 = linked(Mpi::OpenMpi4, script).run();
    debians_4_1_4.ok().stdout("mtl=^psm,psm2\n");
    needs!(Mpi::OpenMpi4Bundled);
    let later = linked(Mpi::OpenMpi4Bundled, script).run();
    later.ok().stdout("mtl=^ofi,psm,psm2\n");
}

#[test]
fn mpich_keeps_its_hooks_and_ucx_hears_of_no_variable_that_it_lacks() {
    for mpi in [Mpi::Mpich4, Mpi::Mpich5] {
        needs!(mpi);
        let outcome = sh("rankrun -v -n 2 --oversubscribe ./hello")
            .program(mpi, "hello")
            .run();
        outcome
            .ok()
            .stderr_has(SKIPPED)
            .lacks("UCX_MEM_EVENTS")
            .lacks("WARN");
        let waits = !outcome.stderr.contains("UCX_MEM_BISTRO_GRACE_DURATION=0");
        outcome.check(
            waits == (mpi == Mpi::Mpich4),
            "only the newer UCX has the wait",
        );
    }
}

#[test]
fn mpich_4_is_given_the_topology_that_each_rank_would_discover() {
    let script = r#"
        cc "$TESTS/programs/topology.c" -o topology $(pkg-config --cflags --libs mpich hwloc)
        view() { rankrun -v -n 2 --oversubscribe "$@" ./topology | sort; }
        view >given
        view --full-probe >found
        grep -q '^XML' given && ! grep -q '^XML' found || fail "$(cat given found)"
        diff <(grep -v '^XML' given) found || fail "the ranks see another node"
        ! HWLOC_HIDE_ERRORS=1 view | grep '^XML'"#;
    sh(script)
        .run()
        .ok()
        .stderr_has("the node is discovered once for all its ranks")
        .stderr_has("hwloc's discovery left alone, since HWLOC_HIDE_ERRORS is set");
}

#[test]
fn one_host_with_the_hardware_keeps_the_probes_on_all() {
    needs!(Testbed);
    let adapter = "mkdir -p /sys/class/infiniband/mlx5_0";
    linked(
        Mpi::OpenMpi4,
        "rankrun -v -H node1,node2 ./linked btl; rankrun -H node1 ./linked btl",
    )
    .nodes(2)
    .set_up(&format!("cluster exec node1 sh -ec '{BARE}'"))
    .set_up(&format!("cluster exec node2 sh -ec '{BARE}; {adapter}'"))
    .run()
    .ok()
    .stdout("btl is unset\nbtl is unset\nbtl=^uct,openib,ofi,usnic\n")
    .stderr_has("node2 has or may have a fabric adapter");
}

#[test]
fn a_device_keeps_only_the_probes_that_could_use_it() {
    needs!(Mpi::OpenMpi5);
    let script = r#"
        on() { mkdir -p /sys/$1; rankrun -n 1 "${@:2}" ./linked mtl pml | xargs; rmdir /sys/$1; }
        mkdir rocm; cc -shared -xc /dev/null -o rocm/libhsa-runtime64.so.1
        on module/i915
        on module/amdgpu
        on module/amdgpu -x LD_LIBRARY_PATH=rocm
        on module/nvidia
        on class/infiniband/mlx5_0"#;
    let (laptop, gpu) = ("mtl=^ofi,psm2 pml=^ucx\n", "mtl=^ofi,psm2 pml is unset\n");
    let infiniband = "mtl=^psm2 pml is unset\n";
    (linked(Mpi::OpenMpi5, script).run().ok())
        .stdout(&[laptop, laptop, gpu, gpu, infiniband].concat());
}

/// The components that carry messages and windows, with and without, on one node and on two.
fn selects_the_same_components(mpi: Mpi) {
    needs!(Testbed, mpi);
    let script = r#"
        export OMPI_MCA_pml_base_verbose=10 OMPI_MCA_btl_base_verbose=10 OMPI_MCA_osc_base_verbose=10
        choices() {
            rankrun -v --bind-to none "$@" ./ping_pong window >log 2>&1 || fail "$(cat log)"
            grep -oE 'component \w+ selected|Using \w+ btl|osc/\w+: .*selected|^rank .*' log | sort -u
        }
        for hosts in node1:2 node1,node2; do
            choices -H $hosts --full-probe >full
            choices -H $hosts >skipping
            grep -q 'skipped where' log || fail "$(cat log)"
            diff full skipping || fail "the choices differ on $hosts"
            cat skipping
        done"#;
    let outcome = sh(script).program(mpi, "ping_pong").nodes(2).run();
    outcome
        .ok()
        .stdout_has("component ob1 selected")
        .stdout_has("Using tcp btl")
        .stdout_has("rank 0 got 1");
}

#[test]
fn open_mpi_4_selects_the_same_components() {
    selects_the_same_components(Mpi::OpenMpi4);
}

#[test]
fn bundled_open_mpi_4_selects_the_same_components() {
    selects_the_same_components(Mpi::OpenMpi4Bundled);
}

#[test]
fn open_mpi_5_selects_the_same_components() {
    selects_the_same_components(Mpi::OpenMpi5);
}

#[test]
fn open_mpi_5_does_without_ucxs_hooks_unless_the_program_or_the_user_wants_them() {
    needs!(Mpi::OpenMpi5);
    let script = r#"
        hooks() { rankrun -v -n 1 "$@" pml 2>&1 | grep -o 'UCX_MEM_[A-Z_]*=.*' || echo untouched; }
        cc "$TESTS/programs/linked.c" -o direct -L"$1/lib" -Wl,-rpath,"$1/lib",--no-as-needed -lmpi -lucp
        hooks ./linked
        hooks ./direct
        echo UCX_MEM_EVENTS=y >ucx.conf
        hooks ./linked"#;
    linked(Mpi::OpenMpi5, script)
        .args(Mpi::OpenMpi5.prefix())
        .run()
        .ok()
        .stdout("UCX_MEM_EVENTS=no\nuntouched\nuntouched\n");
}

#[test]
fn each_library_is_asked_to_yield_only_on_a_crowded_node() {
    let script = r#"
        asked() { rankrun -v --oversubscribe "$@" ./linked pml 2>&1 | sed -n 's/.*to yield, by //p' | grep . || echo untouched; }
        cpus=$(nproc)
        asked -n $cpus
        rankrun -n $cpus --oversubscribe sh -c 'echo >>up; exec sleep 60' 2>/dev/null & await has_lines $cpus up
        asked -n 1 --full-probe
        asked -n 1 -x "$1" -x MVP_ENABLE_HEAVY_YIELD=0
        kill $!; wait $! || :
        asked -n 1"#;
    let throttle = "MPIR_CVAR_CH4_PROGRESS_THROTTLE";
    let mpich = format!("{throttle}=1 {throttle}_NO_PROGRESS_COUNT=16 MVP_ENABLE_HEAVY_YIELD=1");
    let open_mpi = "OMPI_MCA_mpi_yield_when_idle=0";
    for (mpi, settings, own) in [
        (Mpi::OpenMpi4, "OMPI_MCA_mpi_oversubscribe=1", open_mpi),
        (Mpi::OpenMpi5, "OMPI_MCA_mpi_yield_when_idle=1", open_mpi),
        (Mpi::Mpich5, &mpich, "MPICH_CH4_PROGRESS_THROTTLE=0"),
        (
            Mpi::Intel,
            "I_MPI_THREAD_YIELD=2 I_MPI_SPIN_COUNT=1",
            "I_MPI_WAIT_MODE=0",
        ),
    ] {
        needs!(mpi);
        (linked(mpi, script).args([own]).run().ok())
            .stdout(&format!("untouched\n{settings}\nuntouched\nuntouched\n"));
    }
}

#[test]
fn a_launcher_counts_as_a_rank_before_it_has_read_its_command_line() {
    needs!(Mpi::Mpich5);
    let script = r#"
        mkfifo hosts; rankrun --hostfile hosts -n 1 true & await grep -q @rankrun/ranks /proc/net/unix
        rankrun -v --oversubscribe -n $(nproc) ./linked pml 2>&1 | grep -c 'is asked to yield'
        echo localhost >hosts; wait $!"#;
    linked(Mpi::Mpich5, script).run().ok().stdout("1\n");
}

#[test]
fn crowded_ranks_do_yield_even_behind_a_wrapper_that_is_not_understood() {
    let script = r#"
        taskset -c 0 rankrun -n 2 --oversubscribe sh -c 'eval "$0"' \
            'strace -o calls.$PMI_RANK -e trace=sched_yield ./ping_pong 100' >/dev/null
        cat calls.* | grep -c sched_yield"#;
    for mpi in [Mpi::Mpich5, Mpi::Intel] {
        needs!(mpi);
        let outcome = sh(script).program(mpi, "ping_pong").run();
        let yields: u32 = outcome.ok().stdout.trim().parse().unwrap();
        outcome.check(yields >= 20, "messages are waited for by yielding");
    }
}
