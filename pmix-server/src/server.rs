//! The server of one node: its connections, its jobs and the calls that await answers.

use std::collections::VecDeque;
use std::ffi::OsString;

use bytes::Bytes;

use crate::{
    Answer, Collective, ConnectionId, Event, Fetch, JobId, LocalJob, Member, News, Output, ProcId,
    RequestId, SharedLayout, Site,
};

/// What a connection speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Pmix,
    /// The socket pair that this rank inherited.
    Pmi1(ProcId),
}

pub struct Server {
    outputs: VecDeque<Output>,
}

impl Server {
    pub fn new(_site: Site) -> Self {
        Self {
            outputs: VecDeque::new(),
        }
    }
    pub fn poll(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }
    pub fn accept(&mut self, _connection: ConnectionId, _protocol: Protocol) {}
    pub fn receive(&mut self, _connection: ConnectionId, _bytes: &[u8]) {}
    pub fn closed(&mut self, _connection: ConnectionId) {}
    pub fn is_connected(&self, _proc: ProcId) -> bool {
        false
    }
    pub fn add_job(&mut self, _layout: SharedLayout, _local: LocalJob) {}
    pub fn learn_job(&mut self, _layout: SharedLayout) {}
    pub fn forget_job(&mut self, _job: JobId) {}
    pub fn job_environment(&self, _job: JobId, _pmi1: bool) -> Vec<(OsString, OsString)> {
        Vec::new()
    }
    pub fn answer(&mut self, _id: RequestId, _answer: Answer) {}
    pub fn contribution(&mut self, _entered: &[RequestId], _collect: bool) -> Bytes {
        Bytes::new()
    }
    pub fn absorb(&mut self, _collective: &Collective, _contributions: &[Bytes]) {}
    pub fn export(&self, _fetch: &Fetch) -> Option<Bytes> {
        None
    }
    pub fn deliver(&mut self, _event: &Event) {}
    pub fn announce(&mut self, _news: News, _to: &[Member]) {}
    pub fn release(&mut self, _job: JobId) {}
}
