//! Direct modex requests that this node has at the head. Equal calls share one.
//!
//! The answer to a request that is under way may be older than a commit that a later caller knows
//! of. So unless the key is one that never changes, later callers share the next request.

use std::collections::BTreeMap;

use pmix_server::{Answer, Call, DirectModex, ModexScope, RequestId};

use super::Node;
use crate::ProcId;
use crate::tree::Report;

#[derive(Default)]
pub struct ModexRequests {
    /// By the id that the head knows, which is that of the first caller.
    open: BTreeMap<RequestId, Shared>,
    by_target: BTreeMap<ProcId, Vec<RequestId>>,
}

struct Shared {
    modex: DirectModex,
    callers: Vec<RequestId>,
    next_callers: Vec<RequestId>,
}

impl ModexRequests {
    fn find(&self, target: ProcId, is_it: impl Fn(&Shared) -> bool) -> Option<RequestId> {
        let mut ids = self.by_target.get(&target)?.iter().copied();
        ids.find(|id| is_it(&self.open[id]))
    }

    fn remove(&mut self, id: RequestId) -> Option<Shared> {
        let shared = self.open.remove(&id)?;
        let ids = self.by_target.get_mut(&shared.modex.target)?;
        ids.retain(|&other| other != id);
        if ids.is_empty() {
            self.by_target.remove(&shared.modex.target);
        }
        Some(shared)
    }
}

impl Node {
    pub(super) fn request_modex(&mut self, caller: RequestId, modex: DirectModex) {
        let requests = &mut self.modex_requests;
        let equal = requests.find(modex.target, |shared| shared.modex == modex);
        match equal.and_then(|id| requests.open.get_mut(&id)) {
            Some(shared) if modex.extent == ModexScope::Node => shared.callers.push(caller),
            Some(shared) => shared.next_callers.push(caller),
            None => self.send_modex_request(modex, vec![caller]),
        }
    }

    fn send_modex_request(&mut self, modex: DirectModex, mut callers: Vec<RequestId>) {
        callers.retain(|id| self.calls.waiting.contains_key(id));
        let Some(&id) = callers.first() else {
            return;
        };
        let (from, call) = (
            self.calls.waiting[&id].from,
            Call::DirectModex(modex.clone()),
        );
        self.out.report(Report::Call(id, from, call));
        let requests = &mut self.modex_requests;
        requests.by_target.entry(modex.target).or_default().push(id);
        let shared = Shared {
            modex,
            callers,
            next_callers: Vec::new(),
        };
        requests.open.insert(id, shared);
    }

    /// The head's answer to any call.
    pub(super) fn answer_callers(&mut self, id: RequestId, answer: Answer) {
        let Some(shared) = self.modex_requests.remove(id) else {
            return self.answer(id, answer);
        };
        for caller in shared.callers {
            self.answer(caller, answer.clone());
        }
        self.send_modex_request(shared.modex, shared.next_callers);
    }

    /// The call has timed out. Its request is cancelled if nobody else waits for the answer.
    pub(super) fn leave_modex_request(&mut self, caller: RequestId, target: ProcId) {
        let waits = |id: &RequestId| *id != caller && self.calls.waiting.contains_key(id);
        let is_left =
            |shared: &Shared| shared.callers.contains(&caller) && !shared.callers.iter().any(waits);
        if let Some(id) = self.modex_requests.find(target, is_left)
            && let Some(shared) = self.modex_requests.remove(id)
        {
            self.out.report(Report::Cancel(id));
            self.send_modex_request(shared.modex, shared.next_callers);
        }
    }
}
