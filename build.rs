//! How the binary is linked: so that it needs only libc.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// Named before libm, libc serves hwloc's one call there.
const STATIC_HWLOC: [&str; 2] = ["static:-bundle=hwloc", "c"];
const HWLOC_USER: &str = concat!(
    include_str!("src/without_udev.rs"),
    r#"unsafe extern "C" { fn hwloc_topology_load(); }
    fn main() { std::hint::black_box(hwloc_topology_load as *const ()); }"#
);

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=PKG_CONFIG_PATH");
    println!("cargo::rustc-check-cfg=cfg(static_hwloc)");

    if variable("CARGO_CFG_TARGET_ENV") == "gnu" {
        // GCC's unwinder.
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
    link_hwloc_in();
}

/// Not every distribution has the archive, or one that needs no other library.
fn link_hwloc_in() {
    // The trial must find the hwloc that the bindings do.
    let mut pkg_config = Command::new("pkg-config");
    let places = pkg_config.args(["--libs-only-L", "hwloc"]).output();
    let places = places.map(|it| it.stdout).unwrap_or_default();
    let places = String::from_utf8_lossy(&places);
    let libraries = STATIC_HWLOC.map(|library| format!("-l{library}"));
    let options = places.split_whitespace().map(String::from).chain(libraries);
    if links(HWLOC_USER, options) {
        println!("cargo::rustc-cfg=static_hwloc");
        for library in STATIC_HWLOC {
            println!("cargo::rustc-link-lib={library}");
        }
    } else {
        println!("cargo::warning=libhwloc.a cannot be linked, so every host needs hwloc's library");
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Whether this program can be built as the binary will be.
fn links(program: &str, options: impl IntoIterator<Item = String>) -> bool {
    let directory = variable("OUT_DIR");
    let source = Path::new(&directory).join("trial.rs");
    fs::write(&source, program).expect("cargo has made the directory");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["--edition=2024", "--target", &variable("TARGET")]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(options).args(["--out-dir", &directory]);
    let built = rustc.arg(source).output();
    built.is_ok_and(|built| built.status.success())
}
