use std::time::Duration;

use client::{Forward, OnFailure, WorkingDirectory};
use placement::{BindTo, Mapping, Object};

use super::*;
use crate::output::{FileOptions, Layout, Tag};

#[test]
fn other_spellings_make_the_same_plan() {
    let world = world().file("ranks", "rank 0=a slot=0");
    for (one, other) in [
        ("-N 2", "--map-by ppr:2:node"),
        ("-N 2 --map-by slot:PE=2", "--map-by ppr:2:node:PE=2"),
        ("-N 2 --map-by node", "--ppr 2:node --rank-by node"),
        ("--pernode", "--npernode 1"),
        ("--npersocket 2", "--mapby ppr:2:package"),
        (
            "--bynode --bind-to-socket",
            "--map-by node --bind-to package",
        ),
        ("--byslot --cpus-per-rank 2", "--map-by slot:PE=2"),
        ("--cpu-set 0-3", "--map-by pe-list=0-3"),
        ("--nolocal -H a", "--map-by :NOLOCAL -H a"),
        ("--use-hwthread-cpus", "--map-by :HWTCPUS"),
        ("--oversubscribe", "--map-by :OVERSUBSCRIBE"),
        ("-rf ranks", "--rankfile ranks"),
        ("--timestamp-output --xml", "--output TIMESTAMP,xml"),
        (
            "--merge-stderr-to-stdout",
            "--output merge-stderr-to-stdout",
        ),
        ("--output-directory d:nocopy", "--output dir=d:NOCOPY"),
        ("--display-map --report-bindings", "--display map,bind"),
        (
            "--timeout 90 --do-not-launch",
            "--rtos timeout=1:30,donotlaunch,max-restarts=0",
        ),
        ("--enable-recovery", "--runtime-options recoverable"),
        ("--exec-agent 'env -i'", "--rtos 'exec-agent=env -i'"),
        ("-genv A=1", "-genv A 1"),
    ] {
        let whole = |options| world.plan(&format!("{options} a")).whole();
        assert_eq!(whole(one), whole(other), "{one}");
        assert_ne!(whole(one), whole(""), "{one}");
    }
}

#[test]
fn the_first_programs_exports_reach_the_later_ones() {
    let plan = plan("-x A=1 -x B=x=y -env C 1 -genv D 1 a : -x A=2 -x E= b : c");
    assert_eq!(plan.exports(0), ["A=1", "B=x=y", "C=1", "D=1"]);
    assert_eq!(plan.exports(1), ["A=2", "B=x=y", "D=1", "E="]);
    assert_eq!(plan.exports(2), ["A=1", "B=x=y", "D=1"]);
}

#[test]
fn names_and_prefixes_take_their_values_from_the_environment() {
    let world = world()
        .with("NCCL_A", "1")
        .with("NCCL_B", "2")
        .with("NCCLX", "3")
        .with("P", "4")
        .with("PP", "5");
    let plan = world.plan("-x 'NCCL_*' -x P -x ABSENT a : b");
    assert_eq!(plan.exports(1), ["NCCL_A=1", "NCCL_B=2", "P=4"]);
    assert_eq!(
        plan.job.warnings,
        ["ABSENT is not set, so it is not exported"]
    );
}

#[test]
fn placement_options_hold_for_programs_that_have_none() {
    let plan = plan(
        "--map-by slot:PE=2 --gpus-per-proc 1 a : b : --map-by node --bind-to none --gpus-per-proc 0 c",
    );
    assert_eq!(plan.policy(1), plan.policy(0));
    assert_eq!(plan.policy(0).bind_to, None);
    assert_eq!(
        super::plan("a : --bind-to none b").policy(0).bind_to,
        Some(BindTo::NONE)
    );
    let last = plan.policy(2);
    assert_eq!(
        (last.mapping, last.cpus_per_rank, last.gpus_per_rank),
        (Some(Mapping::Node), None, 0)
    );
    assert!(plan.run.settings.node.discover_gpus);
}

