//! Starts daemons with one srun, and sorts what it prints by node.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use nix::sys::signal::Signal;
use state_machine::{Ending, LaunchEvent};
use tokio::sync::Notify;

use super::Recruit;
use super::command::{Commands, Source, display, set_srun_variables};
use super::process::{Process, Streams, feed};
use super::script::{TASK_HOST, TASK_STATUS};
use crate::tree::FAREWELL;
use crate::tree::charter::Context;
use crate::tree::ticket::Announcement;

/// After `TERM`, srun would wait for a crashed node. After `KILL`, its child cancels the step.
const SIGNALS: &[Signal] = &[Signal::SIGINT, Signal::SIGKILL];
/// Every node's news holds the command, so it names no more hosts than this.
const HOSTS_SHOWN: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Starting,
    Announced,
    /// The host lacks rankrun, so a second step takes it there.
    Lacking(Source),
    Ended,
}

struct Step<'a> {
    commands: &'a Commands,
    source: Source,
    tasks: Vec<(&'a Recruit, Cell<Stage>)>,
    by_host: HashMap<&'a str, usize>,
    by_label: RefCell<HashMap<u32, usize>>,
    starting: Cell<usize>,
    /// Told when no task is starting any more.
    settled: Notify,
}

pub async fn run(context: Rc<Context>, commands: Commands, recruits: Vec<Recruit>) {
    let first = Step::new(&commands, Source::Installed, recruits.iter());
    let second = async {
        first.settled.notified().await;
        let lacking: Vec<_> = first.lacking().collect();
        if let Some(&(_, source)) = lacking.first() {
            let recruits = lacking.iter().map(|(recruit, _)| *recruit);
            Step::new(&commands, source, recruits).run(&context).await;
        }
    };
    if !recruits.is_empty() {
        tokio::join!(first.run(&context), second);
    }
}

impl<'a> Step<'a> {
    fn new(
        commands: &'a Commands,
        source: Source,
        recruits: impl Iterator<Item = &'a Recruit>,
    ) -> Self {
        let starting = |recruit| (recruit, Cell::new(Stage::Starting));
        let tasks: Vec<(&Recruit, _)> = recruits.map(starting).collect();
        let hosts = tasks.iter().map(|(recruit, _)| recruit.host.name.as_str());
        Self {
            commands,
            source,
            by_host: hosts.zip(0..).collect(),
            by_label: RefCell::default(),
            starting: Cell::new(tasks.len()),
            settled: Notify::new(),
            tasks,
        }
    }

    async fn run(&self, context: &Context) {
        let news = match self.run_srun(context).await {
            Ok(ending) => LaunchEvent::Ended(ending),
            Err(why) => LaunchEvent::NotRun(why),
        };
        for (recruit, stage) in &self.tasks {
            if matches!(stage.get(), Stage::Starting | Stage::Announced) {
                recruit.tell(news.clone());
                context.tell(recruit.node, LaunchEvent::TaskEnded);
            }
        }
        self.settled.notify_one();
    }

    async fn run_srun(&self, context: &Context) -> Result<Ending, String> {
        if context.closing.is_cancelled() {
            return Err("the run is ending".into());
        }
        let names = self.tasks.iter().map(|(recruit, _)| &*recruit.host.name);
        let mut hosts: Vec<&str> = names.collect();
        let count = hosts.len();
        let words = |hosts: &[&str]| self.commands.srun(count, &hosts.join(","), self.source);
        let (process, streams) = Process::spawn(&words(&hosts), set_srun_variables, SIGNALS)?;
        if self.source == Source::Installed {
            if count > HOSTS_SHOWN {
                hosts.splice(HOSTS_SHOWN.., ["..."]);
            }
            let shown = display(&words(&hosts));
            for (recruit, _) in &self.tasks {
                recruit.tell(LaunchEvent::Launched(shown.clone()));
            }
        }
        let (reading, unwanted) = (self.read(streams), self.unwanted(context));
        // srun forks a second srun, which outlives it briefly and holds the streams until then.
        let ended = |ending| self.doom_if_killed(ending);
        Ok(process.follow(reading, unwanted, ended, FAREWELL).await)
    }

    /// Slurm cancels the step of an srun that was killed, and the nodes would seem to be at fault.
    fn doom_if_killed(&self, ending: Ending) {
        if let Ending::Signaled { signal, .. } = ending {
            let running = (self.tasks.iter()).filter(|(_, stage)| stage.get() == Stage::Announced);
            running.for_each(|(recruit, _)| recruit.tell(LaunchEvent::StepKilled(signal)));
        }
    }

    async fn read(&self, mut streams: Streams) {
        let feeding = async {
            let mut stdin = streams.stdin;
            feed(&mut stdin, self.source).await;
        };
        let stdout = async {
            while let Some(line) = streams.stdout.next().await {
                self.hear(&line);
            }
        };
        let stderr = async {
            while let Some(line) = streams.stderr.next().await {
                self.hear(&line);
            }
        };
        tokio::join!(feeding, stdout, stderr);
    }

