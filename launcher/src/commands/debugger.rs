//! What a PMIx tool, such as a debugger, asks of the `mpirun` that it starts. It asks in variables.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;

use client::Sender;
use client::{Notice, ParentAddress, Request};
use daemon::Head;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::error::Error;
use crate::cli::Context;

pub const RENDEZVOUS: &str = "PMIX_LAUNCHER_RNDZ_URI";

pub struct Debugger {
    parent: Option<ParentAddress>,
    /// It breaks when the tool has gone.
    keepalive: Option<File>,
}

impl Debugger {
    /// `own_namespace` is the launcher's, unless the tool has given it another.
    pub fn find(context: &Context, own_namespace: &str) -> Result<Self, Error> {
        let parent = |uri: &str| {
            let port = uri.split_once(";tcp4://127.0.0.1:");
            let port = port.and_then(|(_, port)| port.parse().ok());
            let expected = "a URI such as NAME.0;tcp4://127.0.0.1:PORT";
            let rank = context.variable("PMIX_RANK");
            Ok::<_, Error>(ParentAddress::Tool {
                port: port.ok_or_else(|| Error::Unrecognized(RENDEZVOUS, expected, uri.into()))?,
                namespace: (context.variable("PMIX_NAMESPACE").unwrap_or(own_namespace)).into(),
                rank: rank.and_then(|rank| rank.parse().ok()).unwrap_or(0),
            })
        };
        Ok(Self {
            parent: context.variable(RENDEZVOUS).map(parent).transpose()?,
            keepalive: context.variable("PMIX_KEEPALIVE_PIPE").and_then(pipe),
        })
    }

    /// Waits until the tool lets the job start. False if it never will.
    /// `control` stops the run when the tool has gone.
    pub fn await_release(self, head: &Head, control: Sender) -> Result<bool, Error> {
        if let Some(pipe) = self.keepalive {
            let watch = move || {
                // libpmix passes the end that is written to, so it cannot be read.
                let mut broken = [PollFd::new(pipe.as_fd(), PollFlags::empty())];
                while poll(&mut broken, PollTimeout::NONE) == Err(Errno::EINTR) {}
                control.send(Request::Shutdown);
            };
            let started = std::thread::Builder::new().spawn(watch);
            started.map_err(Error::system("start a thread"))?;
        }
        let Some(parent) = self.parent else {
            return Ok(true);
        };
        let mut connection = head.connect();
        connection.sender().send(Request::ConnectToTool(parent));
        Ok(connection.recv(None) == Ok(Some(Notice::Finished(0))))
    }
}

/// The variable may have come through a script that has closed the descriptor.
fn pipe(number: &str) -> Option<File> {
    let number = number.parse().ok().filter(|&number| number > 2)?;
    let found = fs::metadata(format!("/proc/self/fd/{number}")).ok()?;
    let adopted = (found.file_type().is_fifo()).then(|| daemon::adopt_descriptor(number));
    adopted?.ok().map(File::from)
}
