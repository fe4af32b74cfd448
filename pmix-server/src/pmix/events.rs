//! Events: who has registered for which, and their delivery, also to those who register late.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::frame::EVENT_TAG;
use super::members::{includes, jobs_of};
use super::{Caller, Client, Code, Continuation, Outcome, RequestError, WireFormat};
use crate::server::Peer;
use crate::wire::{Info, Infos, Int, Kind, Name, Reader, Writer};
use crate::{
    Call, ExternalKind, JobId, Member, Output, ProcId, Rank, RuntimeEvent, Server, Termination,
    Value, limits,
};

/// The command that carries an event, in both directions.
pub const NOTIFY: u8 = 12;
const NOT_FOR_DEFAULT_HANDLERS: &str = "pmix.evnondef";
const NOT_TO_BE_KEPT: &str = "pmix.evnocache";
const AFFECTED: &str = "pmix.evproc";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    code: Code,
    source: Name,
    /// Its library has already run its handlers.
    sender: Option<ProcId>,
    /// The job that spawned the sender's.
    sender_parent: Option<JobId>,
    audience: Audience,
    infos: Infos,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Audience {
    Everyone,
    Node(u32),
    Members(Vec<Member>),
}

/// The codes that a client has handlers for.
pub type Interest = BTreeSet<Code>;

pub struct CachedEvent {
    event: Event,
    delivered_to: BTreeSet<ProcId>,
}

impl CachedEvent {
    /// Whether the event means nothing once this job is gone.
    pub fn ends_with(&self, job: JobId) -> bool {
        match &self.event.audience {
            Audience::Members(members) => members.iter().all(|member| member.job == job),
            _ => self.event.sender.is_some_and(|sender| sender.job == job),
        }
    }
}

impl Event {
    fn message(&self, format: WireFormat) -> Bytes {
        format.message(EVENT_TAG, |message| {
            message
                .one()
                .int(Int::U8, NOTIFY)
                .one()
                .int(Int::I32, self.code.0);
            message
                .one()
                .name(&self.source)
                .list(&self.infos.0, Writer::info)
        })
    }

    fn may_be_kept(&self) -> bool {
        let bytes: usize = self
            .infos
            .iter()
            .map(|info| info.key.len() + info.value.packed_size())
            .sum();
        bytes <= limits::CACHED_EVENT_BYTES && !self.infos.is_set(NOT_TO_BE_KEPT)
    }
}

impl Server {
    /// Sends an event to the clients here that it is meant for.
    pub fn deliver(&mut self, event: &Event) {
        if event.code == Code::GROUP_COMPLETE {
            self.note_invited_group(event);
        }
        let delivered_to = self.send_event(event);
        if event.code == Code::DEBUGGER_RELEASE {
            self.note_release(event);
        } else if event.may_be_kept() {
            if self.cached_events.len() == limits::CACHED_EVENTS {
                self.cached_events.pop_front();
            }
            self.cached_events.push_back(CachedEvent {
                event: event.clone(),
                delivered_to,
            });
        }
    }

    /// Tells these ranks of a failure or an ending.
    pub fn announce(&mut self, news: RuntimeEvent, to: &[Member]) {
        let (code, subject, status) = match news {
            RuntimeEvent::ProcFailed { proc, status, how } => {
                let code = match how {
                    Termination::Aborted => Code::PROC_ABORTED,
                    Termination::Signaled => Code::PROC_SIGNALED,
                    Termination::Exited | Termination::NodeLost => Code::PROC_ENDED_UNFINALIZED,
                };
                (code, proc.into(), status)
            }
            RuntimeEvent::JobEnded { job, status } => {
                (Code::JOB_ENDED, Member::all_of(job), status)
            }
            RuntimeEvent::Launched(job) => {
                return self.announce_step(Code::LAUNCH_COMPLETE, job, to);
            }
            RuntimeEvent::Held(job) => {
                return self.announce_step(Code::READY_FOR_DEBUGGER, job, to);
            }
        };
        // Open MPI takes every value of type process for a failed one, so there is only this.
        let mut infos = vec![
            Info::new(AFFECTED, Value::name(&self.name_of(subject))),
            Info::new("pmix.exit.code", Value::number(Kind::INT, status)),
        ];
        let mut source = self.own_name();
        match subject.rank {
            Some(rank) => {
                if let Some(job) = self.jobs.get_mut(&subject.job) {
                    job.key_space.mark_dead(rank);
                }
            }
            // As from PRRTE, it comes from the job's rank 0 and has the exit status for a status.
            None => {
                let rank = Some(Rank(0));
                source = self.name_of(Member { rank, ..subject });
                let status = Value::number(Kind::STATUS, status);
                infos.push(Info::new("pmix.job.term.status", status));
            }
        }
        let event = self.own_event(code, to.to_vec(), infos);
        self.deliver(&Event { source, ..event });
    }

