//! `rankrun links DIR`: makes rankrun answer to `mpirun` and the other names from that directory.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use clap::Parser;

use super::error::Error;
use super::invocation::{Invocation, NAMES};
use super::steps::print;
use crate::report::Report;

/// Link mpirun, mpiexec, prun and the other names to rankrun. Nothing is overwritten.
#[derive(Parser)]
#[command(name = "rankrun links", no_binary_name = true)]
pub(super) struct Arguments {
    /// Where to put the links. It is made if need be
    directory: PathBuf,
}

pub fn run(call: Invocation) -> Result<u8, Error> {
    let Arguments { directory } = Arguments::parse_from(call.words);
    let binary = env::current_exe().map_err(Error::file("find", Path::new("rankrun")))?;
    fs::create_dir_all(&directory).map_err(Error::file("create", &directory))?;
    let mut status = 0;
    for link in NAMES.map(|name| directory.join(name)) {
        match symlink(&binary, &link) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(Error::file("create", &link)(error));
            }
            Err(_) if fs::canonicalize(&link).ok().as_ref() != Some(&binary) => {
                Report::error(format!("{} exists, and was left as it is", link.display())).print();
                status = 1;
            }
            _ => print(&format!("{} -> {}\n", link.display(), binary.display()))?,
        }
    }
    Ok(status)
}
