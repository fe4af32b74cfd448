//! Fences, connects and groups. The runtime counts who has entered; this only names the members.

use super::bootstrap::{ADDED, LEADERS};
use super::members::{includes, jobs_of};
use super::{Caller, Code, Continuation, Outcome, View};
use crate::wire::{Info, Infos, Int, Kind, Name, Reader, Writer};
use crate::{Call, Collective, CollectiveKind, JobId, Member, Server, Value};

/// The libpmix releases that changed the group messages without changing the encoding's name.
const LISTS_GROUP_MEMBERS: [u32; 3] = [4, 2, 4];
const FLAGS_CONTEXT_ID: [u32; 3] = [6, 0, 0];

/// A group that waits for its other members.
pub struct Construct {
    name: String,
    members: Vec<Member>,
    /// As the caller listed them.
    names: Vec<Name>,
    /// What the caller tells the others, such as Open MPI's local communicator id.
    pub info: Vec<Info>,
    /// What the caller published as a leader of a bootstrap.
    pub leader_key: Option<String>,
}

impl Server {
    /// A fence, a connect or a disconnect. No names means the caller's job.
    pub(super) fn collective(
        &mut self,
        caller: Caller,
        kind: CollectiveKind,
        request: &mut Reader,
    ) -> Outcome {
        let members = match &request.names()?[..] {
            [] => vec![Member::all_of(caller.proc.job)],
            names => self.members(caller, names)?,
        };
        let next = match kind {
            CollectiveKind::Connect => Continuation::Connect(jobs_of(&members)),
            _ => Continuation::Acknowledge,
        };
        self.enter(
            caller,
            Collective { kind, members },
            &request.infos()?,
            next,
        )
    }

    pub(super) fn reply_connected(&mut self, caller: Caller, jobs: &[JobId]) {
        let others = jobs.iter().filter(|&&job| job != caller.proc.job);
        let described: Vec<_> = others
            .filter_map(|&job| self.packed_job_info(caller, job, View::Foreign))
            .collect();
        self.reply(caller, |reply| {
            reply.each(&described, |reply, job| reply.one().blob(job))
        });
    }

    pub(super) fn construct_group(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let name = request.one()?.string()?;
        let names = request.names()?;
        let directives = request.infos()?;
        let is_bootstrap = [ADDED, LEADERS]
            .iter()
            .any(|key| directives.get(key).is_some());
        if !is_bootstrap && !names.is_empty() {
            self.enter_group(caller, name, names, &directives, None)
        } else if caller.format.version >= FLAGS_CONTEXT_ID {
            self.bootstrap_group(caller, name, names, directives)
        } else {
            // Before libpmix 6, added members make no call of their own.
            Err(Code::NOT_SUPPORTED.into())
        }
    }

    pub(super) fn enter_group(
        &mut self,
        caller: Caller,
        name: String,
        names: Vec<Name>,
        directives: &Infos,
        leader_key: Option<String>,
    ) -> Outcome {
        let members = self.members(caller, &names)?;
        let mut info = directives
            .get("pmix.grp.info")
            .and_then(Value::as_infos)
            .unwrap_or_default();
        info.retain(|info| info.key != "pmix.procid");
        let collective = Collective {
            kind: CollectiveKind::ConstructGroup(name.clone()),
            members: members.clone(),
        };
        let group = Construct {
            name,
            members,
            names,
            info,
            leader_key,
        };
        self.enter(
            caller,
            collective,
            directives,
            Continuation::Construct(group),
        )
    }

    pub(super) fn reply_constructed(&mut self, caller: Caller, group: Construct, context: u64) {
        let own = (!group.info.is_empty()).then_some((caller.proc, group.info));
        for (proc, info) in self.arrived_group_info.drain(..).chain(own) {
            if let Some(job) = self.jobs.get_mut(&proc.job) {
                job.group_info.insert((context, proc.rank), info);
            }
        }
        if let Ok(client) = self.client(caller) {
            client.groups.insert(group.name, group.members);
        }
        let version = caller.format.version;
        self.reply(caller, |reply| {
            if version >= LISTS_GROUP_MEMBERS {
                reply.list(&group.names, Writer::name);
            }
            if version >= FLAGS_CONTEXT_ID {
                reply.one().int(Int::U8, true);
            }
            reply.one().int(Int::Size, context)
        });
    }

    pub(super) fn destruct_group(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let name = request.one()?.string()?;
        if caller.format.version >= LISTS_GROUP_MEMBERS {
            request.names()?;
        }
        let directives = request.infos()?;
        let members = self
            .client(caller)?
            .groups
            .remove(&name)
            .ok_or(Code::NOT_FOUND)?;
        let collective = Collective {
            kind: CollectiveKind::DestructGroup(name),
            members,
        };
        self.enter(caller, collective, &directives, Continuation::Acknowledge)
    }

    fn enter(
        &mut self,
        caller: Caller,
        collective: Collective,
        directives: &Infos,
        continuation: Continuation,
    ) -> Outcome {
        if !includes(&collective.members, caller.proc) {
            return Err(Code::BAD_PARAMETER.into());
        }
        self.mark_committed(caller.proc);
        let collect = directives.is_set("pmix.collect");
        let call = Call::Enter {
            collective,
            collect,
        };
        self.call(caller, call, directives.timeout(), continuation);
        Ok(())
    }
}

/// A member's datum as a get with the group's context id finds it.
pub fn qualified(datum: &Info, context: u64) -> Value {
    let qualifier = Info {
        flags: Info::QUALIFIER,
        ..Info::new(CONTEXT_ID, Value::number(Kind::SIZE, context))
    };
    Value::infos(&[datum.clone(), qualifier])
}

pub const CONTEXT_ID: &str = "pmix.grp.ctxid";
