//! A directive is honoured, warned of or refused with its cause.

use super::{in_dvm, versions, with_tool};
use crate::harness::{Pmix, Testbed};

#[test]
fn each_refusal_has_its_cause() {
    let cases = [
        (
            "pmix.maxrestarts=2 spawn=1:true",
            "not spawned: -47",
            "no rank is restarted",
        ),
        (
            "!pmix.dispmap=yes spawn=1:true",
            "not spawned: -47",
            r#"requires "pmix.dispmap""#,
        ),
        (
            "pmix.host=yes spawn=1:true",
            "not spawned: -27",
            r#""pmix.host" is not a string"#,
        ),
        (
            "pmix.dbg.dpnd=1 spawn=0:true",
            "not spawned: -27",
            r#"needs "pmix.dbg.tgt""#,
        ),
        (
            "pmix.dbg.tgt=none spawn=0:true",
            "not spawned: -46",
            r#"no running job is named "none""#,
        ),
        (
            "hold also=1:true spawn=1:true",
            "not spawned: -47",
            "in the same place",
        ),
        (
            "pmix.preloadfiles=absent spawn=1:true",
            "not spawned: -27",
            "absent: No such file",
        ),
        (
            "ask=pmix.qry.qlst",
            "not answered: -47",
            r#"refuses "pmix.qry.qlst""#,
        ),
        (
            "pmix.jctrl.kill=yes halt",
            "not done: -27",
            "has to name the processes",
        ),
        (
            "pmix.dispmap=yes spawn=1:./waiter say=ran",
            "ran",
            r#""pmix.dispmap" in PMIx_Spawn has no effect"#,
        ),
        (
            "pmix.jctrl.kill=yes pmix.jctrl.ckpt=a control",
            "not done: -47",
            r#""pmix.jctrl.ckpt" is not"#,
        ),
        ("pmix.jctrl.sig=99 control", "not done: -27", "is no signal"),
    ];
    let steps = cases.map(|(steps, ..)| steps).join(" ");
    for pmix in versions() {
        let outcome = in_dvm(pmix, &format!("./tool any {steps}")).run();
        outcome
            .ok()
            .stdout(&(cases.map(|it| it.1).join("\n") + "\n"));
        for (.., cause) in cases {
            outcome.stderr_has(cause);
        }
    }
}

#[test]
fn a_debugger_is_told_of_launch_directives_without_effect() {
    let script = "./tool alone pmix.dispmap=yes launch=mpirun,-n,1,true launched ended";
    let outcome = with_tool(Pmix::V5, script).run();
    outcome
        .ok()
        .stderr_has(r#""pmix.dispmap" in PMIX_LAUNCH_DIRECTIVES has no effect"#);
}

#[test]
fn a_spawn_sets_its_jobs_options() {
    let steps = r#"./tool any pmix.job.time=1 spawn=1:./waiter ended \
        pmix.abnz=no 'spawn=2:sh,-c,[ $PMIX_RANK = 0 ] && exit 3; sleep 0.2; echo survived' ended \
        pmix.iof.mrg=yes 'spawn=1:sh,-c,echo merged >&2' ended \
        'pmix.exec.agnt=echo agent' spawn=1:true ended \
        my.key=passed spawn=1:./tool,rank,get=my.key ended \
        pmix.ssncwd=yes 'spawn=1:sh,-c,test ! -e waiter' ended pmix.nolocal=yes spawn=1:true"#;
    let outcome = in_dvm(Pmix::V4, steps).run();
    let ended = |text| format!("{text}ended with 0\n");
    let others = [
        "survived\n",
        "merged\n",
        "agent true\n",
        "my.key: passed\n",
        "",
    ]
    .map(ended);
    let expected = format!("ended with 124\n{}not spawned: -179\n", others.concat());
    outcome.ok().stdout(&expected);
}

#[test]
fn a_spawn_chooses_cpus_and_whether_to_oversubscribe() {
    let script = r#"ulimit -x 15
        export HWLOC_SYNTHETIC='core:4 pu:1' HWLOC_THISSYSTEM=1 LD_PRELOAD=$PWD/virtual_cpus
        mpirun -n 1 -H head:3 --bind-to none ./tool rank \
            pmix.cpuperproc=2 spawn=2:./cpus,two ended pmix.cpulist=1,3 spawn=1:./cpus,listed ended \
            pmix.cpuperproc=5 spawn=1:true spawn=3:true pmix.noover=no spawn=3:true ended
        mpirun -n 1 -H head:3 --oversubscribe ./tool rank pmix.noover=yes spawn=3:true spawn=3:true ended"#;
    let cpus = "#!/bin/sh\necho $1 $PMIX_RANK $(taskset -cp $$ | cut -d: -f2)";
    let script = with_tool(Pmix::V4, script).executable("cpus", cpus);
    let bound = ["two 0 0,1", "two 1 2,3", "listed 0 1,3"];
    let outcomes = [&["ended with 0"; 4][..], &["not spawned: -179"; 3], &bound];
    let outcome = script.shared_library("virtual_cpus").run();
    outcome.ok().lines(outcomes.concat());
}

#[test]
fn a_spawn_says_what_a_failure_of_its_job_means() {
    // A child that failed before the spawn had returned would fail the spawn.
    let script = r#"run() {
            local status=0 child="await has_lines 1 out spawned; $3"
            mpirun -n 1 -H head:3 ./tool rank pmix.spchildsep=yes $1 "spawn=$2:bash,-c,$child" \
                say=spawned ended >out || status=$?
            grep -v spawned out; return $status
        }
        crash='[ $PMIX_RANK = 0 ] && kill -9 $$; await has_lines 1 log "goes on"; echo survived'
        run pmix.recover=yes 2 "$crash" 2>log
        exits 137 run pmix.recover=no 2 "$crash" 2>log
        run pmix.rptchildsep=yes 1 'exit 3'
        exits 4 run pmix.rptchildsep=no 1 'exit 4'"#;
    let outcome = with_tool(Pmix::V4, script).run();
    let expected = "survived\nended with 0\nended with 137\nended with 3\nended with 4\n";
    outcome.ok().stdout(expected);
    outcome.stderr_has("exited with status 3");
}

