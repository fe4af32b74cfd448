//! `rankrun attach`: gdb or a command beside a rank, through the run's daemons.

use std::ffi::OsString;

use clap::Parser;
use client::{AttachRequest, JobId, Rank};

use super::dvm::{choice, remote};
use super::error::Error;
use super::invocation::Invocation;
use crate::cli::arguments::ChoiceArguments;
use crate::session::attachment;

/// Open gdb on a rank of a running job, or run a command beside it, on whatever node
#[derive(Parser)]
#[command(name = "rankrun attach", no_binary_name = true)]
pub(super) struct Arguments {
    /// The rank
    #[arg(long, value_name = "N")]
    rank: u32,
    /// Its job, as 'rankrun status' shows it, if the run has several
    #[arg(long, value_name = "JOB")]
    job: Option<u32>,
    /// Run this in place of gdb, with the rank's environment and directory, and its pid in RANKRUN_PID
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten, next_help_heading = "Choosing a DVM, or likewise an mpirun")]
    choice: ChoiceArguments,
}

pub fn run(call: Invocation) -> Result<u8, Error> {
    let arguments = Arguments::parse_from(call.words);
    let head = choice::find_run(&arguments.choice, &call.context)?;
    let request = AttachRequest {
        job: arguments.job.map(JobId),
        rank: Rank(arguments.rank),
        command: arguments.command,
        terminal: attachment::terminal(call.context.variable("TERM")),
    };
    Ok(attachment::run(remote::connect(&head)?, request, &head))
}
