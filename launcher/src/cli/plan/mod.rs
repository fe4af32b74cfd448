//! Arguments and parameters become what the head, the daemons and the session are told.
//!
//! An option always beats the parameter of the same meaning.

mod edits;
mod exports;
mod gtool;
mod hosts;
mod job;
mod lists;
mod options;
mod policy;
mod run;
mod session;
mod staging;
mod starter;
mod torch;

pub use edits::{add_interface, add_prefix};
pub use hosts::plan_hosts;
pub use job::{JobPlan, plan_job};
pub use run::{RunKind, RunPlan, plan_run};
