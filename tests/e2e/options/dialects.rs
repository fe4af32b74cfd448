//! Which launcher's defaults a job gets, and how tools recognize that launcher.

use crate::harness::{Library, Mpi, Outcome, sh};

/// `dialect COMMAND...` prints what `-v` says of it. Only the MPIs that a test names are on `PATH`.
fn chosen(script: &str) -> Outcome {
    sh(format!(
        r#"own=${{PATH%%:*}}; binary=$(realpath "$own/rankrun")
        dialect() {{ PATH=$own:${{MPIS-}} "$1" -v "${{@:2}}" /bin/true 2>&1 | sed -n 's/^rankrun: dialect: //p'; }}
        mkdir open hydra intel; touch open/ompi_info {{hydra,intel}}/hydra_pmi_proxy intel/hydra_bstrap_proxy
        {script}"#
    ))
    .run()
}

#[test]
fn the_strongest_evidence_chooses_the_dialect() {
    let script = r#"
        dialect mpirun -n 1
        export MPIS=intel:open:hydra
        dialect mpirun -n 1
        echo head >hosts; export HYDRA_HOST_FILE=hosts
        MPIS=open dialect mpirun -n 1
        dialect mpirun --oversubscribe -n 1
        ln -s "$binary" mpiexec.mpich; dialect ./mpiexec.mpich --oversubscribe -n 1
        RANKRUN_DIALECT=intel dialect ./mpiexec.mpich -n 1
        RANKRUN_DIALECT=intel dialect mpirun --dialect open-mpi -n 1"#;
    chosen(script).ok().stdout(
        "open-mpi, since nothing points to another
intel, since that is the first MPI on PATH, in intel
hydra, since HYDRA_HOST_FILE is set
open-mpi, since the option -oversubscribe is used
hydra, since the command is called mpiexec.mpich
intel, as asked
open-mpi, as asked\n",
    );
}

#[test]
fn what_hydra_and_intel_share_is_settled_by_weaker_evidence() {
    let script = r#"
        ln -s "$binary" mpiexec.hydra
        for MPIS in open hydra intel; do dialect ./mpiexec.hydra -n 1; dialect mpirun -x A=1 -genv B 2 -n 1; done | cut -d, -f1 | xargs"#;
    chosen(script)
        .ok()
        .stdout("hydra hydra hydra hydra intel intel\n");
}

#[test]
fn the_program_s_library_outranks_the_mpi_on_path() {
    let script = r#"
        mkdir open; touch open/ompi_info; PATH=${PATH%%:*}:open:$PATH
        for wrapper in '' 'env nice'; do mpiexec -v -n 1 $wrapper ./linked pml; done 2>&1 | grep dialect:
        mkdir elsewhere; cp linked elsewhere/moved
        for place in '-wdir elsewhere ./moved' '-path elsewhere moved'; do mpiexec -v -n 1 $place pml; done 2>&1 | grep dialect:
        mpiexec -n $(($(nproc) + 2)) ./linked pml >/dev/null 2>&1 && echo runs || echo refused"#;
    for mpi in Mpi::installed() {
        let (dialect, outcome) = match mpi {
            Mpi::Intel => ("intel", "runs"),
            _ if mpi.is_open_mpi() => ("open-mpi", "refused"),
            _ => ("hydra", "runs"),
        };
        let chosen = format!("rankrun: dialect: {dialect}, since that is the MPI of");
        (sh(script).program(mpi, "linked").run().ok()).stdout(&format!(
            "{chosen} ./linked\n{chosen} env\n{chosen} ./moved\n{chosen} moved\n{outcome}\n"
        ));
    }
}

#[test]
fn a_fifo_is_not_opened_in_search_of_the_library() {
    let script = r#"
        mkfifo -m 755 fifo
        exits 126 mpiexec -n 1 ./fifo
        mpiexec -n 1 env test -p ./fifo
        mpiexec -n 1 sh -c 'true || sh ./fifo || ./fifo; ./linked pml'"#;
    let outcome = sh(script).program(Mpi::Mpich4, "linked").run();
    outcome.ok().stdout("pml is unset\n");
}

