//! The lines of `state_base_verbose`, in PRRTE's format and with its names for states.

mod names;
mod print;
mod read;

pub use print::Printer;
pub use read::{ReadError, read};
