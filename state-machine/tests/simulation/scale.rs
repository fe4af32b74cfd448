//! What a large job costs the head, by a model.
//!
//! The state machine's own time is measured and charged to the virtual clock. Logins, links and
//! process starts take the fixed times in `network` and `node`.

use std::alloc::System;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rankrun_state_machine::{Effect, Event, Frame, Machine, Time};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::client::Expected;
use crate::scenario::{config, job, shut_down};
use crate::world::{Cluster, HEAD, Process, World};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The head's costs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    frames: usize,
    bytes: usize,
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
        let began = Instant::now();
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
    pub fn carry(&mut self, from: Process, to: Process, frame: &mut Frame) -> usize {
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
        }
        self.frames += 1;
        self.bytes += bytes.len();
        bytes.len()
    }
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
        let meter = world.meter.unwrap();
        world.meter = Some(Meter {
            memory: meter.memory,
            peak_memory: meter.memory,
            ..Meter::default()
        });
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
