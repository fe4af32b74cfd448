//! PMIx tools on every stock libpmix, and debuggers. `programs/tool.c` explains the tool's steps.

mod attach;
mod crashes;
mod daemons;
mod directives;

use crate::harness::{Library, Mpi, Need, Outcome, Pmix, Script, Testbed, sh};
use crate::processes::{AS_NOBODY, Root};

const START: &str = "prte --daemonize --no-ready-msg --report-pid dvm.pid -H head:4";
/// It notes its pid, and runs until it is ended or the file `go` exists.
const WAITER: &str = "#!/bin/sh\necho $$ >>pids; until [ -e go ]; do sleep 0.02; done; echo went";

fn versions() -> impl Iterator<Item = Pmix> {
    Pmix::installed().filter(|&pmix| pmix != Pmix::V3)
}

fn with_tool(pmix: Pmix, script: &str) -> Script {
    println!("{pmix:?}");
    let script = sh(script).program(pmix, "tool");
    script.executable("waiter", WAITER)
}

fn in_dvm(pmix: Pmix, script: &str) -> Script {
    with_tool(
        pmix,
        &format!("{START}; trap 'pterm >/dev/null' EXIT\n{script}"),
    )
}

/// The process table of job `job`, whose ranks wrote their pids to `pids`.
#[track_caller]
fn has_table(outcome: &Outcome, job: u32, hosts: &[&str]) {
    let pids = outcome.file("pids");
    for (rank, host) in hosts.iter().enumerate() {
        let program = outcome.path("./waiter").display().to_string();
        let row = |pid| format!("job @{job} rank {rank} on {host}: {program} {pid}\n");
        let is_listed = pids.lines().any(|pid| outcome.stdout.contains(&row(pid)));
        outcome.check(is_listed, format!("rank {rank} is not among {pids}"));
    }
}

#[test]
fn a_tool_finds_a_dvm_in_every_way() {
    let script = r#"prte --daemonize --no-ready-msg --system-server --report-pid pid --report-uri uri
        for way in any pid=$(<pid) ns=prte-head-$(<pid)@0 system file=uri named=me named=prte-head-$(<pid)@1; do
            ./tool $way spawn=1:echo,found ended
        done
        pterm >/dev/null; ./tool any 2>/dev/null"#;
    for pmix in versions() {
        let expected = "found\nended with 0\n".repeat(7) + "no server\n";
        with_tool(pmix, script).run().stdout(&expected);
    }
}

#[test]
fn a_tool_finds_a_host_that_has_a_domain() {
    for pmix in versions() {
        let script = "mpirun -n 1 sh -c 'env -i ./tool any say=found'";
        let script = with_tool(pmix, script).set_up("hostname head.example.org");
        script.run().ok().stdout("found\n");
    }
}

#[test]
fn a_tool_lists_the_ranks_of_an_mpirun_and_hears_their_output_and_end() {
    needs!(Testbed);
    let script = "start mpirun -H node1,node2 ./waiter >own; launcher=$!; await has_lines 2 pids
        ./tool pid=$launcher list job=prterun-head-$launcher@1 pull say=ready ended >heard &
        await has_lines 1 heard ready; touch go; wait $launcher; wait $!; cat heard";
    for pmix in versions() {
        let outcome = with_tool(pmix, script).nodes(2).run();
        has_table(&outcome, 1, &["node1", "node2"]);
        outcome.stdout_has("stdout of rank 0: went\n");
        outcome.stdout_has("stdout of rank 1: went\n");
        outcome.stdout_has("went\nended with 0\n");
        assert_eq!(outcome.file("own"), "went\nwent\n");
    }
}

#[test]
fn a_tool_gets_its_jobs_output_and_endings_and_outlives_their_failures() {
    let steps = r#"./tool any 'spawn=2:sh,-c,echo out; echo err >&2' ended 'spawn=1:sh,-c,exit 3' ended \
        spawn=1:absent spawn=5:true quiet spawn=1:echo,kept ended pull spawn=1:pwd ended"#;
    for pmix in versions() {
        let outcome = in_dvm(pmix, steps).run();
        let directory = outcome.path("").display().to_string();
        outcome.check(
            outcome.stderr.starts_with("err\nerr\nrankrun: "),
            "no report",
        );
        for cause in ["exited with status 3", "absent", "slots"] {
            outcome.stderr_has(cause);
        }
        outcome.ok().lines([
            "out",
            "out",
            "ended with 0",
            "ended with 3",
            "not spawned: -181",
            "not spawned: -179",
            "ended with 0",
            "stdout of rank 0: kept",
            directory.trim_end_matches('/'),
            "ended with 0",
        ]);
    }
}

