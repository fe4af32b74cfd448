//! The command line, terminal and tool commands of rankrun.

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
