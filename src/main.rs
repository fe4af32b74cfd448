use std::process::ExitCode;

#[cfg(static_hwloc)]
mod without_udev;

fn main() -> ExitCode {
    launcher::main().into()
}
