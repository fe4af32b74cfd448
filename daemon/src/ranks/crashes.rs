//! Watches a rank for a crash, and holds it then.
//!
//! A process has only one tracer, so the watch pauses while somebody else needs to be that.

use std::cell::Cell;
use std::fs;
use std::rc::Rc;

use futures_util::future::{JoinAll, join_all};
use nix::errno::Errno;
use nix::sys::signal::{Signal::SIGCONT, kill};
use nix::unistd::Pid;
use state_machine::{Crash, JobId, LocalEvent, ProcId, Rank, SpawnBatch, Stack, StopAt};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{LocalNode, inspection};
use crate::events::LocalEvents;
use crate::os::tracer::{Stopped, Tracer};

/// Ranks that are to be held start stopped, so that no crash comes before their watch.
#[derive(Clone, Copy)]
pub(super) struct Holding {
    /// The user has not asked for that stop.
    resumes: bool,
}

impl Holding {
    pub fn of(batch: &SpawnBatch) -> Option<Self> {
        let resumes = batch.stop_at != Some(StopAt::Exec);
        batch.holds_on_crash.then_some(Self { resumes })
    }
}

/// The watch ends when this is dropped.
pub(super) struct CrashWatch {
    shared: Rc<Shared>,
    _ended: DropGuard,
}

struct Shared {
    /// Until the first tracer has attached, whether the rank is then to be continued.
    resumes: Cell<Option<bool>>,
    pauses: watch::Sender<usize>,
    is_tracing: watch::Sender<bool>,
    held: Cell<Option<u32>>,
    released: Notify,
}

/// The watch goes on when the last of these is dropped.
pub(super) struct Pause(Rc<Shared>);

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.pauses.send_modify(|count| *count -= 1);
    }
}

impl CrashWatch {
    pub fn start(
        proc: ProcId,
        pid: u32,
        Holding { resumes }: Holding,
        events: LocalEvents,
    ) -> Self {
        let ended = CancellationToken::new();
        let shared = Rc::new(Shared {
            resumes: Cell::new(Some(resumes)),
            pauses: watch::Sender::new(0),
            is_tracing: watch::Sender::new(true),
            held: Cell::new(None),
            released: Notify::new(),
        });
        spawn_local(Rc::clone(&shared).watch(proc, pid, ended.clone(), events));
        Self {
            shared,
            _ended: ended.drop_guard(),
        }
    }

    pub fn pause(&self) -> impl Future<Output = Pause> + use<> {
        self.shared.pauses.send_modify(|count| *count += 1);
        let pause = Pause(Rc::clone(&self.shared));
        async move {
            let _ = pause.0.is_tracing.subscribe().wait_for(|it| !it).await;
            pause
        }
    }

    /// Releases a held rank. One that is not traced yet must wait for that, or it could crash unseen.
    fn defers_continue(&self) -> bool {
        let Shared {
            resumes, released, ..
        } = &*self.shared;
        released.notify_waiters();
        resumes.update(|it| it.map(|_| true));
        resumes.get().is_some()
    }

    /// The rank's own process, or a descendant.
    pub fn held(&self) -> Option<u32> {
        self.shared.held.get()
    }
}

impl LocalNode {
    pub(super) fn pause_crash_watches(
        &self,
        pids: &[u32],
    ) -> JoinAll<impl Future<Output = Pause> + use<>> {
        let jobs = self.jobs.borrow();
        let ranks = jobs.values().filter_map(|job| job.ranks.as_ref());
        let running = ranks.flat_map(|ranks| ranks.running.values());
        let watches =
            running.filter_map(|it| it.crash_watch.as_ref().filter(|_| pids.contains(&it.pid)));
        join_all(watches.map(CrashWatch::pause))
    }

    /// Tells the ranks' watches of a CONT, and drops the ranks that are not to get it yet.
    pub(super) fn continue_watched(&self, job: JobId, ranks: &mut Vec<Rank>) {
        ranks.retain(|&rank| {
            let is_deferred = self.with_running(ProcId { job, rank }, |running| {
                (running.crash_watch.as_ref()).is_some_and(CrashWatch::defers_continue)
            });
            is_deferred != Some(true)
        });
    }
}

impl Shared {
    async fn watch(
        self: Rc<Self>,
        proc: ProcId,
        pid: u32,
        ended: CancellationToken,
        events: LocalEvents,
    ) {
        let mut pauses = self.pauses.subscribe();
        loop {
            let tracer = Tracer::start(pid).await;
            let resumes = self.resumes.take();
            let is_first = resumes.is_some();
            if resumes == Some(true) {
                let _ = kill(Pid::from_raw(pid.cast_signed()), SIGCONT);
            }
            let mut is_paused = false;
            let stopped = match tracer {
                Ok(mut tracer) => {
                    tokio::select! {
                        () = tracer.ended() => {}
                        () = ended.cancelled() => {}
                        _ = pauses.wait_for(|&count| count > 0) => is_paused = true,
                    }
                    tracer.finish().await
                }
                Err(error) if is_first && error.raw_os_error() != Some(Errno::ESRCH as i32) => {
                    events.send(LocalEvent::Unwatched(proc.job, refusal(&error)));
                    None
                }
                Err(_) => None,
            };
            match stopped {
                // Once is enough: a wrapper may raise its child's signal again.
                Some(stopped) => return self.hold(proc, stopped, &ended, &events).await,
                None if is_paused => {}
                None => ended.cancel(),
            }
            self.is_tracing.send_replace(false);
            let resumed = ended.run_until_cancelled(pauses.wait_for(|&count| count == 0));
            if resumed.await.is_none() {
                return;
            }
            self.is_tracing.send_replace(true);
        }
    }

    async fn hold(
        &self,
        proc: ProcId,
        stopped: Stopped,
        ended: &CancellationToken,
        events: &LocalEvents,
    ) {
        let released = self.released.notified();
        let (pid, signal) = (stopped.process.as_raw().cast_unsigned(), stopped.signal);
        self.held.set(Some(pid));
        let stack = inspection::stacks(vec![(pid, Some(stopped.thread))]).await;
        let stack = stack.into_iter().flatten().next().unwrap_or(Stack {
            pid,
            kernel_state: 'T',
            kernel_function: None,
            frames: Err("it could not be read in time".into()),
            gap: None,
        });
        events.send(LocalEvent::Crashed(proc, Box::new(Crash { signal, stack })));
        self.is_tracing.send_replace(false);
        ended.run_until_cancelled(released).await;
        // It may have left the rank's process group.
        let _ = kill(stopped.process, SIGCONT);
        self.held.set(None);
    }
}

fn refusal(error: &std::io::Error) -> String {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        scope @ ("2" | "3") => format!("kernel.yama.ptrace_scope is {scope}"),
        _ => format!("cannot trace a rank: {error}"),
    }
}
