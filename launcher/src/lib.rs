//! The command line, terminal and tool commands of rankrun.
//!
//! A launch passes through the modules in this order: [`commands`] picks the command, [`cli`] plans
//! the run, and [`session`] follows it, through [`output`], [`report`], [`trace`] and `usage`.

pub mod cli;
pub mod commands;
pub mod output;
pub mod report;
pub mod session;
pub mod trace;
mod usage;
mod watch;

/// Returns the exit status.
pub fn main() -> u8 {
    daemon::initialize();
    commands::run(std::env::args_os())
}
