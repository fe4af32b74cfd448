//! Calls of this node's ranks that await an answer. Each has its own deadline.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::mem::take;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use pmix_server::{Answer, Call, Collective, Devices, DirectModex, RequestId, Spawn, Status};

use super::{Node, Timer};
use crate::tree::{Report, Requester, SpawnRequest, UnreadableHostfile, size_of_message};
use crate::{Awaited, Fault, LocalEffect, Preload, ProcId, TaskId, Time};

/// How many bytes of unanswered calls a rank may have before more are refused.
const CALL_BUDGET: usize = 64 << 20;
/// How many bytes of paths a job may register for clean-up on a node.
const CLEANUP_BUDGET: usize = 64 << 20;

#[derive(Default)]
pub struct Calls {
    unanswered: BTreeMap<ProcId, usize>,
    pub waiting: BTreeMap<RequestId, Waiting>,
    /// Direct modex requests, from any node, for what a local rank has not committed yet.
    held: BTreeMap<ProcId, Vec<(Requester, DirectModex)>>,
}

pub struct Waiting {
    pub from: ProcId,
    pub since: Time,
    pub on: On,
    size: usize,
}

pub enum On {
    Head(Awaited),
    LocalData(ProcId),
    Collective(Collective),
    /// A timer or the daemon, which no other process can hold up.
    Node,
    /// The hostfiles of a spawn, of which the last unread is being read.
    Files {
        spawn: Box<Spawn>,
        unread: Vec<OsString>,
        read: Vec<(OsString, String)>,
    },
}

impl Node {
    pub(super) fn call(
        &mut self,
        id: RequestId,
        from: ProcId,
        timeout: Option<Duration>,
        call: Call,
    ) {
        let size = size_of_message(&call);
        let is_abort = matches!(call, Call::Abort { .. });
        let since = self.out.now;
        let wait = |node: &mut Self, on| {
            *node.calls.unanswered.entry(from).or_default() += size;
            node.calls.waiting.insert(
                id,
                Waiting {
                    from,
                    since,
                    on,
                    size,
                },
            );
            if let Some(timeout) = timeout {
                node.out.timers.set(Timer::Call(id), since + timeout);
            }
        };
        let answer = match call {
            _ if !self.is_live(from) => Answer::Failed(Status::MemberGone),
            _ if !is_abort && self.calls.unanswered.get(&from) > Some(&CALL_BUDGET) => {
                Answer::Failed(Status::OutOfResource)
            }
            Call::Abort {
                code,
                message,
                targets,
            } if targets.is_empty() => {
                self.report_fault(from, Fault::Aborted { code, message });
                Answer::Done
            }
            Call::Cleanup(paths) => {
                self.with_job(from.job, |job, _| job.cleanup_size += size);
                if self.jobs.get(&from.job).map(|job| job.cleanup_size) > Some(CLEANUP_BUDGET) {
                    Answer::Failed(Status::OutOfResource)
                } else {
                    self.out
                        .effect(LocalEffect::RegisterCleanup(from.job, paths));
                    Answer::Done
                }
            }
            Call::Enter {
                collective,
                collect,
            } => {
                wait(self, On::Collective(collective.clone()));
                return self.enter(id, from, collective, collect);
            }
            Call::DirectModex(modex)
                if self.proc(modex.target).is_some() || self.is_live(modex.target) =>
            {
                wait(self, On::LocalData(modex.target));
                return self.direct_modex(self.requester(id), modex);
            }
            Call::Devices { cpus } => {
                wait(self, On::Node);
                let cpus = cpus.and_then(|cpus| cpus.parse().ok());
                return self
                    .out
                    .effect(LocalEffect::FindDevices(TaskId(id.0), cpus));
            }
            Call::Sleep => return wait(self, On::Node),
            Call::DirectModex(modex) => {
                wait(self, On::Head(Awaited::Data(modex.target)));
                return self.request_modex(id, modex);
            }
            Call::Spawn(spawn) => {
                let files = spawn
                    .apps
                    .iter()
                    .flat_map(|app| [&app.hostfile, &app.add_hostfile]);
                let (unread, read) = (files.flatten().cloned().collect(), Vec::new());
                wait(
                    self,
                    On::Files {
                        spawn,
                        unread,
                        read,
                    },
                );
                return self.continue_spawn(id, None);
            }
            call => {
                let awaited = match &call {
                    Call::Lookup { keys, .. } => Awaited::Names(keys.clone()),
                    _ => Awaited::Head,
                };
                wait(self, On::Head(awaited));
                return self.out.report(Report::Call(id, from, call));
            }
        };
        self.server.answer(id, answer);
    }

    fn requester(&self, request: RequestId) -> Requester {
        let node = self.out.node;
        Requester { node, request }
    }

    fn proc(&self, proc: ProcId) -> Option<&super::proc::Proc> {
        self.jobs.get(&proc.job)?.proc(proc.rank)
    }

    pub(super) fn is_live(&self, proc: ProcId) -> bool {
        self.proc(proc).is_some_and(|proc| !proc.has_ended())
            || self.externals.contains_key(&proc.job)
    }

