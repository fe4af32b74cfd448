//! What the user should know about a job that goes on.

use std::time::Duration;

use client::{JobId, Warning};
use placement::TooFewCpus;

use super::{Report, cause, words};

/// `own` is the job that the user submitted.
pub fn report(warning: &Warning, own: Option<JobId>) -> Report {
    match warning {
        Warning::SlowDaemons { hosts, waited } => Report::warning(format!(
            "after {}, no daemon has reported from {}",
            words::duration(*waited),
            words::list(hosts)
        )),
        Warning::Unresponsive { host, silent_for } => Report::warning(format!(
            "the daemon on {host} has not answered for {}",
            words::duration(*silent_for)
        ))
        .detail(
            "It is overloaded, stopped or cut off. Only in the last case is the host given up.",
        ),
        Warning::CannotSeePlaces { host, why } => {
            Report::warning(format!("--hang-after cannot see where a rank on {host} is: {why}"))
                .detail("Any use of a cpu counts as progress there, so a deadlock in MPI may go unnoticed.")
        }
        Warning::Responsive { host } => Report::note(format!("the daemon on {host} answers again")),
        Warning::AwaitsHosts(hosts) => {
            let hosts = hosts.iter().map(|(host, state)| format!("{host} ({})", super::status::node_state(*state)));
            Report::warning(format!("a job waits, since it does not fit without {}", words::list(hosts)))
                .advice("`rankrun dvm resume HOST` for a drained host, and `rankrun dvm remove HOST` to give one up")
        }
        Warning::SetAside { host, failures, cause } => Report::warning(format!(
            "{host} is set aside: {failures} jobs in a row failed there, and the program succeeds elsewhere"
        ))
        .detail(format!("the last: {}", cause::report(cause, None, None).headline()))
        .advice(format!("`rankrun dvm resume {host}` once it is mended")),
        Warning::DaemonsLeft(hosts) => Report::error(format!(
            "the DVM has stopped, but its daemons on {} do not answer and may still run",
            words::list(hosts)
        ))
        .detail("Each ends its ranks and exits when it runs again."),
        Warning::NodeLost { host, why } => {
            Report::warning(format!("{host} was lost, and the job goes on: {why}"))
        }
        Warning::LostWhileEnding { host, why } => {
            Report::warning(format!("{host} was lost while the job was ending: {why}"))
                .detail("If the ranks that failed had missed their peers there, this is the cause.")
        }
        Warning::RankFailed(failure) => Report::warning(format!(
            "{}; the job goes on",
            cause::sentence(&[failure], own)
        )),
        Warning::Held(held) => super::crash::report(held, own),
        Warning::CannotHold { host, why } => {
            Report::warning(format!("--hold-on-crash has no effect on {host}: {why}"))
        }
        Warning::Lingered { host, waited } => Report::warning(format!(
            "background processes on {host} still held the ranks' output after {}, and were ended unless nohup started them",
            words::duration(*waited)
        ))
        .advice("make the rank wait for them, or send their output elsewhere (>FILE 2>&1)"),
        Warning::OtherDirectory { host, wanted, used } => Report::warning(format!(
            "{host} lacks the working directory {wanted}, so ranks there run in {used}"
        ))
        .advice("--wdir names a directory that every host must have"),
        Warning::NotRestarted(why) => super::restart::refused(why),
        Warning::EndIsNear { signal, left } => Report::note(format!(
            "the job has {} left: the ranks get {}",
            words::duration(Duration::from_secs(left.as_secs_f64().round() as u64)),
            words::signal(*signal)
        )),
        Warning::NoEndKnown(None) => Report::warning("--warn-before has no effect: the job has no --timeout, and no allocation with a time limit"),
        Warning::NoEndKnown(Some(why)) => Report::warning(format!("--warn-before cannot learn when the allocation ends: {why}"))
            .advice("give the job a --timeout that ends before the allocation does"),
        Warning::SchedulerEnding => Report::note("the scheduler is ending the job: the ranks get SIGTERM, and have until it kills them"),
        Warning::MayBeSaving(time) => Report::warning("the job has failed after a signal, on which other ranks may be saving their work")
            .detail(format!("They have up to {} s to end. Ctrl-C or SIGTERM ends them sooner.", time.as_secs())),
        Warning::Unpublished { proc, keys, waited } => Report::warning(format!(
            "rank {}{} has waited {} for another process to publish {}; it keeps waiting",
            proc.rank, words::of_job(proc.job, own), words::duration(*waited), words::list(keys)
        ))
        .detail("MPI_Comm_accept and MPI_Comm_connect meet only within one run, and each mpirun is a run of its own.")
        .advice("`rankrun dvm start`, and then start both sides with `mpirun --dvm search`"),
        Warning::Unconfirmed { host } => {
            Report::warning(format!("{host} has not confirmed that its ranks are gone"))
                .advice(format!("look for them on {host} once it answers"))
        }
        Warning::TooFewCpus(TooFewCpus { rank, cpus, threads }) => Report::warning(format!(
            "rank {rank} is bound to {cpus} cpu(s), but OMP_NUM_THREADS is {threads}"
        ))
        .advice(format!("--map-by slot:PE={threads}, -bind-to core:{threads}, or no binding")),
        Warning::SpawnFailed { parent, cause } => Report::warning(format!(
            "rank {}{} could not spawn a job: {}",
            parent.rank,
            words::of_job(parent.job, own),
            cause::report(cause, None, own).headline()
        )),
    }
}
