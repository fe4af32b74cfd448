//! Starts daemons with one srun, and sorts what it prints by node.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use nix::sys::signal::Signal;
use state_machine::{Ending, LaunchEvent};
use tokio::sync::watch;

use super::command::{Commands, Source, display};
use super::pending::{PendingDaemon, SENDING, StartError};
use super::process::{Process, Streams, send_program};
use super::script::{TASK_HOST, TASK_STATUS};
use crate::tree::SHUTDOWN_TIMEOUT;
use crate::tree::arguments::Announcement;
use crate::tree::context::Context;

/// After `TERM`, srun would wait for a crashed node. After `KILL`, its child cancels the step.
const SIGNALS: &[Signal] = &[Signal::SIGINT, Signal::SIGKILL];
/// Every node's report holds the command, so it names no more hosts than this.
const HOSTS_SHOWN: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Starting,
    Announced,
    /// The host lacks rankrun, so a second step takes it there.
    Missing(Source),
    Ended,
}

struct Step<'a> {
    context: &'a Context,
    commands: &'a Commands,
    source: Source,
    tasks: Vec<(&'a PendingDaemon, Cell<Stage>)>,
    by_host: HashMap<&'a str, usize>,
    by_label: RefCell<HashMap<u32, usize>>,
    /// How many tasks are still starting.
    starting: watch::Sender<usize>,
}

pub async fn run(context: Rc<Context>, commands: Rc<Commands>, daemons: Vec<PendingDaemon>) {
    let step = |source, daemons| Step::new(&context, &commands, source, daemons);
    let first = step(Source::Installed, daemons.iter().collect());
    let second = async {
        drop(first.starting.subscribe().wait_for(|&left| left == 0).await);
        let tasks = first.tasks.iter();
        let missing = tasks.filter_map(|(daemon, stage)| match stage.get() {
            Stage::Missing(source) if !daemon.abandoned.is_cancelled() => Some((*daemon, source)),
            _ => None,
        });
        let (daemons, sources): (Vec<_>, Vec<_>) = missing.unzip();
        if let Some(&source) = sources.first() {
            step(source, daemons).run().await;
        }
    };
    if !daemons.is_empty() {
        tokio::join!(first.run(), second);
    }
}

impl<'a> Step<'a> {
    fn new(
        context: &'a Context,
        commands: &'a Commands,
        source: Source,
        daemons: Vec<&'a PendingDaemon>,
    ) -> Self {
        let hosts = daemons.iter().map(|daemon| daemon.host.name.as_str());
        let starting = |daemon| (daemon, Cell::new(Stage::Starting));
        Self {
            context,
            commands,
            source,
            by_host: hosts.zip(0..).collect(),
            by_label: RefCell::default(),
            starting: watch::Sender::new(daemons.len()),
            tasks: daemons.into_iter().map(starting).collect(),
        }
    }

    async fn run(&self) {
        let event = match self.run_srun().await {
            Ok(ending) => LaunchEvent::Ended(ending),
            Err(why) => LaunchEvent::NotRun(why.to_string()),
        };
        (0..self.tasks.len()).for_each(|task| self.finish_task(task, event.clone()));
    }

    fn daemons_at(&self, wanted: Stage) -> impl Iterator<Item = &PendingDaemon> {
        let tasks = self.tasks.iter();
        tasks.filter_map(move |(daemon, stage)| (stage.get() == wanted).then_some(*daemon))
    }

    async fn run_srun(&self) -> Result<Ending, StartError> {
        if self.context.closing.is_cancelled() {
            return Err(StartError::Closing);
        }
        let names = self.tasks.iter().map(|(daemon, _)| &*daemon.host.name);
        let mut hosts: Vec<&str> = names.collect();
        let count = hosts.len();
        let first = &self.tasks[0].0.host;
        let words =
            |hosts: &[&str]| (self.commands).srun(first, count, &hosts.join(","), self.source);
        let (process, streams) = Process::spawn(self.commands.command(&words(&hosts)), SIGNALS)?;
        if self.source == Source::Installed {
            if count > HOSTS_SHOWN {
                hosts.splice(HOSTS_SHOWN.., ["..."]);
            }
            let shown = display(&words(&hosts));
            for (daemon, _) in &self.tasks {
                daemon.report(LaunchEvent::Launched(shown.clone()));
            }
        }
        let (reading, unwanted) = (self.read(streams), self.unwanted());
        // srun forks a second srun, which outlives it briefly and holds the streams until then.
        let ended = |ending| self.report_if_killed(ending);
        Ok(process
            .supervise(reading, unwanted, ended, SHUTDOWN_TIMEOUT)
            .await)
    }

    /// Slurm cancels the step of an srun that was killed, and the nodes would seem to be at fault.
    fn report_if_killed(&self, ending: Ending) {
        if let Ending::Signaled { signal, .. } = ending {
            let running = self.daemons_at(Stage::Announced);
            running.for_each(|daemon| daemon.report(LaunchEvent::StepKilled(signal)));
        }
    }

