//! `rankrun attach`: gdb or a command beside a rank.

use super::WAITER;
use super::crashes::with_faulty;
use crate::harness::{Mpi, Script, Testbed, sh};

/// `on NODE COMMAND...` runs there.
const ON: &str = r#"on() { cluster exec "$1" env -C "$PWD" HOME="$HOME" PATH="$PATH" "${@:2}"; }"#;

/// Runs `script` beside the job that `launch` starts, which must succeed once it is let go.
fn beside(launch: &str, script: &str) -> Script {
    sh(format!(
        "{ON}\nstart {launch} >out 2>err; job=$!\n{script}\ntouch go; wait $job; cat err >&2"
    ))
    .executable("waiter", WAITER)
}

#[test]
fn a_command_has_the_ranks_host_environment_directory_and_pid() {
    needs!(Testbed);
    let script = r#"await has_lines 2 sub/pids
        rankrun attach --rank 1 -- sh -c 'echo $(hostname) $PMIX_RANK $COLOUR ${PWD##*/}; grep -cx $RANKRUN_PID pids'
        seq 500000 >input; rankrun attach --rank 0 -- cat <input | cmp - input
        exits 7 rankrun attach --rank 1 -- sh -c 'echo aside >&2; exit 7' 2>aside; cat aside
        printf '0\n1\n' | while read -r rank; do rankrun attach --rank $rank -- hostname; done
        kill $job; exits 143 wait $job; exit"#;
    let launch = "mpirun -H node1,node2 -x COLOUR=red sh -c 'mkdir -p sub; cd sub; echo $$ >>pids; exec sleep 100'";
    let outcome = beside(launch, script).nodes(2).run();
    outcome.ok().stderr("");
    outcome.stdout("node2 1 red sub\n1\naside\nnode1\nnode2\n");
}

#[test]
fn what_cannot_be_attached_to_is_named() {
    let script = r#"await has_lines 1 pids; await eval 'rankrun status | grep -q exited'
        exits 1 rankrun attach --rank 2 -- true
        await eval 'rankrun attach --rank 1 -- true 2>&1 | grep -q "rank 1 of job 1 has ended"'
        exits 1 rankrun attach --job 99 --rank 0 -- true
        exits 127 rankrun attach --rank 0 -- absent
        rankrun dvm start --no-ready-msg -H head:2 --report-pid dvm
        exits 1 rankrun attach --rank 0 -- true
        exits 1 rankrun attach --pid $(<dvm) --rank 0 -- true
        start prun -n 1 ./waiter; start prun -n 1 ./waiter; await has_lines 3 pids
        exits 1 rankrun attach --pid $(<dvm) --rank 0 -- true
        rankrun attach --pid $job --rank 0 -- printenv PMIX_NAMESPACE | grep -q ^prterun
        touch go; wait; pterm; exits 1 rankrun attach --rank 0; exit"#;
    let outcome = beside("mpirun --oversubscribe -n 1 ./waiter : -n 1 true", script).run();
    for text in [
        "job 1 has no rank 2; its last is 1",
        "job 99 is not running",
        "cannot run absent on head: No such file",
        "you have several runs; choose one:\n  --pid",
        "no job is running",
        "several jobs are running; choose one:\n  --job",
        "no mpirun of yours runs on this host",
    ] {
        outcome.ok().stderr_has(text);
    }
}

#[test]
fn a_command_ends_with_its_client_and_with_the_job_but_never_ends_the_job() {
    let script = r#"await has_lines 1 pids
        nap() { rm -f nap; start rankrun attach --rank 0 -- sh -c "$1"'; echo $$ >nap; while :; do sleep 0.02; done'; await test -s nap; }
        nap :; kill -KILL $!; await is_gone $(<nap)
        nap 'trap "exit 5" INT'; kill -INT $!; exits 5 wait $!
        nap :; kill -KILL $(<pids); exits 137 wait $job; exits 1 wait $!; is_gone $(<nap); exit"#;
    let outcome = beside("mpirun -n 1 ./waiter", script).run();
    outcome.ok().stderr_has("ended along with the rank's job");
}

