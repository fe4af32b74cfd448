//! The keeper's threads that start ranks.
//!
//! A thread is suspended until its child has called `exec`, which can take long on a network file
//! system, so the main thread never spawns. The threads live as long as the keeper, because the
//! parent-death signal of a rank fires when the thread that started it ends.

use std::collections::{HashMap, VecDeque};
use std::num::NonZero;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{io, thread};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::Pid;
use state_machine::{Limits, ProcId, RankStart, SpawnBatch, StartError, StartStep};

use super::exec::{Executor, Launch};
use super::protocol::{Image, Images, Report, Role, start_error};
use super::streams::Streams;
use super::table::ProcessTable;
use crate::lock;
use crate::os::limits::Changes;

/// More would grow the descriptor table, which every child copies, past its first 64 entries.
const MOST_THREADS: usize = 6;
/// A thread costs about as much to start as this many ranks gain from it.
const RANKS_PER_THREAD: usize = 2;
const THREAD_STACK: usize = 256 * 1024;

pub(super) struct Spawners {
    table: Mutex<ProcessTable>,
    queue: Mutex<Queue>,
    work_arrived: Condvar,
    reports: Arc<OwnedFd>,
    /// The daemon's as it started, for a job that has none of its own.
    inherited: Limits,
    most_threads: OnceLock<usize>,
}

#[derive(Default)]
struct Queue {
    /// Each batch with the index of its next rank. Batches take turns.
    batches: VecDeque<(Arc<Batch>, usize)>,
    threads: usize,
    idle: usize,
}

struct Batch {
    order: SpawnBatch,
    images: Images,
    /// By program. Once a rank has failed so, the program's other ranks are not tried.
    failures: Mutex<HashMap<usize, StartError>>,
    limits: Changes,
}

impl Spawners {
    pub fn start(reports: OwnedFd, inherited: Limits) -> Arc<Self> {
        let reports = Arc::new(reports);
        let spawners = Arc::new(Self {
            table: Mutex::new(ProcessTable::new(Arc::clone(&reports))),
            queue: Mutex::default(),
            work_arrived: Condvar::new(),
            reports,
            inherited,
            most_threads: OnceLock::new(),
        });
        // The first starts while the daemon is still busy. A failure shows again in `enqueue`.
        let _ = spawners.add_thread();
        spawners
    }

