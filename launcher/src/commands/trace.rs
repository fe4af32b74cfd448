//! `rankrun trace FILE`: explains a trace file or a log of state lines.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use clap::Parser;
use client::JobId;

use super::error::Error;
use super::invocation::Invocation;
use super::steps::print;
use crate::report::{Report, words};
use crate::trace::analysis::Analysis;
use crate::trace::{html, load};

const LARGEST_FILE: u64 = 1 << 30;

/// Show where a job's time went: each state, the critical path, the slowest nodes and ranks
#[derive(Parser)]
#[command(name = "rankrun trace", no_binary_name = true)]
pub(super) struct Arguments {
    /// What --trace-file wrote, or output that holds the lines of state_base_verbose; - for stdin
    file: PathBuf,
    /// Also write the timeline as one self-contained web page
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    /// Explain this job; the default is the first
    #[arg(long, value_name = "N")]
    job: Option<u32>,
}

pub fn run(call: Invocation) -> Result<u8, Error> {
    let Arguments { file, html, job } = Arguments::parse_from(call.words);
    let bytes = read(&file).map_err(Error::file("read", &file))?;
    let timeline = load(&String::from_utf8_lossy(&bytes))
        .map_err(io::Error::other)
        .map_err(Error::file("explain", &file))?;
    let Some(analysis) = Analysis::of(&timeline, job.map(JobId)) else {
        let wanted = job.map_or_else(String::new, |job| format!(" {job}"));
        let others = match timeline.jobs.is_empty() {
            true => String::new(),
            false => format!("; it has {}", words::list(timeline.jobs.keys())),
        };
        Report::error(format!("{} has no job{wanted}{others}", file.display())).print();
        return Ok(1);
    };
    if let Some(out) = html {
        let written = match fs::canonicalize(&out) {
            Ok(path) if fs::canonicalize(&file).is_ok_and(|input| input == path) => {
                Err(io::Error::other("it is the trace itself"))
            }
            _ => fs::write(&out, html::page(&analysis)),
        };
        written.map_err(Error::file("write", &out))?;
    }
    print(&analysis.report())?;
    Ok(0)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = match path.to_str() {
        Some("-") => io::stdin().as_fd().try_clone_to_owned()?.into(),
        _ => File::open(path)?,
    };
    let too_large = || io::Error::other(format!("it is larger than {} GiB", LARGEST_FILE >> 30));
    if file.metadata()?.len() > LARGEST_FILE {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    if file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
        return Err(too_large());
    }
    Ok(bytes)
}
