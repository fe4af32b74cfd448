//! Gathers the samples that a PMIx monitor asks for. The caller's node keeps the deadline.

use std::collections::{BTreeMap, BTreeSet};

use pmix_server::{Answer, NodeSamples, Resource, SampledNodes, Status};

use super::context::Context;
use super::daemons::Daemons;
use super::jobs::Jobs;
use super::pool::Pool;
use crate::NodeId;
use crate::tree::{NodeOrder, Requester};

/// For each call, the nodes that are awaited and what the others have found.
#[derive(Default)]
pub struct Samplings(BTreeMap<Requester, (BTreeSet<NodeId>, Vec<NodeSamples>)>);

/// The nodes that have something to say, or the answer if the call names one that has no daemon.
pub fn sampled_nodes(
    requester: Requester,
    (resource, wanted): (&Resource, SampledNodes),
    jobs: &Jobs,
    pool: &Pool,
    daemons: &Daemons,
) -> Result<BTreeSet<NodeId>, Answer> {
    let is_up = |&node: &NodeId| daemons.is_alive(node) && daemons.pid(node).is_some();
    let up = (0..pool.nodes().len()).filter_map(|host| pool.daemon(host));
    let up = BTreeSet::from_iter(up.filter(is_up));
    let known = |name: String, node: Option<NodeId>| {
        let why = format!("PMIx_Process_monitor is refused: node {name} has no daemon");
        (node.filter(|node| up.contains(node))).ok_or(Answer::Refused(Status::NotFound, why))
    };
    let mut nodes: BTreeSet<_> = match wanted {
        SampledNodes::Own => [requester.node].into(),
        SampledNodes::All => up,
        SampledNodes::Named(names) => {
            let daemon = |name: &str| pool.daemon(pool.index_of(name)?);
            let nodes = names.iter().map(|it| known(format!("{it:?}"), daemon(it)));
            nodes.collect::<Result<_, _>>()?
        }
        SampledNodes::Numbered(ids) => {
            let nodes = ids
                .iter()
                .map(|&id| known(id.to_string(), Some(NodeId(id))));
            nodes.collect::<Result<_, _>>()?
        }
    };
    if let Resource::Processes(members) = resource
        && !members.is_empty()
    {
        nodes = &nodes & &jobs.live_nodes(members);
    }
    Ok(nodes)
}

impl Samplings {
    pub fn open(
        &mut self,
        requester: Requester,
        resource: Resource,
        nodes: BTreeSet<NodeId>,
        cx: &mut Context,
    ) {
        cx.order(nodes.clone(), NodeOrder::Sample(requester, resource));
        self.0.insert(requester, (nodes, Vec::new()));
        self.close_if_complete(requester, cx);
    }

    pub fn answered(&mut self, requester: Requester, samples: NodeSamples, cx: &mut Context) {
        if let Some((awaited, found)) = self.0.get_mut(&requester) {
            awaited.remove(&NodeId(samples.node));
            found.push(samples);
            self.close_if_complete(requester, cx);
        }
    }

    pub fn node_lost(&mut self, node: NodeId, cx: &mut Context) {
        for requester in Vec::from_iter(self.0.keys().copied()) {
            (self.0.entry(requester)).and_modify(|(awaited, _)| _ = awaited.remove(&node));
            self.close_if_complete(requester, cx);
        }
    }

    pub fn cancel(&mut self, requester: Requester) {
        self.0.remove(&requester);
    }

    fn close_if_complete(&mut self, requester: Requester, cx: &mut Context) {
        if self.0[&requester].0.is_empty()
            && let Some((_, mut found)) = self.0.remove(&requester)
        {
            found.sort_by_key(|it| it.node);
            cx.answer(requester, Answer::Samples(found));
        }
    }
}