    pub(super) fn answer(&mut self, id: RequestId, answer: Answer) {
        if let Some(Waiting { from, size, .. }) = self.calls.waiting.remove(&id) {
            let left = self.calls.unanswered.remove(&from).unwrap_or(size) - size;
            if left > 0 {
                self.calls.unanswered.insert(from, left);
            }
            self.out.timers.cancel(Timer::Call(id));
            self.server.answer(id, answer);
        }
    }

    pub(super) fn time_out(&mut self, id: RequestId) {
        match self.calls.waiting.get(&id).map(|waiting| &waiting.on) {
            Some(On::Collective(collective)) => return self.withdraw(id, &collective.clone()),
            Some(&On::Head(Awaited::Data(target))) => self.leave_modex_request(id, target),
            Some(On::Head(_)) => self.out.report(Report::Cancel(id)),
            Some(On::LocalData(target)) => {
                let this = self.requester(id);
                let held = self.calls.held.get_mut(target);
                held.into_iter()
                    .for_each(|held| held.retain(|(requester, _)| *requester != this));
            }
            Some(On::Files { .. } | On::Node) | None => {}
        }
        self.answer(id, Answer::Failed(Status::Timeout));
    }

    pub(super) fn drop_calls(&mut self, proc: ProcId) {
        let own = self
            .calls
            .waiting
            .iter()
            .filter(|(_, waiting)| waiting.from == proc);
        for id in own.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.answer(id, Answer::Failed(Status::MemberGone));
        }
    }

    pub(super) fn direct_modex(&mut self, requester: Requester, modex: DirectModex) {
        let data = self.server.modex_data(&modex);
        if data.is_none() && self.is_live(modex.target) {
            let held = self.calls.held.entry(modex.target).or_default();
            held.push((requester, modex));
        } else if requester.node == self.out.node {
            let answer = data.map_or(Answer::Failed(Status::NotFound), Answer::Data);
            self.answer(requester.request, answer);
        } else {
            self.out.report(Report::ModexData(requester, data));
        }
    }

    pub(super) fn retry_direct_modex(&mut self, target: ProcId) {
        for (requester, modex) in self.calls.held.remove(&target).unwrap_or_default() {
            self.direct_modex(requester, modex);
        }
    }

    pub(super) fn devices_found(&mut self, TaskId(id): TaskId, devices: Devices) {
        self.answer(RequestId(id), Answer::Devices(devices));
    }

    pub(super) fn file_read(&mut self, TaskId(id): TaskId, text: Result<String, String>) {
        self.continue_spawn(RequestId(id), Some(text.map_err(UnreadableHostfile)));
    }

    pub(super) fn packed(&mut self, TaskId(id): TaskId, feed: Result<Bytes, String>) {
        let waiting = self.calls.waiting.get_mut(&RequestId(id));
        if let Some(On::Files { spawn, .. }) = waiting.map(|it| &mut it.on) {
            spawn.preloaded = Some(feed);
            self.continue_spawn(RequestId(id), None);
        }
    }

    /// A spawn's files are the caller's, so they are read on its node, one after another.
    fn continue_spawn(&mut self, id: RequestId, text: Option<Result<String, UnreadableHostfile>>) {
        let Some(Waiting { from, on, .. }) = self.calls.waiting.get_mut(&id) else {
            return;
        };
        let On::Files {
            spawn,
            unread,
            read,
        } = on
        else {
            return;
        };
        let outcome = text.transpose();
        let outcome =
            outcome.map(|text| read.extend(text.and_then(|text| Some((unread.pop()?, text)))));
        let layout = self.jobs.get(&from.job).map(|job| &job.launch.layout);
        let app = layout.and_then(|layout| layout.apps.get(layout.app_of(from.rank)));
        // A tool's or singleton's directory is known only from what it asks for its children.
        let asked = spawn.apps.first().and_then(|app| app.directory.as_deref());
        let directory = app.map(|app| app.directory.as_ref()).or(asked);
        let (directory, task) = (Path::new(directory.unwrap_or_default()), TaskId(id.0));
        if let (Ok(()), Some(file)) = (&outcome, unread.last()) {
            let path = directory.join(file).into();
            return self.out.effect(LocalEffect::ReadFile(task, path));
        }
        if outcome.is_ok() && spawn.preloaded.is_none() && spawn.apps.iter().any(|it| it.preloads())
        {
            return self
                .out
                .effect(LocalEffect::Pack(task, preload(spawn, directory)));
        }
        let request = SpawnRequest {
            parent: *from,
            spawn: take(spawn),
            hostfiles: outcome.map(|()| take(read)),
        };
        self.out.report(Report::Spawn(id, Box::new(request)));
        *on = On::Head(Awaited::Spawn);
    }
}

fn preload(spawn: &Spawn, directory: &Path) -> Preload {
    let files = spawn.apps.iter().flat_map(|app| &app.preload_files);
    let programs = spawn.apps.iter().filter(|app| app.preload_binary);
    let programs = programs.filter_map(|app| app.argv.first());
    Preload {
        directory: directory.into(),
        files: files.map(Into::into).collect(),
        programs: programs.map(Into::into).collect(),
    }
}
