//! `rankrun links DIR`: makes rankrun answer to `mpirun` and the other names from that directory.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use clap::Parser;

use super::error::Error;
use super::invocation::{Invocation, NAMES};
use super::steps::print;
use crate::cli::dialect::{self, PINNED};
use crate::report::Report;
use client::Dialect;

/// Link mpirun, mpiexec, prun and the other names to rankrun. Nothing is overwritten.
#[derive(Parser)]
#[command(name = "rankrun links", no_binary_name = true)]
pub(super) struct Arguments {
    /// Where to put the links. It is made if need be
    directory: PathBuf,
    /// Have them take the defaults of this launcher, unless --dialect names another
    #[arg(long, value_name = "open-mpi|hydra|intel", value_parser = dialect::parse)]
    dialect: Option<Dialect>,
}

pub fn run(call: Invocation) -> Result<u8, Error> {
    let Arguments { directory, dialect } = Arguments::parse_from(call.words);
    let binary = env::current_exe().map_err(Error::file("find", Path::new("rankrun")))?;
    fs::create_dir_all(&directory).map_err(Error::file("create", &directory))?;
    let pin = dialect.map(|it| PathBuf::from(format!("{PINNED}{}", it.name())));
    let target = pin.as_ref().unwrap_or(&binary);
    let links = NAMES
        .iter()
        .chain(&["mpiexec.hydra"])
        .map(|name| (directory.join(name), target));
    let mut status = 0;
    for (link, target) in (pin.iter().map(|pin| (directory.join(pin), &binary))).chain(links) {
        match symlink(target, &link) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(Error::file("create", &link)(error));
            }
            Err(_) if !is_equal(&link, target, &binary) => {
                Report::error(format!("{} exists, and was left as it is", link.display())).print();
                status = 1;
            }
            _ => print(&format!("{} -> {}\n", link.display(), target.display()))?,
        }
    }
    Ok(status)
}

/// Whether the link leads to the binary, with the pin that `target` is or with none.
fn is_equal(link: &Path, target: &Path, binary: &Path) -> bool {
    let pin = |path: PathBuf| path.to_string_lossy().starts_with(PINNED).then_some(path);
    fs::canonicalize(link).is_ok_and(|it| it == binary)
        && fs::read_link(link).ok().and_then(pin) == pin(target.into())
}