    /// Completes when srun serves nobody, or has had its time to end by itself.
    async fn unwanted(&self, context: &Context) {
        let abandoned = self.tasks.iter();
        let abandoned = abandoned.map(|(recruit, _)| recruit.abandoned.cancelled());
        let unused = async {
            abandoned.collect::<FuturesUnordered<_>>().count().await;
            // If the step was cancelled, srun has yet to say so.
            tokio::time::sleep(FAREWELL).await;
        };
        let closed = async {
            context.closing.cancelled().await;
            let will_end = |(recruit, stage): &(&Recruit, Cell<Stage>)| match stage.get() {
                Stage::Starting => false,
                Stage::Announced => !recruit.abandoned.is_cancelled(),
                Stage::Lacking(_) | Stage::Ended => true,
            };
            if self.tasks.iter().all(will_end) {
                tokio::time::sleep(FAREWELL).await;
            }
        };
        tokio::select! {
            () = unused => {}
            () = closed => {}
        }
    }

    fn hear(&self, line: &str) {
        // Only the step's first node says it, and it may follow the end of the daemons' links.
        if line.contains("*** STEP ") && line.contains(" CANCELLED AT ") {
            for (recruit, _) in &self.tasks {
                recruit
                    .context
                    .tell(recruit.node, LaunchEvent::StepCancelled);
            }
        }
        let labelled = line.split_once(':').and_then(|(label, text)| {
            let label: u32 = label.trim().parse().ok()?;
            Some((label, text.strip_prefix(' ').unwrap_or(text)))
        });
        let Some((label, text)) = labelled else {
            return self.hear_srun(line);
        };
        if let Some(task) = text
            .strip_prefix(TASK_HOST)
            .and_then(|host| self.find(host))
        {
            self.by_label.borrow_mut().insert(label, task);
            return;
        }
        match self.by_label.borrow().get(&label) {
            Some(&task) => self.hear_task(task, text),
            None => self.hear_srun(text),
        }
    }

    fn hear_task(&self, task: usize, line: &str) {
        let (recruit, stage) = &self.tasks[task];
        let status = line.rsplit_once(TASK_STATUS);
        let status = status.and_then(|(before, status)| Some((before, status.parse().ok()?)));
        if let Some(announcement) = Announcement::from_line(line) {
            self.advance(stage, Stage::Announced);
            recruit.tell(LaunchEvent::Announced(announcement.contact()));
        } else if let Some((before, status)) = status {
            recruit.say(before);
            self.end_task(task, Ending::Exited(status));
        } else {
            recruit.say(line);
        }
    }

    fn end_task(&self, task: usize, ending: Ending) {
        let (recruit, stage) = &self.tasks[task];
        match (stage.get(), self.commands.after(self.source, ending)) {
            (Stage::Lacking(_) | Stage::Ended, _) => {}
            (Stage::Starting, Some(source)) => {
                self.advance(stage, Stage::Lacking(source));
                recruit.say(super::SENDING);
            }
            _ => {
                self.advance(stage, Stage::Ended);
                recruit.tell(LaunchEvent::Ended(ending));
                recruit.context.tell(recruit.node, LaunchEvent::TaskEnded);
            }
        }
    }

    /// srun's own words go to the node that they name, or else to all that are still starting.
    fn hear_srun(&self, line: &str) {
        let mut words = line.split([' ', ':', ',']);
        if let Some(task) = words.find_map(|word| self.find(word)) {
            self.tasks[task].0.say(line);
            // The task failed before its script ran, say in a prolog.
            if let Some(status) = line.rsplit_once(": Exited with exit code ")
                && let Ok(status) = status.1.parse()
            {
                self.end_task(task, Ending::Exited(status));
            }
        } else if self.starting.get() == 0 {
            self.tasks[0].0.say(line);
        } else {
            let tasks = self.tasks.iter();
            let starting = tasks.filter(|(_, stage)| stage.get() == Stage::Starting);
            starting.for_each(|(recruit, _)| recruit.say(line));
        }
    }

    fn find(&self, host: &str) -> Option<usize> {
        let short = || self.by_host.get(host.split('.').next()?);
        self.by_host.get(host).or_else(short).copied()
    }

    fn advance(&self, stage: &Cell<Stage>, next: Stage) {
        if stage.replace(next) == Stage::Starting {
            self.starting.update(|count| count - 1);
            if self.starting.get() == 0 {
                self.settled.notify_one();
            }
        }
    }

    fn lacking(&self) -> impl Iterator<Item = (&'a Recruit, Source)> {
        self.tasks
            .iter()
            .filter(|(recruit, _)| !recruit.abandoned.is_cancelled())
            .filter_map(|(recruit, stage)| match stage.get() {
                Stage::Lacking(source) => Some((*recruit, source)),
                _ => None,
            })
    }
}
