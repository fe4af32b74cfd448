//! The client's side of a job: the one loop behind `mpirun` and `prun`.

mod options;

pub use options::{Destination, SessionOptions, Verbosity};

/// Sends `opening`, serves the conversation to its end, and returns the exit status.
pub fn run(
    _connection: daemon::Connection,
    _opening: state_machine::Request,
    _options: &SessionOptions,
) -> u8 {
    1
}
