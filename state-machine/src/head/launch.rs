//! The steps that launch a job: wait for its daemons, book its slots, send the launch order.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use placement::{Host, Map, Share};
use pmix_server::NodeLayout;

use super::context::{Context, JobTimer};
use super::daemons::Daemons;
use super::jobs::{DaemonWait, Job, Jobs, Origin, State};
use super::pool::Pool;
use crate::tree::{Launch, NodeOrder};
use crate::{Cause, Hardware, InputKind, JobId, JobStep, NodeId, Notice, Rank, Warning};

const FIRST_PROGRESS: Duration = Duration::from_secs(1);
const NEXT_PROGRESS: Duration = Duration::from_millis(200);
const SLOW_DAEMON: Duration = Duration::from_secs(5);

type Shares = Vec<(NodeId, Arc<Share>)>;

pub fn submit(
    job: &mut Job,
    pool: &mut Pool,
    daemons: &mut Daemons,
    cx: &mut Context,
) -> Result<(), Cause> {
    job.log(JobStep::Submitted, cx);
    job.start_time_limit(cx);
    for host in &job.spec.add_hosts {
        pool.add(host.clone());
    }
    if job.attachment().is_some() {
        await_daemons(job, &[], pool, daemons, cx);
        return Ok(());
    }
    let requests = job.requests();
    let wanted = pool.wanted(&requests);
    let mut hosts = wanted.map_err(|error| Cause::Refused(error.to_string()))?;
    if cx.config.own_daemon.is_some() && pool.may_fit_here(&requests, &hosts) {
        // The mapping will tell which daemons it needs, and whether that is an srun at all.
        hosts.clear();
    }
    await_daemons(job, &hosts, pool, daemons, cx);
    Ok(())
}

fn await_daemons(
    job: &mut Job,
    hosts: &[usize],
    pool: &mut Pool,
    daemons: &mut Daemons,
    cx: &mut Context,
) {
    let needed = daemons.start_on(hosts, pool, cx);
    let awaited = needed.iter().copied().chain([NodeId::HEAD]);
    let missing: BTreeSet<_> = awaited
        .filter(|&node| daemons.pid(node).is_none())
        .collect();
    let total = missing.iter().filter(|&&node| node != NodeId::HEAD).count();
    if total > 0 {
        cx.timers
            .set(job.timer(JobTimer::Progress), cx.now + FIRST_PROGRESS);
        cx.timers
            .set(job.timer(JobTimer::SlowDaemons), cx.now + SLOW_DAEMON);
    }
    job.await_daemons(
        DaemonWait {
            needed,
            missing,
            total,
        },
        cx,
    );
}

pub fn show_progress(job: &Job, cx: &mut Context) {
    if let State::AwaitingDaemons(wait) = job.state() {
        let (reported, total) = (wait.total.saturating_sub(wait.missing.len()), wait.total);
        cx.notify(job.client, Notice::Launching { reported, total });
        cx.timers
            .set(job.timer(JobTimer::Progress), cx.now + NEXT_PROGRESS);
    }
}

pub fn name_slow_daemons(job: &Job, daemons: &Daemons, cx: &mut Context) {
    if let State::AwaitingDaemons(wait) = job.state() {
        // Those that only wait for a slow ancestor are not the cause.
        let slow = wait.missing.iter().filter(|&&node| daemons.is_due(node));
        let (hosts, waited) = (slow.map(|&node| daemons.host(node)).collect(), SLOW_DAEMON);
        cx.warn(job.client, Warning::SlowDaemons { hosts, waited });
    }
}

/// Books the map's slots. `None` if the job has to wait for more daemons first.
pub fn place(
    job: &mut Job,
    map: Map,
    pool: &mut Pool,
    daemons: &mut Daemons,
    cx: &mut Context,
) -> Option<Shares> {
    let hosts: Vec<_> = map.shares.iter().map(|&(host, _)| host).collect();
    let reported = |&host: &usize| pool.daemon(host).filter(|&it| daemons.pid(it).is_some());
    let Some(ids) = hosts.iter().map(reported).collect::<Option<Vec<_>>>() else {
        // Other jobs took the hosts that would have done, or hosts were added meanwhile.
        await_daemons(job, &hosts, pool, daemons, cx);
        return None;
    };
    let debuggers = ranks_of_debuggers(job, &map.sizes);
    let (mut shares, mut nodes, mut hosts) = (Shares::new(), Vec::new(), Vec::new());
    for (node, (host, share)) in ids.into_iter().zip(map.shares) {
        let share = Arc::new(share);
        let mut booked = share.clone();
        for ranks in &debuggers {
            Arc::make_mut(&mut booked)
                .ranks
                .retain(|it| !ranks.contains(&it.rank));
        }
        nodes.push(NodeLayout {
            id: node.0,
            name: daemons.host(node),
            ranks: share.ranks.iter().map(|placed| Rank(placed.rank)).collect(),
            first_node_rank: pool.take(host, job.id, booked, share.ranks.len()),
        });
        let known = &pool.nodes()[host];
        hosts.push(Host {
            slots: Some(known.slots()),
            ..known.host.clone()
        });
        shares.push((node, share));
    }
    let layout = job.layout(
        cx.config.run.namespace(job.id),
        &map.sizes,
        map.universe,
        nodes,
    );
    let size = layout.size();
    job.mapped(layout, cx.now);
    job.log(JobStep::Mapping, cx);
    if let Some(short) = map.too_few_cpus {
        cx.warn(job.client, Warning::TooFewCpus(short));
    }
    cx.notify(
        job.client,
        Notice::Mapped {
            job: job.id,
            size,
            hosts,
        },
    );
    cx.await_clock();
    Some(shares)
}

