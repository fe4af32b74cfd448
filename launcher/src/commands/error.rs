//! Why a command ended before its work was done.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use client::{AllocationId, HeadInfo};

use crate::cli;
use crate::report::words;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    CommandLine(#[from] cli::Error),
    #[error(transparent)]
    Daemon(#[from] daemon::Error),
    #[error(transparent)]
    Connect(#[from] client::ConnectError),
    #[error(transparent)]
    Disconnected(#[from] client::Disconnected),
    #[error(transparent)]
    Map(#[from] placement::MapError),
    #[error("cannot {0} {path}: {2}", path = .1.display())]
    File(&'static str, PathBuf, io::Error),
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
    #[error("{0}: expected {1}, and found '{2:.100}'")]
    Unrecognized(&'static str, &'static str, String),
    #[error("none of your runs on this host has pid {0}")]
    NoSuchRun(u32),
    #[error("the tool that started mpirun went away before it let the job start")]
    DebuggerGone,
    #[error(
        "a tool has set {0}, which only mpirun answers\n  try: let the tool connect to the DVM and spawn the job there"
    )]
    DebuggerInDvm(&'static str),
    #[error("{0} needs no DVM, and does not work in one\n  try: mpirun {0}")]
    NotInDvm(&'static str),
    #[error(
        "no DVM is running\n  try: rankrun dvm start; one that has its own --tmpdir needs that here too"
    )]
    NoDvm,
    #[error(
        "no DVM is running {place}{others}\n  try: name one of these, or start one here with: rankrun dvm start",
        place = place(.0), others = listed("\n  These are used only when named:", .1)
    )]
    ForeignDvms(Option<AllocationId>, Vec<HeadInfo>),
    #[error("the system server belongs to {0}\n  try: --pid {1}, to use it all the same")]
    ForeignSystemServer(AllocationId, u32),
    #[error("no system server is running\n  try: prte --system-server --daemonize")]
    NoSystemServer,
    #[error("{0} is not running{others}", others = listed("\n  These are:", .1))]
    DvmGone(String, Vec<HeadInfo>),
    #[error(
        "no mpirun of yours runs on this host, and no DVM\n  try: the host on which mpirun was started, or --dvm-uri file:FILE for a DVM"
    )]
    NoRun,
    #[error("{}", listed("you have several runs; choose one:", .0))]
    SeveralRuns(Vec<HeadInfo>),
    #[error("{}", listed("several DVMs are running; choose one:", .0))]
    SeveralDvms(Vec<HeadInfo>),
    #[error(
        "several runs are called {0}, as in containers that share /tmp\n  try: start each with a TMPDIR of its own"
    )]
    SameName(String),
    #[error("the DVM has not answered for {}\n  try: check whether process {} is stopped", words::duration(*.0), .1)]
    DvmSilent(Duration, u32),
    #[error("{0}: {1}")]
    BatchLine(String, Box<dyn std::error::Error + Send + Sync>),
    #[error("another batch is still running in {}", .0.display())]
    BatchRunning(PathBuf),
    #[error(
        "{} lacks its jobs' first line numbers, so their output could replace other jobs' there\n  try: leave out -o, or name another directory",
        .0.display()
    )]
    UnnumberedRetry(PathBuf),
    #[error("{}: {}", .0.display(), .1)]
    Journal(PathBuf, Box<dyn std::error::Error + Send + Sync>),
    #[error(
        "{} holds a batch's files but no journal, so nothing says which results are good\n  try: run its retry.txt, or name another directory",
        .0.display()
    )]
    NoJournal(PathBuf),
    #[error("--array needs a command\n  try: rankrun dvm batch --array 1-10 -- -n 2 ./program")]
    NoArrayCommand,
    #[error(
        "an array is resumed only as an array with the same command, and a file only as a file\n  try: name another directory"
    )]
    OtherArray,
    #[error("--stdin does not work with dvm submit, whose jobs get no input")]
    DetachedStdin,
    #[error("dvm submit takes at most {0} indexes; dvm batch --array takes more")]
    LargeArray(usize),
    #[error("job {0} did not come from dvm submit, so its output went to its own client")]
    NotDetached(client::JobId),
    #[error("{0}")]
    Refused(String),
    #[error(
"cannot reach the DVM {} from this host: {}\n  try: a client on the DVM's own host; if the DVM is gone, remove {}",
.0.name, .1, .0.socket.display()
)]
    RemoteDvm(Box<HeadInfo>, io::Error),
}

impl Error {
    pub(super) fn refused(cause: &client::Cause) -> Self {
        Self::Refused(crate::report::cause::report(cause, None, None).headline())
    }

    /// For `map_err`.
    pub(super) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File(action, path.to_owned(), source)
    }

    /// For `map_err`.
    pub(super) fn system<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |error| Self::System(action, error.into())
    }
}

fn place(allocation: &Option<AllocationId>) -> String {
    (allocation.as_ref()).map_or("outside an allocation".into(), |it| format!("in {it}"))
}

fn listed(heading: &str, heads: &[HeadInfo]) -> String {
    let line = |head: &HeadInfo| {
        let HeadInfo { pid, name, .. } = head;
        let note = match head.build == *client::handshake::BUILD {
            true => place(&head.allocation),
            false => format!("of another build; `kill {pid}` stops it"),
        };
        match &head.host {
            None => format!("\n  --pid {pid:<8} {name}, {note}"),
            Some(host) => format!("\n  --namespace {name}, on {host}, {note}"),
        }
    };
    match heads {
        [] => String::new(),
        _ => heading.to_owned() + &heads.iter().map(line).collect::<String>(),
    }
}