#[test]
fn a_script_for_hydra_may_have_more_ranks_than_slots() {
    assert_eq!(plan("-n 64 a").policy(0).oversubscribe, None);
    for options in ["-ppn 2", "-hosts x", "-genv A 1", "-l"] {
        assert_eq!(
            plan(&format!("{options} a")).policy(0).oversubscribe,
            Some(true),
            "{options}"
        );
    }
    assert_eq!(
        plan("-l --nooversubscribe a").policy(0).oversubscribe,
        Some(false)
    );
    let bind_to = plan("-bind-to core:4 a").policy(0).bind_to.unwrap();
    assert_eq!((bind_to.object, bind_to.count), (Some(Object::Core), 4));
}

#[test]
fn the_environment_is_forwarded_to_each_program_that_does_not_decline() {
    use Forward::{All, Exports};
    for (line, expected) in [
        ("a : b", [All, All]),
        ("--export-only a : b", [Exports, Exports]),
        ("-genvnone a : -envall b", [Exports, All]),
        ("-genvlist HOME a : b", [Exports, Exports]),
        ("-envnone a : -envlist HOME b", [Exports, Exports]),
        ("-envnone a : b", [Exports, All]),
        ("-envnone : a : b", [Exports, Exports]),
        (
            "--mca rankrun_export_only 1 --fwd-environment a : b",
            [All, All],
        ),
        ("--fwd-environment=false a : b", [Exports, Exports]),
    ] {
        let spec = plan(line).job.spec;
        let forward = |app: usize| spec.apps[app].forward.unwrap_or(spec.options.forward);
        assert_eq!([0, 1].map(forward), expected, "{line}");
    }
}

#[test]
fn failures_are_treated_as_asked() {
    for (line, on_failure) in [
        ("--with-ft no a", OnFailure::EndJob),
        ("--with-ft ulfm a", OnFailure::Recover),
        ("-disable-auto-cleanup a", OnFailure::Recover),
        (
            "--rtos error-nonzero-status=false a",
            OnFailure::IgnoreExitStatus,
        ),
        (
            "--mca orte_abort_on_non_zero_status 0 a",
            OnFailure::IgnoreExitStatus,
        ),
    ] {
        assert_eq!(plan(line).job.spec.options.on_failure, on_failure, "{line}");
    }
    assert_eq!(
        plan("--with-ft ulfm a").exports(0),
        ["OMPI_MCA_mpi_ft_enable=1"]
    );
}

#[test]
fn times_take_units_and_zero_is_no_limit() {
    let world = world().with("MPIEXEC_TIMEOUT", "7");
    for (options, milliseconds) in [
        ("", Some(7_000)),
        ("--timeout 0", None),
        ("--timeout 0.25", Some(250)),
        ("--timeout 40ms", Some(40)),
        ("--timeout 2m", Some(120_000)),
        ("--timeout 1:00:05", Some(3_605_000)),
    ] {
        let timeout = world.plan(&format!("{options} a")).job.spec.options.timeout;
        assert_eq!(
            timeout,
            milliseconds.map(Duration::from_millis),
            "{options}"
        );
    }
}

#[test]
fn a_colon_in_an_output_path_is_part_of_it() {
    let output = plan("--output rank,file=Logs/12:30:nocopy:raw a")
        .job
        .session
        .output;
    let layout = Layout::Flat("Logs/12:30".into());
    assert_eq!(
        output.files,
        Some(FileOptions {
            layout,
            copy: false
        })
    );
    assert_eq!((output.tag, output.raw), (Some(Tag::Rank), true));
}

#[test]
fn directories_are_absolute_and_each_programs_own() {
    let apps = plan("-wd run --path bin:/opt a : b").job.spec.apps;
    assert_eq!(
        apps[0].directory,
        WorkingDirectory::Required("/work/run".into())
    );
    assert_eq!(apps[0].search_path, ["/work/bin", "/opt"]);
    assert_eq!(
        apps[1].directory,
        WorkingDirectory::Inherited("/work".into())
    );
}

