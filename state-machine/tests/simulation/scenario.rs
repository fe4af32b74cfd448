//! Makes a world from a seed: its hosts, its clients' jobs, and the faults of its nodes.

use std::time::Duration;

use fastrand::Rng;
use placement::{Host, HostSelection, LocalNames};
use rankrun_state_machine::{
    AppSpec, ClientId, Event, HeadConfig, JobOptions, JobSpec, LaunchMode, OnFailure, OnHang,
    Request, Run, Signal, Time,
};

use crate::client::Expected;
use crate::world::{Cluster, HEAD, NodeFault, World};

pub const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
/// The names of hosts that jobs add to the run begin with this.
pub const ADDED_HOST: &str = "added";

pub fn host(name: String) -> Host {
    Host {
        name,
        ..Host::default()
    }
}

pub fn config(workers: u32, width: u32) -> HeadConfig {
    HeadConfig {
        run: Run {
            name: "simulation".into(),
            nonce: 1,
            width,
            node_timeout: GIVE_UP_AFTER,
            piece_size: Run::PIECE_SIZE,
        },
        hosts: (1..=workers)
            .map(|index| host(format!("node{index}")))
            .collect(),
        local: LocalNames::new("head".into(), || &[]),
        launch_mode: LaunchMode::Tree,
        launch_deadline: Duration::from_secs(60),
        relay_daemon_logs: false,
        persistent: false,
        in_allocation: false,
        own_daemon: None,
        environment: Default::default(),
    }
}

pub fn job(program: &str, script: &[String], size: u32) -> JobSpec {
    let words = [program]
        .into_iter()
        .chain(script.iter().map(String::as_str));
    let mut app = AppSpec {
        argv: words.map(Into::into).collect(),
        ..AppSpec::default()
    };
    app.placement.count = Some(size);
    JobSpec {
        apps: vec![app],
        ..JobSpec::default()
    }
}

pub fn shut_down(world: &mut World) {
    world.stop_injecting();
    world.feed(HEAD, Event::Client(ClientId(u64::MAX), Request::Shutdown));
    // Most daemons go after the first, so looking from the back finds a survivor soonest.
    world.run_until("every daemon has gone", |world| {
        world.daemons.iter().rev().all(|daemon| daemon.gone)
    });
}

pub fn run(seed: u64) -> World {
    let mut rng = Rng::with_seed(seed);
    let (workers, cores) = (rng.u32(1..14), rng.u32(1..5));
    let mut config = config(workers, rng.u32(1..5));
    config.persistent = rng.bool();
    config.run.piece_size = [1, 100, Run::PIECE_SIZE][rng.usize(..3)];
    config.launch_mode = if rng.u8(..4) == 0 {
        LaunchMode::Head
    } else {
        LaunchMode::Tree
    };
    if rng.bool() {
        config.hosts.insert(0, host("head".into()));
    }
    config.in_allocation = !config.persistent && rng.u8(..4) == 0;
    let (slots, clients) = (
        config.hosts.len() as u32 * cores,
        if config.persistent { rng.u32(1..7) } else { 1 },
    );
    let has_tools = config.persistent && rng.bool();
    let cluster = Cluster {
        cores,
        has_scheduler: config.in_allocation,
        jitter: [0, 1, 20][rng.usize(..3)],
        bad_starts: if rng.u8(..10) == 0 { 6 } else { 0 },
        workers_cannot_log_in: rng.u8(..8) == 0,
        workers_cannot_dial: rng.u8(..12) == 0,
        workers_cannot_relay: rng.u8(..8) == 0,
        relay_breaks: if rng.u8(..4) == 0 { 10 } else { 0 },
    };
    let mut world = World::new(rng.fork(), config, cluster);
    let mut faults = rng.u32(..4);
    if world.cluster.has_scheduler {
        add_signalled_client(&mut world, &mut rng, slots);
        faults *= rng.u32(..2);
    } else {
        (0..clients).for_each(|_| add_client(&mut world, &mut rng, slots));
    }
    if has_tools {
        (0..rng.u32(1..3)).for_each(|_| add_tool(&mut world, &mut rng, slots));
    }
    for _ in 0..faults {
        let fault = match rng.u8(..6) {
            0 | 1 => NodeFault::Crash,
            2 => NodeFault::Cut(Duration::from_secs(100)),
            3 => NodeFault::Cut(moment(&mut rng) * 3),
            _ => NodeFault::Stall(moment(&mut rng) * 3),
        };
        world.inject_at(Time(0) + moment(&mut rng), rng.u32(..), fault);
    }
    world.run_until("every client is served", |world| {
        world.clients.iter().all(|client| client.is_finished())
    });
    world.stop_injecting();
    world.run_until("every process is gone or kept", |world| {
        let mut nodes = world.daemons.iter().map(|daemon| &daemon.local);
        nodes.all(|local| local.jobs.is_empty() && local.background.is_empty())
    });
    world.check_background();
    shut_down(&mut world);
    world
}

