//! Whether a job's ranks on this node have got anywhere since they were last looked at.
//!
//! One sign is enough, so a look at a healthy job ends with the rank that gave the last one. What is
//! seen for the first time, or differs from a record that is old, counts as such a sign.

use std::collections::{BTreeMap, HashMap};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use state_machine::Progress;

use super::address_space::{AddressSpace, Objects};
use super::breakpoints;
use super::place::{Kind, Place, Places};
use super::tracer::TraceError;
use super::unwind::Unwound;
use crate::os::usage::{IoBytes, ProcessUsage, ThreadUsage};

/// Libraries have threads that wake now and then. One that has less of a cpu is left alone.
const BUSY_SHARE: f64 = 0.01;
/// A thread that has this much, and is found asleep outside MPI, computes between its naps.
const WORKING_SHARE: f64 = 0.1;
const SECOND_LOOKS: usize = 2;
const SECOND_LOOK_DELAY: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(crate) struct ProgressWatch {
    objects: Objects,
    ranks: BTreeMap<u32, RankRecord>,
    last_mover: Option<u32>,
    /// Why some thread's place is not known.
    refusal: Option<String>,
}

struct RankRecord {
    at: Instant,
    io: [IoBytes; 2],
    threads: HashMap<Pid, ThreadRecord>,
}

#[derive(Default)]
struct ThreadRecord {
    cpu_time: Duration,
    places: Places,
}

impl ProgressWatch {
    /// If nothing has moved, it waits for up to `window` for an MPI call to return.
    pub(super) fn look(&mut self, mut ranks: Vec<u32>, window: Duration) -> Progress {
        let known = self.ranks.len();
        self.ranks.retain(|rank, _| ranks.contains(rank));
        let has_one_ended = self.ranks.len() < known;
        let first = self.last_mover.filter(|rank| ranks.contains(rank));
        if !first.is_some_and(|rank| self.has_moved(rank)) {
            ranks.retain(|&rank| Some(rank) != first && self.has_moved(rank));
            self.last_mover = ranks.first().copied();
        }
        let moved = has_one_ended
            || self.last_mover.is_some()
            || (!window.is_zero() && breakpoints::any_returns(self.return_addresses(), window));
        let refusal = self.refusal.take();
        Progress { moved, refusal }
    }

    fn return_addresses(&self) -> BTreeMap<Pid, u64> {
        let threads = self.ranks.values().flat_map(|rank| &rank.threads);
        let blocked = threads.filter_map(|(&id, thread)| match thread.places.latest()?.kind {
            Kind::Blocked(address) => Some((id, address)),
            _ => None,
        });
        blocked.collect()
    }

    fn has_moved(&mut self, rank: u32) -> bool {
        let Some(usage) = ProcessUsage::of(rank) else {
            return true;
        };
        let (at, io) = (Instant::now(), [usage.transferred, usage.storage]);
        let before = self.ranks.remove(&rank);
        let interval = before.as_ref().map_or(Duration::MAX, |it| at - it.at);
        let did_io = before.as_ref().is_some_and(|it| it.io != io);
        let mut before = before.map(|it| it.threads).unwrap_or_default();
        let mut has_moved = did_io || before.len() != usage.threads.len();
        let mut threads = HashMap::new();
        let mut space = None;
        for thread in &usage.threads {
            let known = before.remove(&thread.id);
            has_moved |= known.is_none();
            let mut record = known.unwrap_or_default();
            let used = thread.cpu_time.saturating_sub(record.cpu_time);
            let share = used.div_duration_f64(interval);
            // The kernel may keep no times.
            let is_busy = share >= BUSY_SHARE || (thread.is_busy() && thread.cpu_time.is_zero());
            let is_unchanged = used.is_zero() && !thread.is_busy();
            let is_known = is_unchanged && record.places.latest().is_some();
            // Whoever holds a rank in a debugger does not want it ended.
            has_moved |= thread.state == 't';
            if !did_io && !is_known && (is_busy || thread.id == thread.process) {
                let mut place = self.place(thread, &mut space);
                for _ in 0..SECOND_LOOKS {
                    if (place.as_ref()).is_ok_and(|&it| record.places.is_between_polls(it)) {
                        sleep(SECOND_LOOK_DELAY);
                        place = self.place(thread, &mut space);
                    }
                }
                tracing::debug!(target: "odls", "thread {} is at {place:x?}", thread.id);
                has_moved |= match place {
                    Ok(place) => {
                        let works = place.kind == Kind::Asleep && share >= WORKING_SHARE;
                        record.places.visit(place) || (works && place != Place::IN_KERNEL)
                    }
                    Err(TraceError::Refused(why)) => {
                        self.refusal = Some(why);
                        !is_unchanged
                    }
                    Err(error) => error == TraceError::Debugged,
                };
            }
            record.cpu_time = thread.cpu_time;
            threads.insert(thread.id, record);
        }
        self.ranks.insert(rank, RankRecord { at, io, threads });
        has_moved
    }

    /// `space` is that of the thread before, which is usually of the same process.
    fn place(
        &mut self,
        thread: &ThreadUsage,
        space: &mut Option<AddressSpace>,
    ) -> Result<Place, TraceError> {
        let same = space.take().filter(|it| it.pid == thread.process);
        let space = space.insert(same.map_or_else(|| AddressSpace::of(thread.process), Ok)?);
        let at_rest = Unwound::at_rest(thread.id, space, &mut self.objects);
        match at_rest.map_or_else(|| Unwound::stopped(thread.id, space, &mut self.objects), Ok) {
            Ok(unwound) => Ok(Place::of(&unwound, space)),
            Err(TraceError::Unstoppable) => Ok(Place::IN_KERNEL),
            Err(error) => Err(error),
        }
    }
}
