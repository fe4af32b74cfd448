//! Keeps `~/.cache/rankrun` from growing for ever.
//!
//! Hosts may share the home, and no lock is sure to be seen by all. So a daemon sets the access time
//! of the build that it runs, which works under `noatime` too, and again for as long as it lives.

use std::fs::{self, File, FileTimes, Metadata};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::time::{Duration, SystemTime};
use std::{env, io};

use client::handshake::{BUILD, OWN_EXECUTABLE};

use crate::os::blocking::BlockingTask;

/// Under the home directory. It holds a copy of each build that was sent, named for the build.
pub(crate) const CACHE: &str = ".cache/rankrun";

const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
const MONTH: Duration = Duration::from_hours(31 * 24);

/// Puts this build in the cache, unless the home has it already.
pub(crate) fn store() -> io::Result<()> {
    let home = env::home_dir().ok_or(io::ErrorKind::NotFound)?;
    let (cache, build) = (home.join(CACHE), home.join(CACHE).join(&*BUILD));
    if build.exists() || env::current_exe()?.starts_with(&home) {
        return Ok(());
    }
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&cache)?;
    let mut copy = tempfile::NamedTempFile::with_prefix_in(".rankrun-", &cache)?;
    io::copy(&mut File::open(OWN_EXECUTABLE)?, &mut copy)?;
    copy.as_file()
        .set_permissions(fs::Permissions::from_mode(0o700))?;
    // It is closed first, since a file that is open for writing cannot run.
    Ok(copy.into_temp_path().persist_noclobber(build)?)
}

/// It never ends. The home's file server may hang, so nothing waits for it.
pub(crate) async fn maintain() {
    loop {
        if let Ok(task) = BlockingTask::try_start(clean) {
            let _no_cache = task.outcome().await;
        }
        tokio::time::sleep(HOUR).await;
    }
}

fn clean() -> io::Result<()> {
    let home = env::home_dir().ok_or(io::ErrorKind::NotFound)?;
    for entry in fs::read_dir(home.join(CACHE))?.flatten() {
        let Some(file) = entry.metadata().ok().filter(Metadata::is_file) else {
            continue;
        };
        let last_use = file.accessed()?.max(file.modified()?);
        let unused = last_use.elapsed().unwrap_or_default();
        let name = entry.file_name();
        let is_stale = match &*name.to_string_lossy() {
            own if own == *BUILD => {
                if unused >= HOUR {
                    let now = FileTimes::new().set_accessed(SystemTime::now());
                    let _ = File::open(entry.path()).and_then(|file| file.set_times(now));
                }
                false
            }
            copy if copy.starts_with(".rankrun-") => unused > DAY,
            secret if secret.starts_with("rankrun-secret-") => unused > MONTH,
            other => {
                let has_version = other.starts_with(|first: char| first.is_ascii_digit());
                has_version && file.mode() & 0o100 != 0 && unused > MONTH
            }
        };
        if is_stale {
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}