    /// A group by invitation is agreed on in events alone. The leader's last goes to all members.
    fn note_invited_group(&mut self, event: &Event) {
        let (Some(name), Audience::Members(members)) =
            (event.infos.string("pmix.grp.id"), &event.audience)
        else {
            return;
        };
        for connection in self.connections.values_mut() {
            if let Peer::Pmix(client) = &mut connection.peer
                && includes(members, client.proc)
                && client.groups.len() < limits::INVITED_GROUPS
            {
                client.groups.insert(name.clone(), members.clone());
            }
        }
    }

    /// The sets of the caller's job were defined before it started.
    fn send_process_sets(&mut self, caller: Caller) -> Outcome {
        let job = self.job(caller.proc.job)?;
        let mut sets: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (app, Rank(first)) in job.layout.apps.iter().zip(job.layout.first_ranks()) {
            for set in &app.process_sets {
                let names = (first..first + app.size).map(|rank| job.name(Some(Rank(rank))));
                sets.entry(set.clone()).or_default().extend(names);
            }
        }
        for (set, names) in sets {
            let members = Value::array(Kind::PROC, &names, Writer::name);
            let infos = vec![
                Info::new("pmix.pset.nm", Value::text(set)),
                Info::new("pmix.pset.mems", members),
            ];
            self.send_own_event(caller, Code::PROCESS_SET_DEFINED, infos);
        }
        Ok(())
    }

    pub(super) fn send_own_event(&mut self, caller: Caller, code: Code, infos: Vec<Info>) {
        let event = self.own_event(code, Vec::new(), infos);
        self.send(caller.connection, event.message(caller.format));
    }

    /// Lets the job's ranks return from `PMIx_Init`, also those that have not got there yet.
    pub fn release(&mut self, id: JobId) {
        let ranks = vec![Member::all_of(id)];
        self.deliver(&self.own_event(Code::DEBUGGER_RELEASE, ranks, Vec::new()));
    }

    fn note_release(&mut self, event: &Event) {
        let ranks = (self.jobs.iter())
            .flat_map(|(&job, known)| known.local_ranks().map(move |rank| ProcId { job, rank }));
        let ranks = ranks.filter(|&proc| self.is_in_range(proc, event));
        for proc in ranks.collect::<Vec<_>>() {
            if let Some(rank) = self.local_rank(proc) {
                rank.released = true;
            }
        }
        self.answer_released_pmi();
    }

    fn announce_step(&mut self, code: Code, job: JobId, to: &[Member]) {
        let name = self.name_of(Member::all_of(job));
        let mut infos = vec![Info::new("pmix.nspace", Value::text(&name.namespace))];
        // PRRTE names none here, so debuggers get away with waiting for the launcher's name.
        if code != Code::READY_FOR_DEBUGGER {
            infos.push(Info::new(AFFECTED, Value::name(&name)));
        }
        self.deliver(&self.own_event(code, to.to_vec(), infos));
    }

    /// Open MPI's default handler aborts the rank, so the runtime's events bypass it.
    fn own_event(&self, code: Code, to: Vec<Member>, mut infos: Vec<Info>) -> Event {
        infos.push(Info::new(NOT_FOR_DEFAULT_HANDLERS, Value::yes()));
        Event {
            code,
            source: self.own_name(),
            sender: None,
            sender_parent: None,
            audience: Audience::Members(to),
            infos: Infos(infos),
        }
    }

    fn send_event(&mut self, event: &Event) -> BTreeSet<ProcId> {
        let recipients = self
            .clients()
            .filter(|(_, client)| self.is_recipient(client, event));
        let recipients: Vec<_> = recipients
            .map(|(id, client)| (id, client.proc, client.format))
            .collect();
        for &(id, _, format) in &recipients {
            self.send(id, event.message(format));
        }
        recipients.into_iter().map(|(_, proc, _)| proc).collect()
    }

    fn is_in_range(&self, proc: ProcId, event: &Event) -> bool {
        match &event.audience {
            Audience::Everyone => true,
            Audience::Node(node) => *node == self.site.node,
            Audience::Members(members) => includes(members, proc),
        }
    }

    fn is_recipient(&self, client: &Client, event: &Event) -> bool {
        let proc = client.proc;
        let is_named = matches!(event.audience, Audience::Members(_));
        // An unrelated job's broadcast must not reach the handler on which Open MPI aborts.
        let parent = self
            .jobs
            .get(&proc.job)
            .and_then(|job| job.layout.parent)
            .map(|parent| parent.job);
        let is_related = event.sender_parent == Some(proc.job)
            || event
                .sender
                .is_some_and(|sender| sender.job == proc.job || Some(sender.job) == parent);
        let by_default = (is_named || is_related)
            && client.interest.contains(&Code::ANY_EVENT)
            && !event.infos.is_set(NOT_FOR_DEFAULT_HANDLERS);
        self.is_in_range(proc, event)
            && event.sender != Some(proc)
            && (by_default || client.interest.contains(&event.code))
    }

