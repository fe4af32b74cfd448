//! Files that travel with a job to its directory on every node.
//!
//! The feed is a tar stream with two entry types of our own: an archive for the node to unpack, and
//! an end mark that tells a whole feed from one that was cut short.

mod pack;
mod preload;
#[cfg(test)]
mod tests;
mod unpack;

use std::path::Path;

pub use pack::{PackError, StagedFile, pack};
pub(crate) use preload::preload;
pub(crate) use unpack::Unpacker;

const ARCHIVE_ENTRY: u8 = b'A';
const END_ENTRY: u8 = b'Z';

#[derive(Clone, Copy)]
enum Format {
    Tar,
    TarGzip,
    TarBzip2,
    TarXz,
    Zip,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let suffixes = [
            (".tar", Self::Tar),
            (".tar.gz", Self::TarGzip),
            (".tgz", Self::TarGzip),
            (".tar.bz2", Self::TarBzip2),
            (".tbz2", Self::TarBzip2),
            (".tar.xz", Self::TarXz),
            (".txz", Self::TarXz),
            (".zip", Self::Zip),
        ];
        let known = suffixes.iter().find(|(suffix, _)| name.ends_with(suffix));
        known.map(|(_, format)| *format)
    }
}
