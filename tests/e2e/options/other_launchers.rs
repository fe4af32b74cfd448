//! Options and variables of Open MPI 5, Hydra and Intel's launcher that act on the ranks' nodes.

use crate::harness::{Mpi, Testbed, sh};
use crate::mpi::greetings;

#[test]
fn variables_are_edited_on_every_node() {
    needs!(Testbed);
    let script = r#"A=a B=b C=c D=d E= mpirun -H head,node1 --prepend-env A x --append-env 'B[;]' y \
        --unset-env C -genvexcl D --append-env E e sh -c 'echo $A $B ${C-unset} ${D-unset} $E'"#;
    let outcome = sh(script).nodes(1).run();
    outcome.ok().lines(["x:a b;y unset unset e"; 2]).stderr("");
}

#[test]
fn each_program_chooses_what_other_hosts_get() {
    needs!(Testbed);
    let script =
        "A=a B=b mpirun -hosts node1 -n 1 -envnone ./show : -n 1 -envlist B ./show : -n 1 ./show";
    sh(script)
        .executable("show", "#!/bin/sh\necho $PMI_RANK ${A--} ${B--}")
        .nodes(1)
        .run()
        .ok()
        .lines(["0 - -", "1 - b", "2 a b"]);
}

#[test]
fn a_prefix_leads_the_paths_of_remote_ranks() {
    needs!(Testbed);
    let script = r#"for forwarding in --fwd-environment --export-only; do
            mpirun -H node1 $forwarding --prefix mpi tool | sed "s|$PWD||"
        done"#;
    sh(script)
        .executable("mpi/bin/tool", "#!/bin/sh\necho ${LD_LIBRARY_PATH%%:*}")
        .nodes(1)
        .run()
        .ok()
        .lines(["/mpi/lib"; 2]);
}

#[test]
fn a_sites_pmi_library_does_not_reach_intels_ranks() {
    needs!(Mpi::Intel, Testbed);
    let script = "export I_MPI_PMI_LIBRARY=/usr/lib/x86_64-linux-gnu/libpmi2.so I_MPI_PMI=pmi2
        mpirun -H head,node1 ./hello
        salloc --quiet -N2 --ntasks-per-node=1 mpirun ./hello";
    let outcome = sh(script)
        .program(Mpi::Intel, "hello")
        .nodes(2)
        .slurm()
        .run();
    outcome
        .ok()
        .lines(greetings(&[1, 1]).chain(greetings(&[1, 1])));
}

#[test]
fn a_sites_choice_of_slurms_pmi_does_not_reach_open_mpis_ranks() {
    let script = sh("OMPI_MCA_pmix=s2 PMIX_MCA_psec=munge mpirun -n 2 --oversubscribe ./hello");
    let outcome = script.program(Mpi::OpenMpi4, "hello").run();
    outcome.ok().lines(greetings(&[2, 2])).stderr("");
}

#[test]
fn gtool_wraps_only_the_ranks_that_it_names() {
    let script =
        r#"mpirun -n 4 -gtool "env 'T=a \$b':0,2-2;env T=c:3" sh -c 'echo $PMI_RANK ${T-none}'"#;
    sh(script)
        .run()
        .ok()
        .lines(["0 a $b", "1 none", "2 a $b", "3 c"]);
}

#[test]
fn intels_rank_map_umask_and_stdin_work() {
    needs!(Testbed);
    let script = "echo in | mpirun -print-rank-map -umask 027 -s all -ppn 1 -n 3 -hosts node1,head sh -c 'echo $(umask; cat)'";
    let expected = [
        "(node1:0,2)",
        "(head:1)",
        "",
        "0027 in",
        "0027 in",
        "0027 in",
    ];
    sh(script).nodes(1).run().ok().lines(expected).stderr("");
}

#[test]
fn every_ranks_wait_status_is_shown_as_hydra_shows_it() {
    needs!(Testbed);
    let script = "mpirun -print-all-exitcodes -disable-auto-cleanup -hosts head:2,node1:1 -n 3 \
        sh -c '[ $PMI_RANK = 2 ] && kill -9 $$; exit $PMI_RANK'";
    let outcome = sh(script).nodes(1).run();
    outcome.stdout("[mpiexec@head] Exit codes: [head] 0,256 [node1] 9\n");
}

#[test]
fn intels_time_limit_ends_the_job() {
    let outcome = sh("I_MPI_JOB_TIMEOUT=1 mpirun -n 1 sleep 100").run();
    outcome.check(outcome.stderr.contains("time limit of 1"), "no time limit");
}

#[test]
fn everyday_mistakes_get_their_own_hint() {
    for (line, status, hint) in [
        ("mpirun -n 1 A=/b true", 127, "try: -x A=/b"),
        ("mpirun -n 1 fit.py", 126, "try: python3 fit.py"),
        ("mpirun -n 1 help", 127, "try: --help"),
        ("mpirun –np 1 true", 1, "try: -np"),
    ] {
        let outcome = sh(line).file("fit.py", "print(1)").run();
        outcome.status(status).stderr_has(hint);
    }
}

#[test]
fn a_bad_first_line_is_named_by_the_node_that_has_the_script() {
    needs!(Testbed);
    let script = r#"try() {
            ssh node1 "printf '$1' >/tmp/job.py; chmod +x /tmp/job.py"
            mpirun -H node1 /tmp/job.py 2>&1 | sed 's/.*never started: //; s/^ *//' || true
            ssh node1 rm /tmp/job.py
        }
        try '#!/bin/sh\r\ntrue\r\n'; try '#!/usr/bin/env sh\r\n'; try '#! /bin/bash -l\r\n'
        try '#!/opt/python\n'; try '#!/usr/bin/env no-python\n'; try 'import os\n'
        try '#!/usr/bin/env -S sh -e\necho ran\n'; try '#!/usr/bin/perl -w\r\nprint 1,$/\r\n'"#;
    let missing =
        |name| format!("cannot run /tmp/job.py's interpreter {name}: No such file or directory");
    let convert = "try: dos2unix on the script, which has Windows line ends (CRLF)";
    let expected = [
        &missing(r"/bin/sh\r"),
        convert,
        &missing(r"sh\r"),
        convert,
        r"cannot run /tmp/job.py's interpreter /bin/bash -l\r: Invalid argument",
        convert,
        &missing("/opt/python"),
        "try: install /opt/python on node1, or correct the script's #! line",
        &missing("no-python"),
        "try: install no-python on node1, or correct the script's #! line",
        "cannot execute /tmp/job.py: Exec format error",
        "try: python3 /tmp/job.py as the program, or give it a #! line and chmod +x",
        "ran",
        "1\n",
    ];
    sh(script).nodes(1).run().ok().stdout(&expected.join("\n"));
}

#[test]
fn help_is_also_a_word() {
    let script =
        "cmp <(rankrun help) <(rankrun --help) && cmp <(rankrun help all) <(rankrun --help all) &&
        cmp <(rankrun help dvm start) <(rankrun dvm start --help) && rankrun help";
    sh(script).run().ok().stdout_has("Usage: rankrun");
}
