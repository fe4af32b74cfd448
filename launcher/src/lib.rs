//! The command line, terminal and tool commands of rankrun.

pub mod output;
pub mod report;
pub mod session;
pub mod trace;

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
