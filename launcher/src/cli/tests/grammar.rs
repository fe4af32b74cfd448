use std::os::unix::ffi::OsStringExt;

use super::*;
use crate::cli::Grammar;
use crate::cli::arguments::RunArguments;

#[test]
fn the_definition_is_consistent() {
    mpirun::grammar("mpirun").definition().debug_assert();
}

#[test]
fn options_end_at_the_program() {
    let plan = plan("--oversubscribe -n 3 ./poisson -n 64 --help -- -x");
    assert_eq!(plan.argv(), ["./poisson -n 64 --help -- -x"]);
    assert_eq!(plan.counts(), [Some(3)]);
    assert_eq!(super::plan("-n 1 -- -odd -n").argv(), ["-odd -n"]);
}

#[test]
fn a_lone_colon_starts_the_next_program() {
    let plan = plan("-n 2 a x:y : -n 0 b : c --mca :");
    assert_eq!(plan.argv(), ["a x:y", "b", "c --mca"]);
    assert_eq!(plan.counts(), [Some(2), None, None]);
    assert_eq!(super::plan("-x A=1 --pset : a").argv(), ["a"]);
    assert!(refusal("a : -n 2").contains("'-n' is followed by no program"));
}

#[test]
fn the_count_has_many_spellings_and_the_last_holds() {
    for spelling in [
        "-n 4",
        "-np 4",
        "--np 4",
        "--n 4",
        "-c 4",
        "-n4",
        "--np=4",
        "-np=4",
        "-n 2 -np 4",
        "-n '  4'",
    ] {
        assert_eq!(
            plan(&format!("{spelling} a")).counts(),
            [Some(4)],
            "{spelling}"
        );
    }
}

#[test]
fn every_long_option_means_the_same_with_one_dash() {
    let definition = mpirun::grammar("mpirun").definition();
    let outcome = |line: String| match world().try_plan(words(&line)) {
        Ok(plan) => plan.map(|plan| plan.whole()),
        Err(error) => {
            assert!(!matches!(error, Error::UnknownOption { .. }), "{line}");
            None
        }
    };
    for option in definition.get_arguments() {
        let aliases = option.get_all_aliases().unwrap_or_default();
        for name in option.get_long().into_iter().chain(aliases) {
            assert_eq!(
                outcome(format!("-{name} 2 2 a")),
                outcome(format!("--{name} 2 2 a")),
                "{name}"
            );
        }
    }
}

#[test]
fn a_value_may_begin_with_a_dash() {
    let plan = plan("-mca plm_rsh_args '-p 2200 -i key' -genv A -1 -x B=-n --mca c -- a");
    assert_eq!(
        plan.run.settings.start.agent_arguments,
        ["-p", "2200", "-i", "key"]
    );
    assert_eq!(plan.exports(0), ["A=-1", "B=-n", "OMPI_MCA_c=--"]);
}

#[test]
fn words_that_are_not_utf8_reach_the_program_unchanged() {
    let odd = |bytes: &[u8]| OsString::from_vec(bytes.into());
    let line = vec!["-x".into(), odd(b"A=\xff"), odd(b"./\xe9"), odd(b"\xfe")];
    let plan = world().try_plan(line.clone()).unwrap().unwrap();
    assert_eq!(plan.job.spec.apps[0].argv, line[2..]);
    assert_eq!(plan.job.spec.apps[0].exports, [("A".into(), odd(b"\xff"))]);
}

#[test]
fn a_mistyped_option_gets_a_suggestion() {
    assert!(refusal("--oversubscirbe a").contains("did you mean --oversubscribe?"));
    assert!(refusal("-tag-ouptut a").contains("did you mean --tag-output?"));
    assert!(refusal("--map_by core a").contains("did you mean --map-by?"));
    assert!(refusal("--oversub a").contains("did you mean --oversubscribe?"));
    assert!(refusal("-gwdri /d a").contains("did you mean --gwdir?"));
    for far in ["-er", "-nodes", "--gpus-list", "--job-name"] {
        assert!(
            !refusal(&format!("{far} a")).contains("did you mean"),
            "{far}"
        );
    }
    assert!(refusal("-nothing a").contains("unknown option -nothing"));
}

