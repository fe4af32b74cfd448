//! DVMs on other hosts, and the private files in the home directory through which they are found.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use client::handshake::BUILD;
use client::{AllocationId, ConnectError, Connection, HeadInfo};
use daemon::{ClientAccess, ClientPort, LinkSettings};
use nix::errno::Errno;
use nix::unistd::{Pid, geteuid};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cli::Context;
use crate::commands::error::Error;

const DIRECTORY: &str = ".rankrun/dvm";

/// Every build reads it alike, except for `access`.
#[derive(Serialize, Deserialize)]
struct AccessFile {
    name: String,
    host: String,
    pid: u32,
    build: String,
    allocation: Option<String>,
    /// Those that the DVM was started with.
    hosts: Vec<String>,
    access: Value,
}

/// While it lives, other hosts can reach the DVM.
pub struct Publication {
    file: PathBuf,
    _port: ClientPort,
}

impl Drop for Publication {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
    }
}

fn directory(context: &Context) -> Option<PathBuf> {
    Some(Path::new(context.variable("HOME")?).join(DIRECTORY))
}

/// A file that someone else could have written would lead the user's jobs to them.
fn read(path: &Path) -> io::Result<AccessFile> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o077 != 0 {
        return Err(io::Error::other("the file is not private to this user"));
    }
    Ok(serde_json::from_reader(io::BufReader::new(file))?)
}

fn all(context: &Context) -> impl Iterator<Item = (PathBuf, AccessFile)> {
    let entries = directory(context)
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten();
    (entries.flatten()).filter_map(|entry| Some((entry.path(), read(&entry.path()).ok()?)))
}

pub fn publish(
    name: &str,
    hosts: Vec<String>,
    socket: PathBuf,
    links: LinkSettings,
    context: &Context,
) -> io::Result<Publication> {
    let directory = directory(context).ok_or(io::Error::other("HOME is not set"))?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&directory)?;
    let host = context.local.name().to_owned();
    for (path, old) in all(context).filter(|(_, old)| old.host == host) {
        let process = nix::sys::signal::kill(Pid::from_raw(old.pid.cast_signed()), None);
        if old.pid == context.pid || process == Err(Errno::ESRCH) {
            let _ = fs::remove_file(path);
        }
    }
    let port = ClientPort::open(socket, links)?;
    let text = serde_json::to_vec(&AccessFile {
        name: name.into(),
        host,
        pid: context.pid,
        build: BUILD.clone(),
        allocation: AllocationId::of_this_process().map(|it| it.to_string()),
        hosts,
        access: serde_json::to_value(&port.access)?,
    })?;
    let path = directory.join(name);
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path)?;
    let publication = Publication {
        file: path,
        _port: port,
    };
    file.write_all(&text).map(|()| publication)
}

fn heads(context: &Context, is_meant: impl Fn(&AccessFile) -> bool) -> Vec<HeadInfo> {
    let found = all(context).filter(|(_, it)| it.host != context.local.name() && is_meant(it));
    let mut heads = Vec::from_iter(found.map(|(socket, it)| HeadInfo {
        socket,
        host: Some(it.host),
        pid: it.pid,
        name: it.name,
        persistent: true,
        build: it.build,
        allocation: it.allocation.as_deref().and_then(AllocationId::parse),
    }));
    heads.sort_by(|a, b| a.name.cmp(&b.name));
    heads
}

pub fn named(name: &str, context: &Context) -> Option<HeadInfo> {
    heads(context, |it| it.name == name).pop()
}

/// Those of this process's allocation. Outside one, those outside too of which this host is a part.
pub fn own(context: &Context) -> Vec<HeadInfo> {
    let allocation = AllocationId::of_this_process().map(|it| it.to_string());
    let is_part = |it: &AccessFile| it.hosts.iter().any(|host| context.local.matches(host));
    heads(context, |it| {
        it.allocation == allocation && (allocation.is_some() || is_part(it))
    })
}

/// To a head on any host.
pub fn connect(head: &HeadInfo) -> Result<Connection, Error> {
    open(head, false)
}

/// `None` if the head's backlog is full, or its port has no descriptors to spare.
pub fn connect_if_room(head: &HeadInfo) -> Result<Option<Connection>, Error> {
    match open(head, true) {
        Err(Error::Connect(ConnectError::Unreachable(_, why)) | Error::RemoteDvm(_, why))
            if why.kind() == io::ErrorKind::WouldBlock =>
        {
            Ok(None)
        }
        opened => opened.map(Some),
    }
}

fn open(head: &HeadInfo, can_wait: bool) -> Result<Connection, Error> {
    let Some(host) = &head.host else {
        return Ok(Connection::open(&head.socket)?);
    };
    if head.build != *BUILD {
        return Err(ConnectError::OtherBuild(Box::new(head.clone())).into());
    }
    let connect = || {
        let access: ClientAccess = serde_json::from_value(read(&head.socket)?.access)?;
        Connection::over(access.connect(host.clone(), can_wait)?.into())
    };
    connect().map_err(|why| Error::RemoteDvm(Box::new(head.clone()), why))
}
