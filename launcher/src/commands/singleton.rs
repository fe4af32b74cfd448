//! The launcher that an MPI program starts when it wants to spawn and was started by itself.
//!
//! Open MPI 5 runs `prte --singleton`, and MPICH runs `mpiexec -pmi_args`. Either way the run is
//! as if `mpirun -n 1` had started the program, whose stdout and stderr it has inherited.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::parent_id;

use clap::Command;
use client::Sender;
use client::{CleanupKind, CleanupPath, JobId, Request, Singleton};
use daemon::Head;

use super::error::Error;
use super::invocation::Invocation;
use super::steps;
use crate::cli::arguments::{Mpirun, Prte, RunArguments};
use crate::cli::{Context, Grammar, Parameters, Parsed};
use crate::session;

/// The first word that MPICH gives to `mpiexec`.
pub const MPICH_FLAG: &str = "-pmi_args";
/// Open MPI leaves its segment behind always, and MPICH unless it finalizes.
const SHARED_MEMORY: [&str; 2] = ["/dev/shm/sm_segment.", "/dev/shm/mpich_"];

/// The pipes that Open MPI's singleton shares with the launcher.
#[derive(Default)]
pub struct Pipes {
    pub keepalive: Option<File>,
    pub uri: Option<File>,
}

/// The hosts that come with `--singleton` are those of the first spawn, which names them again.
pub fn of_open_mpi(
    name: &str,
    arguments: &Prte,
    pipes: Pipes,
    context: &Context,
) -> Result<u8, Error> {
    let parts = name.rsplit_once('.');
    let Some((namespace, "0")) = parts.filter(|_| pipes.uri.is_some()) else {
        let expected = "NAMESPACE.0 with --report-uri FD";
        return Err(Error::Unrecognized("--singleton", expected, name.into()));
    };
    let who = Singleton {
        namespace: Some(namespace.into()),
        ..parent()
    };
    let parameters = Parameters::gather(&[&arguments.parameters], context)?;
    serve(who, &arguments.run, &parameters, pipes, context)
}

/// The words after the flag are a port, two placeholders and a pid.
pub fn of_mpich(call: &Invocation) -> Result<u8, Error> {
    let port = call.words.get(1).map(|word| word.to_string_lossy());
    let port = port.unwrap_or_default();
    let bad_port = |_| Error::Unrecognized(MPICH_FLAG, "a port", port.to_string());
    let who = Singleton {
        port: Some(port.parse().map_err(bad_port)?),
        ..parent()
    };
    let parameters = Parameters::gather(&[], &call.context)?;
    let (run, pipes) = Default::default();
    serve(who, &run, &parameters, pipes, &call.context)
}

fn parent() -> Singleton {
    let pid = parent_id();
    let mappings = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let mappings = String::from_utf8_lossy(&mappings);
    let files = (mappings.lines())
        .filter_map(|line| line.rsplit(' ').next())
        .filter(|path| SHARED_MEMORY.iter().any(|start| path.starts_with(start)))
        .map(|path| CleanupPath {
            path: path.into(),
            kind: CleanupKind::File,
        });
    Singleton {
        pid,
        namespace: None,
        port: None,
        files: files.collect(),
    }
}

fn serve(
    who: Singleton,
    arguments: &RunArguments,
    parameters: &Parameters,
    pipes: Pipes,
    context: &Context,
) -> Result<u8, Error> {
    let words = ["-n", "1", "--stdin", "none", "singleton"].map(OsString::from);
    let mut grammar = Grammar::<Mpirun>::with_programs(Command::new("mpirun"));
    let Parsed::Command(mut line) = grammar.parse(words, context)? else {
        unreachable!("these words ask for no help");
    };
    line.options.run = arguments.clone();
    parameters.show_subsystems(context)?;
    let (mut job, run) = steps::plan(&line, parameters, context)?;
    steps::warn(&job);
    if let Some(program) = program_of(who.pid) {
        job.spec.apps[0].argv = vec![program];
    }
    // It had no command line on which to allow more children than slots.
    let policy = &mut job.spec.apps[0].placement.policy;
    policy.oversubscribe.get_or_insert(true);
    // The singleton has chosen its transport, and its children must be able to choose the same.
    job.spec.options.skip_probes = false;
    let namespace = run.head.run.namespace(JobId::DAEMONS);
    let head = Head::start(daemon::Startup::begin()?, run.head, run.settings)?;
    let (connection, uri) = (head.connect(), head.pmix_uri(&namespace));
    let control = connection.sender();
    let adopt = Request::Singleton(Box::new(job.spec), who);
    let status = session::run_once_sent(connection, adopt, &job.session, || {
        // It may die before it has connected. After that, the head goes by its connection.
        pipes.serve(&uri, control, Request::Withdraw)
    });
    Ok(steps::stop_head(head, status))
}

fn program_of(pid: u32) -> Option<OsString> {
    let words = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let first = words.split(|&byte| byte == 0).next()?;
    Some(OsStr::from_bytes(first).into())
}

impl Pipes {
    /// `last` is sent when the keepalive closes.
    pub fn serve(self, uri: &str, control: Sender, last: Request) -> io::Result<()> {
        if let Some(mut pipe) = self.keepalive {
            std::thread::Builder::new().spawn(move || {
                // An error is as good as the end.
                let _ = io::copy(&mut pipe, &mut io::sink());
                control.send(last);
            })?;
        }
        // libpmix takes the first of these names that it knows, and with it the encoding.
        let names = "PMIX_SERVER_URI41:PMIX_SERVER_URI4:PMIX_SERVER_URI3:PMIX_SERVER_URI2:PMIX_SERVER_URI21";
        self.uri.map_or(Ok(()), |mut pipe| {
            pipe.write_all(format!("{names};{uri}\0").as_bytes())
        })
    }
}
