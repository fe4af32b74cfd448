//! Calls of this node's ranks that await an answer. Each has its own deadline.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use pmix_server::{Answer, Call, Collective, DirectModex, RequestId, Spawn, Status};

use super::{Node, Timer};
use crate::tree::{Report, Requester, size_of_message};
use crate::{Awaited, Fault, LocalEffect, ProcId, TaskId, Time};

/// How many bytes of unanswered calls a rank may have before more are refused.
const CALL_BUDGET: usize = 64 << 20;
/// How many bytes of paths a job may register for clean-up on a node.
const CLEANUP_BUDGET: usize = 64 << 20;

#[derive(Default)]
pub struct Calls {
    unanswered: BTreeMap<ProcId, usize>,
    pub waiting: BTreeMap<RequestId, Waiting>,
    /// Fetches, from any node, for what a local rank has not committed yet.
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
        if !self.is_live(from) {
            return self.server.answer(id, Answer::Failed(Status::MemberGone));
        }
        let size = size_of_message(&call);
        let is_abort = matches!(call, Call::Abort { .. });
        if !is_abort && self.calls.unanswered.get(&from) > Some(&CALL_BUDGET) {
            return self
                .server
                .answer(id, Answer::Failed(Status::OutOfResource));
        }
        let wait = |node: &mut Self, on| {
            *node.calls.unanswered.entry(from).or_default() += size;
            node.calls.waiting.insert(
                id,
                Waiting {
                    from,
                    since: node.out.now,
                    on,
                    size,
                },
            );
            if let Some(timeout) = timeout {
                node.out.timers.set(Timer::Call(id), node.out.now + timeout);
            }
        };
        match call {
            Call::Abort {
                code,
                message,
                targets,
            } if targets.is_empty() => {
                self.blame(from, Fault::Aborted { code, message });
                self.server.answer(id, Answer::Done);
            }
            Call::Cleanup(paths) => {
                if let Some(job) = self.jobs.get_mut(&from.job) {
                    job.registered += size;
                    if job.registered > CLEANUP_BUDGET {
                        return self
                            .server
                            .answer(id, Answer::Failed(Status::OutOfResource));
                    }
                }
                self.out
                    .effects
                    .push(LocalEffect::RegisterCleanup(from.job, paths));
                self.server.answer(id, Answer::Done);
            }
            Call::Enter {
                collective,
                collect,
            } => {
                wait(self, On::Collective(collective.clone()));
                self.enter(id, from, collective, collect);
            }
            Call::DirectModex(fetch)
                if self.proc(fetch.target).is_some() || self.is_live(fetch.target) =>
            {
                wait(self, On::LocalData(fetch.target));
                self.export(
                    Requester {
                        node: self.out.node,
                        request: id,
                    },
                    fetch,
                );
            }
            Call::Spawn(spawn) => {
                let files = spawn
                    .apps
                    .iter()
                    .flat_map(|app| [&app.hostfile, &app.add_hostfile]);
                let unread = files.flatten().cloned().collect();
                wait(
                    self,
                    On::Files {
                        spawn,
                        unread,
                        read: Vec::new(),
                    },
                );
                self.read_next_file(id);
            }
            call => {
                let awaited = match &call {
                    Call::DirectModex(fetch) => Awaited::Data(fetch.target),
                    Call::Lookup { keys, .. } => Awaited::Names(keys.clone()),
                    _ => Awaited::Head,
                };
                wait(self, On::Head(awaited));
                self.out.reports.push_back(Report::Call(id, from, call));
            }
        }
    }

    fn proc(&self, proc: ProcId) -> Option<&super::proc::Proc> {
        self.jobs.get(&proc.job)?.proc(proc.rank)
    }

    pub(super) fn is_live(&self, proc: ProcId) -> bool {
        self.proc(proc).is_some_and(|proc| !proc.has_ended()) || self.guests.contains_key(&proc.job)
    }

    pub(super) fn answer(&mut self, id: RequestId, answer: Answer) {
        if let Some(Waiting { from, size, .. }) = self.calls.waiting.remove(&id) {
            if let Entry::Occupied(mut total) = self
                .calls
                .unanswered
                .entry(from)
                .and_modify(|total| *total -= size)
                && *total.get_mut() == 0
            {
                total.remove();
            }
            self.out.timers.cancel(Timer::Call(id));
            self.server.answer(id, answer);
        }
    }

    pub(super) fn time_out(&mut self, id: RequestId) {
        match self.calls.waiting.get(&id).map(|waiting| &waiting.on) {
            Some(On::Collective(collective)) => return self.withdraw(id, &collective.clone()),
            Some(On::Head(_)) => self.out.reports.push_back(Report::Cancel(id)),
            Some(On::LocalData(target)) => {
                let this = Requester {
                    node: self.out.node,
                    request: id,
                };
                let held = self.calls.held.get_mut(target);
                held.into_iter()
                    .for_each(|held| held.retain(|(requester, _)| *requester != this));
            }
            Some(On::Files { .. }) | None => {}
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

    pub(super) fn export(&mut self, requester: Requester, fetch: DirectModex) {
        let data = self.server.export(&fetch);
        if data.is_none() && self.is_live(fetch.target) {
            self.calls
                .held
                .entry(fetch.target)
                .or_default()
                .push((requester, fetch));
        } else if requester.node == self.out.node {
            self.answer(
                requester.request,
                data.map_or(Answer::Failed(Status::NotFound), Answer::Data),
            );
        } else {
            self.out
                .reports
                .push_back(Report::Exported(requester, data));
        }
    }

    pub(super) fn retry_fetches(&mut self, target: ProcId) {
        for (requester, fetch) in self.calls.held.remove(&target).unwrap_or_default() {
            self.export(requester, fetch);
        }
    }

    /// A spawn's hostfiles are the caller's, so they are read on its node.
    fn read_next_file(&mut self, id: RequestId) {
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
        if let Some(file) = unread.last() {
            let layout = self.jobs.get(&from.job).map(|job| &job.launch.layout);
            let app = layout.and_then(|layout| layout.apps.get(layout.app_of(from.rank)));
            // A guest's directory is known only from what it asks for its children.
            let of_guest = spawn.apps.first().and_then(|app| app.directory.as_deref());
            let directory = app.map(|app| app.directory.as_ref()).or(of_guest);
            let path = Path::new(directory.unwrap_or_default()).join(file);
            self.out
                .effects
                .push(LocalEffect::ReadFile(TaskId(id.0), path.into()));
        } else {
            let report = Report::Spawn(id, *from, std::mem::take(spawn), Ok(std::mem::take(read)));
            self.out.reports.push_back(report);
            *on = On::Head(Awaited::Spawn);
        }
    }

    pub(super) fn file_read(&mut self, TaskId(id): TaskId, text: Result<String, String>) {
        let id = RequestId(id);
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
        match text {
            Ok(text) => {
                read.extend(unread.pop().map(|file| (file, text)));
                self.read_next_file(id);
            }
            Err(why) => {
                self.out.reports.push_back(Report::Spawn(
                    id,
                    *from,
                    std::mem::take(spawn),
                    Err(why),
                ));
                *on = On::Head(Awaited::Spawn);
            }
        }
    }
}
