//! A DVM's queue: backfill, packing, sick hosts, and hosts that come and go.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use rankrun_state_machine::{BatchId, ClientId, HostChange, JobId, JobSpec, Request, Time};

use crate::client::Expected;
use crate::scenario::{config, host, job, shut_down};
use crate::world::{Cluster, HEAD, NodeFault, World};

/// It alone lacks `PARTLY_MISSING`, and it alone fails `PARTLY_FAILING`.
pub const SICK_HOST: &str = "node1";
pub const PARTLY_MISSING: &str = "partly-missing";
pub const PARTLY_FAILING: &str = "partly-failing";

fn dvm(rng: &mut Rng, nodes: u32, cores: u32) -> World {
    let width = rng.u32(1..4);
    dvm_of_width(rng, nodes, cores, width)
}

fn dvm_of_width(rng: &mut Rng, nodes: u32, cores: u32, width: u32) -> World {
    let mut config = config(nodes, width);
    config.persistent = true;
    let cluster = Cluster {
        cores,
        ..Cluster::default()
    };
    let mut world = World::new(rng.fork(), config, cluster);
    ask(&mut world, Request::StartDaemons { trace: false });
    world
}

/// Returns when the head has answered.
fn ask(world: &mut World, request: Request) -> ClientId {
    let id = world.new_client(Expected::Success, 10);
    world.plan(id, Duration::ZERO, Some(request));
    world.run_until("the answer", |world| {
        world.clients[id.0 as usize].is_finished()
    });
    assert_eq!(world.client(id).status, Some(0));
    id
}

fn sleeper(program: &str, size: u32, millis: u64) -> JobSpec {
    job(program, &[format!("sleep={}", millis * 1000)], size)
}

fn submit(world: &mut World, spec: JobSpec, expected: Expected) -> ClientId {
    world.add_client(Duration::ZERO, spec, expected, 0, 10)
}

fn unfinished(world: &World) -> usize {
    world.clients.iter().filter(|it| !it.is_finished()).count()
}

/// Keeps as many jobs with the head as `dvm batch` does.
fn run_batch(
    world: &mut World,
    jobs: Vec<JobSpec>,
    slots: u32,
    expected: Expected,
) -> Vec<ClientId> {
    let mut clients = Vec::new();
    for mut spec in jobs {
        let window = (slots + slots / 8 + 8) as usize;
        world.run_until("there is room", |world| unfinished(world) < window);
        spec.options.queueing.batch.get_or_insert(BatchId(1));
        clients.push(submit(world, spec, expected));
    }
    world.run_until("the batch has ended", |world| unfinished(world) == 0);
    clients
}

fn started(world: &mut World, id: ClientId) -> Time {
    world.client(id).placements.last().unwrap().0
}

#[test]
fn a_large_job_of_a_batch_is_not_starved_by_small_ones() {
    let mut rng = Rng::with_seed(0);
    let mut world = dvm(&mut rng, 2, 4);
    let mut jobs = Vec::from_iter((0..300).map(|_| sleeper("job", 1, rng.u64(100..900))));
    (jobs[20], jobs[21]) = (sleeper("job", 8, 100), sleeper("job", 4, 100));
    let clients = run_batch(&mut world, jobs, 8, Expected::Success);
    let starts = Vec::from_iter(clients.into_iter().map(|id| started(&mut world, id)));
    assert!(starts[30] < starts[20] && starts[20].max(starts[21]) < starts[150]);
}

#[test]
fn a_batch_starts_its_largest_jobs_first_and_starves_no_small_one() {
    let mut world = dvm(&mut Rng::with_seed(0), 1, 2);
    let mut jobs = vec![sleeper("job", 2, 10); 400];
    jobs[5] = sleeper("job", 1, 10);
    let clients = run_batch(&mut world, jobs, 2, Expected::Success);
    let starts = Vec::from_iter(clients.into_iter().map(|id| started(&mut world, id)));
    assert!(starts[20] < starts[5] && starts[5] < starts[300]);
}

#[test]
fn batches_fill_each_others_gaps_unless_one_keeps_its_order() {
    for keeps_order in [false, true] {
        let mut world = dvm(&mut Rng::with_seed(0), 1, 3);
        let mut jobs = Vec::from([2, 2, 1].map(|size| sleeper("job", size, 1000)));
        let second = &mut jobs[1].options.queueing;
        (second.batch, second.keeps_order) = (Some(BatchId(2)), keeps_order);
        let clients = run_batch(&mut world, jobs, 3, Expected::Success);
        let starts = Vec::from_iter(clients.into_iter().map(|id| started(&mut world, id)));
        assert_eq!(starts[2] < starts[1], !keeps_order);
    }
}

