//! Gives a command that runs beside a rank the rank's environment, directory and pid.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{fs, io};

use nix::errno::Errno;
use state_machine::{Environment, SpawnBatch, StartError, StartStep, WorkingDirectory};

use crate::keeper::protocol::start_error;

const PID: &str = "RANKRUN_PID";
/// It tells what the command leaves running from what the rank does.
const MARK: &str = "RANKRUN_ATTACHMENT";

pub(super) fn mark(batch: &SpawnBatch) -> OsString {
    format!("{MARK}={}", batch.job).into()
}

/// Reading may wait for a lock that the process holds.
pub(super) fn adapt(batch: &mut SpawnBatch, pid: Option<u32>) -> Result<(), StartError> {
    let Some(attachment) = &batch.attachment else {
        return Ok(());
    };
    let failed = |error: io::Error| {
        let errno = error.raw_os_error().map_or(Errno::EIO, Errno::from_raw);
        start_error(StartStep::Create, "the rank's environment", errno)
    };
    let pid = pid.ok_or_else(|| failed(Errno::ESRCH.into()))?;
    let inherited = fs::read(format!("/proc/{pid}/environ")).map_err(failed)?;
    let directory = fs::read_link(format!("/proc/{pid}/cwd")).map_err(failed)?;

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
