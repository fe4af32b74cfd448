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

use super::pending::{PendingDaemon, StartError};
use super::script::{join, prefixed};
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

type Expected = Rc<RefCell<HashMap<NodeId, PendingDaemon>>>;

pub struct ManualStarter {
    endpoint: Endpoint,
    hostname: String,
    /// The file that the commands name.
    secret_file: Option<OsString>,
    expected: Expected,
    /// Removed when it is dropped.
    _written_secret: Option<TempPath>,
    _answering: Task,
}

impl ManualStarter {
    pub fn open(context: &Context) -> Result<Self, StartError> {
        let in_variable = std::env::var_os(SECRET_VARIABLE).is_some();
        let given_file = std::env::var_os(SECRET_FILE_VARIABLE).filter(|_| !in_variable);
        let written = (!in_variable && given_file.is_none()).then(write_secret);
        let written = written.transpose().map_err(StartError::WriteSecret)?;
        let secret_file = given_file
            .map(|file| std::path::absolute(&file).map_or(file, Into::into))
            .or(written.as_ref().map(Into::into));
        let secret = Secret::find(secret_file.as_ref())?;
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

    pub fn expect(&self, daemon: PendingDaemon) {
        let config = &daemon.context.config;
        let settings = &config.settings.start;
        let arguments = config.arguments(Some(Callback {
            node: daemon.node,
            host: self.hostname.clone(),
            head: self.endpoint.clone(),
        }));
        let quoted = |word: OsString| join(&[word]).to_string_lossy().into_owned();
        let program = prefixed(settings).unwrap_or_else(|| config.program.clone());
        let program = (settings.launch_agent.clone()).unwrap_or_else(|| quoted(program));
        let mut command = format!("{program} {arguments}");
        if let Some(file) = self.secret_file.clone() {
            command += &format!(" {SECRET_FILE_FLAG} {}", quoted(file));
        }
        daemon.report(LaunchEvent::Launched(command));
        self.expected.borrow_mut().insert(daemon.node, daemon);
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
            daemon.context.keep_tunnel(node, caller.transport);
            daemon.report(LaunchEvent::Announced(announcement.contact()));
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
