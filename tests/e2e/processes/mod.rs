//! Ranks as processes: how they start, what they inherit, and that nothing of them is left.
//!
//! The harness fails every test that leaves a process or a scratch file behind.

mod background;
mod bytes;
mod endings;
mod limits;
mod sockets;
mod starting;
mod streams;

use crate::harness::Need;

/// Runs a command as a user without privileges, whom limits and permissions bind.
pub const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

/// Lets that user reach the script's directory and a copy of the binary, `./rankrun`.
const OPEN_TO_NOBODY: &str = r#"chmod a+rx .. .; cp "$(command -v rankrun)" ."#;

/// The right to become other users.
pub struct Root;

impl Need for Root {
    fn lack(&self) -> Option<String> {
        (!nix::unistd::geteuid().is_root()).then(|| "it needs root".into())
    }
}