#[test]
fn a_full_and_drained_dvm_is_reached_from_its_hosts_and_by_its_uri() {
    needs!(Testbed);
    let script = format!(
        r#"{ON}
        rankrun dvm start --no-ready-msg -H head:1,node1:1 --report-uri uri; trap pterm EXIT
        start prun -n 2 ./waiter; await has_lines 2 pids
        start prun -n 1 true; await eval 'rankrun dvm ps | grep -q queued'
        rankrun dvm drain node1 >/dev/null 2>&1
        on node1 rankrun attach --rank 0 -- hostname
        on node2 rankrun attach --dvm-uri file:uri --rank 1 -- hostname
        exits 1 on node2 rankrun attach --rank 1 -- touch ran
        file=$(echo ~/.rankrun/dvm/*); cp $file true-file
        sed -i 's/"secret":\[[0-9]*,[0-9]*,[0-9]*,[0-9]*,/"secret":[1,2,3,4,/' $file
        exits 1 on node2 rankrun attach --dvm-uri file:uri --rank 1 -- touch ran
        cat true-file >$file; touch go; wait; [[ ! -e ran ]]"#
    );
    let outcome = sh(script).executable("waiter", WAITER).nodes(2).run();
    outcome.ok().stdout("head\nnode1\nwent\nwent\n");
    outcome.stderr_has("it closed the connection during the handshake");
}

#[test]
fn a_shell_has_a_terminal_of_the_windows_size_and_gives_ours_back() {
    needs!(Testbed);
    let script = r#"await has_lines 1 pids; source $TESTS/e2e/harness/terminal.sh
        enter 'stty -g >before; rankrun attach --rank 0 -- env PS1="far> " bash --norc; echo status $?; stty -g | cmp - before && echo restored'
        await shows '^far>'; enter 'echo $(hostname) $(stty size) $TERM'; await shows '^node1 50 160 (tmux|screen)'
        enter 'bash -c "trap \"stty size\" WINCH; echo begun; while :; do read -t 0.02; done"'; await shows ^begun
        terminal resize-window -x 100 -y 30; await shows '^30 100'
        press C-z; await shows Stopped
        enter 'kill -KILL %1; disown; exit 3'; await shows '^status 3'; await shows ^restored
        enter 'rankrun attach --rank 0 -- sh -c "trap \"touch hung-up; exit\" HUP; echo again; while :; do sleep 0.02; done"; stty -g | cmp - before && echo restored twice'
        await shows ^again; kill $(pgrep -f '^rankrun attach'); await shows '^restored twice'
        await test -e hung-up"#;
    beside("mpirun -H node1 ./waiter", script)
        .nodes(1)
        .run()
        .ok();
}

#[test]
fn ctrl_c_interrupts_gdb_and_not_the_job() {
    needs!(Testbed, Mpi::OpenMpi4);
    let script = r#"start mpirun -H node1,node2 sh -c './faulty; exit'
        await has_lines 2 up; source $TESTS/e2e/harness/terminal.sh
        enter 'rankrun attach --rank 1; echo status $?'; await shows '^\(gdb\)'
        enter continue; await eval '! ps -o state= -C faulty | grep -q t'
        press C-c; await shows 'received signal SIGINT'
        enter bt; await shows ' main .* at .*faulty.c:[0-9]+'
        enter 'print rank'; await shows '^\$1 = 1'
        enter detach; enter quit; await shows '^status 0'
        touch go; wait $!"#;
    let outcome = with_faulty(Mpi::OpenMpi4, script).nodes(2).run();
    outcome.ok().stderr("");
}

#[test]
fn a_rank_lets_the_descendants_of_its_daemon_trace_it() {
    let script = r#"strace -f -e trace=prctl -o calls sh -c 'echo $$; exec mpirun -n 1 true' >pid
        grep -c "PR_SET_PTRACER, $(<pid)\b" calls"#;
    sh(script).run().ok().stdout("1\n");
}
