//! What the daemon and its keeper say to each other.
//!
//! Orders are frames on a stream. Reports are datagrams, since some carry descriptors.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
// nix would leak the descriptors of a message that was cut short.
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, recvmsg};
use serde::{Deserialize, Serialize};
use state_machine::{
    CleanupPath, Ending, Environment, JobId, Orphans, ProcId, Rank, ResourceUsage, Signal,
    SpawnBatch, StartError, StartStep,
};

use crate::os::signals::Received;

/// The most characters of a text in a report, so that it fits `REPORT_SIZE`.
const TEXT_LENGTH: usize = 2048;
pub(crate) const REPORT_SIZE: usize = 4 * TEXT_LENGTH + 64;
const MOST_DESCRIPTORS: usize = 4;

pub(crate) type Images = BTreeMap<usize, Result<Image, StartError>>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// The run's directory, to be removed at the end. It replaces an earlier one.
    Own(Option<OsString>),
    /// A job, with its ranks and their mark. They can be signalled while their programs are sought.
    Add(JobId, Vec<Rank>, OsString),
    /// The images stand for the batch's programs, of which only those with ranks are there.
    Spawn(Box<SpawnBatch>, Images),
    Signal(JobId, Vec<Rank>, Signal),
    /// The same, unless the keeper has just had that signal itself.
    Relay(JobId, Vec<Rank>, Signal),
    /// Kill the job's ranks and these of its orphans, and start no more.
    Kill(JobId, Orphans),
    /// The same, and `Cleared` follows.
    Clear(JobId, Orphans),
    /// The job's orphans may outlive the keeper.
    Keep(JobId),
    /// Paths to remove if the daemon dies.
    Register(JobId, Vec<CleanupPath>),
    /// The daemon has removed the job's paths.
    Unregister(JobId),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// It carries the daemon's ends of the rank's streams, one for each role.
    Started {
        proc: ProcId,
        pid: u32,
        roles: Vec<Role>,
    },
    NotStarted(ProcId, StartError),
    Exited(ProcId, Ending, ResourceUsage),
    /// The keeper got it, so the ranks may have as well.
    Signaled(Received),
    /// All that was to be killed is gone. It comes once, and unasked if the ranks left no orphans.
    Cleared {
        job: JobId,
        has_background: bool,
    },
    /// The last: nothing of the run is left but the keeper.
    CleanedUp,
}

/// What a descriptor is to a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    Stdin,
    Stdout,
    Stderr,
    Pmi1,
}

pub(crate) struct Delivery {
    pub report: Report,
    /// `None` if the receiver had no room for all of them.
    pub descriptors: Option<Vec<OwnedFd>>,
}

/// A program in the form that `execve` takes.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Image {
    pub file: CString,
    pub directory: CString,
    pub arguments: Vec<CString>,
    pub environment: Environment,
}

pub(crate) fn start_error(step: StartStep, subject: impl AsRef<OsStr>, errno: Errno) -> StartError {
    let subject = subject.as_ref().to_string_lossy();
    StartError {
        step,
        subject: subject.chars().take(TEXT_LENGTH).collect(),
        errno: errno as i32,
    }
}

impl Report {
    /// It blocks while the daemon's queue is full.
    pub(super) fn send(&self, socket: impl AsFd, descriptors: &[RawFd]) -> io::Result<()> {
        let bytes = postcard::to_stdvec(self).map_err(io::Error::other)?;
        let rights = [ControlMessage::ScmRights(descriptors)];
        let (socket, parts) = (socket.as_fd().as_raw_fd(), [IoSlice::new(&bytes)]);
        sendmsg::<()>(socket, &parts, &rights, MsgFlags::MSG_NOSIGNAL, None)?;
        Ok(())
    }

    /// It never blocks. `None` means that the keeper has gone.
    pub(crate) fn receive(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<Option<Delivery>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
        let message = recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut control, flags)?;
        if message.bytes == 0 {
            return Ok(None);
        }
        let mut descriptors = Vec::new();
        for part in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = part {
                descriptors.extend(received);
            }
        }
        Ok(Some(Delivery {
            report: postcard::from_bytes(&buffer[..message.bytes]).map_err(io::Error::other)?,
            descriptors: (!message.flags.contains(ReturnFlags::CTRUNC)).then_some(descriptors),
        }))
    }
}
