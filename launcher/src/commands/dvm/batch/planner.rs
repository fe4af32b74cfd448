//! Turns the lines of a batch into jobs, through the code of `prun`.
//!
//! Most lines differ only in their program's arguments, so a plan is reused for equal options
//! and the same MPI library.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::sync::Arc;

use clap::Command;
use client::{AppSpec, Dialect, JobSpec, Stdin};

use super::common::Common;
use super::file::{Line, Syntax};
use crate::cli::arguments::JobArguments;
use crate::cli::{self, Context, Grammar, JobPlan, Parameters, Parsed};
use crate::commands::dvm::{array, submit};
use crate::commands::error::Error;
use crate::session::SessionOptions;

const REMEMBERED: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error(transparent)]
    Syntax(#[from] Syntax),
    #[error(transparent)]
    CommandLine(#[from] cli::Error),
    #[error(transparent)]
    Prun(#[from] Error),
    #[error("help and version cannot be asked for here")]
    Help,
    #[error("--stdin does not work in a batch, whose jobs get no input")]
    Stdin,
}

pub struct Planner<'a> {
    grammar: Grammar<JobArguments>,
    context: &'a Context,
    common: &'a Common,
    run_name: &'a str,
    /// The words before the program, its library's dialect, and the plan of a line that had them.
    known: VecDeque<(Vec<OsString>, Option<Dialect>, Arc<Plan>)>,
}

struct Plan {
    spec: JobSpec,
    session: Arc<SessionOptions>,
    warnings: Vec<String>,
}

pub struct PlannedJob {
    plan: Arc<Plan>,
    /// In place of the plan's.
    argv: Option<Vec<OsString>>,
    /// In its array.
    index: Option<usize>,
}

impl PlannedJob {
    pub fn warnings(&self) -> &[String] {
        &self.plan.warnings
    }

    pub fn ranks(&self) -> u32 {
        self.plan.spec.least_size()
    }

    pub fn into_parts(self) -> (JobSpec, Arc<SessionOptions>) {
        let mut spec = self.plan.spec.clone();
        if let Some(argv) = self.argv {
            spec.apps[0].argv = argv;
        }
        if let Some(index) = self.index {
            array::give_index(&mut spec, index);
        }
        (spec, Arc::clone(&self.plan.session))
    }
}

impl<'a> Planner<'a> {
    pub fn new(context: &'a Context, common: &'a Common, run_name: &'a str) -> Self {
        Self {
            grammar: Grammar::with_programs(Command::new("job")),
            context,
            common,
            run_name,
            known: VecDeque::new(),
        }
    }

    pub fn plan(&mut self, line: &Line) -> Result<PlannedJob, PlanError> {
        let words = self.common.words(line)?;
        let index = self.common.array.as_ref().map(|_| line.number);
        let dialect_of = |argv: &[OsString], app: &AppSpec| {
            let directory = app.directory.path()?.as_ref();
            (self.context.dialect_of_library)(argv, directory, &app.search_path)
        };
        let reusable = |(options, dialect, plan): &(Vec<OsString>, Option<Dialect>, Arc<Plan>)| {
            let argv = words.strip_prefix(&options[..]).filter(|it| {
                is_one_program(it) && dialect_of(it, &plan.spec.apps[0]) == *dialect
            })?;
            Some(PlannedJob {
                plan: Arc::clone(plan),
                argv: Some(argv.to_vec()),
                index,
            })
        };
        if let Some(job) = self.known.iter().find_map(reusable) {
            return Ok(job);
        }
        let job = self.plan_afresh(&words)?;
        let plan = Arc::new(Plan {
            spec: job.spec,
            session: Arc::new(job.session),
            warnings: job.warnings,
        });
        // What is staged depends on the program.
        if let [app] = &plan.spec.apps[..]
            && app.directory != client::WorkingDirectory::Scratch
            && let Some(options) = words.strip_suffix(&app.argv[..])
        {
            self.known.truncate(REMEMBERED - 1);
            let known = (
                options.to_vec(),
                dialect_of(&app.argv, app),
                Arc::clone(&plan),
            );
            self.known.push_front(known);
        }
        Ok(PlannedJob {
            plan,
            argv: None,
            index,
        })
    }

    fn plan_afresh(&mut self, words: &[OsString]) -> Result<JobPlan, PlanError> {
        let words = self.common.options.iter().chain(words).cloned();
        let Parsed::Command(line) = self.grammar.parse(words, self.context)? else {
            return Err(PlanError::Help);
        };
        let parameters = Parameters::gather(&line.parameters(), self.context)?;
        let mut job = cli::plan_job(&line, &line.options, &parameters, self.context)?;
        submit::check(&job)?;
        let stdin = line.options.output.stdin;
        if stdin.is_some_and(|it| it != Stdin::None) {
            return Err(PlanError::Stdin);
        }
        job.spec.options.stdin = Stdin::None;
        job.session.run_name = self.run_name.to_owned();
        submit::default_to_one_rank(&mut job.spec);
        Ok(job)
    }
}

fn is_one_program(argv: &[OsString]) -> bool {
    let is_option = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
    argv.first().is_some_and(|word| !is_option(word)) && argv.iter().all(|word| word != ":")
}
