//! PMIx tools. Each connects to the head's server, spawns a job, takes its output and leaves.

use std::time::Duration;

use bytes::Bytes;
use rankrun_state_machine::{ClientId, ConnectionId, JobId, LocalEvent, ProcId, Protocol, Rank};

use crate::client::Expected;
use crate::node::NodeAction;
use crate::pmix::{self, EVENT_TAG, OUTPUT_TAG, Reader};
use crate::world::{Action, HEAD, World};

/// A tool's job has this program, with the tool's number after it.
pub const PROGRAM: &str = "tool-";

pub struct Tool {
    pub client: ClientId,
    spawn: Bytes,
    state: State,
    /// It hears of every job of the run, and perhaps of its own before the spawn has returned.
    ended: Vec<String>,
}

#[derive(Debug, PartialEq)]
enum State {
    Connecting,
    Registering,
    Spawning,
    Watching(String),
    Finalizing,
}

pub enum ToolAction {
    Connect,
    Write(Bytes),
    HangUp,
}

impl World {
    /// With `stays`, it hangs up after that long, whatever its job does.
    pub fn add_tool(
        &mut self,
        after: Duration,
        stays: Option<Duration>,
        (size, script): (u32, &[String]),
        read_micros: u64,
    ) {
        let client = self.new_client(Expected::Success, read_micros);
        self.client(client).is_tool = true;
        let program = format!("{PROGRAM}{}", client.0);
        let argv: Vec<_> = [&program]
            .into_iter()
            .chain(script)
            .map(|it| &**it)
            .collect();
        let tool = Tool {
            client,
            spawn: pmix::spawn(size, &argv),
            state: State::Connecting,
            ended: Vec::new(),
        };
        let socket = self.daemons[HEAD].local.new_socket();
        self.tools.insert(socket, tool);
        let hang_up = stays.map(|stays| (after + stays, ToolAction::HangUp));
        for (after, action) in [(after, ToolAction::Connect)].into_iter().chain(hang_up) {
            self.at(self.now + after, HEAD, Action::Tool(socket, action));
        }
    }

    pub fn tool_acts(&mut self, socket: ConnectionId, action: ToolAction) {
        match action {
            _ if !self.tools.contains_key(&socket) => {}
            ToolAction::Connect => {
                self.report(HEAD, LocalEvent::Accepted(socket, Protocol::Pmix));
                self.report(HEAD, LocalEvent::Received(socket, pmix::handshake(None)));
            }
            ToolAction::Write(bytes) => self.report(HEAD, LocalEvent::Received(socket, bytes)),
            ToolAction::HangUp => {
                let tool = self.tools.remove(&socket).unwrap();
                let is_early = matches!(tool.state, State::Watching(_));
                self.count("tool that left its job running", is_early);
                let client = self.client(tool.client);
                (client.gone, client.expected) = (true, Expected::Anything);
                self.report(HEAD, LocalEvent::Closed(socket));
            }
        }
    }

    pub fn flush_to_tool(&mut self, socket: ConnectionId) {
        if let Some(tool) = self.tools.get(&socket) {
            let micros = self.client(tool.client).read_micros;
            self.soon(micros, HEAD, NodeAction::Flushed(socket));
        }
    }

    pub fn tool_receives(&mut self, socket: ConnectionId, bytes: Bytes) {
        let tool = self.tools.get_mut(&socket).unwrap();
        let client = tool.client;
        if tool.state == State::Connecting {
            assert_eq!(bytes[..4], [0; 4], "a tool was refused");
            return self.tool_asks(socket, State::Registering, pmix::register_for_job_ends());
        }
        let mut message = Reader::new(bytes);
        match (message.tag, &tool.state) {
            (OUTPUT_TAG, _) => {
                if let ((namespace, rank), Some(bytes)) = message.output() {
                    let job = JobId(namespace.rsplit_once('@').unwrap().1.parse().unwrap());
                    let rank = Rank(rank);
                    self.client(client)
                        .read_output(ProcId { job, rank }, &bytes);
                    self.count("output to a tool", true);
                }
                return;
            }
            (EVENT_TAG, _) => tool.ended.push(message.ended_job()),
            (_, State::Registering) => {
                assert!(message.is_success());
                let spawn = tool.spawn.clone();
                return self.tool_asks(socket, State::Spawning, spawn);
            }
            (_, State::Spawning) if message.is_success() => {
                tool.state = State::Watching(message.one().text());
            }
            // Other jobs may hold the slots, or a daemon may not start.
            (_, State::Spawning) => {
                return self.tool_asks(socket, State::Finalizing, pmix::finalize());
            }
            (_, State::Finalizing) => {
                return self.after(20, HEAD, Action::Tool(socket, ToolAction::HangUp));
            }
            (_, state) => panic!("a tool got a reply while {state:?}"),
        }
        if matches!(&tool.state, State::Watching(job) if tool.ended.contains(job)) {
            self.count("tool that saw its job end", true);
            self.check_outcome(client, 0);
            self.tool_asks(socket, State::Finalizing, pmix::finalize());
        }
    }

    fn tool_asks(&mut self, socket: ConnectionId, state: State, request: Bytes) {
        self.tools.get_mut(&socket).unwrap().state = state;
        self.after(20, HEAD, Action::Tool(socket, ToolAction::Write(request)));
    }
}
