#![allow(unused_variables, dead_code)]
use crate::{Connection, Error, Settings};
use state_machine::HeadConfig;
use std::{ffi::OsString, path::PathBuf, process::ExitCode};
pub const DAEMON_FLAG: &str = "--daemon";
pub fn run_daemon(args: Vec<OsString>) -> ExitCode {
    todo!()
}
pub struct Head(crate::Events);
impl Head {
    pub fn start(config: HeadConfig, settings: Settings) -> Result<Self, Error> {
        todo!()
    }
    pub fn connect(&self) -> Connection {
        todo!()
    }
    pub fn socket(&self) -> Result<PathBuf, Error> {
        todo!()
    }
    /// Waits until the head exits by itself. An error is the reason for which it gave up.
    pub fn wait(self) -> Result<(), Error> {
        todo!()
    }
    pub fn stop(self) -> Result<(), Error> {
        todo!()
    }
}
