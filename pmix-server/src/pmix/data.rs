//! Commits and gets.
//!
//! A reply to a get is any number of blobs, each a process and its keys. The client keeps them all
//! and then looks for the key it wanted.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bytes::Bytes;

use super::collective::{CONTEXT_ID, qualified};
use super::job_info::Detail;
use super::{Caller, Code, Continuation, Outcome, RequestError};
use crate::job::ServerJob;
use crate::modex::{ModexData, Pair, QUALIFIED, holds, is_written_once, merged, stored_size};
use crate::server::Peer;
use crate::wire::{Dialect, Infos, Int, Kind, Name, Reader, Writer};
use crate::{
    Answer, Call, DeviceDistance, DirectModex, Member, ModexScope, Output, ProcId, Rank, Server,
    Status, Value, limits,
};

const LOCAL_SCOPE: u8 = 1;
const REMOTE_SCOPE: u8 = 2;
/// How long a get without a timeout waits for a key that its owner's commits lack, as upstream does.
const LATE_KEY_WAIT: Duration = Duration::from_secs(2);
const DISTANCES: &str = "pmix.dev.dist";
const DEVICE_DISTANCE: Kind = Kind(54);
const BULK_BYTES: usize = 8 << 20;
/// libpmix searches all its keys for each one in a reply. So of a rank with more keys than this, a
/// client is sent only those that it asks for or has not had.
const FEW_KEYS: usize = 32;

/// What a client has been sent of such ranks.
pub type SentValues = BTreeMap<ProcId, HashMap<Bytes, Value>>;

/// A get of committed data.
pub struct Get {
    target: ProcId,
    /// What the client called the target, and will look under.
    name: Name,
    key: Option<Bytes>,
    step: Step,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    AwaitCommit,
    AwaitKey,
    /// The separate request by which libpmix 5 and later renew their copy of a rank's data.
    Refresh,
}

fn blob<'w, 'a, K: AsRef<[u8]> + 'a>(
    reply: &'w mut Writer,
    name: &Name,
    pairs: impl IntoIterator<Item = &'a (K, Value)>,
) -> &'w mut Writer {
    reply
        .one()
        .nested(|blob| blob.one().name(name).pairs(pairs))
}

fn read_name(request: &mut Reader) -> Outcome<Name> {
    let namespace = request.one()?.string()?;
    Ok(Name::new(&namespace, request.one()?.int(Int::U32)?))
}

fn read_pairs(mut buffer: Reader) -> Outcome<Vec<Pair>> {
    let (mut pairs, mut bytes) = (Vec::new(), 0);
    while !buffer.is_empty() {
        // The key is copied so that it does not keep the whole message alive.
        let pair = (
            Bytes::copy_from_slice(&buffer.one()?.text()?),
            buffer.value()?.expanded()?,
        );
        bytes += stored_size(&pair);
        if bytes > limits::COMMITTED_BYTES {
            return Err(Code::OUT_OF_RESOURCE.into());
        }
        pairs.push(pair);
    }
    Ok(pairs)
}

impl Server {
    /// libpmix tells its caller that a refused commit succeeded, so the peers would wait in vain.
    pub(super) fn commit(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let outcome = self.store(caller, request);
        if let Err(RequestError::Fail(Code::OUT_OF_RESOURCE)) = outcome {
            let why = format!(
                "it committed more than {} MiB of data, or a value of more than {} levels",
                limits::COMMITTED_BYTES >> 20,
                limits::NESTING
            );
            self.refuse(caller.proc, why);
        }
        outcome
    }

    fn store(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        self.mark_committed(caller.proc);
        let data = self
            .local_rank(caller.proc)
            .and_then(|rank| rank.committed.as_mut())
            .ok_or(Code::ERROR)?;
        data.count = data.count.saturating_add(u32::from(!request.is_empty()));
        while !request.is_empty() {
            let stored = match request.one()?.int(Int::U8)? {
                LOCAL_SCOPE => &mut data.local,
                REMOTE_SCOPE => &mut data.remote,
                _ => return Err(Code::BAD_PARAMETER.into()),
            };
            let _buffer_type: u8 = request.one()?.int(Int::U8)?;
            let pairs = read_pairs(Reader::new(caller.format.dialect, request.blob()?))?;
            *stored = merged(stored, pairs).ok_or(Code::OUT_OF_RESOURCE)?;
        }
        if !matches!(self.outputs.back(), Some(Output::Committed(proc)) if *proc == caller.proc) {
            self.outputs.push_back(Output::Committed(caller.proc));
        }
        self.reply_status(caller, Code::SUCCESS);
        Ok(())
    }

