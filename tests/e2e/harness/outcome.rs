//! How a script ended, and assertions that show all of it when they fail.

use std::fmt::{self, Display};
use std::path::PathBuf;

use tempfile::TempDir;

/// How much of each end of a long stream a failure shows.
const EXCERPT: usize = 4000;

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stdout_bytes: Vec<u8>,
    pub stderr: String,
    script: String,
    scratch: TempDir,
}

impl Outcome {
    pub(super) fn new(
        script: String,
        scratch: TempDir,
        status: i32,
        stdout: Vec<u8>,
        stderr: &[u8],
    ) -> Self {
        Self {
            status,
            stdout: String::from_utf8_lossy(&stdout).into_owned(),
            stdout_bytes: stdout,
            stderr: String::from_utf8_lossy(stderr).into_owned(),
            script,
            scratch,
        }
    }

    /// A path in the script's directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join("work").join(name)
    }

    /// The text of a file that the script left in its directory.
    #[track_caller]
    pub fn file(&self, name: &str) -> String {
        let text = std::fs::read_to_string(self.path(name));
        self.check(text.is_ok(), format!("cannot read {name}: {text:?}"));
        text.unwrap()
    }

    #[track_caller]
    pub fn check(&self, holds: bool, complaint: impl Display) -> &Self {
        assert!(holds, "{complaint}\n{self}");
        self
    }

    #[track_caller]
    pub fn ok(&self) -> &Self {
        self.status(0)
    }

    #[track_caller]
    pub fn status(&self, expected: i32) -> &Self {
        let complaint = format_args!("expected status {expected}");
        self.check(self.status == expected, complaint)
    }

    #[track_caller]
    pub fn stdout(&self, expected: &str) -> &Self {
        let complaint = format_args!("expected stdout {expected:?}");
        self.check(self.stdout == expected, complaint)
    }

    #[track_caller]
    pub fn stderr(&self, expected: &str) -> &Self {
        let complaint = format_args!("expected stderr {expected:?}");
        self.check(self.stderr == expected, complaint)
    }

    /// Stdout has exactly these lines, in any order.
    #[track_caller]
    pub fn lines(&self, expected: impl IntoIterator<Item = impl Into<String>>) -> &Self {
        let mut expected: Vec<_> = expected.into_iter().map(Into::into).collect();
        let mut found: Vec<_> = self.stdout.lines().collect();
        expected.sort();
        found.sort();
        let complaint = format_args!("expected the lines {expected:#?}");
        self.check(found == expected, complaint)
    }

    #[track_caller]
    pub fn stdout_has(&self, text: &str) -> &Self {
        let complaint = format_args!("expected {text:?} in stdout");
        self.check(self.stdout.contains(text), complaint)
    }

    #[track_caller]
    pub fn stderr_has(&self, text: &str) -> &Self {
        let complaint = format_args!("expected {text:?} in stderr");
        self.check(self.stderr.contains(text), complaint)
    }

    /// Neither stream has this text.
    #[track_caller]
    pub fn lacks(&self, text: &str) -> &Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        self.check(!found, format_args!("expected no {text:?}"))
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "--- script\n{}\n--- status {}", self.script, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let head = text.floor_char_boundary(EXCERPT);
            let tail = text.floor_char_boundary(text.len().saturating_sub(EXCERPT));
            match head < tail {
                true => writeln!(f, "--- {name}\n{}\n[...]\n{}", &text[..head], &text[tail..])?,
                false => writeln!(f, "--- {name}\n{text}")?,
            }
        }
        Ok(())
    }
}
