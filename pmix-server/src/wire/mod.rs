//! The encodings in which libpmix packs its messages.
//!
//! Every item at the top level of a message follows its element count. The parts of a structure
//! have no such prefix, and values carry no length, so each type's shape must be known to skip it.

mod reader;
mod shape;
mod value;
mod writer;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

pub use reader::Reader;
pub use shape::{Int, Kind};
pub use value::{Info, Infos, Name, Value};
pub use writer::Writer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    /// libpmix 3: big-endian integers of fixed width. `v21` differs only in lacking some types.
    V3,
    /// libpmix 4 and later: seven bits of an integer to a byte.
    V41,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WireError {
    Malformed,
    TooLarge,
    UnknownType,
}

pub type Result<T> = std::result::Result<T, WireError>;

pub fn os_string(bytes: impl AsRef<[u8]>) -> OsString {
    OsStr::from_bytes(bytes.as_ref()).into()
}
