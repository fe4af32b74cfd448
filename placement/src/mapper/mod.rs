//! Places a job. For each program in turn: select its hosts, distribute its ranks to them, bind the ranks
//! on each host, and number them.

mod cpus;
mod distribute;
mod gpus;
mod limits;
mod program;
mod ranking;
mod rebind;
mod rules;
mod target;
mod wanted;

pub use wanted::wanted;

use std::collections::BTreeSet;

use crate::hosts::{HostIndex, Selected};
use crate::{CpuSet, Map, MapError, Node, Object, Pinning, Placed, Request, Share};
use distribute::{Bookmark, Distributor};
use program::{Program, least_size, programs};
use rebind::Part;
use rules::Rules;

/// Places the programs of one job on `nodes`, beside the jobs that already run there.
pub fn map(requests: &[Request], nodes: &[Node]) -> Result<Map, MapError> {
    match map_with_masks(requests, nodes) {
        // Oversubscribed ranks share cpus only if they cannot all have their own.
        Err(error @ MapError::Cpus { .. }) if may_oversubscribe(requests) => {
            let mut requests = requests.to_vec();
            (requests.iter_mut()).for_each(|request| request.policy.reuses_cpus = true);
            map_with_masks(&requests, nodes)
                .map_err(|again| if again.is_busy() { again } else { error })
        }
        outcome => outcome,
    }
}

/// The job stays inside each daemon's affinity mask if it fits there, or asks to oversubscribe.
/// Otherwise the mask is only where the launcher happened to be bound, as in `srun --pty bash`.
fn map_with_masks(requests: &[Request], nodes: &[Node]) -> Result<Map, MapError> {
    let inside = map_on(requests, nodes);
    let is_masked = |node: &Node| node.topology.unmasked().is_some();
    let fits = match &inside {
        Ok(map) => {
            let is_crowded =
                |(node, share): &(usize, Share)| share.oversubscribed && is_masked(&nodes[*node]);
            may_oversubscribe(requests) || !map.shares.iter().any(is_crowded)
        }
        Err(error) => error.is_busy(),
    };
    if fits || !nodes.iter().any(is_masked) {
        return inside;
    }
    let unmasked = nodes.iter().map(|node| Node {
        topology: node.topology.unmasked().unwrap_or(&node.topology).clone(),
        ..node.clone()
    });
    let mut map = map_on(requests, &Vec::from_iter(unmasked))?;
    for (node, share) in &mut map.shares {
        share.unmasked = is_masked(&nodes[*node]);
    }
    Ok(map)
}

fn may_oversubscribe(requests: &[Request]) -> bool {
    (requests.iter()).all(|request| request.policy.oversubscribe == Some(true))
}

fn map_on(requests: &[Request], nodes: &[Node]) -> Result<Map, MapError> {
    let attempt = |others| Mapper::new(nodes, others).place(requests);
    let error = match attempt(OtherJobs::Respected) {
        Err(error) if nodes.iter().any(|node| node.used.slots() > 0) => error,
        outcome => return outcome,
    };
    if may_oversubscribe(requests) {
        let sharing = |most_on_gpu| attempt(OtherJobs::OnlySlots { most_on_gpu }).ok();
        if let Some(map) = gpu_loads(requests, nodes).into_iter().find_map(sharing) {
            return Ok(map);
        }
    }
    attempt(OtherJobs::Gone)?;
    Err(MapError::Busy(Box::new(error)))
}

/// Each number of ranks that some GPU has, in rising order. A job takes no GPU with more than it must.
fn gpu_loads(requests: &[Request], nodes: &[Node]) -> BTreeSet<u32> {
    let mut loads = BTreeSet::from([0]);
    if requests.iter().any(|it| it.policy.gpus_per_rank > 0) {
        for node in nodes {
            let gpus = 0..node.topology.gpus().len() as u16;
            loads.extend(gpus.map(|gpu| node.used.ranks_on_gpu(gpu)));
        }
    }
    loads
}

/// How much of what other jobs hold counts.
#[derive(Clone, Copy, PartialEq)]
enum OtherJobs {
    Respected,
    /// Their cores may be shared, and the GPUs on which they have at most so many ranks.
    OnlySlots {
        most_on_gpu: u32,
    },
    Gone,
}

