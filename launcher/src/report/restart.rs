//! Why a failed job starts again, or does not.

use client::{LeftOut, NoRestart, NodeState, Restart, Restarts, STDIN_KEPT};

use super::status::node_state;
use super::{Report, words};

pub fn begun(restart: &Restart) -> Report {
    let Restarts { most, count, .. } = restart.restarts;
    let (job, kept) = (restart.job, &restart.irreplaceable);
    let without = without(&restart.left_out);
    let kept = (!kept.is_empty()).then(|| {
        let hosts = words::list(kept);
        format!("it keeps failing on {hosts}, but no spare host can take over")
    });
    Report::note(format!("restart {count} of {most}, as job {job}{without}")).details(kept)
}

pub fn refused(why: &NoRestart) -> Report {
    let report = |why: String| Report::error(format!("the job is not restarted: {why}"));
    match why {
        NoRestart::UsedUp(most) => report(format!("--max-restarts {most} is used up")),
        NoRestart::TooFewHosts { ranks, left_out } => report(format!(
            "too few hosts are left for its {}{}",
            words::count(*ranks as usize, "rank"),
            without(left_out)
        ))
        .advice("allocate or name a spare host, and give the job's size with -n"),
        NoRestart::Signaled(signal) => report(format!(
            "it has ended after it was sent {}",
            words::signal(*signal)
        )),
        NoRestart::StdinTooLong => report(format!(
            "its stdin is over {}, which is too much to repeat",
            words::size(STDIN_KEPT as u64)
        ))
        .advice("let the program open the file itself"),
    }
}

fn without(hosts: &LeftOut) -> String {
    let described = hosts.iter().map(|(host, state)| match state {
        NodeState::SetAside => format!("{host} (failed twice)"),
        state => format!("{host} ({})", node_state(*state)),
    });
    match hosts.is_empty() {
        true => String::new(),
        false => format!(", without {}", words::list(described)),
    }
}
