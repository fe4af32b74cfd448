//! Plans made from command lines, with an environment and files that exist only here.

mod census;
mod files;
mod grammar;
mod job;
mod parameters;
mod properties;
mod run;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;

use placement::{LocalNames, Policy};

use super::{Context, Error, JobPlan, Parameters, Parsed, RunPlan};
use crate::commands::mpirun;

#[derive(Clone, Default)]
struct World {
    environment: BTreeMap<OsString, OsString>,
    files: BTreeMap<PathBuf, Vec<u8>>,
    command: Option<&'static str>,
}

struct Plan {
    job: JobPlan,
    run: RunPlan,
    /// The options that the command acts on itself.
    others: String,
}

fn world() -> World {
    World::default().with("HOME", "/home")
}

#[track_caller]
fn plan(line: &str) -> Plan {
    world().plan(line)
}

#[track_caller]
fn refusal(line: &str) -> String {
    world().refusal(line)
}

fn words(line: &str) -> Vec<OsString> {
    let words = shlex::split(line).unwrap();
    words.into_iter().map(OsString::from).collect()
}

impl World {
    fn with(mut self, name: &str, value: &str) -> Self {
        self.environment.insert(name.into(), value.into());
        self
    }

    fn file(mut self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.files.insert(path.into(), contents.as_ref().into());
        self
    }

    fn context(&self) -> Context {
        let files = self.files.clone();
        Context {
            environment: self.environment.clone(),
            directory: "/work".into(),
            local: LocalNames::new("head".into(), || &[]),
            pid: 77,
            nonce: 1,
            command: self.command.unwrap_or("mpirun").into(),
            is_called_rankrun: false,
            read_link: |_| None,
            output: |_| Err(io::ErrorKind::NotFound.into()),
            dialect_of_library: Box::new(|_, _, _| None),
            read: Box::new(move |path| {
                files
                    .get(path)
                    .cloned()
                    .ok_or(io::ErrorKind::NotFound.into())
            }),
            is_file: |path| {
                let files = [
                    "exists",
                    "mpi/bin/ompi_info",
                    "/pbs/bin/pbs_tmrsh",
                    "/pals/bin/palstat",
                ];
                files.iter().any(|file| path.ends_with(file))
            },

            limits: Default::default(),
        }
    }

    /// `None` for help and the version.
    fn try_plan(&self, words: Vec<OsString>) -> Result<Option<Plan>, Error> {
        let context = self.context();
        let Parsed::Command(line) = mpirun::grammar("mpirun").parse(words, &context)? else {
            return Ok(None);
        };
        let parameters = Parameters::gather(&line.parameters(), &context)?;
        let (job, run) = mpirun::plan(&line, &parameters, &context)?;
        let others = format!(
            "{:?}",
            (
                &line.options.dvm,
                &line.options.run.report_pid,
                &line.options.report_uri
            )
        );
        Ok(Some(Plan { job, run, others }))
    }

    #[track_caller]
    fn plan(&self, line: &str) -> Plan {
        match self.try_plan(words(line)) {
            Ok(plan) => plan.unwrap(),
            Err(error) => panic!("{line}: {error}"),
        }
    }

    #[track_caller]
    fn refusal(&self, line: &str) -> String {
        let refusal = self.try_plan(words(line)).err();
        refusal
            .unwrap_or_else(|| panic!("{line}: accepted"))
            .to_string()
    }
}

impl Plan {
    fn argv(&self) -> Vec<String> {
        let apps = self.job.spec.apps.iter();
        apps.map(|app| app.argv.join(OsStr::new(" ")).display().to_string())
            .collect()
    }

    fn counts(&self) -> Vec<Option<u32>> {
        (self.job.spec.apps.iter().map(|app| app.placement.count)).collect()
    }

    fn policy(&self, app: usize) -> &Policy {
        &self.job.spec.apps[app].placement.policy
    }

    /// As `NAME=VALUE`, in the order of the names.
    fn exports(&self, app: usize) -> Vec<String> {
        let exports = self.job.spec.apps[app].exports.iter();
        exports
            .map(|(name, value)| format!("{}={}", name.display(), value.display()))
            .collect()
    }

    /// As `NAME:SLOTS`, or only the name.
    fn hosts(&self) -> Vec<String> {
        let describe = |host: &placement::Host| match host.slots {
            Some(slots) => format!("{}:{slots}", host.name),
            None => host.name.clone(),
        };
        self.run.head.hosts.iter().map(describe).collect()
    }

    /// Everything that was decided, for comparing two plans.
    fn whole(&self) -> String {
        let (job, mut run) = (&self.job, self.run.clone());
        run.head.environment = Default::default();
        format!(
            "{:#?}",
            (
                &job.spec.apps,
                &job.spec.options,
                &job.session,
                (job.is_dry_run, job.display_topology, job.display_cpus),
                &job.spec.add_hosts,
                &self.others,
                run
            )
        )
    }
}