#[test]
fn a_spawn_says_whether_variables_are_forwarded_and_help_is_repeated() {
    needs!(Testbed);
    let script = r#"show() { echo "pmix.host=node1 spawn=1:./show,$1 ended"; }
        COLOUR=red mpirun -n 1 -H head:3,node1 ./tool rank pmix.fwdenv=no $(show off) $(show default) \
            pmix.agg.help=no spawn=2:./tool,rank,log=each ended pmix.agg.help=yes spawn=2:./tool,rank,log=once ended
        COLOUR=red mpirun -n 1 -H head,node1 --runtime-options fwd-environment=false \
            ./tool rank pmix.fwdenv=yes $(show on) $(show inherited)"#;
    let script = with_tool(Pmix::V4, script).executable("show", "#!/bin/sh\necho $1=$COLOUR");
    let shown = ["off=", "default=red", "on=red", "inherited="];
    let lines = [&shown[..], &["each", "each", "once"], &["ended with 0"; 6]];
    script.nodes(1).run().ok().lines(lines.concat());
}

#[test]
fn a_tool_asks_for_the_uri_the_topology_a_size_and_every_listed_key() {
    let script = r#"prte --daemonize --no-ready-msg --report-uri uri -H head:3; trap 'pterm >/dev/null' EXIT
        ./tool any ask=pmix.srvr.uri | cut -d' ' -f2 | cmp - <(head -n 1 uri)
        ./tool any ask=pmix.hwlocxml2 | grep -o -m 1 '<topology version="2.0">'
        start prun -n 3 ./waiter >/dev/null; await has_lines 3 pids
        job=$(tr '\0' '\n' </proc/$(head -n 1 pids)/environ | sed -n 's/^PMIX_NAMESPACE=//p')
        ./tool any pmix.nspace=$job ask=pmix.job.size pmix.hname=other ask=pmix.hwlocxml2
        ./tool any ask=pmix.qry.quals | grep -o pmix.hname
        keys=$(./tool any ask=pmix.qry.keys | cut -d' ' -f2 | tr , '\n' | grep -v ptable)
        ./tool any $(printf 'ask=%s ' $keys) 2>/dev/null | grep -c -e '^pmix\.' -e 'not answered: -27'
        wc -w <<<$keys; touch go; wait $!"#;
    for pmix in versions() {
        let expected =
            "<topology version=\"2.0\">\npmix.job.size: 3\nnot answered: -27\npmix.hname\n17\n17\n";
        with_tool(pmix, script).run().ok().stdout(expected);
    }
}

#[test]
fn a_tool_asks_what_is_supported_and_ends_the_dvm() {
    let script = "prte --daemonize --no-ready-msg --report-pid pid -H head:3; pid=$(<pid)
        ./tool any ask=pmix.qry.spawn ask=pmix.qry.debug ask=pmix.query.allc spawn=1:./waiter \
            ask=pmix.qry.aslots pmix.jctrl.preempt=yes control pmix.jctrl.term=yes halt
        await is_gone $pid";
    let outcome = with_tool(Pmix::V4, script).run();
    outcome
        .ok()
        .stdout_has("pmix.cospawn")
        .stdout_has("pmix.dbg.tgt");
    let end = "pmix.query.allc: head 3\npmix.qry.aslots: 2\n";
    outcome.check(outcome.stdout.ends_with(end), "other answers");
}

#[test]
fn a_tool_pushes_input_to_its_jobs() {
    needs!(Testbed);
    // libpmix 6.1 calls back with an error after every push.
    let script = "prte --daemonize --no-ready-msg -H node1,node2; trap 'pterm >/dev/null' EXIT
        seq 400000 >numbers
        ./tool any pmix.stdin=all spawn=2:cat push=both close ended \
            pmix.fwd.stdin=yes spawn=1:cmp,-,numbers push-stdin ended \
            spawn=1:./waiter push=lost < <(cat numbers) | grep -v 'not done'";
    for pmix in versions() {
        let outcome = with_tool(pmix, script).nodes(2).run();
        let refusal = "PMIx_IOF_push is refused: the job was not spawned with PMIX_FWD_STDIN";
        assert_eq!(outcome.stderr, format!("rankrun: {refusal}\n"));
        outcome
            .ok()
            .stdout("both\nboth\nended with 0\nended with 0\n");
    }
}

#[test]
fn a_spawn_takes_files_to_a_host_that_lacks_them() {
    needs!(Testbed);
    let script = r#"mkdir own; cluster exec node1 mount -t tmpfs tmpfs "$PWD/own"
        cluster exec node1 sh -c "cd '$PWD'; cp show own; seq 400000 >own/numbers"
        mpirun -n 1 -H node1 ./tool rank pmix.host=node2 pmix.preloadbin=yes \
            pmix.preloadfiles=own/numbers spawn=1:own/show ended"#;
    let show = "#!/bin/sh\necho $(hostname) $0 $(wc -l <own/numbers)";
    let script = with_tool(Pmix::V4, script).executable("show", show);
    let outcome = script.nodes(2).run();
    outcome.ok().lines(["node2 ./show 400000", "ended with 0"]);
}
