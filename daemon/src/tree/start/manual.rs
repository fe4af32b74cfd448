//! Gives out the commands of daemons that someone else starts, and takes their calls.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use state_machine::{LaunchEvent, NodeId};
use tempfile::TempPath;

use super::Recruit;
use super::script::{join, prefixed};
use crate::tree::charter::Context;
use crate::tree::link::{Handshake, Listener, Secret};
use crate::tree::ticket::{Announcement, CACHE, Call, Endpoint, SECRET_FILE_FLAG, Ticket};
use crate::tree::{Task, spawn};

/// A caller's first message. The answer is a `Result<(), String>`.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub node: NodeId,
    pub announcement: Announcement,
}

type Expected = Rc<RefCell<HashMap<NodeId, Recruit>>>;

pub struct Reception {
    endpoint: Endpoint,
    hostname: String,
    /// The file that the commands name.
    secret_file: Option<OsString>,
    expected: Expected,
    /// Removed when it is dropped.
    _written_secret: Option<TempPath>,
    _answering: Task,
}

impl Reception {
    pub fn open(context: &Context) -> Result<Self, String> {
        let in_variable = std::env::var_os(Secret::VARIABLE).is_some();
        let given_file = std::env::var_os(Secret::FILE_VARIABLE).filter(|_| !in_variable);
        let written = (!in_variable && given_file.is_none()).then(write_secret);
        let written = (written.transpose())
            .map_err(|error| format!("cannot write the run's secret to a file: {error}"))?;
        let secret_file = given_file
            .map(|file| std::path::absolute(&file).map_or(file, Into::into))
            .or(written.as_ref().map(Into::into));
        let secret = Secret::find(secret_file.as_ref())?;
        let key = context.charter.key.clone();
        let links = &context.charter.settings.links;
        let listener = Listener::open(links, move || Handshake::called(&key, &secret))?;
        let hostname = nix::unistd::gethostname().unwrap_or_default();
        let expected = Expected::default();
        Ok(Self {
            endpoint: listener.endpoint.clone(),
            hostname: hostname.to_string_lossy().into_owned(),
            secret_file,
            _written_secret: written,
            _answering: spawn(answer(listener, expected.clone())),
            expected,
        })
    }

    pub fn expect(&self, recruit: Recruit) {
        let charter = &recruit.context.charter;
        let settings = &charter.settings.start;
        let ticket = Ticket {
            call: Some(Call {
                node: recruit.node,
                host: self.hostname.clone(),
                head: self.endpoint.clone(),
            }),
            ..Ticket::new(charter)
        };
        let quoted = |word: OsString| join(&[word]).to_string_lossy().into_owned();
        let program = prefixed(settings).unwrap_or_else(|| charter.program.clone());
        let program = (settings.launch_agent.clone()).unwrap_or_else(|| quoted(program));
        let mut command = format!("{program} {}", ticket.arguments());
        if let Some(file) = self.secret_file.clone() {
            command += &format!(" {SECRET_FILE_FLAG} {}", quoted(file));
        }
        recruit.tell(LaunchEvent::Launched(command));
        self.expected.borrow_mut().insert(recruit.node, recruit);
    }
}

async fn answer(mut listener: Listener<Greeting>, expected: Expected) {
    loop {
        let (mut caller, greeting) = listener.accept().await;
        let recruit = expected.borrow_mut().remove(&greeting.node);
        let recruit = recruit.filter(|recruit| !recruit.abandoned.is_cancelled());
        let refusal = "this host's daemon has joined already, or came too late";
        let verdict = recruit.as_ref().map(drop).ok_or(refusal);
        // A new connection's buffer has room for this, so no caller can hold up the next.
        let answered = caller.send(&verdict).await;
        match (recruit, answered) {
            (Some(recruit), Ok(())) => {
                recruit.context.keep_channel(recruit.node, caller.wire);
                recruit.tell(LaunchEvent::Announced(greeting.announcement.contact()));
            }
            (Some(recruit), Err(_)) => drop(expected.borrow_mut().insert(recruit.node, recruit)),
            (None, _) => {}
        }
    }
}

/// Only the user can read the file. It is in the home if it can be, which hosts tend to share.
fn write_secret() -> io::Result<TempPath> {
    let create = |directory: &Path| {
        let mut directories = std::fs::DirBuilder::new();
        directories.recursive(true).mode(0o700).create(directory)?;
        tempfile::NamedTempFile::with_prefix_in("rankrun-secret-", directory)
    };
    let in_home = std::env::home_dir().and_then(|home| create(&home.join(CACHE)).ok());
    let mut file = in_home.map_or_else(|| create(&std::env::temp_dir()), Ok)?;
    writeln!(file, "{}", Secret::random_text())?;
    Ok(file.into_temp_path())
}
