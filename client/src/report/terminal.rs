//! What the launcher's stderr can show.

use std::env;
use std::io::{self, IsTerminal};

use nix::unistd::{getpgrp, tcgetpgrp};

pub const ERASE_LINE: &str = "\r\x1b[K";

fn is_capable() -> bool {
    io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn has_colour() -> bool {
    is_capable() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Whether a line may be drawn over and over. From the background, that would erase what the user
/// is typing.
pub fn can_redraw() -> bool {
    is_capable() && !tcgetpgrp(io::stderr()).is_ok_and(|foreground| foreground != getpgrp())
}

/// As in `[#####---------------] 16/64`.
pub fn bar(done: usize, total: usize) -> String {
    const WIDTH: usize = 20;
    let filled = (done * WIDTH / total.max(1)).min(WIDTH);
    format!("[{:-<WIDTH$}] {done}/{total}", "#".repeat(filled))
}
