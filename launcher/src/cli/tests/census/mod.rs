//! Everything that the real launchers take, and what rankrun makes of it.
//!
//! A row of a data file has an outcome, the launchers that have the name, and a sample. What stands
//! before a `|` is the setting that the sample needs in order to matter.
//!
//! `works` changes the plan, `passed` only reaches the ranks' library, `usual` asks for what rankrun
//! does anyway or tunes a part that it does not have, `warns` draws one warning, and `refused` is an
//! error. A warning or an error has to name the sample.
//!
//! `o4` and `o5` are Open MPI 4.1 and 5.0, `pm` is PRRTE's development branch, `h4` and `h5` are
//! Hydra 4 and 5, and `in` is Intel's.

use client::Dialect;

use super::*;
use crate::cli::dialect::{self, Choice, Typed};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Option,
    Word,
    HostfileLine,
    Variable,
    Parameter,
}

struct Row {
    outcome: &'static str,
    launchers: Vec<&'static str>,
    setting: &'static str,
    sample: &'static str,
}

fn rows(text: &'static str) -> impl Iterator<Item = Row> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| {
        let (outcome, rest) = line.split_once(' ').unwrap();
        let (launchers, rest) = rest.trim_start().split_once(' ').unwrap();
        let (setting, sample) = rest.split_once('|').unwrap_or(("", rest));
        Row {
            outcome,
            launchers: launchers.split(',').collect(),
            setting,
            sample: sample.trim(),
        }
    })
}

fn dialect_of(launcher: &str) -> Dialect {
    match launcher {
        "o4" | "o5" | "pm" => Dialect::OpenMpi,
        "h4" | "h5" => Dialect::Hydra,
        "in" => Dialect::Intel,
        other => panic!("no launcher is called {other}"),
    }
}

/// `line` may begin with variables, as in a shell.
fn try_line(launcher: &str, line: &str, hostfile: &str) -> Result<Option<Plan>, Error> {
    let mut world = world()
        .with("RANKRUN_DIALECT", dialect_of(launcher).name())
        .file("line", hostfile)
        .file("hosts", "a\nb")
        .file("ranks", "rank 0=a slot=1")
        .file("tune", "rankrun_grace = 1")
        .file("tools", "nice:0")
        .file("defaults", "-l")
        .file("programs", "-n 2 b");
    let mut words = words(line).into_iter().peekable();
    while let Some(word) = words.next_if(|word| !word.as_encoded_bytes().starts_with(b"-")) {
        let (name, value) = word.to_str().unwrap().split_once('=').unwrap();
        world = world.with(name, value);
    }
    // Two samples go without a program.
    let has_program = !line.ends_with(" programs") && !line.ends_with("-dvm");
    let program = has_program.then(|| "./exists".into());
    world.try_plan(words.chain(program).collect())
}

impl Row {
    /// What a warning or a refusal has to say.
    fn name(&self, kind: Kind) -> &str {
        let mut words = self.sample.split(' ');
        match kind {
            Kind::Word | Kind::HostfileLine => words.next_back(),
            _ => words.next(),
        }
        .and_then(|word| word.trim_matches(['-', '\'']).split('=').next())
        .unwrap()
    }

