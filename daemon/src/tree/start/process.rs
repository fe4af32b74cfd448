//! A running ssh or srun: cut off from the terminal, with pipes for streams, and tied to our life.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{SigHandler, SigSet, Signal, killpg};
use nix::unistd::{Pid, getpid, getppid, setsid};
use state_machine::Ending;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::command::Source;
use crate::tree::ticket::OWN_EXECUTABLE;

/// Longer lines are passed on in pieces.
const LONGEST_LINE: u64 = 4096;
/// How long a signal has to take effect before the next.
const SIGNAL_GRACE: Duration = Duration::from_millis(1500);

pub struct Process {
    child: Child,
    /// What ends it, the gentlest first.
    signals: &'static [Signal],
}

pub struct Streams {
    pub stdin: ChildStdin,
    pub stdout: Lines<ChildStdout>,
    pub stderr: Lines<ChildStderr>,
}

impl Process {
    /// It gets the first of `signals` when this thread ends.
    #[allow(unsafe_code)]
    pub fn spawn(
        words: &[OsString],
        set_variables: impl FnOnce(&mut Command),
        signals: &'static [Signal],
    ) -> Result<(Self, Streams), String> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        set_variables(&mut command);
        let parent = getpid();
        let detach = move || {
            // Without a terminal, ssh fails at once where it would ask for a password.
            setsid()?;
            // A scheduler's warning to all of a job's processes is not meant for ssh or qrsh.
            for warning in [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGXCPU] {
                // SAFETY: ignoring a signal runs no code of ours.
                unsafe { nix::sys::signal::signal(warning, SigHandler::SigIgn) }?;
            }
            SigSet::empty().thread_set_mask()?;
            nix::sys::prctl::set_pdeathsig(signals[0])?;
            match getppid() == parent {
                true => Ok(()),
                false => Err(io::ErrorKind::Interrupted.into()),
            }
        };
        // SAFETY: `detach` only makes system calls; it neither allocates nor locks.
        unsafe { command.pre_exec(detach) };
        let spawned = command.spawn();
        let mut child = spawned.map_err(|error| format!("{}: {error}", words[0].display()))?;
        let streams = Streams {
            stdin: child.stdin.take().expect("it is piped"),
            stdout: Lines::new(child.stdout.take().expect("it is piped")),
            stderr: Lines::new(child.stderr.take().expect("it is piped")),
        };
        Ok((Self { child, signals }, streams))
    }

    pub fn id(&self) -> u32 {
        self.child.id().expect("only `follow` reaps it")
    }

    /// Runs `reading` until the process has ended, and ends it once `unwanted` completes.
    /// Its children may hold the streams for up to `linger` more.
    pub async fn follow(
        mut self,
        reading: impl Future<Output = ()>,
        unwanted: impl Future<Output = ()>,
        ended_by_itself: impl FnOnce(Ending),
        linger: Duration,
    ) -> Ending {
        let mut reading = std::pin::pin!(futures_util::future::maybe_done(reading));
        let ending = async {
            tokio::select! {
                ending = self.wait() => {
                    ended_by_itself(ending);
                    return ending;
                }
                () = unwanted => {}
            }
            self.stop().await
        };
        let ending = tokio::select! {
            ending = ending => ending,
            never = async {
                reading.as_mut().await;
                std::future::pending().await
            } => never,
        };
        let _ = timeout(linger, reading).await;
        ending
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
        // It is stuck in the kernel, and dies when it comes out.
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

fn signaled(signal: i32, core_dumped: bool) -> Ending {
    Ending::Signaled {
        signal: state_machine::Signal(signal),
        core_dumped,
        out_of_memory: false,
    }
}

/// Writes what `source` calls for. The script at the other end reports a copy that falls short.
pub async fn feed(stdin: &mut ChildStdin, source: Source) {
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
    fn new(stream: R) -> Self {
        Self(BufReader::new(stream))
    }

    pub async fn next(&mut self) -> Option<String> {
        let mut line = Vec::new();
        let mut limited = (&mut self.0).take(LONGEST_LINE);
        match limited.read_until(b'\n', &mut line).await {
            Ok(1..) => Some(String::from_utf8_lossy(line.trim_ascii_end()).into_owned()),
            _ => None,
        }
    }
}
