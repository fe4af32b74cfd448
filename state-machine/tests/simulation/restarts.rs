//! Jobs that start again after failures, and jobs that are warned of their end.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use fastrand::Rng;
use rankrun_state_machine::{
    Cause, ClientId, JobSpec, NoRestart, NodeState, Program, Restart, Signal, Time,
};

use crate::client::Expected;
use crate::scenario::{config, job, shut_down};
use crate::world::{Cluster, NodeFault, World};

/// The program's words, with `beforeN/STEP` only in the attempts before that one.
pub fn words_of_attempt(program: &Program) -> Vec<OsString> {
    let mut variables = program.environment.iter();
    let count = variables.find(|(name, _)| *name == "RANKRUN_RESTART_COUNT");
    let count: u32 = count.unwrap().1.to_str().unwrap().parse().unwrap();
    let own = |word: &OsString| {
        let limited = word.to_str()?.strip_prefix("before");
        let Some((limit, step)) = limited.and_then(|it| it.split_once('/')) else {
            return Some(word.clone());
        };
        (count < limit.parse().unwrap()).then(|| OsStr::new(step).into())
    };
    program.argv.iter().filter_map(own).collect()
}

impl World {
    pub fn note_restart(&mut self, id: ClientId, restart: Restart) {
        self.check_remains(id);
        let left_out = |why| restart.left_out.iter().any(|(_, it)| *it == why);
        self.count("restart", true);
        self.count("restart without a lost host", left_out(NodeState::Lost));
        self.count(
            "restart without a failing host",
            left_out(NodeState::SetAside),
        );
        let client = self.client(id);
        let is_reason = |cause: &Cause| match cause {
            Cause::Ranks(all) => all.iter().all(|it| it.pid != 0),
            cause => matches!(
                cause,
                Cause::NodeLost { .. } | Cause::Daemon(_) | Cause::Relative(_)
            ),
        };
        let causes = std::mem::take(&mut client.causes);
        assert!(
            !causes.is_empty() && causes.values().all(is_reason),
            "a restart after {causes:?}"
        );
        assert!(restart.restarts.count <= restart.restarts.most);
        assert!(!client.background.drain(..).any(|is_kept| is_kept));
        client.killed.clear();
        client.restarts.push(restart);
    }
}

fn world(rng: &mut Rng, nodes: u32, cores: u32, persistent: bool) -> World {
    let mut config = config(nodes, rng.u32(1..4));
    config.persistent = persistent;
    // With the slots known, a spare host gets its daemon only when it is needed.
    let slots = rng.bool().then_some(cores);
    config.hosts.iter_mut().for_each(|host| host.slots = slots);
    let cluster = Cluster {
        cores,
        jitter: [0, 1, 20][rng.usize(..3)],
        ..Cluster::default()
    };
    World::new(rng.fork(), config, cluster)
}

fn script(steps: &str, size: u32) -> JobSpec {
    job(
        "job",
        &Vec::from_iter(steps.split(' ').map(String::from)),
        size,
    )
}

fn finish(world: &mut World) {
    world.run_until("the job has ended", |world| world.clients[0].is_finished());
}

#[test]
fn a_job_outlives_as_many_failures_as_it_has_restarts_and_lost_nodes_as_it_has_spares() {
    let (mut replaced, mut too_few) = (0, 0);
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (needed, spares, cores) = (rng.u32(1..5), rng.u32(..3), rng.u32(1..3));
        let (size, failures, persistent) = (needed * cores, rng.u32(..4), rng.bool());
        let mut world = world(&mut rng, needed + spares, cores, persistent);
        let (culprit, fault) = (rng.u32(..size), ["crash", "abort=7"][rng.usize(..2)]);
        let steps = format!(
            "init print=100 before{failures}/{culprit}:{fault} barrier 0:read sleep=2000000 barrier finalize"
        );
        let (mut spec, losses) = (script(&steps, size), rng.u32(..3));
        spec.options.restarts.most = failures + losses;
        let input = [0, 5000, 5000, 5000, 1_200_000][rng.usize(..5)];
        let id = world.add_client(Duration::ZERO, spec, Expected::Success, input, 10);
        world.run_until("it is placed", |world| world.clients[0].is_mapped());
        for _ in 0..losses {
            let fault = [NodeFault::Crash, NodeFault::Cut(Duration::from_secs(1000))];
            let time = world.now + Duration::from_micros(rng.u64(..2_000_000));
            world.inject_at(time, rng.u32(..), fault[rng.usize(..2)]);
        }
        finish(&mut world);
        let lost = std::collections::BTreeSet::from_iter(world.failed_hosts.clone());
        let client = world.client(id);
        if client.status == Some(0) {
            let (_, last) = client.placements.last().unwrap();
            let left_out = client.restarts.last().map_or(&[][..], |it| &it.left_out);
            assert!(
                !left_out.iter().any(|(host, _)| last.contains(host)),
                "seed {seed}"
            );
            assert_eq!(last.len() as u32, needed, "seed {seed}");
            assert!(client.restarts.len() as u32 >= failures, "seed {seed}");
            replaced += left_out.len();
        } else {
            let why = &client.not_restarted;
            assert!(
                matches!(why, Some(NoRestart::TooFewHosts { .. })),
                "seed {seed}: {why:?} {:?}",
                client.causes
            );
            assert!(lost.len() as u32 > spares, "seed {seed}: {why:?}");
            too_few += 1;
        }
        shut_down(&mut world);
    }
    assert!(replaced > 30 && too_few > 10, "{replaced} and {too_few}");
}

/// When ranks end that wait for a warning 100 s ahead, after a first attempt of 50 s. The
/// allocation's end moves to the second time when the job has run for 200 s.
fn warned_at(timeout: Option<u64>, allocation: [Option<u64>; 2]) -> u64 {
    let at = |seconds| Time(0) + Duration::from_secs(seconds);
    let mut world = world(&mut Rng::with_seed(0), 2, 1, false);
    let mut spec = script("trap=10 before1/sleep=50000000 before1/crash pause", 2);
    spec.options.restarts.most = 1;
    spec.options.timeout = timeout.map(Duration::from_secs);
    spec.options.warn_before = Some((Signal(10), Duration::from_secs(100)));
    world.add_client(Duration::ZERO, spec, Expected::Success, 0, 10);
    world.allocation_end = allocation[0].map(at);
    world.at(at(200), crate::world::HEAD, crate::world::Action::Tick);
    world.run_until("a while", |world| world.now >= at(200));
    world.allocation_end = allocation[1].map(at);
    finish(&mut world);
    world.now.since(Time(0)).as_secs()
}

#[test]
fn a_warning_comes_before_the_earlier_end_and_follows_the_allocation_s() {
    assert_eq!(warned_at(Some(1000), [None; 2]), 900);
    assert_eq!(warned_at(Some(1000), [Some(2000); 2]), 900);
    assert_eq!(warned_at(Some(1000), [Some(700); 2]), 600);
    assert_eq!(warned_at(None, [Some(320), Some(3000)]), 2900);
    assert_eq!(warned_at(None, [Some(3000), Some(700)]), 600);
    assert_eq!(warned_at(None, [None, Some(700)]), 600);
}