    async fn read(&self, (mut stdin, stdout, stderr): Streams) {
        let sending = async move { send_program(&mut stdin, self.source).await };
        let parse = |line: &str| self.parse_line(line);
        tokio::join!(sending, stdout.for_each(parse), stderr.for_each(parse));
    }

    /// Completes when srun serves nobody, or has had its time to end by itself.
    async fn unwanted(&self) {
        let abandoned = self.tasks.iter();
        let abandoned = abandoned.map(|(daemon, _)| daemon.abandoned.cancelled());
        let unused = async {
            abandoned.collect::<FuturesUnordered<_>>().count().await;
            // If the step was cancelled, srun has yet to say so.
            tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
        };
        let closed = async {
            self.context.closing.cancelled().await;
            let mut running = self.daemons_at(Stage::Announced);
            if *self.starting.borrow() == 0 && running.all(|it| !it.abandoned.is_cancelled()) {
                tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
            }
        };
        tokio::select! {
            () = unused => {}
            () = closed => {}
        }
    }

    fn parse_line(&self, line: &str) {
        // The first node's word may be lost. Either may follow the end of the daemons' links.
        let is_of_node = line.contains("*** STEP ") && line.contains(" CANCELLED AT ");
        if is_of_node || line.starts_with("srun: Job step aborted") {
            for (daemon, _) in &self.tasks {
                self.context
                    .report_launch(daemon.node, LaunchEvent::StepCancelled);
            }
        }
        let labelled = line.split_once(':').and_then(|(label, text)| {
            let label: u32 = label.trim().parse().ok()?;
            Some((label, text.strip_prefix(' ').unwrap_or(text)))
        });
        let Some((label, text)) = labelled else {
            return self.parse_srun_line(line);
        };
        if let Some(task) = text
            .strip_prefix(TASK_HOST)
            .and_then(|host| self.find(host))
        {
            self.by_label.borrow_mut().insert(label, task);
            return;
        }
        match self.by_label.borrow().get(&label) {
            Some(&task) => self.parse_task_line(task, text),
            None => self.parse_srun_line(text),
        }
    }

    fn parse_task_line(&self, task: usize, line: &str) {
        let (daemon, stage) = &self.tasks[task];
        let status = line.rsplit_once(TASK_STATUS);
        let status = status.and_then(|(before, status)| Some((before, status.parse().ok()?)));
        if let Some(announcement) = Announcement::from_line(line) {
            self.advance(stage, Stage::Announced);
            daemon.announce(announcement, None);
        } else if let Some((before, status)) = status {
            daemon.log(before);
            self.task_exited(task, Ending::Exited(status));
        } else {
            daemon.log(line);
        }
    }

    fn task_exited(&self, task: usize, ending: Ending) {
        let (daemon, stage) = &self.tasks[task];
        match self.commands.after(self.source, ending) {
            Some(source) if stage.get() == Stage::Starting => {
                self.advance(stage, Stage::Missing(source));
                daemon.log(SENDING);
            }
            _ => self.finish_task(task, LaunchEvent::Ended(ending)),
        }
    }

    fn finish_task(&self, task: usize, event: LaunchEvent) {
        let (daemon, stage) = &self.tasks[task];
        if matches!(stage.get(), Stage::Starting | Stage::Announced) {
            self.advance(stage, Stage::Ended);
            // The KILL may be `scancel`'s, whose word can come later. The head waits for that.
            let is_killed =
                event == LaunchEvent::Ended(Ending::Exited(128 + Signal::SIGKILL as u8));
            daemon.report(event);
            if !is_killed {
                self.context
                    .report_launch(daemon.node, LaunchEvent::TaskEnded);
            }
        }
    }

    /// srun's own words go to the node that they name, or else to all that are still starting.
    fn parse_srun_line(&self, line: &str) {
        let mut words = line.split([' ', ':', ',']);
        if let Some(task) = words.find_map(|word| self.find(word)) {
            self.tasks[task].0.log(line);
            // The task failed before its script ran, say in a prolog.
            if let Some(status) = line.rsplit_once(": Exited with exit code ")
                && let Ok(status) = status.1.parse()
            {
                self.task_exited(task, Ending::Exited(status));
            }
        } else if *self.starting.borrow() == 0 {
            self.tasks[0].0.log(line);
        } else {
            self.daemons_at(Stage::Starting).for_each(|it| it.log(line));
        }
    }

    fn find(&self, host: &str) -> Option<usize> {
        let short = || self.by_host.get(host.split('.').next()?);
        self.by_host.get(host).or_else(short).copied()
    }

    fn advance(&self, stage: &Cell<Stage>, next: Stage) {
        if stage.replace(next) == Stage::Starting {
            self.starting.send_modify(|left| *left -= 1);
        }
    }
}
