//! `--version`.

/// Horovod and many build scripts choose their options by finding "Open MPI" in this text. Some
/// look separately for the names of other implementations, so it names none of those.
pub fn text(name: &str) -> String {
    let version = env!("CARGO_PKG_VERSION");
    format!("{name} (rankrun) {version}, a replacement for the launcher of Open MPI 5.0 and 4.1\n")
}
