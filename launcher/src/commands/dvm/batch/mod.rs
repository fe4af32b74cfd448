//! `dvm batch`: runs a job for each line of a file, or for each index of an array.

mod common;
mod directory;
mod file;
mod journal;
mod planner;
mod progress;
mod results;
mod resume;
mod retry;
mod runner;
mod schedule;
mod stream;
mod workers;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use clap::{Args, Command, value_parser};
use client::{BatchId, Queueing};

use super::array::Indexes;
use super::{choice, submit};
use crate::cli::Context;
use crate::cli::arguments::ChoiceArguments;
use crate::commands::error::Error;
use crate::commands::invocation::Invocation;
use crate::report::{Report, words};
use common::Common;
use directory::{Directory, Kind};
use file::Line;
use journal::History;
use planner::Planner;
use results::Results;
use runner::Batch;
use schedule::{Rules, Schedule};
use stream::Stream;

const STDIN: &str = "/dev/stdin";

#[derive(Args)]
struct Arguments {
    /// One job a line, as the words after prun; - is stdin, whose jobs start as they arrive
    #[arg(required_unless_present = "array", conflicts_with = "array")]
    file: Option<PathBuf>,
    /// Options of prun for every job, as in: -- -n 4 --timeout 60; with --array, the program too
    #[arg(last = true, value_name = "JOB OPTIONS")]
    defaults: Vec<OsString>,
    /// Run a job for each index, as in 1-100, 0-90:10 or 1,4,7, with RANKRUN_ARRAY_INDEX set to it
    #[arg(long, value_name = "INDEXES")]
    array: Option<Indexes>,
    /// Write each job's output to DIR/LINE.out and DIR/LINE.err [default: FILE.output, or where retry.txt is]
    #[arg(short, long, visible_alias = "output-directory", value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Run only the jobs that have not succeeded by DIR's journal, with the same options
    #[arg(long, requires = "output_dir")]
    resume: bool,
    /// Run a job that fails up to N more times, on another node where there is one
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Start no more jobs once N have failed
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_failures: Option<u32>,
    /// Start the jobs in the file's order, even if slots stay idle
    #[arg(long)]
    keep_order: bool,
    /// Show no progress, and a summary only if a job fails
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    choice: ChoiceArguments,
}

pub fn definition() -> Command {
    Arguments::augment_args(Command::new("batch").about("Run a job for each line of a file"))
}

pub fn run(mut call: Invocation) -> Result<u8, Error> {
    let Some(arguments) = call.parse::<Arguments>(definition())? else {
        return Ok(0);
    };
    let (lines, stream) = arguments.read(&call.context)?;
    let (mut lines, retried) =
        retry::parse(lines).map_err(|(at, why)| arguments.bad_line(at, why))?;
    let head = choice::find(&arguments.choice, &call.context)?;
    let dvm_options = choice::options_for(&head, &arguments.choice);
    let (mut path, kind) = arguments.output_directory(retried.is_some())?;
    if arguments.resume || retried.is_some() {
        path = call.context.directory.join(path);
    }
    // Any other directory is made only once the lines have been checked.
    let continued = (kind == Kind::Continued).then(|| Directory::open(path.clone(), kind));
    let continued = continued.transpose()?;
    let mut history = match &continued {
        Some(directory) if arguments.resume => directory.history()?,
        _ => History::default(),
    };
    let (resumed, rules) = history.settings.take().unzip();
    let rules = arguments.rules(rules.unwrap_or_default());
    let is_retry = retried.is_some();
    let is_resumed = kind == Kind::Continued && (is_retry || resumed.is_some());
    let common = arguments.common(retried.or(resumed), is_retry, &mut call.context)?;
    if arguments.resume {
        lines = remaining(lines, &common, &history, arguments.quiet);
    }
    let mut planner = Planner::new(&call.context, &common, &head.name);
    let (sizes, warned) = arguments.check(&lines, &mut planner)?;
    let window = runner::window(&head)?;
    let directory = continued.map_or_else(|| Directory::open(path, kind), Ok)?;
    let results = Results::new(directory, (&common, rules), &lines, is_resumed)?;
    let mut schedule = Schedule::new(rules);
    (lines.into_iter().zip(sizes)).for_each(|(line, ranks)| schedule.add(line, ranks));
    let batch = Batch {
        head: &head,
        dvm_options,
        planner,
        schedule,
        results,
        window,
        queueing: Queueing {
            batch: Some(BatchId(call.context.nonce)),
            keeps_order: rules.keep_order,
            within: submit::enclosing_namespace(&head, &call.context),
            ..Queueing::default()
        },
        warned,
        is_quiet: arguments.quiet,
    };
    runner::run(batch, stream)
}

impl Arguments {
    /// `None` for stdin and for an array.
    fn named_file(&self) -> Option<&Path> {
        self.file.as_deref().filter(|file| *file != Path::new("-"))
    }

    fn path(&self) -> &Path {
        self.named_file().unwrap_or(STDIN.as_ref())
    }

    /// The lines, or the stream that will bring them.
    fn read(&self, context: &Context) -> Result<(Vec<Line>, Option<Stream<io::Stdin>>), Error> {
        if let Some(indexes) = &self.array {
            let line = |index: usize| Line {
                position: index,
                number: index,
                text: index.to_string(),
            };
            return Ok((indexes.iter().map(line).collect(), None));
        }
        if self.named_file().is_some() || self.resume || self.path().is_file() {
            let text = context.named_file("batch file", self.path())?;
            return Ok((file::lines(&text), None));
        }
        let (mut stream, failed) = (Stream::new(io::stdin()), Error::system("read stdin"));
        match stream.opens_with(retry::FIRST_LINE).map_err(&failed)? {
            true => Ok((stream.collect::<Result<_, _>>().map_err(failed)?, None)),
            false => Ok((Vec::new(), Some(stream))),
        }
    }

