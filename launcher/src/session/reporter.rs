//! Chooses what to tell the user about each notice, and on which stream.

use std::collections::HashMap;

use client::{Cause, Channel, JobId, Notice, StartedRank, StatusReason};

use super::{Destination, SessionOptions, Verbosity};
use crate::output::{Output, READER_GONE};
use crate::report::map::{self, Row};
use crate::report::{Report, cause, exit_codes, restart, stuck, terminal, warning, words};

pub struct Reporter<'a> {
    options: &'a SessionOptions,
    /// The program of each app of the user's job.
    programs: Vec<String>,
    own_job: Option<JobId>,
    /// Each job's size, and those of its ranks that have started, until all have.
    starting: HashMap<JobId, (usize, Vec<Row>)>,
    /// The headline of the first report of a failure.
    pub first_failure: Option<String>,
}

impl<'a> Reporter<'a> {
    pub fn new(options: &'a SessionOptions, programs: Vec<String>) -> Self {
        Self {
            options,
            programs,
            own_job: None,
            starting: HashMap::new(),
            first_failure: None,
        }
    }

    /// An error is the cause for which the job has to end.
    pub fn report(&mut self, notice: &Notice, output: &mut Output) -> Result<(), Cause> {
        match notice {
            Notice::Accepted { job, .. } => drop(self.own_job.get_or_insert(*job)),
            Notice::Queued { ahead } => {
                let waiting = match ahead {
                    0 => "waiting for free slots".to_owned(),
                    _ => format!(
                        "waiting for free slots, behind {}",
                        words::count(*ahead, "job")
                    ),
                };
                self.say(Verbosity::Verbose, &Report::note(&waiting), output);
                self.show_progress(&waiting, output);
            }
            Notice::Requeued(why) => {
                let why = cause::report(why, None, self.own_job).headline();
                let report = Report::note(format!("{why}; trying another host"));
                self.say(Verbosity::Verbose, &report, output);
            }
            Notice::Restarting(restart) => {
                (self.own_job, self.first_failure) = (Some(restart.job), None);
                self.starting.clear();
                self.say(Verbosity::Normal, &restart::begun(restart), output);
            }
            Notice::Launching { reported, total } => {
                let bar = terminal::bar(*reported, *total);
                self.show_progress(&format!("starting daemons {bar}"), output);
            }
            Notice::DaemonCommand { host, command } => {
                output.write_message(Channel::Stdout, format!("{host}: {command}"));
            }
            Notice::DaemonLog(log) => output.write_message(Channel::Stderr, words::daemon_log(log)),
            Notice::Mapped { job, size, hosts } => {
                output.show_progress(String::new());
                if let Some(format) = self.options.display_allocation
                    && self.own_job == Some(*job)
                {
                    output.write_message(Channel::Stdout, map::allocation(hosts, format));
                }
                if self.options.display_map.is_some() || self.options.proctable.is_some() {
                    self.starting.insert(*job, (*size as usize, Vec::new()));
                }
            }
            Notice::Started { job, host, ranks } => return self.started(*job, host, ranks, output),
            Notice::Endings(hosts) => {
                let launcher = self.options.exit_codes.as_deref().unwrap_or_default();
                output.write_message(Channel::Stdout, exit_codes::line(launcher, hosts));
            }
            Notice::Held => {
                let report = Report::note("the ranks wait for a debugger").detail(format!(
                    "to let them go on: kill -CONT {}",
                    std::process::id()
                ));
                self.say(Verbosity::Normal, &report, output);
            }
            Notice::Message { channel, text, .. } => output.write_message(*channel, text.clone()),
            Notice::Warning(warning) => {
                self.say(
                    Verbosity::Normal,
                    &warning::report(warning, self.own_job),
                    output,
                );
            }
            Notice::Remark(remark) => self.say(Verbosity::Verbose, &Report::note(remark), output),
            Notice::Status(StatusReason::Asked, _) => {}
            Notice::Status(reason, status) => {
                let from = match reason {
                    StatusReason::Timeout(_) | StatusReason::Hung(..) => Verbosity::Quiet,
                    _ => Verbosity::Normal,
                };
                self.say(from, &stuck::report(*reason, status), output);
            }
            // The client's own failures are told when they happen.
            Notice::Failed {
                cause: Cause::Client { .. },
                ..
            } => {}
            Notice::Failed { job, cause } => self.failed(*job, cause, output),
            Notice::Output { .. }
            | Notice::Credit(..)
            | Notice::StdinRead(_)
            | Notice::Log(_)
            | Notice::Node { .. }
            | Notice::History(_)
            | Notice::Unfinished { .. }
            | Notice::Usage { .. }
            | Notice::Exits { .. }
            | Notice::Room(_)
            | Notice::Finished(_) => {}
        }
        Ok(())
    }

    pub fn failed(&mut self, job: Option<JobId>, cause: &Cause, output: &mut Output) {
        let from = match cause {
            Cause::Client {
                status: READER_GONE,
                ..
            } => Verbosity::Verbose,
            _ if cause::is_deliberate(cause) => Verbosity::Normal,
            _ => Verbosity::Quiet,
        };
        self.report_failure(from, &cause::report(cause, job, self.own_job), output);
    }

    pub fn report_failure(&mut self, from: Verbosity, report: &Report, output: &mut Output) {
        self.first_failure.get_or_insert_with(|| report.headline());
        self.say(from, report, output);
    }

    /// Says it at the verbosity `from` and above.
    pub fn say(&self, from: Verbosity, report: &Report, output: &mut Output) {
        if self.options.verbosity >= from {
            output.write_message(Channel::Stderr, report.render(output.has_colour()));
        }
    }

    fn show_progress(&self, text: &str, output: &mut Output) {
        if self.options.verbosity > Verbosity::Quiet {
            output.show_progress(format!("rankrun: {text}"));
        }
    }

    fn started(
        &mut self,
        job: JobId,
        host: &str,
        ranks: &[StartedRank],
        output: &mut Output,
    ) -> Result<(), Cause> {
        let rows: Vec<_> = ranks.iter().map(|it| Row::started(host, it)).collect();
        if self.options.report_bindings {
            output.write_message(Channel::Stderr, map::bindings(&rows));
        }
        let Some((size, known)) = self.starting.get_mut(&job) else {
            return Ok(());
        };
        known.extend(rows);
        if known.len() < *size {
            return Ok(());
        }
        let mut rows = std::mem::take(known);
        self.starting.remove(&job);
        rows.sort_by_key(Row::rank);
        if let Some(format) = self.options.display_map {
            output.write_message(Channel::Stdout, map::render(&rows, format));
        }
        let Some(destination) = &self.options.proctable else {
            return Ok(());
        };
        let table = map::process_table(&rows, &self.programs);
        match destination {
            _ if self.own_job != Some(job) => {}
            Destination::Stdout => output.write_message(Channel::Stdout, table),
            Destination::Stderr => output.write_message(Channel::Stderr, table),
            Destination::File(path) => {
                std::fs::write(path, table).map_err(|error| Cause::Client {
                    why: format!(
                        "cannot write the process table to {}: {error}",
                        path.display()
                    ),
                    status: 1,
                })?;
            }
        }
        Ok(())
    }
}
