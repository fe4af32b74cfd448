//! What a job holds on this node, from `Prepare` to `Released`: its directory, cores and files.

use std::collections::HashMap;
use std::mem;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::join_all;
use state_machine::{CleanupPath, InputKind, JobId, LocalEvent, Orphans, Preparation, Prepared};
use tokio::task::{JoinHandle, spawn_local};

use super::Parts;
use super::output::Gate;
use super::running::Ranks;
use crate::hardware::Cores;
use crate::keeper::protocol::Order;
use crate::os::blocking::BlockingTask;
use crate::os::processes;
use crate::session_directory::removal;
use crate::session_directory::{self, staging::Unpacker};

#[derive(Default)]
pub(super) struct Jobs {
    pub by_id: HashMap<JobId, Job>,
    /// Of all jobs together.
    pub running_ranks: usize,
    registered: HashMap<JobId, Vec<CleanupPath>>,
    spare_directories: session_directory::Spares,
}

pub(super) struct Job {
    pub directory: PathBuf,
    pub gate: Rc<Gate>,
    /// From `Spawn` on.
    pub ranks: Option<Ranks>,
    staging: Staging,
    releasing: bool,
    _cores: Cores,
}

#[derive(Default)]
enum Staging {
    #[default]
    None,
    /// With the answer that is due when the files are there.
    Feeding(Unpacker, Prepared),
    Finishing(JoinHandle<()>),
}

impl Staging {
    async fn stop(self) {
        match self {
            Self::None => {}
            Self::Feeding(unpacker, _) => drop(unpacker.finish().await),
            Self::Finishing(task) => drop(task.await),
        }
    }
}

impl Parts {
    pub(super) fn prepare(&self, id: JobId, preparation: Preparation) {
        let answer = |result| self.news.send(LocalEvent::Prepared(id, result));
        let staging = preparation.staging;
        let (mut job, prepared) = match self.make_job(id, preparation) {
            Ok(made) => made,
            Err(why) => return answer(Err(why)),
        };
        match staging.then(|| Unpacker::start(id, job.directory.clone(), self.news.0.clone())) {
            None => answer(Ok(prepared)),
            Some(Ok(unpacker)) => job.staging = Staging::Feeding(unpacker, prepared),
            Some(Err(error)) => answer(Err(format!(
                "cannot start a thread to stage files: {error}"
            ))),
        }
        self.jobs.borrow_mut().by_id.insert(id, job);
    }

    /// For the first job, while there is only the survey to wait for.
    pub(super) fn make_spare_directory(&self, run: &Path) {
        let made = make_directory(run, JobId::DAEMONS);
        self.jobs.borrow_mut().spare_directories.0.extend(made);
    }

    fn make_job(&self, id: JobId, wish: Preparation) -> Result<(Job, Prepared), String> {
        let (Some(run), Some(localities)) = (self.directory.get(), self.localities.get()) else {
            return Err("the node is not ready".into());
        };
        let port = (wish.wants_port.then(free_port).transpose())
            .map_err(|error| format!("cannot find a free port: {error}"))?;
        let spare = self.jobs.borrow_mut().spare_directories.take();
        let directory = spare.map_or_else(|| make_directory(run, id), Ok)?;

        let mut bindings = wish.bindings;
        let cores = Cores::claim(&wish.topology, &mut bindings, wish.movable);
        let located = |cpus| {
            let locality = localities.of(&cpus);
            (cpus, locality)
        };
        let prepared = Prepared {
            directory: directory.clone().into(),
            bindings: bindings.into_iter().map(|it| it.map(located)).collect(),
            port,
        };
        let job = Job {
            directory,
            gate: Gate::new(self.news.clone()),
            ranks: None,
            staging: Staging::None,
            releasing: false,
            _cores: cores,
        };
        Ok((job, prepared))
    }

    pub(super) fn credit(&self, id: JobId, bytes: usize) {
        if let Some(job) = self.jobs.borrow().by_id.get(&id) {
            job.gate.credit(bytes);
        }
    }

    pub(super) fn feed(&self, id: JobId, feed: InputKind, bytes: Bytes) {
        let mut jobs = self.jobs.borrow_mut();
        let size = bytes.len();
        let taken = jobs.by_id.get_mut(&id).is_some_and(|job| match feed {
            InputKind::Stdin => job.ranks.as_ref().is_some_and(|it| it.feed(bytes)),
            InputKind::Staging => self.stage(id, job, bytes),
        });
        if !taken && size > 0 {
            self.news.send(LocalEvent::InputWritten(id, feed, size));
        }
    }