    pub(super) fn notify(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let code = Code(request.one()?.int(Int::I32)?);
        let range: u8 = request.one()?.int(Int::U8)?;
        let infos = request.infos()?;
        let external = &mut self.client(caller)?.external;
        // Its first release is for the launcher, under a name that the tool made up.
        if code == Code::DEBUGGER_RELEASE
            && matches!(external, Some(ExternalKind::ParentTool { .. }))
        {
            *external = Some(ExternalKind::Tool);
            let job = self.jobs.get_mut(&caller.proc.job);
            let warning = job.and_then(|job| job.launch_warning.take());
            self.warn_user(caller, warning);
            self.call(caller, Call::ReleaseLaunch, None, Continuation::Acknowledge);
            return Ok(());
        }
        let event = self.event_of(caller, code, range, infos)?;
        if !self.pass_on(caller, event, Continuation::Acknowledge) {
            self.reply_status(caller, Code::SUCCESS);
        }
        Ok(())
    }

    /// An event in the caller's name, which the caller gets too.
    pub(super) fn raise_for(&mut self, caller: Caller, code: Code, range: u8) {
        let infos = Infos(vec![Info::new(NOT_TO_BE_KEPT, Value::yes())]);
        if let Ok(event) = self.event_of(caller, code, range, infos) {
            let sender = None;
            self.pass_on(caller, Event { sender, ..event }, Continuation::Nothing);
        }
    }

    fn event_of(&self, caller: Caller, code: Code, range: u8, infos: Infos) -> Outcome<Event> {
        let audience = match range {
            0 | 4 | 5 => Audience::Everyone,
            2 => Audience::Node(self.site.node),
            3 => Audience::Members(vec![Member::all_of(caller.proc.job)]),
            // libpmix 6 tells its server that it waits for a debugger, but garbles the address.
            6 if code != Code::READY_FOR_DEBUGGER => {
                Audience::Members(self.addressees(caller, &infos)?)
            }
            // For the resource manager, or for the sender alone.
            _ => Audience::Members(Vec::new()),
        };
        let job = self.job(caller.proc.job)?;
        Ok(Event {
            code,
            source: job.name(Some(caller.proc.rank)),
            sender: Some(caller.proc),
            sender_parent: job.layout.parent.map(|parent| parent.job),
            audience,
            infos,
        })
    }

    /// Whether that took a call, whose answer goes to `next`.
    fn pass_on(&mut self, caller: Caller, event: Event, next: Continuation) -> bool {
        let jobs = match &event.audience {
            Audience::Members(members) => jobs_of(members),
            _ => Vec::new(),
        };
        if event.audience == Audience::Everyone || !jobs.is_empty() {
            self.call(caller, Call::Notify { event, jobs }, None, next);
            return true;
        }
        if matches!(event.audience, Audience::Node(_)) {
            self.deliver(&event);
        }
        false
    }

    fn addressees(&self, caller: Caller, infos: &Infos) -> Outcome<Vec<Member>> {
        let names = infos.get("pmix.evrange").and_then(Value::as_names);
        let mut names = names.ok_or(RequestError::Fail(Code::BAD_PARAMETER))?;
        names.retain(|name| name.namespace != self.site.namespace);
        self.members(caller, &names)
    }

    pub(super) fn register_events(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let mut codes = request.list(limits::EVENT_CODES, |code| code.int(Int::I32).map(Code))?;
        if codes.is_empty() {
            codes.push(Code::ANY_EVENT);
        }
        let interest = &mut self.client(caller)?.interest;
        if interest.len() >= limits::EVENT_CODES {
            return Err(Code::OUT_OF_RESOURCE.into());
        }
        interest.extend(&codes);
        self.reply_status(caller, Code::SUCCESS);
        if codes.contains(&Code::DEBUGGER_RELEASE) {
            if self.job(caller.proc.job)?.is_released(caller.proc.rank) {
                let rank = vec![caller.proc.into()];
                self.send_event(&self.own_event(Code::DEBUGGER_RELEASE, rank, Vec::new()));
            } else if self.job(caller.proc.job)?.holds(caller.proc.rank) {
                self.outputs.push_back(Output::Held(caller.proc));
            }
        }
        if codes.contains(&Code::PROCESS_SET_DEFINED) {
            self.send_process_sets(caller)?;
        }
        self.send_cached_events(caller);
        Ok(())
    }

    fn send_cached_events(&mut self, caller: Caller) {
        let mut cached_events = std::mem::take(&mut self.cached_events);
        for cached in &mut cached_events {
            let is_recipient = self
                .client_at(caller.connection)
                .is_some_and(|client| self.is_recipient(client, &cached.event));
            if is_recipient && cached.delivered_to.insert(caller.proc) {
                self.send(caller.connection, cached.event.message(caller.format));
            }
        }
        self.cached_events = cached_events;
    }

    /// The client expects no reply.
    pub(super) fn deregister_events(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let interest = &mut self.client(caller)?.interest;
        while let Ok(code) = request.one().and_then(|code| code.int(Int::I32)) {
            interest.remove(&Code(code));
        }
        Ok(())
    }
}