impl OtherJobs {
    fn slots(self, node: &Node) -> u32 {
        if self == Self::Gone {
            0
        } else {
            node.used.slots()
        }
    }
}

/// What the job has on one node so far.
#[derive(Clone, Default)]
struct NodeUsage<'a> {
    ranks: Vec<Placed>,
    /// Which of them each program has.
    parts: Vec<Part<'a>>,
    /// The hostfile's `binding=` for this node.
    pinning: Option<&'a Pinning>,
    /// The cpus that are used up.
    taken: CpuSet,
    gpus: Vec<u16>,
    /// The node's slots, once some program could use it.
    slots: Option<u32>,
    /// Some ranks found no cpus to be bound to.
    is_crowded: bool,
    /// Some ranks must keep their very cpus.
    is_fixed: bool,
    /// Some ranks must stay bound.
    is_required: bool,
    counts_hwthreads: bool,
}

struct Mapper<'a> {
    nodes: &'a [Node],
    host_index: HostIndex<'a>,
    others: OtherJobs,
    /// One for each node.
    usages: Vec<NodeUsage<'a>>,
    /// The nodes that have ranks, in the order of their first.
    order: Vec<usize>,
    /// The ranks placed so far.
    size: u32,
}

impl<'a> Mapper<'a> {
    fn new(nodes: &'a [Node], others: OtherJobs) -> Self {
        Self {
            nodes,
            host_index: HostIndex::new(nodes.iter().map(|node| node.host.name.as_str())),
            others,
            usages: vec![NodeUsage::default(); nodes.len()],
            order: Vec::new(),
            size: 0,
        }
    }

    fn place(mut self, requests: &'a [Request]) -> Result<Map, MapError> {
        let mut later = least_size(requests)?;
        let mut sizes = Vec::with_capacity(requests.len());
        let mut selected = Selected::default();
        let mut bookmark = Bookmark::default();
        let mut previous: Option<Program> = None;
        for program in programs(requests) {
            let rules = Rules::new(program.policy, program.hosts)?;
            if previous.is_none_or(|previous| !previous.has_same_hosts(program)) {
                let earlier = std::mem::replace(&mut selected, self.select(program, &rules)?);
                bookmark = if earlier.has_same_order(&selected) {
                    Bookmark {
                        pass: 0,
                        ..bookmark
                    }
                } else {
                    Bookmark::default()
                };
            }
            match previous.map(|previous| previous.policy) {
                Some(policy) if policy.mapping != program.policy.mapping => {
                    bookmark = Bookmark::default()
                }
                Some(policy) if policy != program.policy => bookmark.pass = 0,
                _ => {}
            }
            later -= program.count.unwrap_or(1);
            sizes.push(self.place_program(
                program.count,
                &rules,
                &selected,
                &mut bookmark,
                later,
            )?);
            previous = Some(program);
        }
        self.finish(sizes)
    }

    fn select(&mut self, program: Program<'a>, rules: &Rules) -> Result<Selected, MapError> {
        let is_lost = |node: usize| self.nodes[node].host.max_slots == Some(0);
        let is_barred =
            |node: usize| is_lost(node) || (program.policy.no_local && self.nodes[node].is_local);
        let is_empty = |node: usize| {
            !is_barred(node)
                && self.others.slots(&self.nodes[node]) == 0
                && self.usages[node].ranks.is_empty()
        };
        let mut selected = self.host_index.select(program.hosts, &is_empty)?;
        selected.retain(|node| !is_barred(node));
        if selected.targets.is_empty() {
            return Err(MapError::NoHosts);
        }
        for target in &selected.targets {
            self.usages[target.node].slots =
                Some(self.nodes[target.node].slots_or(rules.default_slots));
        }
        for (which, pinning) in program.hosts.pinnings() {
            if let Ok(node) = self.host_index.find(which) {
                self.usages[node].pinning = Some(pinning);
            }
        }
        Ok(selected)
    }