    /// False if nothing takes the bytes.
    fn stage(&self, id: JobId, job: &mut Job, bytes: Bytes) -> bool {
        match mem::take(&mut job.staging) {
            Staging::Feeding(unpacker, prepared) if bytes.is_empty() => {
                let news = self.news.clone();
                job.staging = Staging::Finishing(spawn_local(async move {
                    let result = unpacker.finish().await.map(|()| prepared);
                    news.send(LocalEvent::Prepared(id, result));
                }));
            }
            Staging::Feeding(unpacker, prepared) => {
                unpacker.feed(bytes);
                job.staging = Staging::Feeding(unpacker, prepared);
            }
            other => {
                job.staging = other;
                return false;
            }
        }
        true
    }

    pub(super) async fn stop_all_staging(&self) {
        let stopping: Vec<_> = (self.jobs.borrow_mut().by_id.values_mut())
            .map(|job| mem::take(&mut job.staging).stop())
            .collect();
        join_all(stopping).await;
    }

    pub(super) fn kill(&self, id: JobId, orphans: Orphans) {
        if let Some(job) = self.jobs.borrow().by_id.get(&id) {
            job.gate.drain();
        }
        self.keeper.order(&Order::Kill(id, orphans));
    }

    pub(super) fn register(&self, id: JobId, paths: Vec<CleanupPath>) {
        // Other jobs live in the run's directory too.
        let holds_run = |path: &Path| self.directory.get().is_some_and(|it| it.starts_with(path));
        let resolved = |CleanupPath { path, kind }| {
            let given = Path::new(&path);
            let path = removal::resolve(given).filter(|it| !holds_run(it) && !holds_run(given))?;
            let path = path.into();
            Some(CleanupPath { path, kind })
        };
        let paths: Vec<_> = paths.into_iter().filter_map(resolved).collect();
        self.keeper.order(&Order::Register(id, paths.clone()));
        let mut jobs = self.jobs.borrow_mut();
        jobs.registered.entry(id).or_default().extend(paths);
    }

    pub(super) fn release(self: &Rc<Self>, id: JobId, orphans: Orphans) {
        let mut jobs = self.jobs.borrow_mut();
        let (mut staging, mut cleared) = (Staging::None, None);
        if let Some(job) = jobs.by_id.get_mut(&id) {
            if mem::replace(&mut job.releasing, true) {
                return;
            }
            job.gate.close();
            if job.ranks.as_ref().is_some_and(|it| !it.is_cleared()) {
                self.keeper.order(&Order::Clear(id, orphans));
            }
            staging = mem::take(&mut job.staging);
            cleared = job.ranks.as_ref().map(Ranks::cleared);
        }
        let parts = Rc::clone(self);
        spawn_local(async move {
            if let Some(cleared) = cleared {
                cleared.await;
            }
            staging.stop().await;
            parts.remove_job(id).await;
            parts.news.send(LocalEvent::Released(id));
        });
    }

    async fn remove_job(&self, id: JobId) {
        let job = self.jobs.borrow_mut().by_id.remove(&id);
        let registered = self.jobs.borrow_mut().registered.remove(&id);
        let directory = job.map(|job| job.directory);
        // Most jobs leave their directory empty, and need no thread. What one registered may lie
        // in there, so its directory must not pass to the next.
        let is_kept = |it: &PathBuf| self.jobs.borrow_mut().spare_directories.keep(it);
        if registered.is_none() && directory.as_ref().is_none_or(is_kept) {
            return;
        }
        let removing = BlockingTask::start(move || {
            removal::remove_registered(&registered.unwrap_or_default());
            directory.iter().for_each(|it| removal::remove_tree(it));
        });
        removing.outcome().await;
        self.keeper.order(&Order::Unregister(id));
    }

    /// Kills what the keeper would have, had it lived.
    pub(super) fn kill_for_keeper(&self) {
        if let Some(directory) = self.directory.get() {
            processes::kill_survivors(Some(self.keeper.pid), &session_directory::mark(directory));
        }
    }

    pub(super) fn clean_up_for_keeper(&self) {
        self.kill_for_keeper();
        for paths in self.jobs.borrow().registered.values() {
            removal::remove_registered(paths);
        }
        if let Some(directory) = self.directory.get() {
            removal::remove_run_directory(directory);
        }
    }
}

fn make_directory(run: &Path, id: JobId) -> Result<PathBuf, String> {
    let directory = run.join(id.to_string());
    match session_directory::make_private_directory(&directory) {
        Ok(()) => Ok(directory),
        Err(error) => Err(format!("cannot make {}: {error}", directory.display())),
    }
}

fn free_port() -> std::io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    Ok(listener.local_addr()?.port())
}
