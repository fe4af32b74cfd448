//! Takes the calls of daemons whose output does not come here: those that someone starts by hand,
//! and those of a scheduler that runs a command and no more.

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

use super::command::display;
use super::pending::{PendingDaemon, StartError};
use super::script::prefixed;
use crate::Mechanism;
use crate::cache::CACHE;
use crate::tree::arguments::{Announcement, Callback, SECRET_FILE_FLAG};
use crate::tree::context::Context;
use crate::tree::link::{
    Endpoint, Handshake, Listener, SECRET_FILE_VARIABLE, SECRET_VARIABLE, Secret,
};
use crate::tree::{Task, spawn};

/// A caller's first message. The answer says whether it is expected.
#[derive(Serialize, Deserialize)]
pub struct JoinRequest(pub NodeId, pub Announcement);

type Expected = Rc<RefCell<HashMap<NodeId, Rc<PendingDaemon>>>>;

pub struct Calls {
    endpoint: Endpoint,
    hostname: String,
    /// The file that the commands name.
    secret_file: Option<OsString>,
    expected: Expected,
    /// Removed when it is dropped.
    _written_secret: Option<TempPath>,
    _answering: Task,
}

impl Calls {
    pub fn open(context: &Context) -> Result<Self, StartError> {
        // A scheduler's daemons may not inherit a variable, or its spool files may show it to all.
        let is_manual = context.config.settings.start.mechanism == Mechanism::Manual;
        let in_variable = is_manual && std::env::var_os(SECRET_VARIABLE).is_some();
        let given_file = std::env::var_os(SECRET_FILE_VARIABLE).filter(|_| !in_variable);
        let written = (!in_variable && given_file.is_none()).then(write_secret);
        let written = written.transpose().map_err(StartError::WriteSecret)?;
        let secret_file = given_file
            .map(|file| std::path::absolute(&file).map_or(file, Into::into))
            .or(written.as_ref().map(Into::into));
        let secret = match &secret_file {
            Some(file) => Secret::in_file(file)?,
            None => Secret::find(None)?,
        };
        let key = context.config.key.clone();
        let links = &context.config.settings.links;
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

    /// Returns the arguments for a command that starts these daemons, whose ids are consecutive.
    pub fn expect(&self, daemons: &[Rc<PendingDaemon>]) -> String {
        let config = &daemons[0].context.config;
        let mut arguments = config.arguments(Some(Callback {
            node: daemons[0].node,
            started_by: config.settings.start.mechanism,
            host: self.hostname.clone(),
            head: self.endpoint.clone(),
        }));
        if let Some(file) = self.secret_file.clone() {
            arguments += &format!(" {SECRET_FILE_FLAG} {}", display(&[file]));
        }
        let by_node = daemons.iter().map(|daemon| (daemon.node, daemon.clone()));
        self.expected.borrow_mut().extend(by_node);
        arguments
    }

    /// Gives out the command for someone else to run.
    pub fn expect_manual(&self, daemon: Rc<PendingDaemon>) {
        let config = &daemon.context.config;
        let settings = &config.settings.start;
        let program = prefixed(settings).unwrap_or_else(|| config.program.clone());
        let program = (settings.launch_agent.clone()).unwrap_or_else(|| display(&[program]));
        let arguments = self.expect(std::slice::from_ref(&daemon));
        daemon.report(LaunchEvent::Launched(format!("{program} {arguments}")));
    }
}

async fn answer(mut listener: Listener<JoinRequest>, expected: Expected) {
    loop {
        let (mut caller, JoinRequest(node, announcement)) = listener.accept().await;
        let is_expected =
            (expected.borrow().get(&node)).is_some_and(|it| !it.abandoned.is_cancelled());
        // A new connection's buffer has room for this, so no caller can hold up the next.
        if caller.send(&is_expected).await.is_ok()
            && is_expected
            && let Some(daemon) = expected.borrow_mut().remove(&node)
        {
            daemon.announce(announcement, Some(caller.transport));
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
