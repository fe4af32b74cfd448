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
fn a_tool_asks_what_is_supported_and_ends_the_dvm() {
    let script = "prte --daemonize --no-ready-msg --report-pid pid -H head:3
        ./tool any ask=pmix.qry.spawn ask=pmix.qry.debug ask=pmix.query.allc spawn=1:./waiter \
            ask=pmix.qry.aslots pmix.jctrl.preempt=yes control pmix.jctrl.term=yes halt
        await is_gone $(<pid)";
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
