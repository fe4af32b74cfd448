//! The feed for a spawn that preloads files. It travels in one message.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use state_machine::Preload;

use super::pack::{StagedFile, pack_from};

const LIMIT: u64 = 256 << 20;

pub fn preload(wanted: Preload) -> io::Result<Bytes> {
    let directory = wanted.directory;
    let staged = |unpack| move |path| StagedFile { path, unpack };
    let programs = wanted.programs.iter().map(|it| find(it, &directory));
    let files = wanted.files.into_iter().map(staged(true));
    let files = files.chain(programs.map(staged(false))).collect();
    let packed = pack_from(&directory, files).map_err(io::Error::other)?;
    let mut feed = Vec::new();
    if packed.take(LIMIT).read_to_end(&mut feed)? as u64 == LIMIT {
        let why = format!("a spawn can preload {} MiB at most", LIMIT >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    Ok(feed.into())
}

/// An absolute path, so that the program arrives under its bare name.
fn find(program: &Path, directory: &Path) -> PathBuf {
    let search = std::env::var_os("PATH").filter(|_| program.components().count() == 1);
    let folders = search.iter().flat_map(std::env::split_paths);
    let mut candidates = folders.map(|folder| directory.join(folder).join(program));
    let found = candidates.find(|path| path.is_file());
    found.unwrap_or_else(|| directory.join(program))
}