#[test]
fn a_tool_runs_mpi_programs_across_nodes() {
    needs!(Testbed);
    let script = "prte --daemonize --no-ready-msg -H node1,node2
        ./tool any spawn=2:./hello ended; pterm >/dev/null";
    for mpi in [Mpi::OpenMpi4, Mpi::Mpich5]
        .into_iter()
        .filter(Need::is_met)
    {
        let script = with_tool(Pmix::V4, script).program(mpi, "hello");
        let outcome = script.nodes(2).run();
        outcome.stdout_has("rank 1 of 2, sum 3, 1 on this node\n");
        outcome.stdout_has("ended with 0\n");
    }
}

#[test]
fn a_tools_jobs_end_when_it_goes_away_and_no_others() {
    let script = r#"start prun -n 1 ./waiter; other=$!; await has_lines 1 pids
        start ./tool any spawn=1:./waiter await=never; tool=$!; await has_lines 2 pids
        kill -KILL $tool; await is_gone "$(sed -n 2p pids)"
        ./tool any spawn=1:./waiter await=leave & await has_lines 3 pids
        touch leave; await is_gone "$(sed -n 3p pids)"
        touch go; wait $other"#;
    for pmix in versions() {
        in_dvm(pmix, script).run().ok().stdout("went\n");
    }
}

#[test]
fn a_stopped_tool_holds_up_its_own_job_and_loses_nothing() {
    let script = r#"start ./tool any 'spawn=1:sh,-c,./waiter; yes "$(seq -s " " 1000)" | head -n 12000; touch done' ended >out
        tool=$!; await has_lines 1 pids; kill -STOP $tool; touch go
        prun -n 1 sleep 1; [[ -e done ]] && fail "the job did not wait"
        kill -CONT $tool; wait $tool; grep -c '^1 2 .* 1000$' out"#;
    in_dvm(Pmix::V4, script).run().ok().stdout("12000\n");
}

#[test]
fn another_user_is_refused_even_with_the_uri() {
    needs!(Root);
    let script = format!(
        "exits 2 {AS_NOBODY} ./tool any spawn=1:id
        cp /tmp/rankrun-*/pmix.head.tool.$(<dvm.pid) uri; chmod a+r uri
        exits 2 {AS_NOBODY} ./tool file=uri spawn=1:id
        ./tool file=uri say=served"
    );
    let outcome = in_dvm(Pmix::V4, &script).set_up("chmod a+rx .. .").run();
    outcome.stdout("no server\nno server\nserved\n");
}

#[test]
fn the_files_of_a_killed_dvm_mislead_no_tool() {
    let script = format!(
        r#"{START} --system-server; kill -KILL $(<dvm.pid)
        await eval '! compgen -G "/tmp/rankrun-*" >/dev/null'; exits 1 compgen -G '/tmp/pmix*'
        {START} --system-server; dvm=$(<dvm.pid); keeper=$(ps -o pid= --ppid $dvm); dead=$(echo /tmp/rankrun-*)
        kill -STOP $dvm; kill -KILL $keeper $dvm; await is_gone $dvm
        {START} --system-server; await test ! -e $dead; ./tool any say=found; ./tool system say=found
        exits 1 prte --system-server; pterm >/dev/null"#
    );
    let outcome = with_tool(Pmix::V4, &script).run();
    outcome.ok().stdout("found\nfound\n");
    outcome.stderr_has("/tmp/pmix.sys.head: this host has one already");
}

#[test]
fn prun_can_choose_the_system_server() {
    let script = format!(
        "{START}; exits 1 prun --system-server-only true; prun --system-server-first -n 1 echo first
        prte --daemonize --no-ready-msg --system-server -H head:1
        for way in --system-server-only --system-server-first '--dvm system'; do
            prun $way echo system
        done
        pterm --system-server-only >/dev/null; pterm >/dev/null"
    );
    let outcome = sh(script).run();
    outcome.ok().stdout("first\nsystem\nsystem\nsystem\n");
    outcome.stderr_has("no system server is running");
}

#[test]
fn a_debugger_starts_its_job_through_mpirun() {
    let launch = "launch=mpirun,-n,2,--oversubscribe";
    let script = format!(
        "./tool alone hold {launch},./hello held say=held pull release ended
        ./tool alone {launch},./waiter launched list await=listed ended >table &
        await has_lines 2 table; await has_lines 2 pids; touch go listed; wait $!; cat table"
    );
    for pmix in versions() {
        let outcome = with_tool(pmix, &script)
            .program(Mpi::OpenMpi4, "hello")
            .run();
        outcome.check(outcome.stdout.starts_with("held\n"), "a rank ran on");
        outcome.stdout_has("stdout of rank 1: rank 1 of 2, sum 3");
        outcome.stdout_has("ended with 0\n");
        has_table(&outcome, 2, &["head", "head"]);
    }
}

