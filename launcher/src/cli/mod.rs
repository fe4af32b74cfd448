//! From what the user typed to what the runtime is asked.
//!
//! Each step is a function of words and a [`Context`], which holds the environment and reads files:
//!
//! 1. [`Grammar`] turns words into typed [`arguments`], a set for each program and one for the rest.
//! 2. [`Parameters`] gathers the MCA parameters from options, the environment and files.
//! 3. [`plan_job`] makes the job, which is all that a client of a running head needs.
//! 4. [`plan_run`] makes the head and its daemons' settings.

pub mod arguments;
mod context;
mod default_files;
pub mod dialect;
mod error;
mod foreign;
mod grammar;
mod help;
mod parameters;
mod plan;
mod spelling;
#[cfg(test)]
mod tests;
mod values;
mod words;

pub use context::Context;
pub use error::Error;
pub use grammar::{CommandLine, Grammar, Parsed, Program};
pub use parameters::Parameters;
pub use plan::{
    JobPlan, RunKind, RunPlan, add_interface, add_prefix, plan_hosts, plan_job, plan_run,
};