    pub(super) fn get(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let name = read_name(request)?;
        let directives = request.infos()?;
        let key = if request.is_empty() {
            None
        } else {
            request.one()?.nullable_text()?
        };
        if name.rank >= Name::FIRST_SPECIAL {
            let reply = self.about_job(caller, &name, key.as_deref(), &directives)?;
            self.send(caller.connection, reply);
            return Ok(());
        }
        let target = self.target(caller, &name)?;
        if key.as_deref() == Some(DISTANCES.as_bytes()) {
            return self.ask_for_distances(caller, target, name);
        }
        let get = Get {
            target,
            name,
            key,
            step: Step::AwaitCommit,
        };
        if let Some(reply) = self.about_rank(caller, &get, &directives) {
            self.send(caller.connection, reply);
            return Ok(());
        }
        if let Some(node) = self.job(target.job)?.node_of(target.rank) {
            self.unpack(target.job, Some(node.id));
        }
        let job = self.job(target.job)?;
        let is_current = job.is_local(target.rank)
            || get.key.is_some() && !directives.is_set("pmix.get.refresh");
        let is_reserved = get.key.as_ref().is_some_and(|key| key.starts_with(b"pmix"));
        if is_current && get.is_satisfied(job, caller) {
            self.reply_data(caller, &get);
        } else if is_reserved
            || directives.is_set("pmix.immediate")
            || is_current && get.cannot_arrive(job, caller)
        {
            return Err(Code::NOT_FOUND.into());
        } else {
            self.direct_modex(caller, get, directives.timeout());
        }
        Ok(())
    }

    /// Only a bound rank has any, and only its own node knows them.
    fn ask_for_distances(&mut self, caller: Caller, target: ProcId, name: Name) -> Outcome {
        let binding = self.job(target.job)?.binding(target.rank);
        let binding = binding.filter(|_| caller.format.dialect != Dialect::V3);
        let cpus = Some(binding.ok_or(Code::NOT_FOUND)?.cpus.clone());
        self.call(
            caller,
            Call::Devices { cpus },
            None,
            Continuation::Distances(name),
        );
        Ok(())
    }

    pub(super) fn reply_distances(&mut self, caller: Caller, name: &Name, all: &[DeviceDistance]) {
        if all.is_empty() {
            return self.reply_status(caller, Code::NOT_FOUND);
        }
        let value = Value::array(DEVICE_DISTANCE, all, |writer, device| {
            writer.text(&device.uuid).text(&device.name);
            writer.int(Int::U64, device.kind as u64);
            // The least and the greatest.
            writer
                .int(Int::U16, device.distance)
                .int(Int::U16, device.distance)
        });
        self.reply(caller, |reply| blob(reply, name, [&(DISTANCES, value)]));
    }

    pub(super) fn refresh(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let name = read_name(request)?;
        if name.rank >= Name::FIRST_SPECIAL {
            self.reply_status(caller, Code::SUCCESS);
            return Ok(());
        }
        let get = Get {
            target: self.target(caller, &name)?,
            name,
            key: None,
            step: Step::Refresh,
        };
        if get.target == caller.proc {
            self.reply_status(caller, Code::SUCCESS);
        } else if self.job(get.target.job)?.is_local(get.target.rank) {
            self.reply_data(caller, &get);
        } else {
            self.direct_modex(caller, get, None);
        }
        Ok(())
    }

    fn target(&self, caller: Caller, name: &Name) -> Outcome<ProcId> {
        let members = match self.named(caller, name) {
            Err(RequestError::Fail(_)) => Vec::new(),
            named => named?,
        };
        let [Member { job, rank }] = members[..] else {
            return Err(Code::NOT_FOUND.into());
        };
        let rank = rank.ok_or(Code::NOT_FOUND)?;
        Ok(ProcId { job, rank })
    }