/// In a chain of four daemons the third crashes, and `delay` later the second stalls. The first
/// crashes too, so the head gives the second up and adopts the fourth, whose job must not notice.
pub fn late_adoption(delay: Duration) -> World {
    let mut config = config(4, 1);
    config.persistent = true;
    let cluster = Cluster {
        cores: 1,
        ..Cluster::default()
    };
    let mut world = World::new(Rng::with_seed(0), config, cluster);
    world.add_client(Duration::ZERO, job("job", &[], 4), Expected::Success, 0, 10);
    let mut spec = job("job", &["sleep=20000000".into()], 1);
    spec.apps[0].placement.hosts = HostSelection::from_list("node4").unwrap();
    world.add_client(Duration::from_secs(1), spec, Expected::Success, 0, 10);
    let crash = Time(0) + Duration::from_secs(2);
    world.inject_at(crash, 3, NodeFault::Crash);
    world.inject_at(crash + delay, 2, NodeFault::Stall(Duration::from_secs(3)));
    world.inject_at(crash + Duration::from_millis(10), 1, NodeFault::Crash);
    world.run_until("the job has ended", |world| world.clients[1].is_finished());
    assert_eq!(
        world.clients[1].status,
        Some(0),
        "{:?}",
        world.clients[1].causes
    );
    world
}

/// Most moments fall within the launch and the first steps, where the races are.
fn moment(rng: &mut Rng) -> Duration {
    let span = [300_000, 1_000_000, 4_000_000][rng.usize(..3)];
    Duration::from_micros(rng.u64(..span))
}

/// Steps that cannot fail, ending with `finalize`.
fn work(rng: &mut Rng, size: u32) -> Vec<String> {
    let speaks_pmix = rng.bool();
    let exchange = |rng: &mut Rng, kind| format!("{kind}={}/{size}", rng.u32(..size));
    let mut script = vec![if speaks_pmix { "init=pmix" } else { "init" }.to_owned()];
    if speaks_pmix && rng.bool() {
        script.push(exchange(rng, "address"));
    }
    for _ in 0..rng.u32(1..7) {
        script.push(match rng.u8(..8) {
            0 if speaks_pmix => exchange(rng, "collected"),
            1 if speaks_pmix => exchange(rng, "fenced"),
            2 if speaks_pmix => exchange(rng, "new-key"),
            0 | 1 => "barrier".into(),
            2 => "names".into(),
            3 | 4 => format!("print={}", rng.usize(1..600)),
            5 => format!("0:print={}", rng.usize(1..10_000)),
            _ => format!("sleep={}", rng.u64(..300_000)),
        });
    }
    script.push("finalize".into());
    script
}

fn spawn(rank: u32, size: u32, script: &[String]) -> String {
    format!("{rank}:spawn={size}+{}", script.join("+"))
}

/// A spawn of a job that succeeds, and that may spawn in turn.
fn spawn_work(rng: &mut Rng, rank: u32, may_nest: bool) -> String {
    let size = rng.u32(1..3);
    let mut child = work(rng, size);
    if may_nest && rng.u8(..3) == 0 {
        child.push(spawn_work(rng, 0, false));
    }
    spawn(rank, size, &child)
}

/// How long a client takes over a piece of output.
fn read_micros(rng: &mut Rng) -> u64 {
    [10, 10, 5_000, 8_000_000][rng.usize(..4)]
}

/// Its job runs for ever if the tool is to hang up, so only that can end it.
fn add_tool(world: &mut World, rng: &mut Rng, slots: u32) {
    let size = rng.u32(1..=slots.min(6));
    let mut script = work(rng, size);
    let stays = rng.bool().then(|| moment(rng));
    script.extend(stays.map(|_| "forever".into()));
    // The head's server listens by then.
    let start = Duration::from_millis(50) + moment(rng);
    world.add_tool(start, stays, (size, &script), read_micros(rng));
}

/// Once all its ranks have a handler the scheduler signals them, and they take long to save their work.
fn add_signalled_client(world: &mut World, rng: &mut Rng, slots: u32) {
    const USR1: Signal = Signal(10);
    let size = rng.u32(1..=slots);
    let (Signal(number), forwards_term, mut status) = match rng.u8(..3) {
        0 => (Signal::TERM, false, 143),
        1 => (Signal::TERM, true, 0),
        _ => (USR1, false, 0),
    };
    let mut script = work(rng, size);
    let (trap, raise) = (format!("trap={number}"), format!("0:raise={number}"));
    let mut steps = vec![&trap, "barrier", &raise, "pause", "sleep=12000000"];
    // Its exit may be reported before the signal is.
    let leaves = format!("{}:exit=99", rng.u32(..size));
    if size > 1 && rng.bool() {
        steps.insert(4, &leaves);
        status = if status == 0 { 99 } else { status };
    }
    let last = script.len() - 1;
    script.splice(last..last, steps.into_iter().map(String::from));
    let mut spec = job("job", &script, size);
    spec.options.forwards_term = forwards_term;
    world.add_client(Duration::ZERO, spec, Expected::Unkilled(status), 0, 10);
}

