//! The keeper's threads that start ranks.
//!
//! A thread is suspended until its child has called `exec`, which can take long on a network file
//! system, so the main thread never spawns. The threads live as long as the keeper, because the
//! parent-death signal of a rank fires when the thread that started it ends.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::num::NonZero;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{io, thread};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::Pid;
use state_machine::{
    Limits, ProcId, Program, RankStart, SpawnBatch, StartError, StartStep, WorkingDirectory, probes,
};

use super::exec::{Executor, Launch};
use super::ledger::Ledger;
use super::linkage;
use super::program::{Image, Located, name_of, start_error};
use super::protocol::{Report, Role, cut_to_fit};
use super::streams::Streams;
use crate::os::limits::Changes;
use crate::{hardware, lock};

/// More would grow the descriptor table, which every child copies, past its first 64 entries.
const MOST_THREADS: usize = 6;
/// A thread costs about as much to start as this many ranks gain from it.
const RANKS_PER_THREAD: usize = 2;
const THREAD_STACK: usize = 256 * 1024;

pub(super) struct Spawners {
    ledger: Mutex<Ledger>,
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
    scratch: OsString,
    programs: Vec<ProgramState>,
    limits: Changes,
    topology_file: OnceLock<Option<PathBuf>>,
}

#[derive(Default)]
struct ProgramState {
    image: OnceLock<Result<Image, StartError>>,
    /// Once a rank has failed so, the program's other ranks are not tried.
    failure: OnceLock<StartError>,
}

impl Spawners {
    pub fn start(reports: OwnedFd, inherited: Limits) -> Arc<Self> {
        let reports = Arc::new(reports);
        let spawners = Arc::new(Self {
            ledger: Mutex::new(Ledger::new(Arc::clone(&reports))),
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

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    /// The daemon may be gone.
    pub fn report(&self, report: &Report) {
        let _ = report.send(&self.reports, &[]);
    }

    pub fn enqueue(self: &Arc<Self>, order: SpawnBatch, scratch: OsString) {
        let size = order.ranks.len();
        self.ledger().add_job(&order);
        let batch = Arc::new(Batch {
            programs: order.programs.iter().map(|_| Default::default()).collect(),
            limits: Changes::to(order.limits.as_ref().unwrap_or(&self.inherited)),
            order,
            scratch,
            topology_file: OnceLock::new(),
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
        let Some(pid) = self.ledger().begin_start(proc) else {
            return self.refuse(proc, batch.not_created(rank, &Errno::ECANCELED.into()));
        };
        match self.spawn(executor, batch, rank, &pid) {
            Ok(pid) => self.ledger().finish_start(proc, Some(pid)),
            Err(error) => {
                if error.step != StartStep::Bind {
                    let _ = batch.programs[rank.program].failure.set(error.clone());
                }
                self.refuse(proc, error);
            }
        }
    }

    fn refuse(&self, proc: ProcId, error: StartError) {
        self.report(&Report::NotStarted(proc, error));
        self.ledger().finish_start(proc, None);
    }

    fn spawn(
        &self,
        executor: &mut Executor,
        batch: &Batch,
        rank: &RankStart,
        pid: &AtomicI32,
    ) -> Result<Pid, StartError> {
        let image = batch.image(rank, &self.reports)?;
        let streams = Streams::open(&batch.order, rank.takes_stdin)
            .map_err(|error| batch.not_created(rank, &error))?;
        self.ledger()
            .note_outputs(batch.order.job, streams.outputs());
        let stop_at = batch.order.stop_at;
        // The reaper would take the tracee's stop for itself.
        let no_reaping = (stop_at == Some(state_machine::StopAt::Exec)).then(|| self.ledger());
        let launch = Launch {
            image,
            rank,
            descriptors: streams.redirections(),
            limits: &batch.limits,
            stop_at,
        };
        executor.run(&launch, pid)?;
        drop(no_reaping);

        let (proc, pid) = (batch.proc(rank), pid.load(Ordering::Relaxed));
        if let Err(error) = self.hand_over(proc, pid as u32, &streams.into_daemons_ends()) {
            // It stays in the ledger until it is reaped, since it may have children by now.
            self.ledger().kill_starting(proc);
            self.report(&Report::NotStarted(proc, batch.not_created(rank, &error)));
        }
        Ok(Pid::from_raw(pid))
    }

    fn hand_over(&self, proc: ProcId, pid: u32, ends: &[(Role, OwnedFd)]) -> io::Result<()> {
        let (roles, descriptors): (_, Vec<_>) =
            ends.iter().map(|(role, end)| (*role, end.as_fd())).unzip();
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

    fn image(&self, rank: &RankStart, reports: &OwnedFd) -> Result<&Image, StartError> {
        let state = &self.programs[rank.program];
        if let Some(failure) = state.failure.get() {
            return Err(failure.clone());
        }
        let find = || self.find(&self.order.programs[rank.program], reports);
        state.image.get_or_init(find).as_ref().map_err(Clone::clone)
    }

    fn find(&self, program: &Program, reports: &OwnedFd) -> Result<Image, StartError> {
        let located = Located::find(program, &self.scratch)?;
        if let WorkingDirectory::Inherited(wanted) = &program.directory
            && *wanted != located.directory
        {
            let used = cut_to_fit(&located.directory.to_string_lossy());
            let _ = Report::OtherDirectory(self.order.job, used).send(reports, &[]);
        }
        let skip = |hardware| probes::skip(program, linkage::examine(&located), hardware);
        let mut skipping = self.order.hardware.map(skip).unwrap_or_default();
        if skipping.wants_topology
            && self.order.ranks.len() > 1
            && let Some(file) = (self.topology_file)
                .get_or_init(|| hardware::write_whole_topology(Path::new(&self.scratch)))
        {
            skipping.give_topology(program, file.as_os_str());
        }
        for remark in skipping.remarks.iter().filter(|_| self.order.remarks) {
            let _ = Report::Remark(self.order.job, cut_to_fit(remark)).send(reports, &[]);
        }
        located.image(skipping.variables)
    }

    fn not_created(&self, rank: &RankStart, error: &io::Error) -> StartError {
        let name = name_of(&self.order.programs[rank.program]);
        let errno = Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO));
        start_error(StartStep::Create, name, errno)
    }
}
