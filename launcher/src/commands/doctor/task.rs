//! Work that rankrun does for `doctor` on a host, as a rank of a job, and how its answer comes back.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

use client::handshake::OWN_EXECUTABLE;
use client::{AppSpec, Cause, Connection, JobOptions, JobSpec, Notice, Request, Stdin, Stdout};
use client::{VariableEdit, WorkingDirectory};
use daemon::{Inventory, LoadedMpi};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use state_machine::Program;

use super::super::error::Error;
use super::super::steps;
use super::{links, probe};

/// After `doctor`, it is followed by a task and that task's words.
pub const FLAG: &str = "--on-host";
/// It begins the line of an answer. Libraries print too.
const ANSWER: &str = "rankrun-answer ";
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// The words are the command. Answers with an [`Inventory`].
    TakeInventory {
        directory: OsString,
        search_path: Vec<OsString>,
    },
    /// Answers with the library's version or the loader's complaint, and then starts it.
    StartMpi(PathBuf),
    /// Answers with a [`links::Listener`], and goes on until it is ended.
    Listen,
    /// Answers with what went wrong for each, if anything.
    Connect(Vec<links::Listener>),
}

impl Task {
    /// One rank on the host of that index, in the environment of `like`.
    pub fn app(&self, host: usize, words: &[OsString], like: &AppSpec) -> AppSpec {
        let task = serde_json::to_string(self).expect("its only paths have come as JSON");
        let command = [OWN_EXECUTABLE, "doctor", FLAG, &task].map(OsString::from);
        let mut app = AppSpec {
            argv: [&command, words].concat(),
            directory: WorkingDirectory::Scratch,
            placement: probe::one_rank_on(host),
            ..like.clone()
        };
        // It would make rankrun take itself for mpirun.
        (app.edits).push(("OMPI_TOOL_NAME".into(), VariableEdit::Unset));
        app
    }
}

pub fn perform(words: &[OsString]) -> Result<u8, Error> {
    let text = words
        .first()
        .map(|it| it.to_string_lossy())
        .unwrap_or_default();
    let task = serde_json::from_str(&text)
        .map_err(|_| Error::Unrecognized(FLAG, "a task", text.into()))?;
    match task {
        Task::TakeInventory {
            directory,
            search_path,
        } => {
            let program = Program {
                argv: words[1..].into(),
                directory: WorkingDirectory::Scratch,
                search_path,
                environment: env::vars_os().collect(),
            };
            answer(&Inventory::take(&program, directory.as_ref()))?;
        }
        Task::StartMpi(library) => {
            let library = LoadedMpi::open(&library);
            answer(
                &library
                    .as_ref()
                    .map(LoadedMpi::version)
                    .map_err(ToString::to_string),
            )?;
            return Ok(library.is_ok_and(|it| !it.init_and_finalize()).into());
        }
        Task::Listen => links::listen(answer)?,
        Task::Connect(listeners) => answer(&links::connect(&listeners))?,
    }
    Ok(0)
}

fn answer(value: &impl Serialize) -> Result<(), Error> {
    let text = serde_json::to_string(value).map_err(io::Error::from);
    let text = text.map_err(Error::system("write the answer"))?;
    steps::print(&format!("\n{ANSWER}{text}\n"))
}

/// A job of tasks. It is ended when this is dropped.
pub struct TaskJob {
    connection: Connection,
    /// All that each rank has said.
    outputs: Vec<Vec<u8>>,
}

impl TaskJob {
    /// Its ranks get the environment and limits of those of `like`.
    pub fn submit(connection: Connection, apps: Vec<AppSpec>, like: &JobSpec) -> Self {
        let outputs = vec![Vec::new(); apps.len()];
        let options = JobOptions {
            dialect: like.options.dialect,
            forward: like.options.forward,
            pmi1: like.options.pmi1,
            limits: like.options.limits.clone(),
            stdin: Stdin::None,
            stdout: Stdout::Pipe,
            merge_stderr: true,
            skip_probes: false,
            timeout: Some(TIMEOUT),
            ..JobOptions::default()
        };
        connection.sender().send(Request::Submit(Box::new(JobSpec {
            apps,
            environment: like.environment.clone(),
            options,
            ..JobSpec::default()
        })));
        Self {
            connection,
            outputs,
        }
    }

    /// Waits for the answer of each rank.
    pub fn answers<T: DeserializeOwned>(&mut self) -> Result<Vec<T>, Cause> {
        let mut answers = Vec::new();
        while answers.len() < self.outputs.len() {
            let output = self.output(answers.len());
            let line = output
                .split_inclusive('\n')
                .find_map(|it| it.strip_prefix(ANSWER));
            match line.and_then(|line| serde_json::from_str(line).ok()) {
                Some(answer) => answers.push(answer),
                None if self.receive()? => {}
                None => return Err(Cause::Shutdown),
            }
        }
        Ok(answers)
    }

    pub fn finish(&mut self) -> Result<(), Cause> {
        while self.receive()? {}
        Ok(())
    }

    fn output(&self, rank: usize) -> String {
        String::from_utf8_lossy(&self.outputs[rank]).into()
    }

    /// What the first rank has said besides its answer.
    pub fn log(&self) -> Vec<String> {
        let output = self.output(0);
        let lines = output.lines().filter(|line| !line.starts_with(ANSWER));
        lines.map(String::from).collect()
    }

    /// Returns whether the job goes on.
    fn receive(&mut self) -> Result<bool, Cause> {
        let notice = self.connection.recv(None).ok().flatten();
        let notice = notice.ok_or(Cause::Shutdown)?;
        if notice.credit().is_some() {
            self.connection.sender().send(Request::Consumed(1));
        }
        match notice {
            Notice::Output { proc, bytes, .. }
            | Notice::Message {
                proc, text: bytes, ..
            } => {
                if let Some(output) = self.outputs.get_mut(proc.rank.0 as usize) {
                    output.extend_from_slice(&bytes);
                }
            }
            Notice::Failed { cause, .. } => return Err(cause),
            Notice::Finished(_) => return Ok(false),
            _ => {}
        }
        Ok(true)
    }
}
