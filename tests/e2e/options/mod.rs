//! Options, parameters and the binary's names have their effect on a real run.

mod dialects;
mod other_launchers;
mod torch;
mod traces;

use crate::harness::{Testbed, rankrun, sh};

#[test]
fn every_name_runs_a_job_and_satisfies_version_checks() {
    for name in [
        "mpirun",
        "mpiexec",
        "prterun",
        "orterun",
        "oshrun",
        "mpirun.openmpi",
        "mpiexec.hydra",
    ] {
        let script = r#"ln -s "$(command -v rankrun)" "$1"; "./$1" -n 1 echo ran; "./$1" -V"#;
        let outcome = sh(script).args([name]).run();
        let (own, others) = match name {
            "mpiexec.hydra" => ("HYDRA", ["open mpi", "openrte", "intel"]),
            _ => ("Open MPI", ["mpich", "hydra", "intel"]),
        };
        let stem = name.split('.').next().unwrap();
        outcome
            .ok()
            .stdout_has(&format!("ran\n{stem} (rankrun) "))
            .stdout_has(own);
        for word in others {
            assert!(!outcome.stdout.to_lowercase().contains(word), "{outcome}");
        }
    }
}

#[test]
fn only_rankrun_itself_has_subcommands() {
    let outcome = sh("mpirun links && rankrun -n 1 links")
        .executable("links", "#!/bin/sh\necho ran")
        .run();
    outcome.ok().check(
        outcome.stdout.lines().all(|line| line == "ran"),
        "a subcommand ran",
    );
}

#[test]
fn hydras_name_allows_more_ranks_than_slots() {
    let script = r#"ln -s "$(command -v rankrun)" mpiexec.hydra
        ./mpiexec.hydra -host localhost -n 3 echo ran"#;
    sh(script).run().ok().lines(["ran"; 3]);
}

#[test]
fn links_are_made_and_nothing_is_overwritten() {
    sh("rankrun links new/bin && rankrun links new/bin && new/bin/oshrun -n 1 echo ran")
        .run()
        .ok()
        .stdout_has("new/bin/pterm -> ")
        .stdout_has("ran\n");
    let outcome = sh("ln -s nowhere bin/prun; rankrun links bin")
        .file("bin/mpirun", "mine")
        .run();
    outcome
        .status(1)
        .stderr_has("bin/mpirun exists")
        .stderr_has("bin/prun exists");
    assert_eq!(outcome.file("bin/mpirun"), "mine");
    assert!(outcome.path("bin/mpiexec").is_symlink());
}

#[test]
fn a_bad_command_line_fails_before_anything_runs() {
    rankrun(["--tag-ouput", "echo"])
        .run()
        .status(1)
        .stdout("")
        .stderr_has("did you mean --tag-output?");
    rankrun(["--xterm", "0", "echo"])
        .run()
        .status(1)
        .stdout("")
        .stderr_has("--xterm is not supported");
    sh("mpirun").run().status(1).stderr_has("no program");
    sh("mpirun --hostfile /dev/zero echo")
        .run()
        .status(1)
        .stderr_has("larger than 64 MiB");
}

#[test]
fn arguments_and_variables_keep_their_bytes() {
    let script = r#"B=$'\xfd' mpirun -n 1 -x A=$'\xff =' sh -c 'printf %s "$A$B$1"' sh $'\xfe'"#;
    assert_eq!(sh(script).run().ok().stdout_bytes, b"\xff =\xfd\xfe");
}

#[test]
fn the_strongest_source_of_a_parameter_reaches_the_ranks() {
    let script = r#"mkdir ~/.openmpi
        printf '\xef\xbb\xbf%s = file\r\n' a >~/.openmpi/mca-params.conf
        printf '%s = file\r\n' b c d >>~/.openmpi/mca-params.conf
        export OMPI_MCA_b=variable OMPI_MCA_c=variable OMPI_MCA_d=variable
        mpirun -n 1 --mca d option --tune tune --pmixmca e pmix printenv OMPI_MCA_{a,b,c,d} PMIX_MCA_e"#;
    let outcome = sh(script).file("tune", "--mca c tune\nd = tune\n").run();
    outcome.ok().stdout("file\nvariable\ntune\noption\npmix\n");
}

#[test]
fn a_parameter_without_effect_warns_once_unless_quiet() {
    let script = "mpirun $1 --oversubscribe -n 2 --mca regx naive true : -n 1 true";
    sh(script)
        .run()
        .ok()
        .stderr("rankrun: warning: --mca regx has no effect in rankrun\n");
    sh(script).args(["-q"]).run().ok().stderr("");
}

#[test]
fn subsystems_speak_when_asked() {
    sh("mpirun --mca ras_base_verbose 5 -H localhost:3 -n 1 true")
        .run()
        .ok()
        .stderr_has("ras: head has 3 slots")
        .lacks("rmaps:");
    sh("mpirun --prtemca rmaps_base_verbose 1 -n 1 true")
        .run()
        .ok()
        .stderr_has("rmaps: placing true");
}

#[test]
fn an_appfile_runs_its_programs_in_their_directories() {
    let apps =
        "# coupled\r\n-np 1 -wdir sub -x A=1 cat name\r\n\r\n-np 2 --path sub tool 'a b'\r\n";
    sh("mpirun --oversubscribe --app apps")
        .file("apps", apps)
        .file("sub/name", "in sub\n")
        .executable("sub/tool", "#!/bin/sh\necho \"$1$A\"")
        .run()
        .ok()
        .lines(["in sub", "a b", "a b"]);
}