#[test]
fn a_batch_of_small_jobs_soon_gets_its_turn_beside_one_of_large_jobs() {
    let mut world = dvm(&mut Rng::with_seed(0), 1, 2);
    let mut jobs = vec![sleeper("job", 2, 10); 100];
    jobs[5] = sleeper("job", 1, 10);
    jobs[5].options.queueing.batch = Some(BatchId(2));
    let clients = run_batch(&mut world, jobs, 2, Expected::Success);
    let starts = Vec::from_iter(clients.into_iter().map(|id| started(&mut world, id)));
    assert!(starts[5] < starts[16]);
}

#[test]
fn the_last_ten_thousand_jobs_are_remembered_and_displace_no_detached_one() {
    let mut world = dvm(&mut Rng::with_seed(0), 1, 1);
    for count in 0..10_003 {
        let mut spec = sleeper("job", 1, 1);
        spec.options.queueing.output_stem = (count == 0).then(|| "detached".into());
        let id = submit(&mut world, spec, Expected::Success);
        world.run_until("it has ended", |world| {
            world.clients[id.0 as usize].is_finished()
        });
    }
    let id = ask(&mut world, Request::History);
    let expected = [1].into_iter().chain(4..=10_003).map(JobId);
    assert_eq!(world.client(id).history, Vec::from_iter(expected));
}

/// Every job uses up nearly all of its time limit, so any delay would show.
#[test]
fn no_job_that_passes_the_first_in_the_queue_delays_it() {
    let mut passed = 0;
    for seed in 0..30 {
        let mut first_start = |later_jobs: usize| {
            let mut rng = Rng::with_seed(seed);
            let mut world = dvm(&mut rng, 3, 4);
            let mut timed = |world: &mut World, size| {
                let millis = rng.u64(1..20) * 1000;
                let mut spec = sleeper("job", size, millis);
                spec.options.timeout = Some(Duration::from_millis(millis + 100));
                submit(world, spec, Expected::Success)
            };
            [1, 3, 2]
                .into_iter()
                .for_each(|size| _ = timed(&mut world, size));
            let first = timed(&mut world, 7 + seed as u32 % 6);
            let later =
                Vec::from_iter((0..later_jobs).map(|at| timed(&mut world, 1 + at as u32 % 3)));
            world.run_until("all have ended", |world| unfinished(world) == 0);
            let start = started(&mut world, first);
            passed += later
                .into_iter()
                .filter(|&id| started(&mut world, id) < start)
                .count();
            start
        };
        let (alone, with_others) = (first_start(0), first_start(12));
        assert!(
            with_others.since(alone) < Duration::from_millis(200),
            "seed {seed}"
        );
    }
    assert!(passed > 30, "only {passed} jobs passed");
}

#[test]
fn a_sick_host_fails_few_jobs_of_a_batch_however_long_the_others_take() {
    for (program, millis, most) in [
        (PARTLY_MISSING, 500, 0),
        (PARTLY_FAILING, 50, 16),
        (PARTLY_FAILING, 30_000, 20),
    ] {
        let mut world = dvm(&mut Rng::with_seed(0), 3, 4);
        let jobs = vec![sleeper(program, 1, millis); 200];
        run_batch(&mut world, jobs, 12, Expected::Anything);
        let failed = world
            .clients
            .iter()
            .filter(|it| it.status != Some(0))
            .count();
        assert!(failed <= most, "{failed} jobs of {program} failed");
        assert_eq!(world.counts["host set aside"], 1);
    }
}

#[test]
fn no_host_is_set_aside_for_a_program_that_fails_everywhere() {
    for spec in [job("missing", &[], 1), job("job", &["exit=1".into()], 1)] {
        let mut world = dvm(&mut Rng::with_seed(0), 3, 16);
        let began = world.now;
        run_batch(&mut world, vec![spec; 200], 48, Expected::Anything);
        assert!(world.now.since(began) < Duration::from_secs(1));
        let all = submit(&mut world, job("job", &[], 48), Expected::Success);
        world.run_until("it has run", |world| unfinished(world) == 0);
        assert!(world.client(all).is_mapped() && !world.counts.contains_key("host set aside"));
    }
}

fn add_jobs(world: &mut World, rng: &mut Rng, cores: u32, most: u32) {
    for _ in 0..rng.u32(..6) {
        let mut spec = match rng.u8(..3) {
            0 => sleeper(PARTLY_MISSING, rng.u32(1..=cores), rng.u64(..2000)),
            _ => sleeper("job", rng.u32(1..=most), rng.u64(..2000)),
        };
        let last = world
            .owners
            .keys()
            .last()
            .filter(|&&it| it != JobId::DAEMONS);
        spec.options
            .queueing
            .after
            .extend(last.filter(|_| rng.u8(..4) == 0));
        spec.options.queueing.batch = rng.bool().then(|| BatchId(rng.u64(1..3)));
        spec.options.timeout = rng.bool().then_some(Duration::from_secs(rng.u64(3..9)));
        let after = spec
            .options
            .queueing
            .after
            .first()
            .map(|it| world.owners[it]);
        let id = submit(world, spec, Expected::Success);
        world.client(id).after = after;
    }
}

