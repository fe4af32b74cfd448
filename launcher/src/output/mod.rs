//! The ranks' output, on its way to the launcher's streams and to files.

mod options;

pub use options::{FileOptions, Layout, OutputOptions, Tag};
