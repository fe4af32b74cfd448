//! Seeded command lines, hostfiles and variables give the same job under rankrun as under the
//! launcher that they were written for, or differ as the manual says.
//!
//! ```text
//! SEEDS=0..1000 RECORDS=~/.cache/rankrun-test/records cargo test --test e2e comparison -- --nocapture
//! ```
//!
//! `RECORDS` keeps what the launchers did, so that each real one and each build of rankrun runs a
//! case only once. With `RECORD_ONLY=1`, only the real ones run.

mod case;
mod hydra;
mod open_mpi;
mod pair;
mod rules;
mod run;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::harness::{Library, Mpi, PROJECT, Script, Testbed, sh};
use pair::Pair;
use rules::RULES;
use run::Run;

const SAMPLE: Range<u64> = 0..30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    OpenMpi4,
    OpenMpi5,
    Hydra4,
    Hydra5,
    Intel,
}

impl Launcher {
    fn mpi(self) -> Mpi {
        match self {
            Self::OpenMpi4 => Mpi::OpenMpi4,
            Self::OpenMpi5 => Mpi::OpenMpi5,
            Self::Hydra4 => Mpi::Mpich4,
            Self::Hydra5 => Mpi::Mpich5,
            Self::Intel => Mpi::Intel,
        }
    }

    fn case(self, seed: u64) -> String {
        // Each launcher gets cases of its own.
        let seed = seed << 3 | self as u64;
        match self {
            Self::OpenMpi4 | Self::OpenMpi5 => open_mpi::case(seed, self == Self::OpenMpi5),
            Self::Hydra4 | Self::Hydra5 => hydra::mpich_case(seed),
            Self::Intel => hydra::intel_case(seed),
        }
    }

    /// Runs `launch.sh`. Debian has two MPIs in one directory, so each gets one of links.
    fn script(self) -> Script {
        let debian = |suffix: &str, tools: &str| {
            format!(
                "mkdir real; for name in mpirun mpiexec mpicc; do ln -s /usr/bin/$name.{suffix} real/$name; done
                for name in {tools}; do ln -s /usr/bin/$name real; done; real=$PWD/real"
            )
        };
        let set_up = match (self, self.mpi().prefix()) {
            (Self::Intel, Some(prefix)) => {
                format!("export I_MPI_ROOT={prefix:?}; real=$I_MPI_ROOT/bin")
            }
            (_, Some(prefix)) => format!("real={prefix:?}/bin"),
            (Self::Hydra4, None) => debian("mpich", "mpiexec.hydra hydra_pmi_proxy mpichversion"),
            (_, None) => debian("openmpi", "ompi_info orterun orted"),
        };
        sh(format!(
            r#"{set_up}
            bash -e "$TESTS/e2e/comparison/launch.sh" "$1" "$real""#
        ))
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SEEDS") else {
        return SAMPLE;
    };
    let (first, end) = text.split_once("..").expect("SEEDS is like 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}

fn file_name(script: &str) -> String {
    let mut hasher = DefaultHasher::new();
    script.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

fn compare(launcher: Launcher) {
    needs!(Testbed, launcher.mpi());
    let cases = Vec::from_iter(seeds().map(|seed| (seed, launcher.case(seed))));
    let records = env::var_os("RECORDS").map_or("records".into(), PathBuf::from);
    let records = records.join(format!("{launcher:?}"));
    let record_only = env::var("RECORD_ONLY").unwrap_or_default();
    let mut script = launcher.script().args([&records]);
    for (_, case) in &cases {
        script = script.file(&format!("cases/{}", file_name(case)), case);
    }
    let outcome = (script.plain_program("place"))
        .shared_library("virtual_cpus")
        .env("RECORD_ONLY", &record_only)
        .nodes(3)
        .timeout(90 + 5 * cases.len() as u32)
        // The real launchers leave files.
        .allow_leftovers()
        .run();
    outcome.ok();
    if !record_only.is_empty() {
        return;
    }

    let mut tally = BTreeMap::<String, u32>::new();
    let mut unexplained = String::new();
    let mut ran = 0;
    for (seed, script) in &cases {
        let read = |directory: &Path| {
            let path = outcome.path("").join(directory).join(file_name(script));
            Run::parse(&String::from_utf8_lossy(&fs::read(path).unwrap()))
        };
        let (real, ours) = (&read(&records), &read(&records.join("rankrun")));
        assert_eq!(ours.late, "", "rankrun wrote after its exit:\n{script}");
        ran += usize::from(real.ran());
        let pair = Pair { script, real, ours };
        let differences = real.differences(ours);
        let rules = RULES.iter().filter(|it| it.launchers.contains(&launcher));
        let rule = |field: &String| rules.clone().find(|rule| (rule.explains)(&pair, field));
        let verdict = match differences.iter().map(rule).collect::<Option<Vec<_>>>() {
            Some(rules) if !rules.is_empty() => format!("deliberate: {}", rules[0].row),
            Some(_) if real.is_refusal() => "equal: both refuse".into(),
            Some(_) => "equal".into(),
            None => {
                let mut open = differences.clone();
                open.retain(|field| rule(field).is_none());
                let (real, ours) = (real.show(&open), ours.show(&open));
                let runs = format!("  real: {real}\n  ours: {ours}");
                writeln!(unexplained, "--- seed {seed}\n{script}\n{runs}").unwrap();
                "unexplained".into()
            }
        };
        *tally.entry(verdict).or_default() += 1;
    }
    println!("{launcher:?}, {} cases: {tally:#?}", cases.len());
    assert!(unexplained.is_empty(), "{unexplained}");
    // A launcher that cannot start here would refuse everything.
    assert!(ran >= cases.len() / 2, "only {ran} jobs ran");
}

#[test]
fn with_open_mpi_4() {
    compare(Launcher::OpenMpi4);
}

#[test]
fn with_open_mpi_5() {
    compare(Launcher::OpenMpi5);
}

#[test]
fn with_hydra_4() {
    compare(Launcher::Hydra4);
}

#[test]
fn with_hydra_5() {
    compare(Launcher::Hydra5);
}

#[test]
fn with_intel() {
    compare(Launcher::Intel);
}

#[test]
fn every_rule_has_its_row_in_the_manual() {
    let read = |name| fs::read_to_string(format!("{PROJECT}/docs/{name}.md")).unwrap();
    let manual = read("migrating") + &read("placement");
    for rule in RULES {
        let row = format!("\n| {} |", rule.row);
        assert!(manual.contains(&row), "the manual lacks {row}");
    }
}
