//! Whether a program would run on each host as it would here.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use client::{AppSpec, Cause, JobSpec, VariableEdit};
use daemon::{Head, Inventory, Role};
use state_machine::Program;

use super::findings::{Finding, Level};
use super::task::{Task, TaskJob};
use super::transport::{Transport, VERBOSITY, short_version};
use crate::report::{cause, words};

const MOST_LINES_QUOTED: usize = 8;

pub struct ProgramCheck<'a> {
    host: &'a str,
    inventory: Inventory,
    mpi: Option<Result<Mpi, MpiFault>>,
}

struct Mpi {
    version: String,
    transport: Option<Transport>,
}

enum MpiFault {
    /// The program itself may still load it.
    NotLoaded(String),
    NotStarted(Vec<String>),
}

/// One program of the job that is asked about.
pub struct Subject<'a> {
    pub job: &'a JobSpec,
    pub app: &'a AppSpec,
    pub directory: &'a Path,
}

impl Subject<'_> {
    fn command(&self) -> Vec<OsString> {
        [&self.job.options.exec_agent[..], &self.app.argv].concat()
    }

    /// `index` is the host's in the run.
    pub fn check_on<'a>(&self, head: &Head, index: usize, host: &'a str) -> ProgramCheck<'a> {
        let task = Task::TakeInventory {
            directory: self.directory.into(),
            search_path: self.app.search_path.clone(),
        };
        let apps = vec![task.app(index, &self.command(), self.app)];
        let mut job = TaskJob::submit(head.connect(), apps, self.job);
        let inventory = job.answers().map(|mut answers| answers.remove(0));
        let inventory = inventory.unwrap_or_else(|why| Inventory {
            faults: [format!(
                "its files could not be read:\n{}",
                quote(&job, &why).join("\n")
            )]
            .into(),
            ..Inventory::default()
        });
        let library = inventory
            .mpi
            .as_ref()
            .filter(|_| inventory.faults.is_empty());
        let mpi = library.map(|library| {
            // Amid the log, the library's complaint would be hard to find.
            let start = |settings| self.start_mpi(head, index, library, settings);
            start(&VERBOSITY).or_else(|_| start(&[]))
        });
        ProgramCheck {
            host,
            inventory,
            mpi,
        }
    }

    fn start_mpi(
        &self,
        head: &Head,
        host: usize,
        library: &Path,
        settings: &[(&str, &str)],
    ) -> Result<Mpi, MpiFault> {
        let mut app = Task::StartMpi(library.into()).app(host, &[], self.app);
        app.directory = self.app.directory.clone();
        let set = |&(name, value): &(&str, &str)| (name.into(), VariableEdit::Set(value.into()));
        app.edits.extend(settings.iter().map(set));
        let mut job = TaskJob::submit(head.connect(), vec![app], self.job);
        let answers = job
            .finish()
            .and_then(|()| job.answers::<Result<String, String>>());
        let mut answers = answers.map_err(|why| MpiFault::NotStarted(quote(&job, &why)))?;
        Ok(Mpi {
            version: short_version(&answers.remove(0).map_err(MpiFault::NotLoaded)?),
            transport: Transport::parse(&job.log()),
        })
    }

    fn inventory_here(&self) -> Inventory {
        let variables = self.job.environment.iter();
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let mut variables = BTreeMap::from_iter(variables.chain(self.app.exports.clone()));
        for (name, edit) in &self.app.edits {
            let old = variables.remove(name);
            variables.extend(edit.apply(old.as_deref()).map(|new| (name.clone(), new)));
        }
        let program = Program {
            argv: self.command(),
            directory: self.app.directory.clone(),
            search_path: self.app.search_path.clone(),
            environment: variables.into_iter().collect(),
        };
        Inventory::take(&program, self.directory)
    }

    /// One finding for each kind of host. `here` is this host's name.
    pub fn judge(&self, checks: &[ProgramCheck], here: &str) -> Vec<Finding> {
        // A program may be installed on the workers alone.
        let own = self.inventory_here();
        let others = checks.iter().map(|check| (check.host, &check.inventory));
        let mut models = [(here, &own)].into_iter().chain(others);
        let model = models
            .find(|(_, it)| !it.files.is_empty())
            .unwrap_or((here, &own));
        let transports =
            words::grouped(checks.iter().filter_map(ProgramCheck::transport), |it| *it);
        let usual = transports.iter().rev().max_by_key(|alike| alike.len());
        let usual = usual.filter(|_| checks.len() > 1).map(|alike| alike[0]);

        let remarks = checks.iter().map(|it| (it.remarks(model, usual), it.host));
        // What a library is quoted with has host names and pids in it.
        let gist =
            |(level, text): &(Level, String)| (*level, text.lines().next().map(String::from));
        let groups = words::grouped(remarks, |it| Vec::from_iter(it.0.iter().map(gist)));
        let findings = groups.into_iter().map(|alike| {
            let remarks = &alike[0].0;
            let level = remarks.iter().map(|it| it.0).max().unwrap_or(Level::Fine);
            let name = self.app.argv[0].display();
            let hosts = words::hosts(alike.iter().map(|it| it.1));
            let report = level.report(match level {
                Level::Fine if hosts == model.0 => format!("{name} is ready on {hosts}"),
                Level::Fine => {
                    format!("{name} is ready on {hosts}, and the same as on {}", model.0)
                }
                Level::Warning => format!("{name} may not work as expected on {hosts}"),
                Level::Failure(_) => format!("{name} is not ready on {hosts}"),
            });
            Finding {
                hosts: alike.iter().map(|it| it.1.into()).collect(),
                level,
                report: report.details(remarks.iter().map(|it| it.1.clone())),
            }
        });
        let mut findings = Vec::from_iter(findings);
        findings.sort_by_key(|finding| finding.level);
        findings
    }
}