#[test]
fn links_pin_a_dialect_and_are_not_repinned_in_silence() {
    let script = r#"
        rankrun links --dialect hydra pinned >/dev/null; rankrun links --dialect hydra pinned >/dev/null
        exits 1 rankrun links --dialect intel pinned >/dev/null; exits 1 rankrun links pinned >/dev/null
        ln -s pinned/mpirun alias; dialect ./alias --oversubscribe -n 1
        own=$PWD/pinned; dialect mpiexec -n 1"#;
    let outcome = chosen(script);
    outcome
        .ok()
        .lines(["hydra, as pinned by `rankrun links`"; 2])
        .stderr_has("was left as it is");
}

#[test]
fn under_its_own_name_rankrun_keeps_its_slots_unless_an_option_chooses() {
    let script = r#"
        PATH=$own:hydra:$PATH; more=$(($(nproc) + 1))
        mpiexec -n $more true; exits 1 rankrun -n $more true; rankrun -l -n $more true"#;
    chosen(script).ok().stderr_has("not enough slots");
}

#[test]
fn hydra_s_ranks_write_to_pipes() {
    let script = r#"
        ln -s "$binary" mpiexec.hydra
        echo hi | ./mpiexec.hydra -n 1 gzip -c | gzip -d
        ./mpiexec.hydra -n 1 --stdout terminal test -t 1; mpirun --dialect open-mpi -n 1 test -t 1"#;
    chosen(script).ok().stdout("hi\n");
}

#[test]
fn the_version_and_help_name_one_launcher_as_tools_expect_it() {
    let script = r#"
        for option in --version -h; do for dialect in open-mpi hydra intel; do
            mpirun --dialect $dialect $option | head -n 1 |
                grep -oE '\(rankrun\)|\(Open MPI\) [0-9]+\.[0-9]+|HYDRA|MPICH|Intel\(R\) MPI' | xargs -d '\n'
        done; done"#;
    let expected = "(rankrun) (Open MPI) 5.0\n(rankrun) HYDRA MPICH\n(rankrun) Intel(R) MPI\n";
    chosen(script).ok().stdout(&expected.repeat(2));
}

#[test]
fn each_line_of_a_batch_has_its_own_library_s_dialect() {
    let script = r#"
        cc "$TESTS/programs/linked.c" -o other $(pkg-config --libs ompi-c)
        for program in linked other linked; do
            echo "-n 1 sh -c './$program pml >/dev/null; printenv MPIR_CVAR_CH3_INTERFACE_HOSTNAME || echo none'"
        done >jobs
        rankrun dvm start -H head:2 >/dev/null; trap 'rankrun dvm stop >/dev/null' EXIT
        rankrun dvm batch -q jobs -o out
        cat out/{1,2,3}.out"#;
    let outcome = sh(script).program(Mpi::Mpich4, "linked").run();
    outcome.ok().stdout("head\nnone\nhead\n");
}

#[test]
fn the_universe_has_no_size_where_hydra_gives_it_none() {
    let script = r#"universe() { "$@" -n 1 bash -c 'ask() { echo "cmd=$1" >&$PMI_FD; head -n 1 <&$PMI_FD; }
            ask "init pmi_version=1 pmi_subversion=1"; ask get_universe_size; ask finalize' | grep -o 'size=.*'; }
        universe mpiexec -hosts head:3
        universe mpiexec -hosts head:3 -usize SYSTEM
        universe mpiexec -usize 7
        universe mpiexec -H head:3 --dialect open-mpi"#;
    sh(script)
        .run()
        .ok()
        .stdout("size=-1\nsize=3\nsize=7\nsize=3\n");
}
