//! Writes a feed into a job's directory, and nowhere else.

use std::error::Error;
use std::io::{self, BufReader, Read};
use std::path::{Component, Path};
use std::sync::mpsc;

use bytes::{Buf, Bytes};
use state_machine::{InputKind, JobId, LocalEvent, Prepared};
use tar::{Archive, Entry};

use super::{ARCHIVE_ENTRY, END_ENTRY, Format};
use crate::events::LocalEvents;
use crate::os::blocking::BlockingTask;

#[derive(Debug, thiserror::Error)]
pub(crate) enum UnpackError {
    #[error("the staged files did not all arrive")]
    CutShort,
    #[error("cannot stage {0}")]
    Failed(#[from] EntryError),
}

/// What went wrong with an entry, or with one in the archive that it is.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EntryError {
    #[error("{0}: {1}")]
    In(String, Box<Self>),
    #[error("it lies outside the job's directory")]
    Outside,
    #[error("it is no archive")]
    NoArchive,
    #[error("{}", root_cause(.0))]
    Io(#[from] io::Error),
    #[error("{}", root_cause(.0))]
    Zip(#[from] zip::result::ZipError),
}

impl EntryError {
    fn within(self, name: impl ToString) -> Self {
        Self::In(name.to_string(), self.into())
    }
}

/// Writes a job's staging feed into its directory, on a thread of its own.
pub(crate) struct Unpacker {
    chunks: mpsc::Sender<Bytes>,
    unpacking: BlockingTask<()>,
}

impl Unpacker {
    /// It sends `InputWritten` itself, and `Prepared` once an empty chunk has ended the feed.
    pub fn start(job: JobId, prepared: Prepared, events: LocalEvents) -> io::Result<Self> {
        let (chunks, queue) = mpsc::channel::<Bytes>();
        let unpacking = BlockingTask::try_start(move || {
            let mut has_ended = false;
            let queue = queue.into_iter().take_while(|chunk| {
                has_ended = chunk.is_empty();
                !has_ended
            });
            let written = |chunk: &Bytes| {
                events.send(LocalEvent::InputWritten(
                    job,
                    InputKind::Staging,
                    chunk.len(),
                ))
            };
            let mut feed = Chunks {
                queue: queue.inspect(written),
                current: Bytes::new(),
            };
            let outcome = unpack_feed(&mut feed, prepared.directory.as_ref());
            // The sender needs its credit back to reach the end of the feed.
            feed.queue.for_each(drop);
            if has_ended {
                let outcome = outcome.map(|()| prepared).map_err(|it| it.to_string());
                events.send(LocalEvent::Prepared(job, outcome));
            }
        })?;
        Ok(Self { chunks, unpacking })
    }

    /// False if the feed has ended.
    pub fn feed(&self, bytes: Bytes) -> bool {
        self.chunks.send(bytes).is_ok()
    }

    /// Waits until nothing more is written.
    pub async fn stop(self) {
        drop(self.chunks);
        self.unpacking.outcome().await;
    }
}

struct Chunks<Queue> {
    queue: Queue,
    current: Bytes,
}

impl<Queue: Iterator<Item = Bytes>> Read for Chunks<Queue> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = self.queue.next().unwrap_or_default();
        }
        (&mut self.current).reader().read(buffer)
    }
}

pub(super) fn unpack_feed(feed: &mut dyn Read, directory: &Path) -> Result<(), UnpackError> {
    let is_whole = unpack_tar(feed, directory, Origin::Launcher)?;
    is_whole.then_some(()).ok_or(UnpackError::CutShort)
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Launcher,
    /// A user's archive, in which our own entry types mean nothing.
    User,
}

/// Returns whether it met the feed's end mark.
fn unpack_tar(stream: &mut dyn Read, directory: &Path, origin: Origin) -> Result<bool, EntryError> {
    let unreadable = |error| EntryError::Io(error).within("its contents");
    let mut archive = Archive::new(stream);
    let mut directories = Vec::new();
    let mut is_whole = false;
    for entry in archive.entries().map_err(unreadable)? {
        let mut entry = entry.map_err(unreadable)?;
        let kind = entry.header().entry_type();
        match (origin, kind.as_byte()) {
            (Origin::Launcher, END_ENTRY) => is_whole = true,
            (Origin::Launcher, ARCHIVE_ENTRY) => {
                let name = entry.path().map_err(unreadable)?.into_owned();
                unpack_archive(&mut entry, &name, directory)
                    .map_err(|why| why.within(name.display()))?;
            }
            _ if kind.is_dir() => directories.push(entry),
            _ => place(&mut entry, directory)?,
        }
    }
    // A directory gets its mode last, since that may forbid writing to it.
    directories.sort_by(|one, other| other.path_bytes().cmp(&one.path_bytes()));
    for mut entry in directories {
        place(&mut entry, directory)?;
    }
    Ok(is_whole)
}

fn place(entry: &mut Entry<impl Read>, directory: &Path) -> Result<(), EntryError> {
    let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
    let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !Path::new(&name).components().all(is_inside) {
        return Err(EntryError::Outside.within(name));
    }
    // `unpack_in` refuses to write through a link that leads outside.
    let placed = entry.unpack_in(directory).map(drop);
    placed.map_err(|error| EntryError::Io(error).within(name))
}

fn unpack_archive(
    contents: &mut dyn Read,
    name: &Path,
    directory: &Path,
) -> Result<(), EntryError> {
    let mut contents = BufReader::with_capacity(64 << 10, contents);
    let mut stream: Box<dyn Read> = match Format::of(name).ok_or(EntryError::NoArchive)? {
        Format::Tar => Box::new(contents),
        Format::TarGzip => Box::new(flate2::bufread::MultiGzDecoder::new(contents)),
        Format::TarBzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(contents)),
        Format::TarXz => Box::new(lzma_rust2::XzReader::new(contents, true)),
        Format::Zip => return Ok(unzip(&mut contents, directory)?),
    };
    unpack_tar(&mut stream, directory, Origin::User)?;
    // The checksum lies past the tar's last entry.
    io::copy(&mut stream, &mut io::sink())?;
    Ok(())
}

/// A zip's index is at its end, so it cannot be unpacked as it arrives.
fn unzip(contents: &mut dyn Read, directory: &Path) -> zip::result::ZipResult<()> {
    let mut copy = tempfile::tempfile_in(directory)?;
    io::copy(contents, &mut copy)?;
    zip::ZipArchive::new(BufReader::new(copy))?.extract(directory)
}

/// The libraries wrap an error such as a full disk in words that say only where it happened.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