/// Puts the step somewhere between `init` and `finalize`, and says where.
fn insert(rng: &mut Rng, script: &mut Vec<String>, step: String) -> usize {
    let at = rng.usize(1..script.len());
    script.insert(at, step);
    at
}

fn add_client(world: &mut World, rng: &mut Rng, slots: u32) {
    let added = if rng.u8(..8) == 0 { rng.u32(1..3) } else { 0 };
    let size = match added {
        0 => rng.u32(1..=slots),
        // It does not fit without them.
        _ => slots + rng.u32(1..=added * world.cluster.cores),
    };
    let (mut script, mut options) = (work(rng, size), JobOptions::default());
    let mut is_killed = rng.u8(..16) == 0;
    let (mut program, mut input, culprit) = ("job", 0, rng.u32(..size));
    let fault = |rng: &mut Rng, rank: u32| match rng.u8(..5) {
        0 => (format!("{rank}:abort=7"), 7),
        1 => (format!("{rank}:crash"), 139),
        2 => (format!("{rank}:exit=3"), 3),
        // The head holds this one back for a while.
        3 => (format!("{rank}:abort=14"), 14),
        _ => (format!("{rank}:exit=0"), 1),
    };
    let expected = match rng.u8(..13) {
        0 | 1 => {
            let (step, status) = fault(rng, culprit);
            let at = insert(rng, &mut script, step);
            // The others wait for the culprit for good, so only the runtime can end them.
            script.insert(at + 1, "forever".into());
            if rng.bool() {
                // So does a child.
                script.insert(
                    at,
                    spawn(culprit, rng.u32(1..3), &["init".into(), "forever".into()]),
                );
            }
            Expected::Status(status)
        }
        2..=4 => {
            for _ in 0..rng.u32(1..4) {
                let rank = rng.u32(..size);
                let step = spawn_work(rng, rank, true);
                insert(rng, &mut script, step);
            }
            Expected::Success
        }
        5 => {
            let child = ["init".into(), fault(rng, 0).0, "forever".into()];
            let step = spawn(culprit, rng.u32(1..3), &child);
            insert(rng, &mut script, step);
            Expected::Anything
        }
        6 => {
            options.on_failure = OnFailure::Recover;
            insert(rng, &mut script, format!("{culprit}:crash"));
            Expected::Anything
        }
        7 if rng.u8(..3) == 0 => {
            options.hang_after = Some(moment(rng) + Duration::from_secs(1));
            options.on_hang = Some(OnHang::End);
            insert(rng, &mut script, format!("{culprit}:forever"));
            Expected::Status(124)
        }
        7 => {
            options.timeout = Some(moment(rng) + Duration::from_secs(1));
            options.stuck_after = moment(rng);
            insert(rng, &mut script, format!("{culprit}:forever"));
            Expected::Status(124)
        }
        8 if rng.bool() => {
            program = "missing";
            Expected::Status(127)
        }
        9 => {
            input = if rng.u8(..40) == 0 {
                1_500_000
            } else {
                rng.usize(..5000)
            };
            insert(rng, &mut script, "0:read".into());
            Expected::Success
        }
        10 if rng.u8(..20) == 0 => {
            insert(rng, &mut script, "0:print=2500000".into());
            Expected::Success
        }
        11 => {
            is_killed = true;
            insert(rng, &mut script, format!("{culprit}:forever"));
            Expected::Status(143)
        }
        _ => Expected::Success,
    };
    let races_the_kill = is_killed && expected != Expected::Status(143);
    let expected = if races_the_kill {
        Expected::Anything
    } else {
        expected
    };
    options.restarts.most = [0, 0, 1, 3][rng.usize(..4)];
    options.kill_background = rng.u8(..6) == 0;
    script.splice(
        ..0,
        ["trap=15", "0:fork", "background"]
            .into_iter()
            .filter(|_| rng.u8(..6) == 0)
            .map(String::from),
    );
    (options.trace, options.torch, options.report_ranks) =
        (rng.u8(..4) == 0, rng.u8(..8) == 0, rng.bool());
    let mut spec = JobSpec {
        options,
        add_hosts: (0..added)
            .map(|index| host(format!("{ADDED_HOST}{index}")))
            .collect(),
        ..job(program, &script, size)
    };
    if rng.bool() {
        spec.apps[0]
            .placement
            .policy
            .set_map_by("node".parse().unwrap());
        spec.apps[0].placement.policy.bind_to = Some("core".parse().unwrap());
    }
    let start = moment(rng) / 4;
    let client = world.add_client(start, spec, expected, input, read_micros(rng));
    world.client(client).killed_after = is_killed.then(|| moment(rng));
    match rng.u8(..12) {
        0 => world.plan(client, start + moment(rng), None),
        1 | 2 => (0..rng.u8(1..3)).for_each(|_| world.interrupt(client, start + moment(rng))),
        _ => {}
    }
}
