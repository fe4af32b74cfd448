//! What a large job costs the head, by a model.
//!
//! The state machine's own CPU time is measured and charged to the virtual clock. Logins, links and
//! process starts take the fixed times in `network` and `node`.

use std::alloc::System;
use std::time::Duration;

use cpu_time::ThreadTime;
use fastrand::Rng;
use rankrun_state_machine::{Effect, Event, HeadConfig, Machine, OnFailure, Time};
use serde::Serialize;
use serde::de::DeserializeOwned;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::client::Expected;
use crate::network::BYTES_PER_MICRO;
use crate::scenario::{config, job, shut_down};
use crate::world::{Cluster, HEAD, Process, World};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The head's costs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    frames: usize,
    bytes: usize,
    /// Those of them that it sent.
    sent: usize,
    longest_frame: usize,
    busy: Duration,
    memory: isize,
    peak_memory: isize,
}

fn allocated() -> isize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

impl Meter {
    fn charge<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let before = allocated();
        let result = work();
        self.memory += allocated() - before;
        self.peak_memory = self.peak_memory.max(self.memory);
        result
    }

    pub fn handle(
        &mut self,
        process: Process,
        machine: &mut Machine,
        now: Time,
        event: Event,
    ) -> (Vec<Effect>, Duration) {
        let began = ThreadTime::now();
        let mut effects = Vec::with_capacity(if process == HEAD { 256 } else { 0 });
        let work = || {
            machine.handle(now, event);
            effects.extend(std::iter::from_fn(|| machine.poll()));
        };
        if process == HEAD {
            self.charge(work);
            self.busy += began.elapsed();
        } else {
            work()
        }
        (effects, began.elapsed())
    }

    /// Returns the frame's size. Only the head's frames are copied: the other daemons share what
    /// they would each have a copy of, or 10,000 would not fit in one process.
    pub fn carry<T: Serialize + DeserializeOwned>(
        &mut self,
        from: Process,
        to: Process,
        frame: &mut T,
    ) -> usize {
        if from != HEAD && to != HEAD {
            return postcard::experimental::serialized_size(frame).unwrap();
        }
        let bytes = postcard::to_stdvec(frame).unwrap();
        let decode = || postcard::from_bytes(&bytes).unwrap();
        if to == HEAD {
            *frame = self.charge(decode);
        } else {
            let sent = std::mem::replace(frame, decode());
            self.charge(|| drop(sent));
            self.sent += bytes.len();
        }
        self.frames += 1;
        self.longest_frame = self.longest_frame.max(bytes.len());
        self.bytes += bytes.len();
        bytes.len()
    }
}

/// The costs since the last reading.
fn read_meter(world: &mut World) -> Meter {
    let meter = world.meter.unwrap();
    world.meter = Some(Meter {
        memory: meter.memory,
        peak_memory: meter.memory,
        ..Meter::default()
    });
    meter
}

/// A job whose ranks run the script between a PMIx connect and a finalize.
fn pmix_job(config: HeadConfig, ranks_per_node: u32, steps: &[&str]) -> World {
    let size = config.hosts.len() as u32 * ranks_per_node;
    let cluster = Cluster {
        cores: ranks_per_node,
        ..Cluster::default()
    };
    let mut world = World::new(Rng::with_seed(0), config, cluster);
    let script = [&["connect"], steps, &["finalize"]].concat();
    let script = Vec::from_iter(script.into_iter().map(String::from));
    world.add_client(
        Duration::ZERO,
        job("job", &script, size),
        Expected::Success,
        0,
        10,
    );
    world
}

/// A fence that collects 500 bytes of each rank, from the first rank's call to the last one's return.
fn fence_with_data(config: HeadConfig, ranks_per_node: u32) -> (Duration, Meter) {
    let size = config.hosts.len() * ranks_per_node as usize;
    let get = format!("0:get-card={}", size - 1);
    let mut world = pmix_job(
        config,
        ranks_per_node,
        &["card", "barrier", "collect", &get, "forever"],
    );
    world.meter = Some(Meter::default());
    world.run_until("the barrier", |world| world.fences_left > 0);
    let began = world.now;
    read_meter(&mut world);
    world.run_until("the fence", |world| world.fences_left == 2 * size);
    let cost = (world.now.since(began), read_meter(&mut world));
    world.run_until("the get", |world| world.replies > 4 * size);
    cost
}

