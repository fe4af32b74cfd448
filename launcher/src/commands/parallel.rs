//! Asks many hosts or heads at once.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, panic, thread};

/// The results, in the order of the items. Near the limit on processes, fewer are in work at once.
pub(super) fn map<'a, Item: Sync, T: Send>(
    items: &'a [Item],
    at_once: usize,
    work: impl Fn(&'a Item) -> T + Sync,
) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let take = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        Some((index, work(items.get(index)?)))
    };
    let share = || Vec::from_iter(iter::from_fn(take));
    let mut done = thread::scope(|scope| {
        let start = |_| thread::Builder::new().spawn_scoped(scope, share).ok();
        let others = Vec::from_iter((1..at_once.min(items.len())).map_while(start));
        let mut done = share();
        for other in others {
            done.extend(other.join().unwrap_or_else(|it| panic::resume_unwind(it)));
        }
        done
    });
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}