#[test]
fn output_reaches_a_tool_through_an_mpirun_that_it_starts() {
    let job = "mpirun,-n,1,sh,-c,echo through; ./waiter";
    for pmix in versions() {
        for steps in ["alone launch=", "alone fork=", "any spawn=1:"] {
            let (first, second) = steps.split_once(' ').unwrap();
            let script = format!(
                "start ./tool {first} '{second}{job}' await=never >out; await has_lines 1 out through
                await has_lines 1 pids; kill -KILL $!; await is_gone $(<pids)"
            );
            in_dvm(pmix, &script).run().ok();
        }
    }
}

#[test]
fn a_job_that_a_debugger_starts_with_nohup_outlives_it() {
    let script = "start ./tool alone nohup launch=mpirun,-n,1,sh,-c,'./waiter >out' await=never
        await has_lines 1 pids; kill -KILL $!; exits 137 wait $!; sleep 1; touch go; await has_lines 1 out went";
    with_tool(Pmix::V4, script).run().ok();
}

#[test]
fn a_tool_holds_and_releases_its_job() {
    let steps = "./tool any hold spawn=2:./hello held say=held release ended \
        hold-exec spawn=1:echo,ran held say=held resume ended";
    for (pmix, mpi) in versions().zip([Mpi::Mpich4, Mpi::OpenMpi4, Mpi::OpenMpi4]) {
        let outcome = in_dvm(pmix, steps).program(mpi, "hello").run();
        outcome.check(outcome.stdout.starts_with("held\nrank "), "a rank ran on");
        outcome
            .stdout_has("ended with 0\nheld\n")
            .stdout_has("ran\n");
    }
}

#[test]
fn open_mpi_5_stops_where_it_chooses() {
    needs!(Mpi::OpenMpi5);
    let steps = "./tool any hold-app spawn=2:./hello held say=held release ended";
    let outcome = in_dvm(Pmix::V5, steps)
        .program(Mpi::OpenMpi5, "hello")
        .run();
    outcome.check(outcome.stdout.starts_with("held\nrank "), "a rank ran on");
    outcome.stdout_has("ended with 0\n");
}

#[test]
fn a_tool_that_comes_late_releases_an_mpirun() {
    let script = "start mpirun -n 1 --stop-in-init ./hello 2>log; await has_lines 1 log debugger
        ./tool pid=$! held release; wait $!";
    let script = with_tool(Pmix::V4, script).program(Mpi::OpenMpi4, "hello");
    script.run().ok().stdout_has("rank 0 of 1");
}

#[test]
fn a_tool_that_cannot_be_reached_is_reported() {
    let uri = "PMIX_LAUNCHER_RNDZ_URI";
    let outcome = sh(format!(
        "{uri}='a.0;tcp4://127.0.0.1:9' mpirun -n 1 echo ran"
    ))
    .run();
    outcome
        .status(1)
        .stdout("")
        .stderr_has("at 127.0.0.1:9: Connection refused");
    let outcome = sh(format!("{uri}=nonsense mpirun -n 1 echo ran")).run();
    outcome
        .status(1)
        .stderr_has("PMIX_LAUNCHER_RNDZ_URI: expected a URI");
    let outcome = sh(format!("{uri}=nonsense prun -n 1 echo ran")).run();
    outcome.status(1).stderr_has("which only mpirun answers");
}

/// Holds two ranks of `hello`, and gives gdb the second one's pid from the process table.
fn debug(mpi: Mpi, option: &str, session: &str) -> Outcome {
    println!("{mpi:?}");
    sh(format!(
        r#"start mpirun -n 2 --oversubscribe {option} --output-proctable=table ./hello >out 2>log
        launcher=$!; await has_lines 1 log "kill -CONT $launcher"; await has_lines 2 table
        gdb="gdb -q -nx -batch -p $(sed -n '2s/.* \([0-9]*\))$/\1/p' table)"
        {session}
        wait $launcher && cat out"#
    ))
    .program(mpi, "hello")
    .run()
}

#[test]
fn gdb_attaches_before_the_first_instruction() {
    let session = "$gdb -ex 'handle SIGSTOP SIGCONT nostop' -ex bt -ex 'break main' \
        -ex \"shell kill -CONT $launcher\" -ex continue -ex detach";
    let outcome = debug(Mpi::OpenMpi4, "--stop-on-exec", session);
    outcome
        .ok()
        .stdout_has("ld-linux")
        .stdout_has("Breakpoint 1, ");
    outcome.stdout_has("rank 1 of 2, sum 3");
}

#[test]
fn gdb_attaches_inside_mpi_init() {
    let session = "$gdb -ex 'thread 1' -ex bt; [[ -s out ]] && fail 'a rank ran on'
        kill -CONT $launcher";
    for mpi in Mpi::installed() {
        let outcome = debug(mpi, "--stop-in-init", session);
        outcome.ok().stdout_has("MPI_Init ()");
        outcome.stdout_has("rank 1 of 2, sum 3");
    }
}
