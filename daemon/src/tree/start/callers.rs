//! Runs a scheduler's command whose daemons call back: `pbs_tmrsh` for one, PALS's `mpiexec` for many.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{FutureExt, join, join_all};
use nix::sys::signal::Signal;
use state_machine::{Ending, LaunchEvent};

use super::command::{Commands, display};
use super::login::Throttle;
use super::pending::{PendingDaemon, StartError};
use super::process::Process;
use crate::tree::SHUTDOWN_TIMEOUT;

const LINGER: Duration = Duration::from_millis(100);

/// There is at least one daemon, and `arguments` are those of the first.
pub async fn run(
    daemons: Vec<Rc<PendingDaemon>>,
    arguments: String,
    commands: Rc<Commands>,
    throttle: Rc<Throttle>,
) {
    let event = match run_command(&daemons, &arguments, &commands, &throttle).await {
        Ok(ending) => {
            if let Some(daemon) = daemons.iter().find(|it| !it.announced.is_cancelled()) {
                commands.advise(daemon, ending);
            }
            LaunchEvent::Ended(ending)
        }
        Err(why) => LaunchEvent::NotRun(why.to_string()),
    };
    daemons.iter().for_each(|it| it.report(event.clone()));
}

async fn run_command(
    daemons: &[Rc<PendingDaemon>],
    arguments: &str,
    commands: &Commands,
    throttle: &Throttle,
) -> Result<Ending, StartError> {
    let first = &daemons[0];
    let permit = throttle.acquire(first).await.ok_or(StartError::Closing)?;
    commands.share_program().await;
    let hosts = Vec::from_iter(daemons.iter().map(|it| it.host.name.as_str()));
    let words = commands.for_callers(&hosts, arguments);
    let command = commands.command(&words);
    let (process, (stdin, stdout, stderr)) =
        Process::spawn(command, &[Signal::SIGTERM, Signal::SIGKILL])?;
    drop(stdin);
    for daemon in daemons {
        let own = commands.for_callers(&[&daemon.host.name], arguments);
        daemon.report(LaunchEvent::Launched(display(&own)));
    }
    let sort = |line: &str| {
        let exited = exited_rank(line).and_then(|(rank, it)| Some((daemons.get(rank)?, it)));
        if let Some((daemon, ending)) = exited {
            daemon.log(line);
            commands.advise(daemon, ending);
            daemon.report(LaunchEvent::Ended(ending));
        } else {
            let mut silent = daemons.iter().filter(|it| !it.announced.is_cancelled());
            silent.next().unwrap_or(first).log(line);
        }
    };
    let reading = join(stdout.for_each(sort), stderr.for_each(sort)).map(drop);
    let unwanted = async {
        let all_abandoned = join_all(daemons.iter().map(|it| it.abandoned.cancelled()));
        let closed = async {
            let all_called = join_all(daemons.iter().map(|it| it.announced.cancelled()));
            let closing = &first.context.closing;
            if closing.run_until_cancelled(all_called).await.is_some() {
                drop(permit);
                closing.cancelled().await;
                tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
            }
        };
        tokio::select! {
            _ = all_abandoned => {}
            () = closed => {}
        }
    };
    Ok(process.supervise(reading, unwanted, drop, LINGER).await)
}

/// Reads PALS's `HOST: rank 3 exited with code 127`.
fn exited_rank(line: &str) -> Option<(usize, Ending)> {
    let (_, rest) = line.split_once(": rank ")?;
    let (rank, status) = rest.split_once(" exited with code ")?;
    Some((rank.parse().ok()?, Ending::Exited(status.parse().ok()?)))
}