#[test]
fn jobs_succeed_while_hosts_are_drained_removed_and_added() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let (nodes, cores) = (rng.u32(3..7), rng.u32(1..4));
        let mut world = dvm(&mut rng, nodes, cores);
        for _ in 0..rng.u32(1..6) {
            let name = format!("node{}", rng.u32(1..=nodes));
            let change = |change| Request::ChangeHosts(change, vec![name.clone()]);
            let (close, reopen) = match rng.bool() {
                true => (change(HostChange::Drain), change(HostChange::Resume)),
                false => (
                    change(HostChange::Remove),
                    Request::AddHosts(vec![host(name.clone())]),
                ),
            };
            add_jobs(&mut world, &mut rng, cores, (nodes - 1) * cores);
            ask(&mut world, close);
            let closed = world.now;
            add_jobs(&mut world, &mut rng, cores, (nodes - 1) * cores);
            let pause = submit(
                &mut world,
                sleeper("job", 1, rng.u64(..3000)),
                Expected::Success,
            );
            world.run_until("a while", |world| {
                world.clients[pause.0 as usize].is_finished()
            });
            let mut placements = world.clients.iter().flat_map(|it| &it.placements);
            assert!(
                !placements.any(|(at, hosts)| *at > closed && hosts.contains(&name)),
                "seed {seed}"
            );
            ask(&mut world, reopen);
        }
        world.run_until("all have ended", |world| unfinished(world) == 0);
        assert!(
            world.clients.iter().all(|it| it.status == Some(0)),
            "seed {seed}"
        );
        let alive = world.daemons.iter().filter(|it| !it.gone).count();
        assert_eq!(alive as u32, nodes + 1, "seed {seed}");
        shut_down(&mut world);
    }
}

/// The most children that a daemon has, and the most links between one and the head.
fn width_and_depth(world: &World) -> (usize, usize) {
    let (mut seen, mut level) = (BTreeSet::from([HEAD]), vec![HEAD]);
    let (mut width, mut depth) = (0, 0);
    loop {
        let children = level.iter().map(|&it| {
            let peers = world.daemons[it].peers.values().copied();
            Vec::from_iter(peers.filter(|&it| !world.daemons[it].gone && seen.insert(it)))
        });
        level = Vec::from_iter(children.inspect(|it| width = width.max(it.len())).flatten());
        if level.is_empty() {
            return (width, depth);
        }
        depth += 1;
    }
}

#[test]
fn the_tree_keeps_its_shape_while_every_host_is_replaced_many_times() {
    const NODES: u32 = 30;
    for seed in 0..4 {
        let mut rng = Rng::with_seed(seed);
        let mut world = dvm_of_width(&mut rng, NODES, 1, 3);
        for round in 0..150 {
            // The oldest go first, or any.
            let first = [2 * round, rng.u32(..NODES)][seed as usize % 2];
            let names = [first, first + 1].map(|it| format!("node{}", it % NODES + 1));
            submit(&mut world, sleeper("job", 20, 1), Expected::Success);
            ask(
                &mut world,
                Request::ChangeHosts(HostChange::Remove, names.to_vec()),
            );
            ask(&mut world, Request::AddHosts(names.map(host).to_vec()));
            let (width, depth) = width_and_depth(&world);
            assert!(
                width <= 3 && depth <= 4,
                "seed {seed}: {width} wide, {depth} deep"
            );
        }
        shut_down(&mut world);
    }
}

#[test]
fn a_daemon_that_crashes_while_others_are_moved_takes_no_other_with_it() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut world = dvm_of_width(&mut rng, 10, 1, 2);
        let crash = world.now + Duration::from_micros(rng.u64(..6000));
        world.inject_at(crash, rng.u32(2..=10), NodeFault::Crash);
        ask(
            &mut world,
            Request::ChangeHosts(HostChange::Remove, vec!["node1".into()]),
        );

        let later = world.now + Duration::from_secs(20);
        world.run_until("a while", |world| world.now > later);
        let alive = world.daemons.iter().filter(|it| !it.gone).count();
        assert_eq!((alive, width_and_depth(&world).0), (9, 2), "seed {seed}");
        submit(&mut world, sleeper("job", 8, 1), Expected::Success);
        world.run_until("it has run", |world| unfinished(world) == 0);
        shut_down(&mut world);
    }
}