    fn outcome_under(&self, launcher: &str, kind: Kind) -> Result<&'static str, String> {
        let Self {
            setting, sample, ..
        } = self;
        let (setting, words) = match kind {
            Kind::HostfileLine => ("-hostfile line", String::new()),
            Kind::Parameter if launcher == "o4" => (*setting, format!("--mca {sample}")),
            Kind::Parameter => (*setting, format!("--prtemca {sample}")),
            _ => (*setting, sample.to_string()),
        };
        let before = try_line(launcher, setting, "a").unwrap().unwrap();
        let naming = |text: &str, outcome| {
            let names_it = text
                .to_lowercase()
                .contains(&self.name(kind).to_lowercase());
            names_it
                .then_some(outcome)
                .ok_or(format!("not named in: {text}"))
        };
        let mut plan = match try_line(launcher, &format!("{setting} {words}"), sample) {
            Err(error @ Error::UnknownOption { .. }) => return Err(error.to_string()),
            Err(error) => return naming(&error.to_string(), "refused"),
            // Help, or the version.
            Ok(None) => return Ok("works"),
            Ok(Some(plan)) => plan,
        };
        let passed_on = OsString::from(format!("OMPI_MCA_{}", self.name(kind)));
        let exports = &mut plan.job.spec.apps[0].exports;
        let is_passed_on = exports
            .extract_if(.., |(name, _)| *name == passed_on)
            .count()
            > 0;
        match plan.job.warnings.as_slice() {
            [] if plan.whole() != before.whole() => Ok("works"),
            [] if is_passed_on => Ok("passed"),
            [] => Ok("usual"),
            [warning] => naming(warning, "warns"),
            several => Err(format!("{several:?}")),
        }
    }
}

fn check(text: &'static str, kind: Kind) {
    let mut wrong = Vec::new();
    for row in rows(text) {
        for launcher in &row.launchers {
            let outcome = row.outcome_under(launcher, kind);
            if outcome != Ok(row.outcome) {
                wrong.push(format!("{launcher} {} => {outcome:?}", row.sample));
            }
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn every_option_has_its_outcome() {
    check(include_str!("options.txt"), Kind::Option);
}

#[test]
fn every_word_has_its_outcome() {
    check(include_str!("words.txt"), Kind::Word);
}

#[test]
fn every_hostfile_key_has_its_outcome() {
    check(include_str!("hostfiles.txt"), Kind::HostfileLine);
}

#[test]
fn every_variable_has_its_outcome() {
    check(include_str!("variables.txt"), Kind::Variable);
}

#[test]
fn every_parameter_has_its_outcome() {
    check(include_str!("parameters.txt"), Kind::Parameter);
}

/// rankrun's manual and hints offer these to everybody, or they only ask for help.
#[rustfmt::skip]
const OF_EVERY_DIALECT: &[&str] = &["max-restarts", 
    "V", "info", "q", "quiet", "timeout", "get-stack-traces", "stdin", "preload-binary", "preload-files",
    "launcher", "launcher-exec", "iface", "tree-width", "gpus-per-proc", "debug-daemons", "launch-agent",
    "do-not-launch", "dvm", "stop-on-exec", "stop-in-init", "output-proctable", "enable-recovery",
    "forward-signals", "prepend-env", "append-env", "unset-env",
];

#[test]
fn an_option_that_only_some_launchers_have_chooses_one_of_them() {
    let mut owners = BTreeMap::<String, Vec<Dialect>>::new();
    let options = || rows(include_str!("options.txt"));
    for row in options() {
        let dialects = row.launchers.iter().copied().map(dialect_of);
        (owners.entry(row.name(Kind::Option).into()).or_default()).extend(dialects);
    }
    let mut wrong = Vec::new();
    for row in options().filter(|row| row.outcome != "refused") {
        let name = row.name(Kind::Option).to_owned();
        for library in Dialect::ALL {
            let mut context = world().context();
            context.dialect_of_library =
                Box::new(|argv, _, _| dialect::parse(argv[0].to_str()?).ok());
            let typed = Typed {
                options: std::slice::from_ref(&name),
                argv: &[library.name().into()],
                ..Typed::default()
            };
            let chosen = Choice::new(&typed, &Parameters::default(), &context)
                .unwrap()
                .dialect;
            let owners = &owners[&name];
            // What Open MPI shares with another must leave the choice to the name `rankrun`.
            let is_shared = owners.contains(&Dialect::OpenMpi)
                && owners.iter().any(|it| *it != Dialect::OpenMpi);
            let is_right =
                if is_shared || owners.contains(&library) || OF_EVERY_DIALECT.contains(&&*name) {
                    chosen == library
                } else {
                    owners.contains(&chosen)
                };
            if !is_right {
                wrong.push(format!(
                    "-{name} with {library:?}'s library chose {chosen:?}"
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}
