//! How the binary is linked: so that it needs only libc.
//!
//! `RANKRUN_SYSROOT` names another glibc to link against, as `contrib/build-portable` does. Only the
//! last step of the build depends on it, so no library is compiled again.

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
    println!("cargo::rerun-if-env-changed=RANKRUN_SYSROOT");
    println!("cargo::rustc-check-cfg=cfg(static_hwloc)");

    if variable("CARGO_CFG_TARGET_ENV") == "gnu" {
        // GCC's unwinder.
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
    let sysroot = env::var("RANKRUN_SYSROOT").ok();
    let options = sysroot.as_deref().map(link_against).unwrap_or_default();
    if !link_hwloc_in(options) {
        let message = match sysroot {
            Some(_) => "error=libhwloc.a cannot be linked against the glibc in RANKRUN_SYSROOT",
            None => "warning=libhwloc.a cannot be linked, so every host needs hwloc's library",
        };
        println!("cargo::{message}");
    }
}

/// Returns the options that tell rustc the same.
fn link_against(sysroot: &str) -> Vec<String> {
    // With `--sysroot` alone, the host's start files and libraries would still be found first.
    let libraries = format!("{sysroot}/usr/lib64");
    println!("cargo::rustc-link-search=native={libraries}");
    let mut options = vec![format!("-L{libraries}")];
    for argument in [format!("--sysroot={sysroot}"), format!("-B{libraries}")] {
        println!("cargo::rustc-link-arg={argument}");
        options.push(format!("-Clink-arg={argument}"));
    }
    options
}

/// Not every distribution has the archive, or one that needs no other library.
fn link_hwloc_in(mut options: Vec<String>) -> bool {
    // The trial must find the hwloc that the bindings do.
    let mut pkg_config = Command::new("pkg-config");
    let places = pkg_config.args(["--libs-only-L", "hwloc"]).output();
    let places = places.map(|it| it.stdout).unwrap_or_default();
    let places = String::from_utf8_lossy(&places);
    let libraries = STATIC_HWLOC.map(|library| format!("-l{library}"));
    options.extend(places.split_whitespace().map(String::from).chain(libraries));
    let can_be_linked = links(HWLOC_USER, options);
    if can_be_linked {
        println!("cargo::rustc-cfg=static_hwloc");
        for library in STATIC_HWLOC {
            println!("cargo::rustc-link-lib={library}");
        }
    }
    can_be_linked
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