#[test]
fn refusals_name_their_cause() {
    for (line, cause) in [
        ("", "no program"),
        ("-n 2", "no program"),
        ("-n", "-n needs N"),
        ("--mca btl", "--mca needs NAME and VALUE"),
        ("-n ./a.out", "'./a.out'"),
        ("-n -1 a", "'-1'"),
        ("--map-by sideways a", "sideways"),
        ("--timeout soon a", "expected a time"),
        ("--timeout 1e99 a", "expected a time"),
        ("--tag-output=no a", "--tag-output"),
        ("--xterm 0 a", "--xterm is not supported"),
        ("--rtos autorestart a", "autorestart is not supported"),
        ("--rtos speedy a", "'speedy'"),
        ("--output colour a", "'colour'"),
        ("--display all a", "'all'"),
        ("--forward-signals KILL a", "cannot be caught"),
        ("-H '' a", "names no host"),
        ("-x =1 a", "no name"),
        ("--hostfile nowhere a", "cannot read the hostfile nowhere"),
        ("--oversubscribe --nooversubscribe a", "contradicts"),
        ("-N 2 --map-by numa a", "-N contradicts --map-by"),
        ("--bind-to-core --bind-to none a", "contradicts"),
        ("--output-filename x --output dir=y a", "contradicts"),
        (
            "--mca btl tcp --mca btl self a",
            "--mca btl 'self' contradicts --mca btl 'tcp'",
        ),
    ] {
        let refusal = refusal(line);
        assert!(refusal.contains(cause), "{line}: {refusal}");
    }
}

#[test]
fn help_fits_a_screen_and_points_to_the_rest() {
    let help = |line| match mpirun::grammar("mpirun").parse(words(line), &world().context()) {
        Ok(Parsed::Help(text)) => text,
        _ => panic!("{line} gave no help"),
    };
    let short = help("--help");
    assert!(
        short.lines().count() <= 24 && short.lines().all(|line| line.len() <= 80),
        "{short}"
    );
    assert!(short.contains("--help all") && !short.contains("--linger"));
    let all = help("--help all");
    for option in mpirun::grammar("mpirun").definition().get_arguments() {
        assert!(
            all.contains(&option.get_help().unwrap().to_string()),
            "{option}"
        );
    }
}

#[test]
fn a_command_without_programs_takes_only_options() {
    let mut grammar = Grammar::<RunArguments>::without_programs(clap::Command::new("prte"));
    let parsed = grammar.parse_options(words("-tree-width 3 --debug-daemons-file"));
    assert!(
        matches!(parsed, Ok(Parsed::Command((run, warnings))) if run.tree_width == Some(3) && warnings.len() == 1)
    );
    assert!(matches!(
        grammar.parse_options(words("a")),
        Err(Error::Unexpected(_))
    ));
}

#[test]
fn a_pasted_dash_or_space_is_named() {
    for (line, plain) in [
        ("–np 4 a", "try: -np"),
        ("−n 4 a", "try: -n"),
        ("a : —host b c", "try: -host"),
        ("--map‑by core a", "try: --map-by"),
        ("-np\u{a0}4 a", "try: -np 4"),
    ] {
        assert!(refusal(line).ends_with(plain), "{}", refusal(line));
    }
    assert_eq!(plan("a –x : -- –b").argv(), ["a –x", "–b"]);
}

#[test]
fn an_option_of_two_launchers_has_the_meaning_that_fits() {
    assert_eq!(plan("-s all a").whole(), plan("--stdin all a").whole());
    assert_eq!(
        plan("-s ./exists").whole(),
        plan("--preload-binary ./exists").whole()
    );
    let world = world().file("t", "btl = self").file("t.dat", b"\0\x01");
    assert_eq!(world.plan("-tune t a").exports(0), ["OMPI_MCA_btl=self"]);
    for line in ["-perhost 1 -tune t.dat a", "-tune t.dat --dialect intel a"] {
        assert_eq!(world.plan(line).exports(0), ["I_MPI_TUNING_BIN=t.dat"]);
    }
}

#[test]
fn files_of_default_options_hold_in_their_own_dialect() {
    let world = world()
        .file("/home/.mpiexec.conf", "# mine\n-genv A 1 -n 3")
        .file("/home/.mpiexec.hydra.conf", "-genv B 1");
    let intels = world.plan("--dialect intel a : -n 2 b");
    assert_eq!(intels.exports(0), ["A=1"]);
    assert_eq!(intels.counts(), [Some(3), Some(2)]);
    assert_eq!(world.plan("-ppn 1 a").exports(0), ["B=1"]);
    for line in ["a", "-noconf a"] {
        assert_eq!(world.plan(line).exports(0), [""; 0], "{line}");
    }
}

#[test]
fn no_break_spaces_separate_words_in_files_unless_quoted() {
    let world = world()
        .file("apps", "-n\u{a0}2\u{202f}a 'b\u{a0}c'\u{a0}#\u{a0}it's")
        .file("tune", "--mca\u{a0}btl\u{a0}self\npml\u{a0}=\u{a0}ob1");
    let plan = world.plan("--tune tune --app apps");
    assert_eq!(plan.job.spec.apps[0].argv, ["a", "b\u{a0}c"]);
    assert_eq!(plan.counts(), [Some(2)]);
    assert_eq!(plan.exports(0), ["OMPI_MCA_btl=self", "OMPI_MCA_pml=ob1"]);
}