    /// A retry belongs in the directory that holds its file.
    fn output_directory(&self, is_retry: bool) -> Result<(PathBuf, Kind), Error> {
        let named = self.output_dir.as_deref();
        let home = fs::canonicalize(self.path())
            .ok()
            .filter(|it| self.array.is_none() && it.ends_with(retry::FILE_NAME));
        let home = home.as_deref().and_then(Path::parent);
        let names_home =
            named.is_some_and(|it| fs::canonicalize(it).is_ok_and(|it| Some(&*it) == home));
        let stem = (self.named_file().and_then(Path::file_name)).unwrap_or("batch".as_ref());
        let (path, kind) = match (named, home) {
            (Some(_), _) if names_home && !is_retry => {
                return Err(Error::UnnumberedRetry(self.path().into()));
            }
            (Some(named), _) if self.resume => (named, Kind::Continued),
            (Some(named), _) if !names_home => (named, Kind::Named),
            (_, Some(home)) if is_retry => (home, Kind::Continued),
            _ => (stem.as_ref(), Kind::Fresh),
        };
        Ok((path.into(), kind))
    }

    fn rules(&self, earlier: Rules) -> Rules {
        Rules {
            retries: self.retries.unwrap_or(earlier.retries),
            max_failures: self.max_failures.or(earlier.max_failures),
            keep_order: self.keep_order || earlier.keep_order,
        }
    }

    /// Goes to the `earlier` run's working directory. Options that are given now follow its options.
    fn common(
        &self,
        earlier: Option<Common>,
        is_retry: bool,
        context: &mut Context,
    ) -> Result<Common, Error> {
        let given = self.defaults.clone();
        let Some(mut common) = earlier else {
            let (options, array) = match self.array {
                Some(_) if given.is_empty() => return Err(Error::NoArrayCommand),
                Some(_) => (Vec::new(), Some(given)),
                None => (given, None),
            };
            let directory = context.directory.clone();
            return Ok(Common {
                directory,
                options,
                array,
            });
        };
        // An index names its job's output, so another command would replace good results.
        match (&self.array, &common.array) {
            (Some(_), Some(command)) if given.is_empty() || given == *command => {}
            (None, array) if is_retry || array.is_none() => {
                if !common.options.ends_with(&given) {
                    common.options.extend(given);
                }
            }
            _ => return Err(Error::OtherArray),
        }
        common.directory = context.directory.join(common.directory);
        enter(&common.directory, context)?;
        Ok(common)
    }

    fn bad_line(&self, at: usize, why: impl std::error::Error + Send + Sync + 'static) -> Error {
        let place = match self.array {
            Some(_) => "the command of --array".into(),
            None => format!("{}, line {at}", self.path().display()),
        };
        Error::BatchLine(place, why.into())
    }

    /// A bad line is found before any job runs. Gives each warning once, and returns the jobs'
    /// sizes and the warnings' headlines.
    fn check(
        &self,
        lines: &[Line],
        planner: &mut Planner,
    ) -> Result<(Vec<u32>, BTreeSet<String>), Error> {
        let (mut sizes, mut warnings) = (Vec::new(), BTreeSet::new());
        for line in lines {
            let job = planner.plan(line);
            let job = job.map_err(|why| self.bad_line(line.position, why))?;
            sizes.push(job.ranks());
            warnings.extend(job.warnings().iter().cloned());
        }
        (warnings.iter()).for_each(|it| Report::warning(it).print());
        let headlines = warnings.iter().map(|it| Report::warning(it).headline());
        Ok((sizes, headlines.collect()))
    }
}

fn enter(directory: &Path, context: &mut Context) -> Result<(), Error> {
    let action = "enter the batch's working directory";
    env::set_current_dir(directory).map_err(Error::file(action, directory))?;
    context.directory = directory.into();
    context.environment.insert("PWD".into(), directory.into());
    Ok(())
}

/// Says what `--resume` has found.
fn remaining(lines: Vec<Line>, common: &Common, history: &History, is_quiet: bool) -> Vec<Line> {
    if !history.damaged.is_empty() {
        let damaged = words::list(&history.damaged);
        Report::warning(format!("the journal is damaged at line {damaged}"))
            .detail("The jobs that were recorded there run again.")
            .print();
    }
    let numbers = BTreeSet::from_iter(lines.iter().map(|line| line.number));
    let (total, left) = (
        lines.len(),
        resume::remaining(lines, common, &history.succeeded),
    );
    if !is_quiet && !history.succeeded.is_empty() {
        let (done, jobs) = (total - left.len(), words::count(total, "job"));
        let moved = left.iter().filter(|line| !numbers.contains(&line.number));
        let moved = Vec::from_iter(moved.map(|it| format!("{} as {}", it.position, it.number)));
        let moved = (!moved.is_empty()).then(|| words::list(moved));
        Report::note(format!("{done} of {jobs} succeeded earlier"))
            .details(moved.map(|it| format!("to keep their output, it runs line {it}")))
            .print();
    }
    left
}
