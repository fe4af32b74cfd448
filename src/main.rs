// Rust's own start-up, which prepares each thread to report a stack overflow, would take a
// twentieth of a short run.
#![no_main]

#[cfg(static_hwloc)]
mod without_udev;

#[allow(unsafe_code)]
// SAFETY: with `no_main`, nothing else has this name.
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    std::process::exit(launcher::main().into())
}
