//! A debugger's daemons, and other jobs that run beside a job's ranks.

use super::{in_dvm, versions, with_tool};
use crate::harness::{Pmix, Testbed};

const WHERE: &str = "#!/bin/sh\necho $1 $PMIX_RANK on $(hostname)";

#[test]
fn daemons_go_beside_the_ranks_of_a_full_dvm_and_release_them() {
    needs!(Testbed);
    let script = "prte --daemonize --no-ready-msg --report-pid pid -H head:1,node1:2,node2:1
        trap 'pterm >/dev/null' EXIT
        job=prte-head-$(<pid)@2
        ./tool any hold pmix.host=node1:2,node2 spawn=3:./tool,rank held \
            pmix.dbg.tgt=job pmix.dbg.dpproc=1 spawn=0:./where,each ended job=$job \
            pmix.dbg.tgt=@2 pmix.dbg.dpnd=2 spawn=0:./where,two ended job=$job \
            pmix.dbg.tgt=job pmix.debugger=yes pmix.mapby=ppr:1:node spawn=0:./where,mapped ended job=$job \
            pmix.dbg.tgt=job pmix.debugger=yes spawn=0:./tool,any,target,local,fence,await=go,release,ended \
            ask=pmix.qry.aslots spawn=1:touch,go job=${job%2}6 ended";
    let script = with_tool(Pmix::V5, script).executable("where", WHERE);
    let outcome = script.nodes(2).run();
    let placed = [
        "each 0 on node1",
        "each 1 on node1",
        "each 2 on node2",
        "two 0 on node2",
        "two 1 on node2",
        "mapped 0 on node1",
        "mapped 1 on node2",
        "daemon 0 has rank 0 on node1",
        "daemon 0 has rank 1 on node1",
        "daemon 1 has rank 2 on node2",
        "pmix.qry.aslots: 1",
    ];
    let ended = ["ended with 0"; 6];
    outcome.ok().lines(placed.into_iter().chain(ended));
}

#[test]
fn a_daemon_in_the_same_job_takes_no_slot_and_is_not_held() {
    let steps = "./tool any hold also=4:./tool,rank,say=ran \
        pmix.debugger=yes also=1:./tool,rank,await=go,release together held say=held pmix.debugger=yes spawn=1:touch,go \
        job=prte-head-$(<dvm.pid)@2 ended";
    let outcome = in_dvm(Pmix::V4, steps).run();
    let expected = "held\nran\nran\nran\nran\nended with 0\n";
    outcome.ok().stdout(expected);
}

#[test]
fn a_debugger_attaches_by_the_uri_and_its_daemons_outlive_the_job() {
    let script = r#"start mpirun -n 1 --report-uri uri ./waiter >own; launcher=$!; await has_lines 1 pids
        start ./tool file=uri pmix.nspace=prterun-head-$launcher@0 ask=pmix.qry.nsinfo job=prterun-head-$launcher@1 \
            pmix.dbg.tgt=job pmix.debugger=yes spawn=0:sh,-c,'./tool any target say=ready ended; sleep 0.2; echo last' \
            await=never >heard
        await has_lines 1 heard ready; touch go; wait $launcher; await has_lines 1 heard last
        kill $!; [[ -e uri ]] && fail "the file stays"; sed "s/-$launcher@/@/" heard"#;
    for pmix in versions() {
        let listed = "pmix.qry.nsinfo: prterun-head@1 ./waiter 1 0 head 0";
        let expected = format!("{listed}\nready\nended with 0\nlast\n");
        with_tool(pmix, script).run().ok().stdout(&expected);
    }
}

#[test]
fn a_rank_colocates_a_job_which_takes_slots() {
    needs!(Testbed);
    let script = "mpirun -n 1 -H node1:4 true : -n 1 -H node2:3 ./tool rank \
        pmix.colproc=@1 pmix.colnum.node=3 spawn=0:true \
        pmix.colproc=@1 pmix.colnum.proc=1 pmix.host=node1 spawn=0:true \
        pmix.colproc=@1 pmix.colnum.proc=2 spawn=0:./where,beside ended";
    let script = with_tool(Pmix::V4, script).executable("where", WHERE);
    let outcome = script.nodes(2).run();
    outcome.stderr_has("also names hosts or a mapping");
    outcome.ok().lines([
        "not spawned: -179",
        "not spawned: -27",
        "beside 0 on node2",
        "beside 1 on node2",
        "ended with 0",
    ]);
}
