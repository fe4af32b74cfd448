//! What is made of the state machine's event log: state lines, trace files and their analysis.

mod recorder;

pub use recorder::{Error, Options, Recorder};