/// What a failed task has said, or else why it failed.
fn quote(job: &TaskJob, why: &Cause) -> Vec<String> {
    let said = job.log().into_iter();
    let said = said.filter(|line| line.contains(char::is_alphabetic));
    let mut lines = Vec::from_iter(said.take(MOST_LINES_QUOTED));
    if lines.is_empty() || matches!(why, Cause::Timeout(_)) {
        lines.push(cause::report(why, None, None).headline());
    }
    lines
}

const FAILURE: Level = Level::Failure("program");

impl ProgramCheck<'_> {
    pub fn transport(&self) -> Option<&Transport> {
        self.mpi.as_ref()?.as_ref().ok()?.transport.as_ref()
    }

    /// The worst come first. `usual` is the transport of most hosts, if there are several.
    fn remarks(
        &self,
        model: (&str, &Inventory),
        usual: Option<&Transport>,
    ) -> Vec<(Level, String)> {
        let own = &self.inventory;
        let mut remarks = Vec::from_iter(own.faults.iter().map(|it| (FAILURE, it.clone())));
        remarks.extend(own.inner_faults.iter().map(|fault| {
            match model.1.inner_faults.contains(fault) {
                true => (
                    Level::Warning,
                    format!("{fault}, unless a script provides it"),
                ),
                false => (FAILURE, fault.clone()),
            }
        }));
        if own.faults.is_empty() {
            remarks.extend(differences(own, model));
            remarks.extend(self.about_mpi(usual));
        }
        remarks.sort_by_key(|remark| Reverse(remark.0));
        remarks
    }

    fn about_mpi(&self, usual: Option<&Transport>) -> Vec<(Level, String)> {
        let (Some(library), Some(mpi)) = (&self.inventory.mpi, &self.mpi) else {
            return vec![(Level::Fine, "MPI: no library was found".into())];
        };
        let library = library.display();
        // A script may change the settings that it was tried with.
        let failure = match self.inventory.is_wrapped {
            true => Level::Warning,
            false => Level::Failure("MPI"),
        };
        let Mpi { version, transport } = match mpi {
            Ok(mpi) => mpi,
            Err(MpiFault::NotLoaded(why)) => {
                return vec![(
                    Level::Warning,
                    format!("{library} could not be tried: {why}"),
                )];
            }
            Err(MpiFault::NotStarted(lines)) => {
                let said = lines.join("\n  ");
                return vec![(failure, format!("MPI_Init of {library} fails:\n  {said}"))];
            }
        };
        let transport = match (transport, usual) {
            (None, _) => (Level::Fine, "the library does not say".into()),
            (Some(own), Some(_)) if !own.leaves_host() => (failure, own.to_string()),
            (Some(own), Some(usual)) if own != usual => (
                Level::Warning,
                format!("{own}, while other hosts use {usual}"),
            ),
            (Some(own), _) => (Level::Fine, own.to_string()),
        };
        vec![
            (Level::Fine, format!("MPI: {version}, in {library}")),
            (transport.0, format!("transport: {}", transport.1)),
        ]
    }
}

fn differences(own: &Inventory, (host, model): (&str, &Inventory)) -> Vec<(Level, String)> {
    let digests = own
        .files
        .iter()
        .map(|(role, name, digest)| ((role, name), digest));
    let digests = BTreeMap::from_iter(digests);
    let unlike = model.files.iter().filter_map(|(role, name, digest)| {
        let is_there = match digests.get(&(role, name)) {
            Some(&own) if own == digest => return None,
            // One that is needed here is among the faults.
            None if *role == Role::Library => return None,
            own => own.is_some(),
        };
        Some((*role, is_there, name))
    });
    let groups = words::grouped(unlike, |&(role, is_there, _)| (role, is_there));
    let remarks = groups.iter().map(|alike| {
        let (role, is_there, _) = alike[0];
        let names = words::list(alike.iter().map(|it| it.2));
        let level = match role {
            Role::Program | Role::Mpi => FAILURE,
            Role::Library | Role::Argument => Level::Warning,
        };
        match is_there {
            true => (level, format!("not the same as on {host}: {names}")),
            false => (level, format!("missing, though {host} has it: {names}")),
        }
    });
    let is_elsewhere = model.directory.is_some() && own.directory != model.directory;
    let directory =
        is_elsewhere.then(|| format!("the working directory is not shared with {host}"));
    remarks
        .chain(directory.map(|it| (Level::Warning, it)))
        .collect()
}
