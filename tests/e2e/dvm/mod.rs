//! A DVM and its clients: `rankrun dvm`, `prte`, `prun` and `pterm`.

mod allocations;
mod batch;
mod detached;
mod hosts;
mod journal;
mod queue;
mod remote;
mod retry;

use crate::harness::{Library, Mpi, Script, Testbed, sh};

/// Runs `script` beside a DVM that was started with `$dvm`, or with two slots on this host.
/// `hold NAME OPTIONS...` starts a job that runs until the file `NAME.go` exists.
fn in_dvm(script: &str) -> Script {
    sh(format!(
        r#"rankrun dvm start --no-ready-msg ${{dvm:--H head:2}} || fail "no DVM"
        trap 'pterm 2>/dev/null || true' EXIT
        hold() {{ start prun "${{@:2}}" bash -c 'touch $0.up; await test -e $0.go' "$1"; }}
        listed() {{ (($(rankrun dvm ps | grep -c "$2") == $1)); }}
        {script}"#
    ))
}

#[test]
fn a_name_that_two_containers_share_chooses_neither_dvm() {
    sh(r#"for each in a b; do
            start unshare --pid --fork --mount-proc prte --no-ready-msg --report-uri $each.uri --keepalive 0 < <(await test -e done)
            await test -s $each.uri
        done
        exits 1 prun --dvm-uri file:a.uri -n 1 true; touch done; wait"#)
    .run()
    .ok()
    .stderr_has("several runs are called prte-head-1,");
}

#[test]
fn the_usual_command_line_runs_an_mpi_job() {
    for mpi in Mpi::installed() {
        let outcome = sh(r#"ready=$(prte -H head:2 --daemonize --report-uri dvm.uri --report-pid pid) || fail
            [[ $ready == "DVM ready" ]] || fail "$ready"
            uri=$(head -1 dvm.uri)
            [[ $uri =~ ^prte-head-$(<pid)@0\.0\;tcp4://127\.0\.0\.1:([0-9]+)$ ]] || fail "$uri"
            ss -Hltnp "sport = ${BASH_REMATCH[1]}" | grep -q "pid=$(<pid)," || fail "not its port"
            prun --dvm-uri file:dvm.uri -n 2 ./hello && pterm --dvm-uri file:dvm.uri && [[ ! -e dvm.uri ]]"#)
        .program(mpi, "hello")
        .run();
        outcome
            .ok()
            .check(outcome.stdout.lines().count() == 2, "expected two ranks");
    }
}

#[test]
fn a_client_uses_its_own_directory_environment_streams_and_status() {
    in_dvm(
        r#"mkdir inner; cd inner
        echo typed | WORD=mine rankrun dvm run -n 1 -l sh -c 'echo ${PWD##*/} $WORD $(cat); exit 7'"#,
    )
    .run()
    .status(7)
    .stdout("[0] inner mine typed\n");
}

#[test]
fn jobs_wait_their_turn_and_one_that_cannot_fit_is_refused() {
    in_dvm(
        r#"hold first -n 1; await test -e first.up
        start prun -n 2 sh -c 'echo wide >>order'; await listed 1 queued
        start prun -n 1 sh -c 'echo narrow >>order'; await listed 2 queued
        exits 1 prun -n 3 true
        rankrun dvm ps --json >ps.json
        touch first.go; wait; cat order
        python3 -c 'import json; print(*(job["state"] for job in json.load(open("ps.json"))["jobs"]))'"#,
    )
    .run()
    .stdout("wide\nwide\nnarrow\nrunning queued queued\n");
}

#[test]
fn a_killed_job_a_killed_client_and_a_stalled_reader_harm_nobody_else() {
    in_dvm(
        r#"hold bystander -n 1; bystander=$!; await test -e bystander.up
        hold victim -n 1; await test -e victim.up
        rankrun dvm kill 2; exits 143 wait $!
        exits 1 rankrun dvm kill 2
        hold orphan -n 1; await test -e orphan.up; kill -KILL $!; await listed 0 orphan
        mkfifo pipe; exec 3<>pipe; start prun -n 1 yes >pipe; await listed 1 'running.*yes'
        touch bystander.go; wait $bystander
        prun -n 1 echo still served
        kill $!; exits 143 wait $!"#,
    )
    .run()
    .ok()
    .stdout("still served\n")
    .stderr_has("ended by `rankrun dvm kill`")
    .stderr_has("no job 2");
}

#[test]
fn stopping_ends_running_queued_and_stalled_jobs() {
    in_dvm(
        r#"hold running -n 1; running=$!; await test -e running.up
        mkfifo pipe; exec 3<>pipe; start prun -n 1 --grace 0 yes >pipe 3<&-; stalled=$!; await listed 1 'running.*yes'
        hold queued -n 1; await listed 1 ' queued  '
        rankrun dvm stop || fail "stop failed"
        exits 143 wait $running; exits 143 wait $!
        exec 3<&-; wait $stalled && fail "it succeeded"; prun true"#,
    )
    .run()
    .status(1)
    .stdout("")
    .stderr_has("because the DVM was stopped")
    .stderr_has("no DVM is running");
}

#[test]
fn several_dvms_are_listed_and_each_can_be_chosen() {
    sh(r#"mkdir own
        prte --daemonize --no-ready-msg -H head:1 --report-pid one.pid --report-uri - >one.uri
        prte --daemonize --no-ready-msg -H head:2 --report-pid two.pid
        prte --daemonize --no-ready-msg -H head:3 --tmpdir own --report-uri three.uri
        exits 1 prun true 2>err
        grep -c -e "--pid $(<one.pid) " -e "--pid $(<two.pid) " err
        size() { "$@" sh -c 'echo $OMPI_COMM_WORLD_SIZE' | head -1; }
        size prun --dvm-uri "$(<one.uri)"
        size prun --pid file:two.pid
        size prun --namespace "prte-head-$(<two.pid)"
        size prun --dvm-uri file:three.uri
        size prun --tmpdir own
        size mpirun --dvm "pid:$(<one.pid)"
        pterm --pid "$(<one.pid)" && pterm && pterm --dvm-uri file:three.uri"#)
    .run()
    .ok()
    .stdout("2\n1\n2\n2\n3\n3\n1\n");
}

#[test]
fn a_dead_dvm_misleads_nobody() {
    sh(
        r#"prte --daemonize --no-ready-msg --report-uri uri --report-pid pid
        start prun -n 1 sh -c 'touch up; sleep 100'; await test -e up
        kill -KILL "$(<pid)"; exits 1 wait $!
        rankrun dvm start --no-ready-msg
        exits 1 prun --dvm-uri file:uri true
        prun -n 1 echo found; pterm"#,
    )
    .run()
    .ok()
    .stdout("found\n")
    .stderr_has("lost the connection to the head of prte-head-")
    .stderr_has("is not running\n  These are:\n");
}

#[test]
fn another_build_is_refused_with_the_way_to_stop_it() {
    // The byte is padding in the ELF header. Earlier releases wrote only their version on the card.
    sh(r#"cp "$(realpath "$(command -v rankrun)")" other
        printf x | dd of=other bs=1 seek=12 conv=notrunc status=none
        ./other dvm start --no-ready-msg --report-pid pid; pid=$(<pid)
        refused() {
            exits 1 "$@" 2>err
            grep -q "^rankrun: prte-head-$pid runs another build of rankrun" err
            grep -q "with: kill $pid$" err
        }
        refused prun touch ran; refused pterm; refused rankrun dvm ps; refused rankrun status >/dev/null
        refused rankrun dvm kill 1; refused rankrun dvm batch - <<<'touch ran'
        ./other dvm run -n 1 echo served
        sed -i '1s/-.*//' /tmp/rankrun-*/head.card; refused prun touch ran
        rankrun dvm start --no-ready-msg --report-pid own
        exits 1 rankrun dvm ps >ps 2>err; grep -q "prte-head-$(<own)" ps
        kill "$pid"; await is_gone "$pid"; pterm; [[ ! -e ran ]]"#)
    .run()
    .ok()
    .stdout("served\n");
}

#[test]
fn a_dvm_in_the_foreground_stops_on_a_signal_or_when_its_pipe_closes() {
    sh(
        r#"start prte >ready; prun --wait-to-connect 60 -n 1 echo served
        await test -s ready; kill $!; wait $!; echo $?
        await test -e close | prte --keepalive 7 --report-uri 8 7<&0 8>uri >again &
        await test -s again; touch close; wait $!; echo $?
        grep -ac '^PMIX_SERVER_URI41:.*;prte-head-' uri"#,
    )
    .run()
    .stdout("served\n0\n0\n1\n");
}

#[test]
fn a_dvm_that_cannot_start_says_why_even_when_it_detaches() {
    sh("rankrun dvm start -H far --launcher-exec false")
        .run()
        .status(1)
        .stderr_has("cannot start a daemon on far")
        .lacks("DVM ready");
}

#[test]
fn a_dvm_spans_nodes_and_goes_on_without_a_lost_one() {
    needs!(Testbed);
    in_dvm(
        r#"prun -n 2 hostname | sort
        hold doomed -H node2; await test -e doomed.up
        kill -KILL "$(rankrun dvm ps | awk '$1 == "node2" { print $NF }')"; exits 1 wait $!
        await listed 1 '^node2 *lost'; prun hostname"#,
    )
    .env("dvm", "-H node1,node2")
    .nodes(2)
    .run()
    .stdout("node1\nnode2\nnode1\n")
    .stderr_has("node2 was lost");
}