#[test]
fn a_program_is_still_found_when_the_job_runs_beside_staged_files() {
    let world = world().with("PATH", "/bin");
    for (line, program) in [
        ("-s exists", "./exists"),
        ("-s ./build/exists", "./build/exists"),
        ("-s ../exists", "./exists"),
        ("--preload-files data ./exists", "/work/exists"),
        ("--preload-files exists ./exists", "./exists"),
        (
            "--preload-files env.tar.gz env/bin/exists",
            "env/bin/exists",
        ),
        ("--preload-files env.tar.gz bin/python", "bin/python"),
    ] {
        let plan = world.plan(line);
        assert_eq!(plan.argv(), [program], "{line}");
        assert_eq!(plan.job.spec.apps[0].directory, WorkingDirectory::Scratch);
        assert_eq!(plan.job.session.staged.len(), 1);
    }
    assert!(world.refusal("-s absent").contains("never started"));
}

#[test]
fn variables_are_edited_for_the_programs_that_ask() {
    use client::VariableEdit::{Append, Prepend, Unset};
    let world = world().with("AB", "1").with("AC", "1").with("D", "1");
    let plan = world
        .plan("--unset-env 'A*' --prepend-env P /p -envexcl D a : -x AB=2 --append-env 'Q[;]' q b");
    let edits = |app: usize| plan.job.spec.apps[app].edits.clone();
    let prepended = ("P".into(), Prepend("/p".into(), b':'));
    let unset = |name: &str| (name.into(), Unset);
    assert_eq!(
        edits(0),
        [unset("AB"), unset("AC"), unset("D"), prepended.clone()]
    );
    assert_eq!(
        edits(1),
        [
            unset("AC"),
            prepended,
            ("Q".into(), Append("q".into(), b';'))
        ]
    );
    assert!(refusal("--append-env 'Q[;;]' q a").contains("one separator"));
}

#[test]
fn intels_global_options_yield_to_a_programs_own() {
    let same = plan("-wdir /a : a : -wdir /b b");
    let plan = plan("a : -gwdir /a -wdir /b b");
    let directories =
        |plan: &Plan| Vec::from_iter(plan.job.spec.apps.iter().map(|app| app.directory.clone()));
    assert_eq!(directories(&plan), directories(&same));
}

#[test]
fn a_full_path_is_a_prefix_only_inside_an_open_mpi() {
    for (command, line, prefix) in [
        ("/opt/mpi/bin/mpirun", "a", Some("/opt/mpi")),
        ("/opt/mpi/bin/mpirun", "--prefix p a", Some("/work/p")),
        ("/opt/mpi/bin/mpirun", "--noprefix a", None),
        ("/opt/mpi/bin/mpirun", "-ppn 1 a", None),
        ("/opt/links/bin/mpirun", "a", None),
        ("mpi/bin/mpirun", "a", None),
    ] {
        let world = World {
            command: Some(command),
            ..world()
        };
        let edits = [("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")].map(|(name, directory)| {
            let text = format!("{}/{directory}", prefix?);
            Some((
                name.into(),
                client::VariableEdit::Prepend(text.into(), b':'),
            ))
        });
        let expected = Vec::from_iter(edits.into_iter().flatten());
        assert_eq!(
            world.plan(line).job.spec.apps[0].edits,
            expected,
            "{command} {line}"
        );
    }
}

#[test]
fn intels_choice_of_a_pmi_library_holds_only_for_pmix() {
    let site = world().with("I_MPI_PMI_LIBRARY", "/pmix/libpmi2.so");
    assert_eq!(
        site.plan("-genv I_MPI_PMI pmi2 -genvlist I_MPI_PMI_LIBRARY a")
            .exports(0),
        [""; 0]
    );
    let site = world().with("I_MPI_PMI_LIBRARY", "libpmix.so");
    assert_eq!(site.plan("a").exports(0), ["I_MPI_PMI_LIBRARY=libpmix.so"]);
}
