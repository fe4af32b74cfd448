//! A running ssh, srun or the like: cut off from the terminal, with pipes for streams, and tied to our life.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::{Either, select};
use nix::sys::signal::{SigHandler, SigSet, Signal, killpg};
use nix::unistd::{Pid, getpid, getppid, setsid};
use state_machine::Ending;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::command::Source;
use super::pending::StartError;
use crate::tree::arguments::OWN_EXECUTABLE;

/// Longer lines are passed on in pieces.
const LONGEST_LINE: u64 = 4096;
/// How long a signal has to take effect before the next.
const SIGNAL_GRACE: Duration = Duration::from_millis(1500);

pub struct Process {
    child: Child,
    /// What ends it, the gentlest first.
    signals: &'static [Signal],
    _watcher: Option<Child>,
}

pub type Streams = (ChildStdin, Lines<ChildStdout>, Lines<ChildStderr>);

impl Process {
    /// It gets the first of `signals` when this daemon dies. Without any, it is never ended.
    #[allow(unsafe_code)]
    pub fn spawn(
        mut command: Command,
        signals: &'static [Signal],
    ) -> Result<(Self, Streams), StartError> {
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let parent = getpid();
        // The kernel may repeat it for each of our threads, and at a second INT srun kills its step.
        let at_our_death = signals.first().copied();
        let needs_watcher = at_our_death == Some(Signal::SIGINT);
        let detach = move || {
            // Without a terminal, ssh fails at once where it would ask for a password.
            setsid()?;
            // A scheduler's warning to all of a job's processes is not meant for ssh or qrsh.
            for warning in [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGXCPU] {
                // SAFETY: ignoring a signal runs no code of ours.
                unsafe { nix::sys::signal::signal(warning, SigHandler::SigIgn) }?;
            }
            SigSet::empty().thread_set_mask()?;
            nix::sys::prctl::set_pdeathsig(at_our_death.filter(|_| !needs_watcher))?;
            match getppid() == parent {
                true => Ok(()),
                false => Err(io::ErrorKind::Interrupted.into()),
            }
        };
        // SAFETY: `detach` only makes system calls; it neither allocates nor locks.
        unsafe { command.pre_exec(detach) };
        let program = command.as_std().get_program().display().to_string();
        let mut child = command
            .spawn()
            .map_err(|it| StartError::Spawn(program, it))?;
        let stdin = child.stdin.take().expect("it is piped");
        let stdout = Lines(BufReader::new(child.stdout.take().expect("it is piped")));
        let stderr = Lines(BufReader::new(child.stderr.take().expect("it is piped")));
        let process = Self {
            _watcher: child.id().filter(|_| needs_watcher).and_then(watcher),
            child,
            signals,
        };
        Ok((process, (stdin, stdout, stderr)))
    }

    pub fn id(&self) -> u32 {
        self.child.id().expect("only `supervise` reaps it")
    }

    /// Runs `reading` until the process has ended, and ends it once `unwanted` completes.
    /// Its children may hold the streams for up to `linger` more.
    pub async fn supervise(
        mut self,
        reading: impl Future<Output = ()>,
        unwanted: impl Future<Output = ()>,
        ended_by_itself: impl FnOnce(Ending),
        linger: Duration,
    ) -> Ending {
        let ending = async {
            tokio::select! {
                ending = self.wait() => {
                    ended_by_itself(ending);
                    ending
                }
                () = unwanted => self.stop().await,
            }
        };
        match select(pin!(reading), pin!(ending)).await {
            Either::Left(((), ending)) => ending.await,
            Either::Right((ending, reading)) => {
                let _ = timeout(linger, reading).await;
                ending
            }
        }
    }

    async fn stop(&mut self) -> Ending {
        for &signal in self.signals {
            if let Some(pid) = self.child.id() {
                let _ = killpg(Pid::from_raw(pid as i32), signal);
            }
            if let Ok(ending) = timeout(SIGNAL_GRACE, self.wait()).await {
                return ending;
            }
        }
        // It is stuck in the kernel and dies when it comes out, or is left to its scheduler.
        signaled(Signal::SIGKILL as i32, false)
    }

    async fn wait(&mut self) -> Ending {
        match self.child.wait().await {
            Ok(status) => match status.signal() {
                Some(signal) => signaled(signal, status.core_dumped()),
                None => Ending::Exited(status.code().unwrap_or_default() as u8),
            },
            // With SIGCHLD ignored, the kernel keeps no status.
            Err(_) => Ending::Exited(u8::MAX),
        }
    }
}

/// A process that sends one INT to `pid` when our end of its stdin closes, unless it is dropped.
fn watcher(pid: u32) -> Option<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args([
        "-c",
        &format!("trap '' USR1 USR2 XCPU; read -r line; kill -INT {pid}"),
    ]);
    shell
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    shell.process_group(0).kill_on_drop(true).spawn().ok()
}

fn signaled(signal: i32, core_dumped: bool) -> Ending {
    Ending::Signaled {
        signal: state_machine::Signal(signal),
        core_dumped,
        out_of_memory: false,
    }
}

/// Writes what `source` calls for. The script at the other end reports a copy that falls short.
pub async fn send_program(stdin: &mut ChildStdin, source: Source) {
    let (Source::Sent(_), Ok(mut program)) = (source, std::fs::File::open(OWN_EXECUTABLE)) else {
        return;
    };
    let mut piece = vec![0; 64 << 10];
    while let Ok(length @ 1..) = io::Read::read(&mut program, &mut piece)
        && stdin.write_all(&piece[..length]).await.is_ok()
    {}
}

pub struct Lines<R>(pub BufReader<R>);

impl<R: AsyncRead + Unpin> Lines<R> {
    pub async fn next(&mut self) -> Option<String> {
        let mut line = Vec::new();
        let mut limited = (&mut self.0).take(LONGEST_LINE);
        match limited.read_until(b'\n', &mut line).await {
            Ok(1..) => Some(String::from_utf8_lossy(line.trim_ascii_end()).into_owned()),
            _ => None,
        }
    }

    pub async fn for_each(mut self, act: impl Fn(&str)) {
        while let Some(line) = self.next().await {
            act(&line);
        }
    }
}