/// Each phase, how long it took, and what it cost the head.
fn model(nodes: u32, ranks_per_node: u32, width: u32) -> Vec<(&'static str, Duration, Meter)> {
    let cluster = Cluster {
        cores: ranks_per_node,
        ..Cluster::default()
    };
    let mut world = World::new(Rng::with_seed(0), config(nodes, width), cluster);
    world.meter = Some(Meter::default());
    let script = ["init", "barrier", "barrier", "finalize"].map(String::from);
    let size = nodes * ranks_per_node;
    world.add_client(
        Duration::ZERO,
        job("job", &script, size),
        Expected::Success,
        0,
        10,
    );
    let mut phases = Vec::new();
    let mut phase = |name, run: &dyn Fn(&mut World)| {
        let began = world.now;
        run(&mut world);
        let meter = read_meter(&mut world);
        phases.push((name, world.now.since(began), meter));
    };
    let replies = |each: u32| move |world: &World| world.replies >= (each * size) as usize;
    phase("daemons", &|world| {
        world.run_until("mapped", |world| world.clients[0].is_mapped())
    });
    phase("launch and first fence", &|world| {
        world.run_until("fenced", replies(2))
    });
    phase("fence", &|world| {
        world.run_until("fenced again", replies(3))
    });
    phase("teardown", &|world| {
        world.run_until("finished", |world| world.clients[0].is_finished());
        shut_down(world);
    });
    phases
}

#[test]
fn the_heads_frames_grow_with_the_width_and_not_with_nodes_or_ranks() {
    let frames = |nodes, ranks_per_node| {
        let cluster = Cluster {
            cores: ranks_per_node,
            ..Cluster::default()
        };
        let mut world = World::new(Rng::with_seed(0), config(nodes, 4), cluster);
        let script = ["init", "barrier", "barrier", "barrier", "finalize"].map(String::from);
        world.add_client(
            Duration::ZERO,
            job("job", &script, nodes * ranks_per_node),
            Expected::Success,
            0,
            10,
        );
        world.run_until("mapped", |world| world.clients[0].is_mapped());
        let before = world.frames_at_head;
        world.run_until("finished", |world| world.clients[0].is_finished());
        world.frames_at_head - before
    };
    assert_eq!(frames(340, 16), frames(4, 1));
}

#[test]
fn the_head_sends_a_fences_data_about_once_and_in_short_frames() {
    let mut config = config(80, 16);
    config.run.piece_size = 4096;
    let (data, (_, meter)) = (80 * 20 * 500, fence_with_data(config, 20));
    assert!((data / 2..data * 3 / 2).contains(&meter.sent), "{meter:?}");
    assert!(meter.longest_frame < data / 5, "{meter:?}");
}

/// The frames to and from the head while two nodes' ranks take these steps.
fn frames_for(ranks_per_node: u32, steps: &[&str]) -> usize {
    let steps = [&["card", "barrier"], steps, &["forever"]].concat();
    let mut world = pmix_job(config(2, 64), ranks_per_node, &steps);
    let size = 2 * ranks_per_node as usize;
    world.run_until("the barrier", |world| world.fences_left == size);
    let before = world.frames_at_head;
    world.run_until("the steps", |world| world.replies == steps.len() * size);
    world.frames_at_head - before
}

#[test]
fn a_nodes_ranks_share_their_trips_for_one_peers_data() {
    // There and back, by way of the head. The first caller's trip is its own.
    assert_eq!(frames_for(100, &["fetch-card=0"]), 2 * 4);
}

#[test]
fn a_fence_among_one_nodes_ranks_stays_there() {
    let frames = |fences| {
        let mut world = pmix_job(config(1, 64), 4, &vec!["barrier"; fences]);
        world.run_until("finished", |world| world.clients[0].is_finished());
        assert_eq!(world.fences_left, 4 * fences);
        world.frames_at_head
    };
    assert!(frames(50) <= frames(1) + 1);
}

