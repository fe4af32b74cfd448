//! The command line, terminal and tool commands of rankrun.

pub mod trace;

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
