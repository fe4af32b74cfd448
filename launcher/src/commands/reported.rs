//! The files in which a run says how to reach it. They go when it ends.

use std::fs;
use std::path::PathBuf;

use daemon::Head;

use super::error::Error;
use super::{dvm, steps};
use crate::session::Destination;

/// Each file with its text.
#[derive(Default)]
pub struct Reported(Vec<(PathBuf, String)>);

impl Reported {
    pub fn write(&mut self, destination: &Destination, text: String) -> Result<(), Error> {
        steps::report(destination, &text)?;
        if let Destination::File(path) = destination {
            self.0.push((path.clone(), text));
        }
        Ok(())
    }

    pub fn write_uri(&mut self, to: &Destination, uri: &str, head: &Head) -> Result<(), Error> {
        match to {
            Destination::File(_) => self.write(to, dvm::uri_file(uri, &head.socket()?)),
            _ => self.write(to, format!("{uri}\n")),
        }
    }
}

/// Removes the files, unless another run has taken them over.
impl Drop for Reported {
    fn drop(&mut self) {
        for (path, text) in &self.0 {
            let is_plain = fs::symlink_metadata(path).is_ok_and(|found| found.is_file());
            if is_plain && fs::read_to_string(path).is_ok_and(|found| found == *text) {
                // A file that stays names a run which clients find gone.
                let _ = fs::remove_file(path);
            }
        }
    }
}
