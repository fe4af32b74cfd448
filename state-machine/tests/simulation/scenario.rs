//! Makes a world from a seed: its hosts, its clients' jobs, and the faults that strike.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use placement::{Host, HostSelection, LocalNames};
use rankrun_state_machine::{
    AppSpec, ClientId, Event, HeadConfig, JobOptions, JobSpec, LaunchMode, OnFailure, Request, Run,
    Time,
};

use crate::client::Fate;
use crate::world::{Blow, HEAD, Physics, World};

pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn config(workers: u32, width: u32) -> HeadConfig {
    HeadConfig {
        run: Run {
            name: "simulation".into(),
            nonce: 1,
            width,
            patience: PATIENCE,
        },
        hosts: (1..=workers)
            .map(|index| Host {
                name: format!("node{index}"),
                ..Host::default()
            })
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
    world.stop_striking();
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
    config.launch_mode = if rng.u8(..4) == 0 {
        LaunchMode::Head
    } else {
        LaunchMode::Tree
    };
    if rng.bool() {
        config.hosts.insert(
            0,
            Host {
                name: "head".into(),
                ..Host::default()
            },
        );
    }
    let (slots, clients) = (
        config.hosts.len() as u32 * cores,
        if config.persistent { rng.u32(1..7) } else { 1 },
    );
    let physics = Physics {
        cores,
        jitter: [0, 1, 20][rng.usize(..3)],
        bad_starts: if rng.u8(..10) == 0 { 6 } else { 0 },
        workers_cannot_log_in: rng.u8(..8) == 0,
        workers_cannot_dial: rng.u8(..12) == 0,
    };
    let mut world = World::new(rng.fork(), config, physics);
    (0..clients).for_each(|_| add_client(&mut world, &mut rng, slots));
    for _ in 0..rng.u32(..4) {
        let blow = match rng.u8(..6) {
            0 | 1 => Blow::Crash,
            2 => Blow::Cut(Duration::from_secs(100)),
            3 => Blow::Cut(moment(&mut rng) * 3),
            _ => Blow::Stall(moment(&mut rng) * 3),
        };
        world.strike_at(Time(0) + moment(&mut rng), rng.u32(..), blow);
    }
    world.run_until("every client is served", |world| {
        world.clients.iter().all(|client| client.is_finished())
    });
    world.stop_striking();
    world.run_until("every rank has gone", |world| {
        world
            .daemons
            .iter()
            .all(|daemon| daemon.site.jobs.is_empty())
    });
    shut_down(&mut world);
    world
}

/// In a chain of four daemons the third crashes, and `delay` later the second stalls. The first
/// crashes too, so the head gives the second up and adopts the fourth, whose job must not notice.
pub fn late_adoption(delay: Duration) -> World {
    let mut config = config(4, 1);
    config.persistent = true;
    let physics = Physics {
        cores: 1,
        ..Physics::default()
    };
    let mut world = World::new(Rng::with_seed(0), config, physics);
    world.add_client(Duration::ZERO, job("job", &[], 4), Fate::Success, 0, 10);
    let mut spec = job("job", &["sleep=20000000".into()], 1);
    spec.apps[0].placement.hosts = HostSelection::from_list("node4").unwrap();
    world.add_client(Duration::from_secs(1), spec, Fate::Success, 0, 10);
    let crash = Time(0) + Duration::from_secs(2);
    world.strike_at(crash, 3, Blow::Crash);
    world.strike_at(crash + delay, 2, Blow::Stall(Duration::from_secs(3)));
    world.strike_at(crash + Duration::from_millis(10), 1, Blow::Crash);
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
fn work(rng: &mut Rng) -> Vec<String> {
    let steps = (0..rng.u32(1..7)).map(|_| match rng.u8(..8) {
        0 | 1 => "barrier".into(),
        2 => "names".into(),
        3 | 4 => format!("print={}", rng.usize(1..600)),
        5 => format!("0:print={}", rng.usize(1..10_000)),
        _ => format!("sleep={}", rng.u64(..300_000)),
    });
    ["init".into()]
        .into_iter()
        .chain(steps)
        .chain(["finalize".into()])
        .collect()
}

fn spawn(rng: &mut Rng, rank: u32, script: &[String]) -> String {
    format!("{rank}:spawn={}+{}", rng.u32(1..3), script.join("+"))
}

/// Puts the step somewhere between `init` and `finalize`, and says where.
fn insert(rng: &mut Rng, script: &mut Vec<String>, step: String) -> usize {
    let at = rng.usize(1..script.len());
    script.insert(at, step);
    at
}

fn add_client(world: &mut World, rng: &mut Rng, slots: u32) {
    let size = rng.u32(1..=slots);
    let (mut script, mut options) = (work(rng), JobOptions::default());
    let (mut program, mut input, culprit) = ("job", 0, rng.u32(..size));
    let fault = |rng: &mut Rng, rank: u32| match rng.u8(..5) {
        0 => (format!("{rank}:abort=7"), 7),
        1 => (format!("{rank}:crash"), 139),
        2 => (format!("{rank}:exit=3"), 3),
        // The head holds this one back for a while.
        3 => (format!("{rank}:abort=14"), 14),
        _ => (format!("{rank}:exit=0"), 1),
    };
    let fate = match rng.u8(..12) {
        0 | 1 => {
            let (step, status) = fault(rng, culprit);
            let at = insert(rng, &mut script, step);
            // The others wait for the culprit for good, so only the runtime can end them.
            script.insert(at + 1, "forever".into());
            if rng.bool() {
                // So does a child.
                script.insert(at, spawn(rng, culprit, &["init".into(), "forever".into()]));
            }
            Fate::Status(status)
        }
        2..=4 => {
            for _ in 0..rng.u32(1..4) {
                let mut child = work(rng);
                if rng.u8(..3) == 0 {
                    let grandchild = work(rng);
                    child.push(spawn(rng, 0, &grandchild));
                }
                let rank = rng.u32(..size);
                let step = spawn(rng, rank, &child);
                insert(rng, &mut script, step);
            }
            Fate::Success
        }
        5 => {
            let child = ["init".into(), fault(rng, 0).0, "forever".into()];
            let step = spawn(rng, culprit, &child);
            insert(rng, &mut script, step);
            Fate::Open
        }
        6 => {
            options.on_failure = OnFailure::Recover;
            insert(rng, &mut script, format!("{culprit}:crash"));
            Fate::Open
        }
        7 => {
            options.timeout = Some(moment(rng) + Duration::from_secs(1));
            options.stuck_after = moment(rng);
            insert(rng, &mut script, format!("{culprit}:forever"));
            Fate::Status(124)
        }
        8 if rng.bool() => {
            program = "missing";
            Fate::Status(127)
        }
        9 => {
            input = if rng.u8(..40) == 0 {
                1_500_000
            } else {
                rng.usize(..5000)
            };
            insert(rng, &mut script, "0:read".into());
            Fate::Success
        }
        10 if rng.u8(..20) == 0 => {
            insert(rng, &mut script, "0:print=2500000".into());
            Fate::Success
        }
        _ => Fate::Success,
    };
    script.splice(
        ..0,
        ["deaf", "0:fork"]
            .into_iter()
            .filter(|_| rng.u8(..6) == 0)
            .map(String::from),
    );
    (options.trace, options.torch, options.report_ranks) =
        (rng.u8(..4) == 0, rng.u8(..8) == 0, rng.bool());
    let mut spec = JobSpec {
        options,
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
    let client = world.add_client(
        start,
        spec,
        fate,
        input,
        [10, 10, 5_000, 8_000_000][rng.usize(..4)],
    );
    match rng.u8(..12) {
        0 => world.plan(client, start + moment(rng), None),
        1 | 2 => (0..rng.u8(1..3)).for_each(|_| world.interrupt(client, start + moment(rng))),
        _ => {}
    }
}

/// What the worlds have exercised, so that a scenario which has stopped happening is noticed.
#[derive(Debug, Default)]
pub struct Tally(BTreeMap<String, usize>);

impl Tally {
    pub fn add(&mut self, world: &World) {
        let mut count = |what: &str, times| *self.0.entry(what.into()).or_default() += times;
        count("orphan adopted", world.adoptions_of_orphans);
        for client in &world.clients {
            count("job", client.jobs.len());
            count("spawn", client.jobs.len().saturating_sub(1));
            count("success", usize::from(client.status == Some(0)));
            count("queued", usize::from(client.was_queued));
            for cause in client.causes.values() {
                count(format!("{cause:?}").split(['(', ' ']).next().unwrap(), 1);
            }
        }
    }

    pub fn assert_every_kind_happened(&self) {
        let kinds = [
            "orphan adopted",
            "spawn",
            "success",
            "queued",
            "Ranks",
            "Daemon",
            "NodeLost",
            "Timeout",
            "Interrupted",
        ];
        for kind in kinds {
            assert!(
                self.0.get(kind).is_some_and(|&times| times > 10),
                "too few of {kind}"
            );
        }
    }
}
