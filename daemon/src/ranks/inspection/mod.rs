//! What live ranks use, where they are, and whether they get anywhere.
//!
//! The daemon reads stacks itself: `tracer` gets a thread's registers, `unwind` its callers, and
//! `symbols` their names and lines.

mod address_space;
mod breakpoints;
mod names;
mod object;
mod place;
mod progress;
mod python;
mod registers;
mod stack;
mod symbols;
mod tracer;
mod unwind;

use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use nix::unistd::Pid;
use state_machine::{Inspection, JobId, LocalEvent, MemoryLimit, Progress, Stack};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

pub(crate) use self::progress::ProgressWatch;
use self::stack::StackReader;
use super::LocalNode;
use crate::os::blocking::BlockingTask;
use crate::os::memory;
use crate::os::processes::Environment;
use crate::os::usage::ProcessUsage;

/// Reading a rank can wait for ever on a file server. The head waits a little longer than this.
const DEADLINE: Duration = Duration::from_secs(25);
const PY_SPIES_AT_ONCE: usize = 4;

/// A thread can have only one tracer, so requests take turns.
static TURN: Semaphore = Semaphore::const_new(1);

/// One for each pid, in order; `None` if it has gone.
pub(crate) async fn inspect(pids: Vec<u32>, with_stacks: bool) -> Vec<Option<Inspection>> {
    // Reading /proc can wait for a lock that the process holds.
    let wanted = pids.clone();
    let read = BlockingTask::start(move || {
        let limit = memory::nearest_limit();
        wanted.iter().map(|&pid| kernel_view(pid, limit)).collect()
    });
    let mut inspections: Vec<Option<Inspection>> = read.outcome().await;
    if with_stacks {
        let stacks = stacks(pids.iter().map(|&pid| (pid, None)).collect()).await;
        let each = inspections.iter_mut().zip(&pids).zip(stacks);
        for ((inspection, &pid), stack) in each {
            if let Some(inspection) = inspection {
                inspection.stack = Some(stack.unwrap_or_else(|| Stack {
                    pid,
                    kernel_state: inspection.kernel_state,
                    kernel_function: None,
                    frames: Err("it ended, or it or its files could not be read in time".into()),
                    gap: None,
                }));
            }
        }
    }
    inspections
}

/// For each pid, in order, the stack of the given thread or else of the one that says most. `None`
/// if it has gone, or was not reached in time. A process may be stopped by a signal, but the stack
/// of one that has a tracer may end early.
pub(crate) async fn stacks(pids: Vec<(u32, Option<Pid>)>) -> Vec<Option<Stack>> {
    let mut found = Vec::new();
    let count = pids.len();
    let reading = async {
        let _turn = TURN.acquire().await;
        let (sender, mut results) = mpsc::unbounded_channel();
        BlockingTask::start(move || {
            let mut reader = StackReader::default();
            pids.into_iter().try_for_each(|(pid, thread)| {
                let found = reader.read(pid, thread).map(|(stack, thread)| {
                    let environment = python::is_in(&stack).then(|| Environment::of(thread));
                    (stack, thread, environment)
                });
                sender.send(found).ok()
            })
        });
        while let Some(result) = results.recv().await {
            found.push(result);
        }
        let each = stream::iter(found.iter_mut().flatten());
        each.for_each_concurrent(PY_SPIES_AT_ONCE, async |(stack, thread, environment)| {
            if let Some(environment) = environment {
                let path = environment.get("PATH").unwrap_or_default();
                python::add_frames(stack, *thread, path).await;
            }
        })
        .await;
    };
    let _ = timeout(DEADLINE, reading).await;
    found.resize_with(count, || None);
    Vec::from_iter(found.into_iter().map(|found| Some(found?.0)))
}

impl LocalNode {
    pub(super) fn look(self: &Rc<Self>, id: JobId, pids: Vec<u32>, window: Duration) {
        let watch = (self.jobs.borrow_mut().get_mut(&id)).and_then(|job| job.progress.take());
        self.until_stopping(async move |node| {
            let watch = watch?;
            let _pauses = node.pause_crash_watches(&pids).await;
            let (watch, progress) = look(watch, pids, window).await;
            node.jobs.borrow_mut().get_mut(&id)?.progress = Some(watch);
            node.events.send(LocalEvent::Looked(id, progress));
            Some(())
        });
    }
}

/// The watch comes back with the answer, however late that is.
async fn look(
    mut watch: ProgressWatch,
    pids: Vec<u32>,
    window: Duration,
) -> (ProgressWatch, Progress) {
    let turn = TURN.acquire().await;
    let looking = BlockingTask::start(move || {
        let progress = watch.look(pids, window);
        (watch, progress)
    });
    let mut looking = std::pin::pin!(looking.outcome());
    if let Ok(outcome) = timeout(window + DEADLINE / 2, &mut looking).await {
        return outcome;
    }
    drop(turn);
    looking.await
}

fn kernel_view(pid: u32, memory_limit: Option<MemoryLimit>) -> Option<Inspection> {
    let usage = ProcessUsage::of(pid)?;
    Some(Inspection {
        kernel_state: usage.state(),
        cpu_time: usage.cpu_time,
        resident_bytes: usage.resident_bytes,
        peak_bytes: usage.peak_bytes,
        age: usage.age,
        run_queue_wait: usage.threads.iter().map(|it| it.run_queue_wait).sum(),
        threads: usage.threads.len() as u32,
        busy_threads: usage.threads.iter().filter(|it| it.is_busy()).count() as u32,
        cpus: usage.cpus(),
        memory_limit,
        stack: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_live_process_is_described_and_one_that_has_gone_is_not() {
        let found = inspect(vec![std::process::id(), u32::MAX], false).await;
        let [Some(live), None] = &found[..] else {
            panic!("{found:?}");
        };
        assert!(matches!(live.kernel_state, 'R' | 'S' | 'D'), "{live:?}");
        assert!(live.resident_bytes > 1 << 20, "{live:?}");
    }
}
