use std::os::unix::ffi::OsStringExt;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

fn any_word() -> impl Strategy<Value = OsString> {
    vec(1..=u8::MAX, 0..8).prop_map(OsString::from_vec)
}

/// Real options and plausible values, so that a line often gets past the first step.
fn likely_word() -> impl Strategy<Value = OsString> {
    let definition = mpirun::grammar("mpirun").definition();
    let names = definition
        .get_arguments()
        .filter_map(|option| option.get_long());
    let options: Vec<_> = names
        .map(|name| OsString::from(format!("-{name}")))
        .collect();
    let values = words(
        ": -- - -n -x -H = '' 0 2 -1 4294967296 1e400 nan f a,b:2 n[1-3] ppr:2:node core:PE=2 \
         dir=: map:json timeout= plm routed_radix rankrun_grace ^ 'A*' \\' é",
    );
    prop_oneof![3 => select(options), 5 => select(values), 1 => any_word()]
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap().into_owned()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_words_give_a_plan_or_a_reason(mut line in vec(likely_word(), 0..6)) {
        line.push("program".into());
        match world().file("f", "a\n").try_plan(line) {
            Ok(plan) => prop_assert!(plan.is_none_or(|plan| !plan.argv().is_empty())),
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }

    #[test]
    fn any_file_gives_a_plan_or_is_named_in_the_reason(
        lines in vec(vec(likely_word(), 0..4), 0..3),
        option in select(["--tune f a", "--hostfile f a"].as_slice()),
    ) {
        let lines: Vec<_> = lines.iter().map(|words| words.join(OsStr::new(" "))).collect();
        let world = world().file("f", lines.join(OsStr::new("\n")).into_vec());
        if let Err(error) = world.try_plan(words(option)) {
            let reason = error.to_string();
            prop_assert!(reason.contains("f, line ") || reason.contains("'f'"), "{reason}");
        }
    }

    #[test]
    fn a_programs_words_are_never_touched(arguments in vec(likely_word(), 0..8)) {
        let mut argv = words("program");
        argv.extend(arguments.into_iter().filter(|word| word != ":"));
        let plan = world().try_plan([words("-np 1"), argv.clone()].concat()).unwrap().unwrap();
        prop_assert_eq!(&plan.job.spec.apps[0].argv, &argv);
    }

    #[test]
    fn an_appfile_line_means_what_the_command_line_does(value in "[ -~é]{0,12}", argument in "[ -9;-~]{0,12}") {
        let line = format!("-np 2 -x {} program {}", quoted(&format!("A={value}")), quoted(&argument));
        prop_assert_eq!(world().file("f", &line).plan("--app f").whole(), plan(&line).whole());
    }

    #[test]
    fn a_quoted_value_in_a_parameter_file_is_kept(value in "[ !#-~]{0,12}") {
        let plan = world().file("f", format!("name = \"{value}\" # note")).plan("--tune f a");
        prop_assert_eq!(plan.exports(0), [format!("OMPI_MCA_name={value}")]);
    }
}