    /// Returns the program's size. `later` is the least number of ranks that the programs after it have.
    fn place_program(
        &mut self,
        count: Option<u32>,
        rules: &Rules<'a>,
        selected: &Selected,
        bookmark: &mut Bookmark,
        later: u32,
    ) -> Result<u32, MapError> {
        let mut distributor = Distributor::new(self, rules, selected, *bookmark);
        let count = distributor.distribute(count)?;
        *bookmark = distributor.bookmark;
        let Distributor {
            mut hosts,
            distributed,
            ..
        } = distributor;

        let small_job = self.size + count + later <= 2;
        let mut assignments = Vec::with_capacity(hosts.len());
        for host in &mut hosts {
            let usage = &mut self.usages[host.index];
            if host.ranks == 0 {
                assignments.push(Vec::new());
                continue;
            }
            usage.slots = Some(host.node.slots_or(rules.default_slots));
            usage.is_fixed |= !rules.is_movable();
            usage.is_required |= rules.must_bind() || !host.pinned.is_empty();
            usage.counts_hwthreads |= rules.unit == Object::HwThread;
            usage.ranks.reserve(host.ranks as usize);
            let first = usage.ranks.len();
            let ranks = first..first + host.ranks as usize;
            usage.parts.push(Part::new(ranks, rules, usage.pinning));
            assignments.push(host.bind(rules, small_job, usage)?);
        }
        for (host, index) in ranking::order(rules.ranking, &assignments, &distributed) {
            let node = hosts[host as usize].index;
            let assignment = std::mem::take(&mut assignments[host as usize][index as usize]);
            let ranks = &mut self.usages[node].ranks;
            if ranks.is_empty() {
                self.order.push(node);
            }
            ranks.push(Placed {
                rank: self.size,
                cpus: assignment.cpus,
                gpus: assignment.gpus,
            });
            self.size += 1;
        }
        Ok(count)
    }

    fn finish(mut self, sizes: Vec<u32>) -> Result<Map, MapError> {
        let slots = self.usages.iter().filter_map(|usage| usage.slots);
        let mut map = Map {
            sizes,
            universe: slots.fold(0, u32::saturating_add),
            shares: Vec::with_capacity(self.order.len()),
            too_few_cpus: None,
        };
        for &index in &self.order {
            let (node, usage) = (&self.nodes[index], &mut self.usages[index]);
            let share = usage.finish(node, self.others)?;
            let asked = usage.parts.iter().filter(|part| part.is_asked);
            let mut short = asked.filter_map(|it| it.too_few_cpus(&node.topology, &share.ranks));
            map.too_few_cpus = map.too_few_cpus.or_else(|| short.next());
            map.shares.push((index, share));
        }
        Ok(map)
    }
}

impl NodeUsage<'_> {
    fn finish(&mut self, node: &Node, others: OtherJobs) -> Result<Share, MapError> {
        let mut ranks = std::mem::take(&mut self.ranks);
        // Ranks that stayed bound would be stuck with whichever unbound ones land on their cores.
        if self.is_crowded && !self.is_required {
            ranks.iter_mut().for_each(|rank| rank.cpus = None);
        }
        let held = match others {
            OtherJobs::Respected => node.used.cpus(),
            OtherJobs::OnlySlots { .. } | OtherJobs::Gone => CpuSet::default(),
        };
        rebind::pin(node, &held, &self.parts, &mut ranks)?;
        let is_widened =
            rebind::make_room_for_threads(&node.topology, &held, &self.parts, &mut ranks);
        let unit = if self.counts_hwthreads {
            Object::HwThread
        } else {
            Object::Core
        };
        let cpus = node.topology.objects(unit).len().max(1) as u32;
        let mut pinnings = self.parts.iter().map(|part| part.pinning);
        Ok(Share {
            movable: !(self.is_fixed || self.is_crowded || is_widened)
                && pinnings.clone().all(|pinning| pinning.is_none())
                && ranks.iter().all(|rank| rank.cpus.is_some()),
            shares_cpus: pinnings.all(|pinning| pinning.is_some_and(Pinning::is_default)),
            oversubscribed: ranks.len() as u32 + node.used.slots()
                > cpus.min(self.slots.unwrap_or(0)),
            unmasked: false,
            ranks,
        })
    }
}
