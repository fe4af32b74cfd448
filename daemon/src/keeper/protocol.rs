//! What the daemon and its keeper say to each other.
//!
//! Orders are frames on a stream. Reports are datagrams, since some carry descriptors.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use state_machine::{
    CleanupPath, Ending, JobId, Orphans, ProcId, Rank, Signal, SpawnBatch, StartError,
};
use tokio_util::codec::LengthDelimitedCodec;

use crate::os::signals::Received;

/// The most characters of a text in a report, so that it fits `REPORT_SIZE`.
const TEXT_LENGTH: usize = 2048;
pub(crate) const REPORT_SIZE: usize = 4 * TEXT_LENGTH + 64;
const MOST_DESCRIPTORS: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// The run's directory, to be removed at the end. It replaces an earlier one.
    Own(Option<PathBuf>),
    Spawn {
        batch: Box<SpawnBatch>,
        scratch: OsString,
    },
    Signal(JobId, Vec<Rank>, Signal),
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
    Remark(JobId, String),
    /// A program runs here, since its working directory is missing.
    OtherDirectory(JobId, String),
    NotStarted(ProcId, StartError),
    Exited(ProcId, Ending),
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

pub(super) fn cut_to_fit(text: &str) -> String {
    text.chars().take(TEXT_LENGTH).collect()
}

pub(crate) fn order_codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder()
        .max_frame_length(u32::MAX as usize)
        .new_codec()
}

impl Report {
    /// It blocks while the daemon's queue is full.
    pub(super) fn send(&self, socket: impl AsFd, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let bytes = postcard::to_stdvec(self).map_err(io::Error::other)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let parts = [IoSlice::new(&bytes)];
        sendmsg(socket, &parts, &mut control, SendFlags::NOSIGNAL)?;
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