/// They take no slots.
fn ranks_of_debuggers(job: &Job, sizes: &[u32]) -> Vec<Range<u32>> {
    let ranges = sizes.iter().scan(0, |next, size| {
        let first = std::mem::replace(next, *next + size);
        Some(first..*next)
    });
    let debuggers = ranges.enumerate().filter(|&(app, _)| job.is_debugger(app));
    debuggers.map(|(_, ranks)| ranks).collect()
}

pub fn send(
    id: JobId,
    shares: Shares,
    muted: bool,
    jobs: &mut Jobs,
    daemons: &Daemons,
    cx: &mut Context,
) {
    let nodes: Vec<_> = shares.iter().map(|&(node, _)| node).collect();
    // The namespace of a tool or singleton does not follow from its id, as the others do.
    if let Some(parent) = jobs.get(id).and_then(Job::parent)
        && let Some(parent) = jobs.get_mut(parent.job).filter(|it| it.is_external())
        && let Some(layout) = parent.ranks.share_layout(&nodes)
    {
        cx.order(nodes.clone(), NodeOrder::LearnJob(layout));
    }
    let Some(job) = jobs.get_mut(id) else {
        return;
    };
    let Some(layout) = job.ranks.layout().cloned() else {
        return;
    };
    let hardware = hardware_of_family(job, daemons, cx);
    job.log(JobStep::Mapped, cx);
    for (node, share) in shares {
        cx.order([node], NodeOrder::Assign(id, share));
    }
    let launch = Launch {
        spec: job.spec.clone(),
        first_address: layout
            .nodes
            .first()
            .and_then(|first| daemons.address(NodeId(first.id))),
        layout,
        window: job.output_window(),
        muted,
        hardware,
        changed: match cx.config.in_allocation && nodes != [NodeId::HEAD] {
            true => job.spec.environment.changed_from(&cx.config.environment),
            false => Vec::new(),
        },
    };
    cx.order(job.ranks.open_nodes(), NodeOrder::Launch(Arc::new(launch)));
    job.log(JobStep::LaunchSent, cx);
    job.grant_input(InputKind::Staging, cx);
    if let Origin::Spawned(spawner) = &mut job.origin
        && let Some(feed) = spawner.preloaded.take()
    {
        job.queue_input(InputKind::Staging, feed, None, cx);
        job.queue_input(InputKind::Staging, bytes::Bytes::new(), None, cx);
    }
}

/// The hardware that the job has to reckon with. Nodes skip the probes for the rest.
///
/// The first job of a family settles it, since jobs that talk must agree on their transport.
/// Every host that has reported counts, because a spawned job may go to any of them.
fn hardware_of_family(job: &mut Job, daemons: &Daemons, cx: &mut Context) -> Option<Hardware> {
    if !job.spec.options.skip_probes {
        job.remark("probes: none skipped, as asked".into(), cx);
        return None;
    }
    if job.hardware.is_none() {
        job.hardware = daemons.hardware().map(|(_, it)| it).reduce(Hardware::union);
        type Test = fn(Hardware) -> bool;
        let kinds: [(_, Test); 3] = [
            ("a fabric adapter", |hardware| hardware.fabric),
            ("a GPU", |hardware| hardware.gpu),
            ("AMD or Intel graphics", |it| {
                it.amd_graphics || it.intel_graphics
            }),
        ];
        for (kind, is_in) in kinds {
            if let Some((host, _)) = daemons.hardware().find(|&(_, it)| is_in(it)) {
                job.remark(format!("probes: {host} has or may have {kind}"), cx);
            }
        }
    }
    job.hardware
}
