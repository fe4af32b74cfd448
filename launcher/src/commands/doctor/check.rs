//! Runs the probe on one host, and keeps what the head says of it.

use std::sync::Mutex;

use client::Connection;
use client::{Cause, Channel, JobSpec, Notice, Request};

use super::probe::Facts;
use crate::report::{Report, words};
use crate::trace::EventLog;
use crate::trace::timeline::{Node, Timeline};

#[derive(Debug, Default)]
pub struct HostCheck {
    pub host: String,
    /// The steps of its daemon's start, as far as it got.
    pub node: Node,
    pub facts: Facts,
    pub failure: Option<Cause>,
}

impl HostCheck {
    /// `submit_lock` is held until the head has taken the job. Logins that it starts in one go would keep
    /// it from the hosts under way, whose times would then be the head's.
    pub fn run(
        mut connection: Connection,
        host: &str,
        probe: JobSpec,
        submit_lock: &Mutex<()>,
    ) -> Self {
        let mut submit_lock = submit_lock.lock().ok();
        let requests = connection.sender();
        requests.send(Request::Submit(Box::new(probe)));
        let mut log = EventLog::default();
        let mut output = Vec::new();
        let mut failure = None;
        loop {
            let Ok(Some(notice)) = connection.recv(None) else {
                failure.get_or_insert(Cause::Shutdown);
                break;
            };
            submit_lock.take();
            log.note(&notice);
            if notice.credit().is_some() {
                requests.send(Request::Consumed(1));
            }
            match notice {
                Notice::Output {
                    channel: Channel::Stdout,
                    bytes,
                    ..
                } => output.extend_from_slice(&bytes),
                Notice::DaemonCommand { host: of, command } if of == host => {
                    Report::note(format!("on {host}, run: {command}")).print();
                }
                Notice::DaemonLog(log) if log.host == host => {
                    Report::note(words::daemon_log(&log)).print()
                }
                Notice::Failed { cause, .. } => failure = failure.or(Some(cause)),
                Notice::Finished(_) => break,
                _ => {}
            }
        }
        let mut nodes = Timeline::from(log).nodes.into_values();
        Self {
            host: host.to_owned(),
            node: nodes.rfind(|node| node.host == host).unwrap_or_default(),
            facts: Facts::parse(&String::from_utf8_lossy(&output)),
            failure,
        }
    }
}