    pub fn table(&self) -> MutexGuard<'_, ProcessTable> {
        lock(&self.table)
    }

    /// The daemon may be gone.
    pub fn report(&self, report: &Report) {
        let _ = report.send(&self.reports, &[]);
    }

    pub fn enqueue(self: &Arc<Self>, order: SpawnBatch, images: Images) {
        let size = order.ranks.len();
        let batch = Arc::new(Batch {
            limits: Changes::to(order.limits.as_ref().unwrap_or(&self.inherited)),
            order,
            images,
            failures: Mutex::default(),
        });
        if lock(&self.queue).threads == 0
            && let Err(error) = self.add_thread()
        {
            for rank in &batch.order.ranks {
                self.refuse(batch.proc(rank), batch.not_created(rank, &error));
            }
            return;
        }

        let mut queue = lock(&self.queue);
        queue.batches.extend((size > 0).then_some((batch, 0)));
        let threads = queue.threads;
        let wanted = threads - queue.idle + size.div_ceil(RANKS_PER_THREAD);
        drop(queue);
        self.work_arrived.notify_all();

        // More threads are added while the first rank starts.
        if wanted > threads {
            for _ in threads..wanted.min(self.most_threads()) {
                let _ = self.add_thread();
            }
        }
    }

    fn most_threads(&self) -> usize {
        let cpus = || thread::available_parallelism().map_or(1, NonZero::get);
        *(self.most_threads).get_or_init(|| cpus().clamp(2, MOST_THREADS))
    }

    fn add_thread(self: &Arc<Self>) -> io::Result<()> {
        let spawners = Arc::clone(self);
        let mut queue = lock(&self.queue);
        let builder = thread::Builder::new().stack_size(THREAD_STACK);
        builder.spawn(move || spawners.work())?;
        queue.threads += 1;
        queue.idle += 1;
        Ok(())
    }

    fn work(&self) {
        let mut executor = Executor::new();
        loop {
            let (batch, index) = self.next_rank();
            self.start_rank(&mut executor, &batch, &batch.order.ranks[index]);
            lock(&self.queue).idle += 1;
        }
    }

    fn next_rank(&self) -> (Arc<Batch>, usize) {
        let mut queue = lock(&self.queue);
        loop {
            if let Some((batch, index)) = queue.batches.pop_front() {
                if index + 1 < batch.order.ranks.len() {
                    queue.batches.push_back((Arc::clone(&batch), index + 1));
                }
                queue.idle -= 1;
                return (batch, index);
            }
            queue = (self.work_arrived.wait(queue)).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn start_rank(&self, executor: &mut Executor, batch: &Batch, rank: &RankStart) {
        let proc = batch.proc(rank);
        let Some(pid) = self.table().begin_start(proc) else {
            return self.refuse(proc, batch.not_created(rank, &Errno::ECANCELED.into()));
        };
        match self.spawn(executor, batch, rank, &pid) {
            Ok(pid) => self.table().finish_start(proc, Some(pid)),
            Err(error) => {
                if error.step != StartStep::Bind {
                    lock(&batch.failures).insert(rank.program, error.clone());
                }
                self.refuse(proc, error);
            }
        }
    }

    fn refuse(&self, proc: ProcId, error: StartError) {
        self.report(&Report::NotStarted(proc, error));
        self.table().finish_start(proc, None);
    }

    fn spawn(
        &self,
        executor: &mut Executor,
        batch: &Batch,
        rank: &RankStart,
        pid: &AtomicI32,
    ) -> Result<Pid, StartError> {
        let image = batch.image(rank)?;
        let streams = Streams::open(&batch.order, rank.takes_stdin)
            .map_err(|error| batch.not_created(rank, &error))?;
        self.table()
            .note_outputs(batch.order.job, streams.outputs());
        let stop_at = batch.order.stop_at;
        let starts_stopped =
            stop_at == Some(state_machine::StopAt::Exec) || batch.order.holds_on_crash;
        // The reaper would take the tracee's stop for itself.
        let no_reaping = starts_stopped.then(|| self.table());
        let launch = Launch {
            image,
            rank,
            descriptors: streams.redirections(),
            limits: &batch.limits,
            stop_at,
            starts_stopped,
            is_interactive: batch.order.terminal().is_some(),
            ignores_sigpipe: batch.order.ignores_sigpipe,
        };
        executor.run(&launch, pid)?;
        drop(no_reaping);

        let (proc, pid) = (batch.proc(rank), pid.load(Ordering::Relaxed));
        if let Err(error) = self.hand_over(proc, pid as u32, &streams.into_daemons_ends()) {
            // It stays in the table until it is reaped, since it may have children by now.
            self.table().kill_starting(proc);
            self.report(&Report::NotStarted(proc, batch.not_created(rank, &error)));
        }
        Ok(Pid::from_raw(pid))
    }

    fn hand_over(&self, proc: ProcId, pid: u32, ends: &[(Role, OwnedFd)]) -> io::Result<()> {
        let (roles, descriptors): (_, Vec<_>) = ends
            .iter()
            .map(|(role, end)| (*role, end.as_raw_fd()))
            .unzip();
        let report = Report::Started { proc, pid, roles };
        // A user may have only as many descriptors in transit as one process may have open, and
        // nothing announces that there is room again.
        for pause in (0..12).map(|doublings| Duration::from_millis(1 << doublings)) {
            match report.send(&self.reports, &descriptors) {
                Err(error) if error.raw_os_error() == Some(libc::ETOOMANYREFS) => {
                    thread::sleep(pause);
                }
                sent => return sent,
            }
        }
        Err(Errno::EMFILE.into())
    }
}

impl Batch {
    fn proc(&self, rank: &RankStart) -> ProcId {
        ProcId {
            job: self.order.job,
            rank: rank.rank,
        }
    }

    fn image(&self, rank: &RankStart) -> Result<&Image, StartError> {
        if let Some(failure) = lock(&self.failures).get(&rank.program) {
            return Err(failure.clone());
        }
        self.images[&rank.program].as_ref().map_err(Clone::clone)
    }

    fn not_created(&self, rank: &RankStart, error: &io::Error) -> StartError {
        let name = match &self.images[&rank.program] {
            Ok(image) => image.arguments.first().cloned().unwrap_or_default(),
            Err(not_found) => return not_found.clone(),
        };
        let errno = Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO));
        start_error(StartStep::Create, &*name.to_string_lossy(), errno)
    }
}
