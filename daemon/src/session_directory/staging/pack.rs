//! Turns the launcher's files into a feed.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, PipeReader, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::thread::{self, JoinHandle};

use tar::{Builder, EntryType, Header};
use walkdir::WalkDir;

use super::{ARCHIVE_ENTRY, END_ENTRY, Format};

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error("cannot stage {path}: {1}", path = .0.display())]
    File(PathBuf, io::Error),
    #[error("cannot stage {}: {} would get the same name", .0.display(), .1.display())]
    SameName(PathBuf, PathBuf),
    #[error("cannot stage files: {0}")]
    Stream(#[from] io::Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagedFile {
    /// A file or a directory. One below the working directory keeps its relative path on the nodes,
    /// and any other keeps only its name.
    pub path: PathBuf,
    /// If its name is that of a tar or zip archive, the nodes get its contents instead.
    pub unpack: bool,
}

/// The bytes of a job's staging feed. The files are read as the bytes are.
pub fn pack(files: Vec<StagedFile>) -> Result<impl Read + Send + 'static, PackError> {
    pack_from(Path::new(""), files)
}

/// With paths that are relative to `directory`.
pub(super) fn pack_from(directory: &Path, files: Vec<StagedFile>) -> Result<Packed, PackError> {
    let files = name(directory, files)?;
    let (pipe, writer) = io::pipe()?;
    let packer = thread::Builder::new()
        .name("staging".into())
        .spawn(move || write_feed(&files, BufWriter::with_capacity(64 << 10, writer)));
    Ok(Packed {
        pipe,
        packer: Some(packer?),
    })
}

pub(super) struct Packed {
    pipe: PipeReader,
    packer: Option<JoinHandle<Result<(), PackError>>>,
}

impl Read for Packed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.pipe.read(buffer)?;
        if let Some(packer) = self.packer.take_if(|_| length == 0 && !buffer.is_empty()) {
            let outcome = packer.join().map_err(|_| io::ErrorKind::Other)?;
            outcome.map_err(io::Error::other)?;
        }
        Ok(length)
    }
}

fn failure(path: &Path, error: io::Error) -> PackError {
    PackError::File(path.into(), error)
}

/// Gives each file its path on the nodes, and refuses at once what cannot work.
fn name(directory: &Path, files: Vec<StagedFile>) -> Result<Vec<(StagedFile, PathBuf)>, PackError> {
    let mut sources = HashMap::new();
    let mut named = Vec::new();
    for mut file in files {
        let path = std::mem::take(&mut file.path);
        file.path = directory.join(&path);
        let source = fs::canonicalize(&file.path).map_err(|error| failure(&file.path, error))?;
        let parts = path.components().filter(|part| *part != Component::CurDir);
        let is_below = (parts.clone()).all(|part| matches!(part, Component::Normal(_)));
        let target: PathBuf = match path.file_name().or(source.file_name()) {
            Some(name) if !is_below => name.into(),
            _ => parts.collect(),
        };
        match sources.insert(target.clone(), source.clone()) {
            None => named.push((file, target)),
            Some(other) if other == source => {}
            Some(other) => return Err(PackError::SameName(file.path, other)),
        }
    }
    Ok(named)
}

fn write_feed(files: &[(StagedFile, PathBuf)], writer: impl Write) -> Result<(), PackError> {
    let mut feed = Builder::new(writer);
    for (file, target) in files {
        for entry in WalkDir::new(&file.path) {
            let entry = entry.map_err(|error| failure(&file.path, io::Error::other(error)))?;
            let source = entry.path();
            let is_named = entry.depth() == 0;
            // A link that the user named is followed. One within a directory stays a link.
            let (found, target) = match source.strip_prefix(&file.path) {
                Ok(inner) if !is_named => (fs::symlink_metadata(source), target.join(inner)),
                _ => (fs::metadata(source), target.clone()),
            };
            let unpack = is_named && file.unpack && Format::of(source).is_some();
            found
                .and_then(|found| append(&mut feed, source, &found, &target, unpack))
                .map_err(|error| failure(source, error))?;
        }
    }
    Ok(end(feed)?)
}

fn append(
    feed: &mut Builder<impl Write>,
    source: &Path,
    found: &fs::Metadata,
    target: &Path,
    unpack: bool,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_metadata(found);
    if found.is_symlink() {
        feed.append_link(&mut header, target, fs::read_link(source)?)
    } else if found.is_dir() {
        feed.append_data(&mut header, Path::new(".").join(target), io::empty())
    } else if found.is_file() {
        if unpack {
            header.set_entry_type(EntryType::new(ARCHIVE_ENTRY));
        }
        let mut contents = File::open(source)?.take(found.len());
        feed.append_data(&mut header, target, &mut contents)?;
        match contents.limit() {
            0 => Ok(()),
            _ => Err(io::Error::other("it shrank while it was read")),
        }
    } else {
        Err(io::Error::other("it is not a file, directory or link"))
    }
}

fn end(mut feed: Builder<impl Write>) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::new(END_ENTRY));
    header.set_size(0);
    feed.append_data(&mut header, "end", io::empty())?;
    feed.into_inner()?.flush()
}
