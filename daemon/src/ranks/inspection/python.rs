//! Puts a script's frames, which py-spy reads, in the place of the interpreter's.

use std::env;
use std::io::ErrorKind;
use std::process::Stdio;

use client::{Layer, Stack, StackFrame, StackGap};
use nix::unistd::Pid;
use serde::Deserialize;
use tokio::process::Command;

use super::symbols::file_name;

#[derive(Deserialize)]
struct Thread {
    os_thread_id: Option<i32>,
    frames: Vec<Frame>,
}

#[derive(Deserialize)]
struct Frame {
    name: String,
    filename: String,
    line: u32,
}

#[derive(Debug, thiserror::Error)]
enum PySpyError {
    #[error("py-spy is not on the rank's PATH")]
    Missing,
    #[error("cannot run py-spy: {0}")]
    NotRun(std::io::Error),
    #[error("py-spy failed: {0}")]
    Failed(String),
    #[error("py-spy sees no script running")]
    NoScript,
}

fn is_interpreter(frame: &StackFrame) -> bool {
    let name = frame.object.trim_start_matches("lib");
    let version = name.strip_prefix("python").unwrap_or("none");
    version.is_empty() || version.starts_with(|it: char| it.is_ascii_digit())
}

pub(super) fn is_in(stack: &Stack) -> bool {
    stack.frames.iter().flatten().any(is_interpreter)
}

/// `path` is the rank's own, which may lead to a virtual environment.
pub(super) async fn add_frames(stack: &mut Stack, thread: Pid, path: &str) {
    let Ok(frames) = &mut stack.frames else {
        return;
    };
    match script_frames(stack.pid, thread, path).await {
        Ok(script) => replace_interpreter(frames, script),
        Err(why) => stack.gap = Some(StackGap::Python(why.to_string())),
    }
}

async fn script_frames(pid: u32, thread: Pid, path: &str) -> Result<Vec<StackFrame>, PySpyError> {
    let mut command = Command::new("py-spy");
    command.args(["dump", "--json", "--pid", &pid.to_string()]);
    let own_path = env::var("PATH").unwrap_or_default();
    command.env("PATH", format!("{path}:{own_path}").trim_matches(':'));
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = output.await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => PySpyError::Missing,
        _ => PySpyError::NotRun(error),
    })?;
    let threads: Vec<Thread> = serde_json::from_slice(&output.stdout).map_err(|_| {
        let said = String::from_utf8_lossy(&output.stderr);
        PySpyError::Failed(said.lines().next().unwrap_or_default().into())
    })?;
    let is_meant = |it: &&Thread| it.os_thread_id == Some(thread.as_raw());
    let found = threads
        .iter()
        .find(is_meant)
        .filter(|it| !it.frames.is_empty());
    let frames = &found.ok_or(PySpyError::NoScript)?.frames;
    Ok(Vec::from_iter(frames.iter().map(|frame| StackFrame {
        function: Some(frame.name.clone()),
        source: Some((file_name(&frame.filename), frame.line)),
        object: "python".into(),
        layer: Layer::Program,
    })))
}

/// What the script calls stays, except for mpi4py's glue. So does a program that embeds Python.
fn replace_interpreter(frames: &mut Vec<StackFrame>, script: Vec<StackFrame>) {
    let is_glue = |it: &StackFrame| is_interpreter(it) || it.object.starts_with("MPI.");
    let first = frames.iter().position(is_glue);
    if let Some((first, last)) = first.zip(frames.iter().rposition(is_interpreter)) {
        frames.splice(first..=last, script);
    }
}