    /// With a timeout it waits for the key, and without one only for the target's first commit.
    fn direct_modex(&mut self, caller: Caller, mut get: Get, timeout: Option<Duration>) {
        let target = get.target;
        if timeout.is_some() {
            get.step = Step::AwaitKey;
        }
        let is_local = |job: &ServerJob| job.is_local(target.rank);
        let extent = match &get.key {
            _ if self.job(target.job).is_ok_and(is_local) => ModexScope::Nothing,
            Some(key) if is_written_once(key) => ModexScope::Node,
            _ => ModexScope::Target,
        };
        let key = get.key.clone().filter(|_| get.step == Step::AwaitKey);
        let call = Call::DirectModex(DirectModex {
            target,
            key,
            extent,
        });
        self.call(caller, call, timeout, Continuation::Get(get));
    }

    /// A get asks at most twice: for the target's first commit, and then for the key.
    pub(super) fn resume_get(&mut self, caller: Caller, get: Get, answer: Answer) {
        match answer {
            Answer::Data(bytes) => {
                if let Some(modex) = ModexData::decode(&bytes) {
                    self.store_modex(modex);
                }
            }
            Answer::Failed(status) if status != Status::MemberGone => {
                return self.reply_status(caller, status.into());
            }
            _ => return self.reply_status(caller, Code::NOT_FOUND),
        }
        match self.job(get.target.job) {
            Ok(job) if get.key.is_none() || get.is_satisfied(job, caller) => {
                self.reply_data(caller, &get)
            }
            Ok(job) if get.step == Step::AwaitCommit && !get.cannot_arrive(job, caller) => {
                self.direct_modex(caller, get, Some(LATE_KEY_WAIT));
            }
            _ => self.reply_status(caller, Code::NOT_FOUND),
        }
    }

    fn reply_data(&mut self, caller: Caller, get: &Get) {
        let bulk_key = self.bulk_key(caller, get);
        let unsent = self.unsent_pairs(caller, get);
        let Ok(job) = self.job(get.target.job) else {
            return self.reply_status(caller, Code::NOT_FOUND);
        };
        let pairs = job.visible(get.target.rank, caller.proc.job);
        let node = job.node_of(get.target.rank);
        let reply = caller.reply(Code::SUCCESS, |reply| {
            if get.step == Step::Refresh {
                return reply.pairs(pairs);
            }
            match &unsent {
                Some(unsent) => blob(reply, &get.name, unsent),
                None => blob(reply, &get.name, pairs),
            };
            // Open MPI names a peer's host in its messages, but never asks for it.
            if let Some(node) =
                node.filter(|node| node.id != self.site.node && !job.lists_everything())
            {
                blob(
                    reply,
                    &get.name,
                    &self.rank_facts(job, node, get.target.rank, Detail::Host),
                );
            }
            let mut bytes = 0;
            let neighbours = bulk_key.zip(node).into_iter().flat_map(|(key, node)| {
                let others = node.ranks.iter().filter(|&rank| {
                    ![get.target, caller.proc].contains(&ProcId { rank, ..get.target })
                });
                others.filter_map(move |rank| latest(job, rank, caller, key))
            });
            let fitting = neighbours.take_while(|(_, pair)| {
                bytes += stored_size(pair);
                bytes <= BULK_BYTES
            });
            reply.each(fitting, |reply, (rank, pair)| {
                blob(reply, &job.name(Some(rank)), [pair])
            })
        });
        self.send(caller.connection, reply);
    }

    /// `None` if the client is to get all the target's pairs.
    fn unsent_pairs(&mut self, caller: Caller, get: &Get) -> Option<Vec<Pair>> {
        let key = get.key.as_ref()?;
        let pairs = (self.jobs.get(&get.target.job)?).visible(get.target.rank, caller.proc.job);
        pairs.clone().nth(FEW_KEYS)?;
        let Peer::Pmix(client) = &mut self.connections.get_mut(&caller.connection)?.peer else {
            return None;
        };
        let sent = client.sent.entry(get.target).or_default();
        let mut unsent = Vec::new();
        for pair in pairs {
            if sent.get(&pair.0) != Some(&pair.1) || holds([pair], key) {
                sent.insert(pair.0.clone(), pair.1.clone());
                unsent.push(pair.clone());
            }
        }
        Some(unsent)
    }

