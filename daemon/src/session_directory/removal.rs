//! Removes session directories and registered paths.
//!
//! It never follows a link, enters another file system or removes what another user owns.

use std::ffi::{CString, OsStr};
use std::fs::{self, Permissions};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use nix::dir::Dir;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat};
use nix::libc::{S_IFDIR, S_IFMT, S_IRWXU, dev_t};
use nix::sys::stat::{FileStat, Mode, fstatat};
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};
use state_machine::{CleanupKind, CleanupPath};

/// It bounds the stack.
const DEEPEST_LEVEL: usize = 1024;
/// The extension of a session directory whose removal has begun.
const SPENT: &str = "spent";
const UNFOLLOWED_DIRECTORY: OFlag = OFlag::O_DIRECTORY
    .union(OFlag::O_NOFOLLOW)
    .union(OFlag::O_CLOEXEC);

/// The path with the links that lead to it resolved now, since none is followed later. `None` if
/// it is not absolute or names no entry.
pub(crate) fn resolve(path: &Path) -> Option<PathBuf> {
    let name = path.file_name().filter(|_| path.is_absolute())?;
    let parent = path.parent()?;
    Some(parent.canonicalize().unwrap_or(parent.into()).join(name))
}

/// Removes a directory that the daemon made, with all that is in it.
pub(crate) fn remove_tree(directory: &Path) {
    let _ = remove(AT_FDCWD, directory.as_os_str(), DEEPEST_LEVEL, None);
}

/// It is renamed first, so that a later run can tell what is left if this process is killed.
pub(crate) fn remove_session_directory(directory: &Path) {
    let spent = directory.with_extension(SPENT);
    if !fs::symlink_metadata(directory).is_ok_and(|it| is_own(&it))
        || fs::rename(directory, &spent).is_err()
    {
        remove_tree(directory);
    }
    // Also if it was a keeper that renamed it.
    remove_tree(&spent);
}

pub(crate) fn is_own(file: &fs::Metadata) -> bool {
    file.uid() == geteuid().as_raw()
}

pub(crate) fn is_spent(directory: &Path) -> bool {
    directory.extension().is_some_and(|it| it == SPENT)
}

/// The paths must have been resolved.
pub(crate) fn remove_registered(paths: &[CleanupPath]) {
    let mut deepest_first: Vec<_> = paths.iter().collect();
    deepest_first.sort_unstable_by(|one, other| other.path.cmp(&one.path));
    for CleanupPath { path, kind } in deepest_first {
        let levels = match kind {
            CleanupKind::File => 0,
            CleanupKind::Directory => 1,
            CleanupKind::Tree => DEEPEST_LEVEL,
        };
        let path = Path::new(path);
        if let (Some(parent), Some(name)) = (path.parent().and_then(walk_to), path.file_name()) {
            let _ = remove(parent.as_fd(), name, levels, None);
        }
    }
}

fn walk_to(directory: &Path) -> Option<OwnedFd> {
    let mut reached: Option<OwnedFd> = None;
    for component in directory.components() {
        if component == Component::ParentDir {
            return None;
        }
        let from = reached.as_ref().map_or(AT_FDCWD, AsFd::as_fd);
        reached = Some(locate(from, component.as_os_str()).ok()?);
    }
    reached
}

fn locate(parent: BorrowedFd, name: &OsStr) -> nix::Result<OwnedFd> {
    let flags = UNFOLLOWED_DIRECTORY | OFlag::O_PATH;
    openat(parent, name, flags, Mode::empty())
}

/// Removes an entry, entering at most `levels` levels of directories, all on `device`.
fn remove(
    parent: BorrowedFd,
    name: &OsStr,
    levels: usize,
    device: Option<dev_t>,
) -> nix::Result<()> {
    let status = fstatat(parent, name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
    if status.st_uid != geteuid().as_raw() {
        return Ok(());
    }
    if status.st_mode & S_IFMT != S_IFDIR {
        return unlinkat(parent, name, UnlinkatFlags::NoRemoveDir);
    }
    if levels == 0 || device.is_some_and(|device| device != status.st_dev) {
        return Ok(());
    }
    let mut directory = enter(parent, name, &status)?;
    let entries: Vec<CString> = (directory.iter().map_while(Result::ok))
        .map(|entry| entry.file_name().to_owned())
        .filter(|entry| !matches!(entry.to_bytes(), b"." | b".."))
        .collect();
    for entry in entries {
        let entry = OsStr::from_bytes(entry.to_bytes());
        let _ = remove(directory.as_fd(), entry, levels - 1, Some(status.st_dev));
    }
    unlinkat(parent, name, UnlinkatFlags::RemoveDir)
}

/// Unpacked archives and package caches hold directories that their owner may not write to.
fn enter(parent: BorrowedFd, name: &OsStr, status: &FileStat) -> nix::Result<Dir> {
    if status.st_mode & S_IRWXU != S_IRWXU {
        // Through a descriptor, since `chmod` of the name would follow a link put there meanwhile.
        let located = locate(parent, name)?;
        let path = format!("/proc/self/fd/{}", located.as_raw_fd());
        let _ = fs::set_permissions(path, Permissions::from_mode(status.st_mode | S_IRWXU));
    }
    Dir::openat(parent, name, UNFOLLOWED_DIRECTORY, Mode::empty())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// A directory that holds `job/file`, `job/inner/file` and `precious/file`.
    fn scene() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for directory in ["job", "job/inner", "precious"] {
            fs::create_dir(root.path().join(directory)).unwrap();
            fs::write(root.path().join(directory).join("file"), "").unwrap();
        }
        root
    }

    fn registered(path: PathBuf, kind: CleanupKind) -> CleanupPath {
        let path = resolve(&path).unwrap().into();
        CleanupPath { path, kind }
    }

    #[test]
    fn a_link_in_a_tree_is_removed_and_not_followed() {
        let root = scene();
        symlink("../precious", root.path().join("job/link")).unwrap();
        remove_tree(&root.path().join("job"));
        assert!(!root.path().join("job").exists());
        assert!(root.path().join("precious/file").exists());
    }

    #[test]
    fn a_link_put_on_the_way_after_registering_is_not_followed() {
        let root = scene();
        let path = registered(root.path().join("job/file"), CleanupKind::File);
        fs::rename(root.path().join("job"), root.path().join("moved")).unwrap();
        symlink("precious", root.path().join("job")).unwrap();
        remove_registered(&[path]);
        assert!(root.path().join("precious/file").exists());
    }

    #[test]
    fn a_path_registered_through_a_link_is_removed() {
        let root = scene();
        symlink("job", root.path().join("link")).unwrap();
        remove_registered(&[registered(root.path().join("link/file"), CleanupKind::File)]);
        assert!(!root.path().join("job/file").exists());
    }

    #[test]
    fn each_kind_goes_only_as_deep_as_it_says() {
        let root = scene();
        let job = root.path().join("job");
        remove_registered(&[registered(job.clone(), CleanupKind::File)]);
        assert!(job.join("file").exists());
        remove_registered(&[registered(job.clone(), CleanupKind::Directory)]);
        assert!(!job.join("file").exists() && job.join("inner/file").exists());
        remove_registered(&[registered(job.clone(), CleanupKind::Tree)]);
        assert!(!job.exists());
    }

    #[test]
    fn relative_paths_and_the_root_cannot_be_registered() {
        for path in ["file", "./file", "/", "/tmp/..", ""] {
            assert_eq!(resolve(Path::new(path)), None, "{path}");
        }
    }
}
