//! Jobs that run one command beside a rank, and the crashed ranks that wait for them.
//!
//! Such a job takes no slot, waits in no queue, and ends when its target's job is stopped.

use std::mem::take;
use std::time::Duration;

use placement::{Map, Placed, Share};

use super::{Job, Jobs};
use crate::head::context::{Context, JobTimer};
use crate::head::pool::Pool;
use crate::tree::JobOrder;
use crate::{
    AppSpec, AttachRequest, Attachment, Cause, Crash, HeldRank, JobId, JobOptions, JobSpec, NodeId,
    NodeState, ProcId, Rank, Signal, Stdout, Warning,
};

const DEBUGGER: [&str; 3] = ["gdb", "-q", "-p"];
/// For a debugger to take out its breakpoints and detach.
const GRACE: Duration = Duration::from_secs(3);
/// How often a wait that is over looks whether the last attachment has ended.
const OVERTIME: Duration = Duration::from_millis(500);
/// More kinds of crash in one job are held, but not shown.
const MOST_SHOWN: usize = 8;

#[derive(Default)]
pub struct Crashes {
    held: Vec<Rank>,
    shown: Vec<Crash>,
}

impl Job {
    pub fn attachment(&self) -> Option<&Attachment> {
        self.spec.options.attachment.as_ref()
    }

    /// All held ranks wait until the last one's time is up.
    pub(super) fn rank_crashed(
        &mut self,
        rank: Rank,
        node: NodeId,
        crash: Crash,
        cx: &mut Context,
    ) {
        let wait = self.spec.options.hold_on_crash.unwrap_or_default();
        cx.timers.set(self.timer(JobTimer::Hold), cx.now + wait);
        let Crashes { held, shown } = &mut self.crashes;
        held.push(rank);
        let is_same =
            |it: &Crash| it.signal == crash.signal && it.stack.frames == crash.stack.frames;
        if shown.len() < MOST_SHOWN && !shown.iter().any(is_same) {
            shown.push(crash.clone());
            let held = HeldRank {
                run: cx.config.run.name.clone(),
                proc: ProcId { job: self.id, rank },
                host: self.ranks.host(node),
                crash,
                wait,
            };
            cx.warn(self.client, Warning::Held(Box::new(held)));
        }
    }
}

impl Jobs {
    pub fn attachment_spec(&self, request: AttachRequest) -> Result<JobSpec, Cause> {
        let job = self.job_to_attach_to(request.job)?;
        let takes_pid = request.command.is_empty();
        let argv = match takes_pid {
            true => DEBUGGER.map(Into::into).into(),
            false => request.command,
        };
        let (id, rank) = (job.id, request.rank);
        let options = JobOptions {
            stdout: Stdout::Pipe,
            merge_stderr: request.terminal.is_some(),
            pmi1: false,
            grace: GRACE,
            failure_grace: GRACE,
            limits: job.spec.options.limits.clone(),
            skip_probes: false,
            attachment: Some(Attachment {
                target: ProcId { job: id, rank },
                takes_pid,
                terminal: request.terminal,
            }),
            ..JobOptions::default()
        };
        Ok(JobSpec {
            apps: vec![AppSpec {
                argv,
                ..AppSpec::default()
            }],
            options,
            ..JobSpec::default()
        })
    }

    fn job_to_attach_to(&self, id: Option<JobId>) -> Result<&Job, Cause> {
        let runs =
            |job: &&Job| job.launched.is_some() && !job.is_external() && job.attachment().is_none();
        let mut running = Vec::from_iter(self.iter().filter(runs));
        if let Some(id) = id {
            let named = running.into_iter().find(|job| job.id == id);
            return named.ok_or(Cause::Refused(format!("job {id} is not running")));
        }
        if running.iter().any(|job| job.parent().is_none()) {
            running.retain(|job| job.parent().is_none());
        }
        let line = |job: &&Job| format!("\n--job {:<4} {}", job.id.0, job.command());
        match running[..] {
            [] => Err(Cause::Refused("no job is running".into())),
            [only] => Ok(only),
            _ => Err(Cause::Refused(format!(
                "several jobs are running; choose one:{}",
                String::from_iter(running.iter().map(line))
            ))),
        }
    }

    /// It goes even to a host that is full or drained.
    pub fn map_beside(&self, ProcId { job: id, rank }: ProcId, pool: &Pool) -> Result<Map, Cause> {
        let job = self
            .active(id)
            .ok_or(Cause::Refused(format!("job {id} is ending")))?;
        let last = job.ranks.size().saturating_sub(1);
        let proc = job.ranks.get(rank);
        let proc = proc.ok_or(Cause::Refused(format!(
            "job {id} has no rank {rank}; its last is {last}"
        )))?;
        let name = job.ranks.host(proc.node);
        let host = pool.index_of(&name).filter(|_| job.ranks.is_live(rank));
        let host = host.ok_or(Cause::Refused(format!("rank {rank} of job {id} has ended")))?;
        if pool.closure(host) == Some(NodeState::Unresponsive) {
            return Err(Cause::Refused(format!(
                "the daemon on {name} does not answer"
            )));
        }
        let share = Share {
            ranks: vec![Placed {
                rank: 0,
                cpus: None,
                gpus: Vec::new(),
            }],
            movable: false,
            shares_cpus: true,
            oversubscribed: false,
            unmasked: false,
        };
        Ok(Map {
            sizes: vec![1],
            universe: 1,
            shares: vec![(host, share)],
            too_few_cpus: None,
        })
    }

    /// A held rank has had its debugger. Other commands leave it waiting.
    pub(super) fn attachment_ended(&self, ended: &Job, cx: &mut Context) {
        let debugger = ended.attachment().filter(|it| it.takes_pid);
        if let Some(Attachment { target, .. }) = debugger.filter(|_| ended.stop().is_none())
            && let Some(job) = self.get(target.job)
            && job.crashes.held.contains(&target.rank)
        {
            cx.timers.set(job.timer(JobTimer::Hold), cx.now);
        }
    }

    /// One rank's death would end the job under a debugger that is attached to another.
    pub fn end_hold(&mut self, id: JobId, cx: &mut Context) {
        let is_attached = (self.iter().filter_map(Job::attachment)).any(|it| it.target.job == id);
        match self.get_mut(id) {
            Some(job) if is_attached => cx.timers.set(job.timer(JobTimer::Hold), cx.now + OVERTIME),
            Some(job) => {
                let held = take(&mut job.crashes).held;
                job.order(JobOrder::Signal(Some(held), Signal::CONT), cx);
            }
            None => {}
        }
    }
}
