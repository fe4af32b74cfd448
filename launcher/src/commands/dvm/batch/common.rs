//! What all jobs of a batch have in common, and how its words are stored.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::file::{Line, Syntax};

const ENCODED: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Common {
    pub directory: PathBuf,
    /// They precede every job's words.
    pub options: Vec<OsString>,
    /// The words of every job of an array, whose lines hold only an index.
    pub array: Option<Vec<OsString>>,
}

impl Common {
    pub fn words(&self, line: &Line) -> Result<Vec<OsString>, Syntax> {
        self.array.clone().map_or_else(|| line.words(), Ok)
    }

    /// A job as the journal knows it. Spacing, quotes and comments make no difference.
    pub fn command(&self, line: &Line) -> Vec<String> {
        match self.words(line) {
            Ok(words) => (words.iter().map(|it| it.to_string_lossy().into())).collect(),
            Err(_) => vec![line.text.clone()],
        }
    }
}

/// Any bytes as printable ASCII.
pub fn encode(word: &OsStr) -> String {
    percent_encode(word.as_bytes(), ENCODED).to_string()
}

pub fn decode(word: &str) -> OsString {
    OsString::from_vec(percent_decode_str(word).collect())
}
