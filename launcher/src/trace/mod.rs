//! What is made of the state machine's event log.
//!
//! While a job runs, the `Recorder` prints the log as state lines or saves it as a trace file.
//! Afterwards either of them is loaded as a `Timeline`, which `analysis` explains and `html` draws.

pub mod analysis;
mod chrome;
mod event_log;
pub mod html;
mod load;
mod recorder;
mod state_lines;
pub mod timeline;

pub use event_log::EventLog;
pub use load::load;
pub use recorder::{Error, Options, Recorder};

#[cfg(test)]
mod tests;
