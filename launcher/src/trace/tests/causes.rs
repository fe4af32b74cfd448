use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::trace::{html, load};

#[test]
fn a_slow_name_lookup_is_named() {
    let timeline = Scenario {
        lookup: 5000,
        ..Scenario::default()
    }
    .timeline();
    assert_begins(
        &cause(&timeline),
        "Cause: a slow name lookup. \"name lookup\" on node2 took 5.00 s",
    );
}

#[test]
fn a_lookup_that_ssh_did_not_wait_for_is_not_blamed() {
    let mut log = EventLog::new(RUN);
    let scenario = Scenario {
        login: 3000,
        ..Scenario::default()
    };
    let mut extra = Script::default();
    extra.span(NodeId::HEAD, 0, 9000, Activity::NameLookup(NodeId(1)));
    let notices = scenario.notices().into_iter().chain([Notice::Log(extra.0)]);
    notices.for_each(|notice| log.note(&notice));
    assert_begins(&cause(&log.into()), "Cause: a slow ssh or srun.");
}

#[test]
fn a_slow_login_is_named_even_when_the_last_daemon_only_waited_for_it() {
    // What follows the start of the next daemon is off the path.
    let cases = [
        (None, "3.00"),
        (Some(0), "3.00"),
        (Some(4), "3.00"),
        (Some(45), "2.96"),
    ];
    for (chained, time) in cases {
        let timeline = Scenario {
            login: 3000,
            chained,
            ..Scenario::default()
        }
        .timeline();
        assert_begins(
            &cause(&timeline),
            &format!("Cause: a slow ssh or srun. \"ssh or srun\" on node3 took {time} s"),
        );
    }
}

#[test]
fn a_late_rank_is_named_from_a_trace_and_from_state_lines() {
    let scenario = Scenario {
        before_init: 2000,
        ..Scenario::default()
    };
    for timeline in [scenario.timeline(), load(&scenario.state_lines()).unwrap()] {
        assert_begins(
            &cause(&timeline),
            "Cause: a late rank. \"before init\" of rank 5 on node2 took 2.00 s",
        );
    }
}

#[test]
fn a_rank_that_waited_for_its_neighbour_is_not_blamed() {
    let scenario = Scenario {
        before_init: 2000,
        neighbours_wait: true,
        ..Scenario::default()
    };
    assert_begins(
        &cause(&scenario.timeline()),
        "Cause: a late rank. \"before init\" of rank 5 on node2 took 2.00 s",
    );
}

#[test]
fn a_late_rank_is_named_from_a_log_of_prrte() {
    let timeline = load(include_str!("../samples/prrte-3.log")).unwrap();
    assert_begins(
        &cause(&timeline),
        "Cause: a late rank. \"before init\" of rank 2 on login took 1.42 s",
    );
}

#[test]
fn ranks_of_which_prrte_logs_only_the_end_are_not_blamed() {
    let timeline = load(include_str!("../samples/prrte-3-remote.log")).unwrap();
    let report = Analysis::of(&timeline, None).unwrap().report();
    assert!(
        report.contains("Cause: ranks that were slow to reach MPI_Init. \"init\" took 1.42 s"),
        "{report}"
    );
    assert!(
        timeline
            .nodes
            .values()
            .all(|node| node.track.failure.is_none())
    );
}

#[test]
fn a_long_computation_is_blamed_on_nothing() {
    let timeline = Scenario {
        work: 60_000,
        ..Scenario::default()
    }
    .timeline();
    assert_begins(&cause(&timeline), "No step stands out.");
}

#[test]
fn after_a_timeout_the_rank_that_never_arrived_is_named() {
    let scenario = Scenario {
        before_init: 90_000,
        timeout: Some(1000),
        ..Scenario::default()
    };
    for timeline in [scenario.timeline(), load(&scenario.state_lines()).unwrap()] {
        let cause = cause(&timeline);
        assert_begins(&cause, "Cause: rank 5 on node2 never arrived.");
        assert!(
            cause.contains("\"before init\", with 7 ranks waiting"),
            "{cause}"
        );
    }
}

#[test]
fn one_late_rank_is_found_among_a_hundred_thousand() {
    let timeline = Scenario {
        ranks: 100_000,
        before_init: 2000,
        ..Scenario::default()
    }
    .timeline();
    let report = Analysis::of(&timeline, None).unwrap().report();
    assert!(
        report.contains("a late rank. \"before init\" of rank 5 "),
        "{report}"
    );
    assert!(report.lines().count() < 80, "{report}");
}

proptest! {
    /// Logs get cut off, and clocks are never quite right.
    #[test]
    fn the_critical_path_of_a_damaged_log_has_no_overlap(
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop::option::of(0..400_000u64)), 0..40),
        timeout in prop::option::of(0..50u64),
    ) {
        let mut log = EventLog::new(RUN);
        let scenario = Scenario { timeout, chained: Some(0), ..Scenario::default() };
        scenario.notices().iter().for_each(|notice| log.note(notice));
        for (index, shift) in &damage {
            let index = index.index(log.records.len());
            match shift {
                Some(shift) => log.records[index].at.0 += shift,
                None => drop(log.records.remove(index)),
            }
        }
        let timeline = log.into();
        let analysis = Analysis::of(&timeline, None).unwrap();
        prop_assert!(analysis.path.windows(2).all(|pair| pair[0].end == pair[1].start));
        prop_assert!(html::page(&analysis).contains("Job 1 of "));
    }
}

#[test]
fn the_critical_path_accounts_for_all_of_a_jobs_time() {
    let timeline = Scenario::default().timeline();
    let path = Analysis::of(&timeline, None).unwrap().path;
    let total: Duration = path.iter().map(|segment| segment.length()).sum();
    assert_eq!(total, Duration::from_millis(156));
}
