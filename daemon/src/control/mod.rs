#![allow(unused_variables)]
use crate::Error;
use state_machine::{Notice, Request};
use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    time::Duration,
};
pub struct Connection;
#[derive(Clone)]
pub struct Sender;
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the connection to the head has closed")]
pub struct Disconnected;
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeadInfo {
    pub socket: PathBuf,
    pub pid: u32,
    pub name: String,
    pub persistent: bool,
}
impl Sender {
    pub fn send(&self, request: Request) {
        todo!()
    }
}
impl Connection {
    pub fn open(socket: &Path) -> Result<Self, Error> {
        todo!()
    }
    pub fn sender(&self) -> Sender {
        todo!()
    }
    pub fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<Notice>, Disconnected> {
        todo!()
    }
    pub fn try_recv(&mut self) -> Result<Option<Notice>, Disconnected> {
        todo!()
    }
}
pub fn running_heads(scratch_root: Option<&OsStr>) -> Vec<HeadInfo> {
    todo!()
}