#[test]
fn a_connected_jobs_failure_is_broadcast_once_and_not_for_each_rank() {
    let bytes_sent = |ranks_per_node: u32| {
        let cluster = Cluster {
            cores: ranks_per_node + 1,
            ..Cluster::default()
        };
        let mut world = World::new(Rng::with_seed(0), config(8, 64), cluster);
        let spawn = format!(
            "0:spawn={}+init+sleep=1000000+0:abort=3+forever",
            8 * ranks_per_node
        );
        let mut parent = job(
            "job",
            &[
                "init".into(),
                spawn,
                "sleep=9000000".into(),
                "finalize".into(),
            ],
            8,
        );
        parent.options.on_failure = OnFailure::Recover;
        parent.apps[0]
            .placement
            .policy
            .set_map_by("node".parse().unwrap());
        world.add_client(Duration::ZERO, parent, Expected::Anything, 0, 10);
        world.run_until("the child runs", |world| {
            world.now > Time::default() + Duration::from_millis(900)
        });
        world.meter = Some(Meter::default());
        world.run_until("finished", |world| world.clients[0].is_finished());
        assert_eq!(
            (world.clients[0].jobs.len(), world.clients[0].causes.len()),
            (2, 1)
        );
        read_meter(&mut world).sent
    };
    let (small, large) = (bytes_sent(2), bytes_sent(100));
    assert!(large < 2 * small, "{small} and {large} bytes");
}

/// A DVM in which a job of `waiting` ranks is queued behind one that fills it, and whose ranks are
/// about to take these steps.
fn full_dvm(nodes: u32, steps: &[&str], waiting: u32) -> World {
    let mut config = config(nodes, 64);
    config.persistent = true;
    let mut world = pmix_job(config, 100, &[&["sleep=2000000"], steps].concat());
    let next = job("job", &[], waiting);
    world.add_client(Duration::from_secs(1), next, Expected::Success, 0, 10);
    world.run_until("queued", |world| world.clients[1].was_queued);
    world
}

#[test]
fn a_large_job_that_waits_starts_soon_after_the_last_node_that_it_needs_is_free() {
    let mut world = full_dvm(8, &["0:forever"], 700);
    world.run_until("finalized", |world| world.replies == 800 + 799);
    let began = world.now;
    world.run_until("mapped", |world| world.clients[1].is_mapped());
    assert!(world.now.since(began) < Duration::from_millis(100));
}

#[test]
#[ignore = "a model to read; run it with --release"]
fn a_large_job_that_waits() {
    for nodes in [250, 500, 1000] {
        let mut world = full_dvm(nodes, &[], 100 * nodes);
        world.meter = Some(Meter::default());
        world.run_until("mapped", |world| world.clients[1].is_mapped());
        let busy = read_meter(&mut world).busy;
        println!(
            "{nodes} nodes finish while a job waits for them all: {busy:.1?} of the head's CPU"
        );
    }
}

#[test]
#[ignore = "a model to read, which takes minutes and gigabytes; run it with --release"]
fn fences_with_data() {
    println!(
        "| Nodes | Ranks | Modelled time | One copy | Ratio | Head's CPU | It sends | Longest frame | Peak memory |"
    );
    for (nodes, ranks_per_node) in [(1000, 100), (10_000, 10), (10_000, 100)] {
        let (time, meter) = fence_with_data(config(nodes, 64), ranks_per_node);
        let ranks = nodes * ranks_per_node;
        let copy = Duration::from_micros(500 * u64::from(ranks) / BYTES_PER_MICRO);
        let (ratio, busy) = (time.div_duration_f64(copy), meter.busy);
        let [sent, frame, memory] =
            [meter.sent, meter.longest_frame, meter.peak_memory as usize].map(|it| it as f64 / 1e6);
        println!(
            "| {nodes} | {ranks} | {time:.1?} | {copy:.1?} | {ratio:.2} | {busy:.1?} | {sent:.1} MB | {frame:.1} MB | {memory:.1} MB |"
        );
    }
}

#[test]
#[ignore = "a model to read, which takes a minute and gigabytes; run it with --release"]
fn ten_thousand_nodes() {
    println!(
        "| Nodes | Ranks | Phase | Modelled time | Head's CPU | Frames | Bytes | Peak memory |"
    );
    for (nodes, ranks_per_node) in [(100, 100), (1000, 100), (10_000, 100)] {
        for (phase, time, meter) in model(nodes, ranks_per_node, 64) {
            let Meter {
                frames,
                bytes,
                busy,
                peak_memory,
                ..
            } = meter;
            let (ranks, memory) = (nodes * ranks_per_node, peak_memory as f64 / 1e6);
            println!(
                "| {nodes} | {ranks} | {phase} | {time:.1?} | {busy:.1?} | {frames} | {bytes} | {memory:.1} MB |"
            );
        }
    }
}
