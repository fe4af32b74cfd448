//! The files by which PMIx tools find the head's server.
//!
//! They lie in the run's private directory, and go with it. Only a system server's lies outside,
//! and the keeper is told of that one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, process};

use client::rendezvous::{HeadInfo, live_head};
use nix::unistd::{getegid, geteuid};
use pmix_server::Rendezvous;

use crate::hardware::hostname;
use crate::session_directory::SessionDirectory;
use crate::session_directory::removal::is_own;

/// No tool looks for this name, so none sees the file before it is complete.
const ORIGINAL: &str = "server.uri";

#[derive(Debug, thiserror::Error)]
pub(crate) enum SystemServerError {
    #[error("cannot be the system server: {}: this host has one already", .0.display())]
    Taken(PathBuf),
    #[error("cannot be the system server: {path}: {1}", path = .0.display())]
    Io(PathBuf, io::Error),
}

/// For a system server, `register` is given each file that it makes outside the directory.
pub(crate) fn publish(
    directory: &SessionDirectory,
    namespace: &str,
    port: u16,
    register: Option<impl Fn(PathBuf)>,
) -> Result<(), SystemServerError> {
    let server = Rendezvous {
        host: &hostname(),
        namespace,
        pid: process::id(),
        port,
    };
    let original = directory.path.join(ORIGINAL);
    if let Err(error) = write(&server, &original) {
        tracing::warn!("PMIx tools will not find this run: {error}");
    }
    let Some(register) = register else {
        return Ok(());
    };
    for name in server.system_names() {
        let (path, original) = (system_directory().join(name), original.clone());
        let path = link(&original, &path).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => SystemServerError::Taken(path),
            _ => SystemServerError::Io(path, error),
        })?;
        directory.keep(&path, move |path| symlink(&original, path));
        register(path);
    }
    Ok(())
}

fn write(server: &Rendezvous, original: &Path) -> io::Result<()> {
    let text = server.text(geteuid().as_raw(), getegid().as_raw());
    File::create_new(original)?.write_all(text.as_bytes())?;
    (server.names()).try_for_each(|name| fs::hard_link(original, original.with_file_name(name)))
}

/// Where libpmix looks for the system server.
fn system_directory() -> PathBuf {
    let variables = ["PMIX_SYSTEM_TMPDIR", "TMPDIR", "TEMP", "TMP"];
    let named = variables.into_iter().find_map(env::var_os);
    named.map_or_else(|| "/tmp".into(), PathBuf::from)
}

/// This user's DVM that is the system server.
pub fn system_server() -> Option<HeadInfo> {
    let link = system_directory().join(pmix_server::system_file(&hostname()));
    live_head(fs::read_link(link).ok()?.parent()?)
}

/// Every MPI program that is started by itself reads this file. As a link into the private
/// directory it leads other users nowhere, nor anybody once the run is over.
fn link(original: &Path, path: &Path) -> io::Result<PathBuf> {
    if fs::symlink_metadata(path).is_ok_and(|it| is_own(&it)) && is_stale(path) {
        fs::remove_file(path)?;
    }
    symlink(original, path)?;
    std::path::absolute(path)
}

fn is_stale(link: &Path) -> bool {
    fs::read_link(link).is_ok_and(|target| {
        target.ends_with(ORIGINAL) && target.parent().and_then(live_head).is_none()
    })
}