#[test]
fn each_option_shows_in_what_a_rank_sees() {
    for (options, command, expected) in [
        ("", "test -t 1 && echo terminal", "terminal"),
        ("--stdout pipe", "test -p /dev/stdout && echo pipe", "pipe"),
        ("", "echo ${PMI_RANK-none}", "0"),
        ("--pmi pmix", "echo ${PMI_RANK-none}", "none"),
        ("-usize 17", "echo $OMPI_UNIVERSE_SIZE", "17"),
        ("--exec-agent 'env A=agent'", "echo $A", "agent"),
        (
            "--tmpdir sub",
            "echo $PMIX_SERVER_TMPDIR | grep -o /sub/",
            "/sub/",
        ),
        ("--stdin none", "wc -c", "0"),
        ("--stdin all", "cat", "input"),
        ("--merge-stderr-to-stdout", "echo merged >&2", "merged"),
        ("--output rank", "echo a", "[0]<stdout>: a"),
        (
            "--stream-buffering 0",
            "echo $OMPI_MCA_ompi_stream_buffering",
            "0",
        ),
        (
            "--set-cwd-to-session-dir",
            "test -e sub || echo moved",
            "moved",
        ),
    ] {
        sh(format!(r#"mpirun -n 1 {options} sh -c "$1""#))
            .args([command])
            .file("sub/file", "")
            .stdin("input\n")
            .run()
            .ok()
            .lines([expected]);
    }
}

#[test]
fn the_launcher_and_its_ranks_can_be_found() {
    let script =
        "mpirun -n 1 --report-pid pid --output-proctable=table sh -c 'echo $$' & wait $!; echo $!";
    let outcome = sh(script).run();
    let (rank, launcher) = outcome.ok().stdout.split_once('\n').unwrap();
    assert_eq!(outcome.file("pid"), launcher);
    assert!(
        outcome.file("table").ends_with(&format!(", {rank})\n")),
        "{outcome}"
    );
}

#[test]
fn hydras_patterns_name_the_output_files() {
    let outcome = sh(
        "mpiexec -n 1 -outfile-pattern out.%r -errfile-pattern err.%h sh -c 'echo a; echo b >&2'",
    )
    .run();
    outcome.ok().stdout("").stderr("");
    assert_eq!(
        [outcome.file("out.0"), outcome.file("err.head")],
        ["a\n", "b\n"]
    );
}

#[test]
fn a_non_zero_status_can_be_declared_no_failure() {
    for options in [
        "--rtos error-nonzero-status=false",
        "--mca orte_abort_on_non_zero_status 0",
    ] {
        sh(format!("mpirun {options} -n 1 false")).run().ok();
    }
}

#[test]
fn a_time_limit_comes_by_option_or_variable() {
    for line in [
        "mpirun --timeout 0.2",
        "MPIEXEC_TIMEOUT=1 mpirun",
        "RANKRUN_TIMEOUT=200ms mpirun",
    ] {
        let outcome = sh(format!("{line} -n 1 sleep 1000")).run();
        outcome
            .check(outcome.status != 0, "a timeout is a failure")
            .stderr_has("time");
    }
}

#[test]
fn a_named_signal_is_passed_on() {
    let script = r#"mpirun -n 1 --forward-signals winch sh -c \
            'trap "echo caught; exit" WINCH; echo ready; while :; do sleep 0.05; done' >out &
        await has_lines 1 out; kill -WINCH $!; wait $! && cat out"#;
    sh(script).run().ok().stdout("ready\ncaught\n");
}

#[test]
fn hydras_fork_launcher_runs_every_host_here() {
    sh("mpiexec -launcher fork -hosts a,b -n 2 sh -c 'echo $(hostname) $OMPI_COMM_WORLD_LOCAL_SIZE'")
        .run()
        .ok()
        .lines(["head 1"; 2]);
}

#[test]
fn other_hosts_get_the_whole_environment_unless_told_otherwise() {
    needs!(Testbed);
    let script = r#"export A=a B=b OMPI_MCA_c=c
        for options in "" "--export-only -x B" "-genvlist B" -genvnone; do
            mpirun -H node1 $options sh -c 'echo $A$B$OMPI_MCA_c'
        done"#;
    sh(script).nodes(1).run().ok().stdout("abc\nbc\nbc\nc\n");
}

#[test]
fn the_remote_shell_and_its_arguments_are_the_users() {
    needs!(Testbed);
    let script = r#"mpirun -H node1,node2 --mca plm_rsh_agent "absent : $PWD/agent" \
        --mca plm_rsh_args '-o "SetEnv A=1"' --tree-width 1 --mca plm_rsh_no_tree_spawn 1 true
        cat calls"#;
    sh(script)
        .executable(
            "agent",
            "#!/bin/sh\necho $(hostname) $1 $2 $3 >>calls\nexec ssh \"$@\"",
        )
        .nodes(2)
        .run()
        .ok()
        .lines(["head -o SetEnv A=1 node1", "head -o SetEnv A=1 node2"]);
}

#[test]
fn preloaded_files_reach_a_node_that_shares_none() {
    needs!(Testbed);
    sh("tar czf pack.tar.gz packed && mpirun -H node1 -s --preload-files data,pack.tar.gz ./bin/tool")
        .executable("bin/tool", "#!/bin/sh\ncat data packed/file")
        .file("data", "plain\n")
        .file("packed/file", "unpacked\n")
        .nodes(1)
        .unshared_files()
        .run()
        .ok()
        .stdout("plain\nunpacked\n");
}
