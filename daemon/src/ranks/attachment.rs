//! Gives a command that runs beside a rank the rank's environment, directory and pid.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::errno::Errno;
use state_machine::{Environment, SpawnBatch, StartError, StartStep, WorkingDirectory};

use super::{LocalNode, inspection};
use crate::keeper::protocol::start_error;

const PID: &str = "RANKRUN_PID";
/// It tells what the command leaves running from what the rank does.
const MARK: &str = "RANKRUN_ATTACHMENT";

pub(super) fn mark(batch: &SpawnBatch) -> OsString {
    format!("{MARK}={}", batch.job).into()
}

impl LocalNode {
    /// The process that does the target's work, and then the rank's own, in case that one ends.
    /// From now until the command's job has ended, the command may trace them.
    pub(super) async fn join_target(&self, batch: &SpawnBatch) -> Option<[u32; 2]> {
        let (rank, watch) = self.with_running(batch.attachment.as_ref()?.target, |running| {
            let watch = running.crash_watch.as_ref();
            (running.pid, watch.map(|it| (it.held(), it.pause())))
        })?;
        if let Some((held, pausing)) = watch {
            let pause = pausing.await;
            self.with_ranks(batch.job, |ranks, _| ranks.pause = Some(pause));
            if let Some(held) = held {
                return Some([held, rank]);
            }
        }
        // This also waits until the daemon itself has stopped tracing the rank.
        let stack = inspection::stacks(vec![(rank, None)]).await.pop().flatten();
        Some([stack.map_or(rank, |it| it.pid), rank])
    }
}

/// The pid with its variables and directory. A process inside `exec` shows no variables.
fn surroundings(pid: u32) -> Option<(u32, Vec<u8>, PathBuf)> {
    let variables = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let directory = fs::read_link(format!("/proc/{pid}/cwd")).ok()?;
    Some((pid, variables, directory))
}

/// Reading may wait for a lock that the process holds.
pub(super) fn adapt(batch: &mut SpawnBatch, pids: Option<[u32; 2]>) -> Result<(), StartError> {
    let Some(attachment) = &batch.attachment else {
        return Ok(());
    };
    let found = pids.into_iter().flatten().filter_map(surroundings);
    let (pid, inherited, directory) = (found.min_by_key(|it| it.1.is_empty()))
        .ok_or_else(|| start_error(StartStep::Create, "the rank", Errno::ESRCH))?;

    let mut own: Vec<(&str, OsString)> = vec![
        (PID, pid.to_string().into()),
        (MARK, batch.job.to_string().into()),
    ];
    own.extend((attachment.terminal.as_ref()).map(|it| ("TERM", it.kind.clone())));
    // These two would override the terminal's own size.
    let is_replaced = |name: &OsStr| {
        own.iter().any(|(it, _)| name == *it) || name == "LINES" || name == "COLUMNS"
    };
    let inherited = inherited.split(|&byte| byte == 0).filter_map(|entry| {
        let (name, value) = entry.split_at(memchr::memchr(b'=', entry)?);
        Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
    });
    let kept = inherited.filter(|(name, _)| !is_replaced(name));
    let added = own.iter().map(|(name, value)| (OsStr::new(name), &**value));

    batch.ranks[0].environment = Environment::default();
    let program = &mut batch.programs[0];
    program.environment = kept.chain(added).collect();
    program.directory = WorkingDirectory::Inherited(directory.into());
    (program.argv).extend(attachment.takes_pid.then(|| pid.to_string().into()));
    Ok(())
}
