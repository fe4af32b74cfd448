//! What a job holds on this node, from `Prepare` to `Released`: its directory, cores and files.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::rc::Rc;
use std::{io, mem};

use bytes::Bytes;
use futures_util::future::join_all;
use state_machine::{CleanupPath, InputKind, JobId, LocalEvent, Orphans, Preparation, Prepared};
use tokio::task::spawn_local;

use super::LocalNode;
use super::inspection::ProgressWatch;
use super::output::JobOutput;
use super::running::Ranks;
use crate::hardware::Cores;
use crate::keeper::protocol::Order;
use crate::session_directory::MakeError;
use crate::session_directory::staging::Unpacker;

#[derive(Debug, thiserror::Error)]
enum PrepareError {
    #[error("the node is not ready")]
    NotReady,
    #[error("cannot find a free port: {0}")]
    Port(io::Error),
    #[error("cannot start a thread to stage files: {0}")]
    Thread(io::Error),
    #[error(transparent)]
    Directory(#[from] MakeError),
}

pub(super) struct LocalJob {
    pub directory: PathBuf,
    pub output: Rc<JobOutput>,
    /// From `Spawn` on.
    pub ranks: Option<Ranks>,
    staging: Option<Unpacker>,
    releasing: bool,
    pub cores: Cores,
    /// A look that is under way has taken it.
    pub progress: Option<ProgressWatch>,
}

impl LocalNode {
    pub(super) fn prepare(&self, id: JobId, preparation: Preparation) {
        if let Err(error) = self.try_prepare(id, preparation) {
            self.events
                .send(LocalEvent::Prepared(id, Err(error.to_string())));
        }
    }

    fn try_prepare(&self, id: JobId, wish: Preparation) -> Result<(), PrepareError> {
        let ready = self.writable_directory().zip(self.discovery.get());
        let (session, discovery) = ready.ok_or(PrepareError::NotReady)?;
        let port = (wish.wants_port.then(free_port).transpose()).map_err(PrepareError::Port)?;
        let directory = session.add_job(id)?;

        let mut bindings = wish.bindings;
        self.expected_load.take();
        let cores = Cores::lock(&wish.topology, &mut bindings, wish.movable);
        let located = |cpus| {
            let locality = discovery.localities.of(&cpus);
            (cpus, locality)
        };
        let prepared = Prepared {
            directory: directory.clone().into(),
            bindings: bindings.into_iter().map(|it| it.map(located)).collect(),
            port,
        };
        let events = self.events.clone();
        let staging = if wish.staging {
            Some(Unpacker::start(id, prepared, events).map_err(PrepareError::Thread)?)
        } else {
            events.send(LocalEvent::Prepared(id, Ok(prepared)));
            None
        };
        let job = LocalJob {
            directory,
            output: JobOutput::new(self.events.clone()),
            ranks: None,
            staging,
            releasing: false,
            progress: Some(ProgressWatch::default()),
            cores,
        };
        self.jobs.borrow_mut().insert(id, job);
        Ok(())
    }

    pub(super) fn credit(&self, id: JobId, bytes: usize) {
        if let Some(job) = self.jobs.borrow().get(&id) {
            job.output.credit(bytes);
        }
    }

    pub(super) fn input(&self, id: JobId, kind: InputKind, bytes: Bytes) {
        let size = bytes.len();
        let taken = self.jobs.borrow().get(&id).is_some_and(|job| match kind {
            InputKind::Stdin => job.ranks.as_ref().is_some_and(|it| it.feed(bytes)),
            InputKind::Staging => job.staging.as_ref().is_some_and(|it| it.feed(bytes)),
        });
        if !taken && size > 0 {
            self.events.send(LocalEvent::InputWritten(id, kind, size));
        }
    }

    pub(super) async fn stop_all_staging(&self) {
        let stopping: Vec<_> = (self.jobs.borrow_mut().values_mut())
            .filter_map(|job| Some(job.staging.take()?.stop()))
            .collect();
        join_all(stopping).await;
    }

    pub(super) fn kill(&self, id: JobId, orphans: Orphans) {
        if let Some(job) = self.jobs.borrow().get(&id) {
            job.output.drain();
        }
        self.keeper.orders.send(&Order::Kill(id, orphans));
    }

    pub fn register(&self, id: JobId, paths: Vec<CleanupPath>) {
        if let Some(directory) = self.writable_directory() {
            self.keeper
                .orders
                .send(&Order::Register(id, directory.register(id, paths)));
        }
    }

    pub(super) fn release(self: &Rc<Self>, id: JobId, orphans: Orphans) {
        let mut jobs = self.jobs.borrow_mut();
        let (mut staging, mut cleared) = (None, None);
        if let Some(job) = jobs.get_mut(&id) {
            if mem::replace(&mut job.releasing, true) {
                return;
            }
            job.output.close();
            if job.ranks.as_ref().is_some_and(|it| !it.is_cleared()) {
                self.keeper.orders.send(&Order::Clear(id, orphans));
            }
            staging = job.staging.take();
            cleared = job.ranks.as_ref().map(Ranks::cleared);
        }
        let node = Rc::clone(self);
        spawn_local(async move {
            if let Some(cleared) = cleared {
                cleared.await;
            }
            if let Some(staging) = staging {
                staging.stop().await;
            }
            let job = node.jobs.borrow_mut().remove(&id);
            let has_failed = job.and_then(|it| it.ranks).is_some_and(|it| it.has_failed);
            if let Some(directory) = &node.directory
                && directory.remove_job(id, has_failed).await
            {
                node.keeper.orders.send(&Order::Unregister(id));
            }
            node.events.send(LocalEvent::Released(id));
        });
    }
}

fn free_port() -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    Ok(listener.local_addr()?.port())
}
