//! What some tests need and some machines lack. In CI, a lack fails the test.

use std::io::Write;
use std::path::PathBuf;

use super::programs::installed_prefix;

/// Ends the test, with a word to the user, unless all of these are at hand.
macro_rules! needs {
    ($($need:expr),+) => {
        if $(!$crate::harness::Need::is_met(&$need))||+ {
            return;
        }
    };
}

pub trait Need {
    /// What is missing, if anything.
    fn lack(&self) -> Option<String>;

    /// Tells the user if it is not.
    fn is_met(&self) -> bool {
        let Some(lack) = self.lack() else {
            return true;
        };
        assert!(std::env::var_os("CI").is_none(), "{lack}");
        let thread = std::thread::current();
        let note = format!("NOT RUN: {}: {lack}\n", thread.name().unwrap_or_default());
        // Unlike `eprintln!`, this shows for a test that passes.
        std::io::stderr().write_all(note.as_bytes()).unwrap();
        false
    }
}

/// Several nodes, from `contrib/testbed`.
pub struct Testbed;

impl Need for Testbed {
    fn lack(&self) -> Option<String> {
        (!nix::unistd::geteuid().is_root()).then(|| "the test bed needs root".into())
    }
}

pub struct GridEngine;

impl GridEngine {
    pub(super) fn files() -> PathBuf {
        installed_prefix("gridengine")
    }
}

impl Need for GridEngine {
    fn lack(&self) -> Option<String> {
        let missing = !Self::files().join("usr").exists();
        missing.then(|| "Grid Engine is missing; contrib/test installs it".into())
    }
}