    /// The key, if the client should now get it for every rank on the target's node.
    fn bulk_key<'g>(&mut self, caller: Caller, get: &'g Get) -> Option<&'g Bytes> {
        let key = get.key.as_ref().filter(|key| is_written_once(key))?;
        let node = self.job(get.target.job).ok()?.node_of(get.target.rank)?.id;
        let sent = &mut self.client(caller).ok()?.sent_in_bulk;
        sent.insert((get.target.job, node, Bytes::copy_from_slice(key)))
            .then_some(key)
    }

    /// The reply, if the key is one that the layout or a group supplies.
    fn about_rank(&self, caller: Caller, get: &Get, directives: &Infos) -> Option<Bytes> {
        let (rank, key) = (get.target.rank, get.key.as_ref()?);
        let job = self.jobs.get(&get.target.job)?;
        let facts = if let Some(context) = directives.number(CONTEXT_ID) {
            let info = job.group_info.get(&(context, rank))?;
            vec![(
                QUALIFIED,
                qualified(info.iter().find(|info| info.key == *key)?, context),
            )]
        } else if key.starts_with(b"pmix") {
            let facts = self.rank_facts(job, job.node_of(rank)?, rank, Detail::Everything);
            facts
                .iter()
                .any(|(known, _)| known == key)
                .then_some(facts)?
        } else {
            return None;
        };
        Some(caller.reply(Code::SUCCESS, |reply| blob(reply, &get.name, &facts)))
    }

    /// The reply to a get that names no rank.
    fn about_job(
        &mut self,
        caller: Caller,
        name: &Name,
        key: Option<&[u8]>,
        directives: &Infos,
    ) -> Outcome<Bytes> {
        let id = self.job_named(caller, &name.namespace)?.layout.job;
        let is_first_request = id != caller.proc.job && self.client(caller)?.described.insert(id);
        let key_of_any_rank = key.filter(|_| name.rank != Name::WILDCARD);
        if key_of_any_rank.is_some() {
            self.unpack(id, None);
        }
        let job = self.job(id)?;
        let mut facts = if is_first_request {
            self.job_facts(job)
        } else {
            Vec::new()
        };
        let (host, id) = (
            directives.string("pmix.hname"),
            directives.number("pmix.nodeid"),
        );
        let node = job
            .layout
            .nodes
            .iter()
            .find(|node| Some(&node.name) == host.as_ref() || Some(node.id) == id);
        facts.extend(node.map(|node| job.node_fact(node)));
        if key == Some(b"pmix.nlist") {
            facts.push(job.node_list());
        }
        // The older name of the XML, which is too large to send everybody twice.
        if key == Some(b"pmix.ltopo") && !self.topology.xml.is_empty() {
            facts.push(("pmix.ltopo", Value::text(&self.topology.xml)));
        }
        let owner = key_of_any_rank.and_then(|key| any_owner(job, caller, key));
        if facts.is_empty() && owner.is_none() {
            return Err(Code::NOT_FOUND.into());
        }
        Ok(caller.reply(Code::SUCCESS, |reply| {
            blob(reply, &job.name(None), &facts);
            // libpmix 3 and 4 ask this way also for a fact about one rank of another job.
            if is_first_request {
                let ranks = self.listed_ranks(job, Detail::Everything);
                reply.each(ranks, |reply, (rank, facts)| {
                    blob(reply, &job.name(Some(rank)), &facts)
                });
            }
            reply.each(owner, |reply, (rank, pair)| {
                blob(reply, &job.name(Some(rank)), [pair])
            })
        }))
    }
}

/// Some rank whose value of the key is known on this node.
fn any_owner<'j>(job: &'j ServerJob, caller: Caller, key: &[u8]) -> Option<(Rank, &'j Pair)> {
    let mut ranks = job.ranks.keys().chain(job.remote.keys());
    ranks.find_map(|&rank| latest(job, rank, caller, key))
}

/// The rank's last value of the key that the caller may see.
fn latest<'j>(
    job: &'j ServerJob,
    rank: Rank,
    caller: Caller,
    key: &[u8],
) -> Option<(Rank, &'j Pair)> {
    let mut pairs = job.visible(rank, caller.proc.job);
    Some((rank, pairs.rfind(|pair| pair.0 == key)?))
}

impl Get {
    fn is_satisfied(&self, job: &ServerJob, caller: Caller) -> bool {
        let mut pairs = job.visible(self.target.rank, caller.proc.job);
        match &self.key {
            Some(key) => holds(pairs, key),
            None => pairs.next().is_some(),
        }
    }

    /// Open MPI commits all its addresses together, so one that is missing will not come.
    fn cannot_arrive(&self, job: &ServerJob, caller: Caller) -> bool {
        self.key.as_ref().is_some_and(|key| is_written_once(key))
            && job
                .visible(self.target.rank, caller.proc.job)
                .any(|(key, _)| is_written_once(key))
    }
}
