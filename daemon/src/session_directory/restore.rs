//! Puts the daemon's files back when a cleaner of `/tmp` has removed them.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent};
use tempfile::NamedTempFile;
use tokio::io::Interest;
use tokio::time::{Instant, sleep, timeout_at};

use super::removal::is_own;
use super::{MakeError, PRIVATE, SessionDirectory, make_private_directory, stale};
use crate::os::readiness::watch;

/// A removal that has taken nothing for this long is over.
const QUIET: Duration = Duration::from_millis(250);
/// Nothing announces that the disk has room, or that there are inotify instances again.
const RETRY: Duration = Duration::from_secs(5);
const REMOVALS: AddWatchFlags = AddWatchFlags::IN_DELETE
    .union(AddWatchFlags::IN_DELETE_SELF)
    .union(AddWatchFlags::IN_MOVED_FROM)
    .union(AddWatchFlags::IN_MOVE_SELF);

pub(super) type Maker = Box<dyn FnMut(&Path) -> io::Result<()>>;

impl SessionDirectory {
    /// From now on, `make` is called whenever the path is missing.
    pub fn keep(&self, path: &Path, make: impl FnMut(&Path) -> io::Result<()> + 'static) {
        self.kept.borrow_mut().insert(path.into(), Box::new(make));
    }

    /// Keeps the regular files that are in the directory, as they are now.
    pub fn keep_files(&self) {
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let is_new = !self.kept.borrow().contains_key(&entry.path());
            if is_new && entry.file_type().is_ok_and(|it| it.is_file()) {
                self.keep_file(&entry.path());
            }
        }
    }

    pub fn keep_file(&self, path: &Path) {
        if let Ok(contents) = fs::read(path) {
            self.keep(path, move |path| {
                let mut file = NamedTempFile::new_in(path.with_file_name("."))?;
                file.write_all(&contents)?;
                Ok(file.persist(path).map(drop)?)
            });
        }
    }

    /// Puts back what is missing, but for the jobs' directories.
    pub fn restore(&self) -> Result<(), MakeError> {
        self.record.borrow_mut().restore();
        if !self.is_in_place() {
            (self.restore_directory()).map_err(|error| MakeError(self.path.clone(), error))?;
        }
        for (path, make) in self.kept.borrow_mut().iter_mut() {
            if is_missing(path)
                && let Err(error) = make(path)
            {
                tracing::warn!("{}", MakeError(path.clone(), error));
            }
        }
        Ok(())
    }

    /// A rank may have made it again. So may another user, who could then read or swap any file.
    fn restore_directory(&self) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(PRIVATE);
        let refusal = || io::Error::other("it was removed, and another user has taken its place");
        builder.create(self.root())?;
        let root = fs::metadata(self.root())?;
        if !is_own(&root) && root.uid() != self.root_owner {
            return Err(refusal());
        }
        builder.create(&self.path)?;
        let found = fs::symlink_metadata(&self.path)?;
        if !is_own(&found) || found.mode() & 0o022 != 0 {
            return Err(refusal());
        }
        self.lock.replace(stale::lock(&self.path)?);
        Ok(())
    }

    pub fn root(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(super) fn is_in_place(&self) -> bool {
        let identity = |it: io::Result<fs::Metadata>| it.map(|it| (it.dev(), it.ino())).ok();
        let found = identity(fs::symlink_metadata(&self.path));
        found.is_some() && found == identity(self.lock.borrow().metadata())
    }

    fn is_whole(&self) -> bool {
        self.is_in_place() && !self.kept.borrow().keys().any(|it| is_missing(it))
    }

    /// Restores whatever is removed, until it is dropped. That takes the kernel some milliseconds.
    pub async fn watch(&self) {
        while let Err(error) = self.restore_after_each_removal().await {
            tracing::debug!("cannot watch {}: {error}", self.path.display());
            sleep(RETRY).await;
        }
    }

    async fn restore_after_each_removal(&self) -> io::Result<()> {
        let restore = || {
            self.restore().map_err(io::Error::other)?;
            for directory in self.jobs.borrow().values() {
                let _exists = make_private_directory(directory);
            }
            io::Result::Ok(())
        };
        restore()?;
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        let readable = watch(inotify.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
        let read = |_: &OwnedFd| Ok(inotify.read_events()?);
        let events = || readable.async_io(Interest::READABLE, read);
        loop {
            let inside = inotify.add_watch(&self.path, REMOVALS)?;
            for outside in self
                .kept
                .borrow()
                .keys()
                .filter(|it| !it.starts_with(&self.path))
            {
                let _ = inotify.add_watch(outside, REMOVALS | AddWatchFlags::IN_DONT_FOLLOW);
            }
            while self.is_whole() {
                let is_of_job = |event: &InotifyEvent| {
                    let path = event.name.as_ref().map(|name| self.path.join(name));
                    self.jobs
                        .borrow()
                        .values()
                        .any(|it| Some(it) == path.as_ref())
                };
                if events().await?.iter().any(is_of_job) {
                    break;
                }
            }
            // Restoring now would make an `rm -r` fail. Its end shows only in the parent, since
            // the lock keeps the directory's own inode alive.
            let root = inotify.add_watch(self.root(), REMOVALS);
            let mut deadline = Instant::now() + QUIET;
            while self.is_in_place()
                && let Ok(events) = timeout_at(deadline, events()).await
            {
                if events?.iter().any(|event| event.wd == inside) {
                    deadline = Instant::now() + QUIET;
                }
            }
            restore()?;
            for watch in root.into_iter().chain([inside]) {
                let _ = inotify.rm_watch(watch);
            }
        }
    }
}

fn is_missing(path: &Path) -> bool {
    fs::symlink_metadata(path).is_err()
}
