//! `--daemonize` and `dvm submit`: a child goes on, and the parent stands in for it until it is ready.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setsid};

use crate::session::signals::{self, Caught};

pub enum Role {
    /// It is done, and exits with this status.
    Parent(u8),
    Child(Parent),
}

/// The process that waits for the child to be ready.
pub struct Parent(PipeWriter);

/// It forks, so call it before any thread starts.
pub fn fork() -> io::Result<Role> {
    let (mut ready, announce) = io::pipe()?;
    let Some(child) = daemon::fork()? else {
        // Before any ssh starts, which would otherwise share the terminal's signals.
        setsid()?;
        return Ok(Role::Child(Parent(announce)));
    };
    drop(announce);
    signals::catch(&[], move |caught| pass_on(caught, child))?;
    if ready.read_exact(&mut [0]).is_ok() {
        return Ok(Role::Parent(0));
    }
    status_of(child).map(Role::Parent)
}

pub fn status_of(child: Pid) -> io::Result<u8> {
    Ok(match waitpid(child, None)? {
        WaitStatus::Exited(_, status) => status as u8,
        WaitStatus::Signaled(_, signal, _) => 128 | signal as u8,
        _ => 1,
    })
}

fn pass_on(caught: Caught, child: Pid) {
    match caught {
        // The child may have gone already.
        Caught::End(signal) | Caught::Forward(signal @ client::Signal::TERM) => {
            let _ = kill(child, Signal::try_from(signal.0).ok());
        }
        other => signals::act_by_default(other),
    }
}

impl Parent {
    /// Lets go of the standard streams, whose readers would otherwise wait for the DVM's end.
    pub fn notify_ready(self) -> io::Result<()> {
        let null = File::options().write(true).open("/dev/null")?;
        self.notify_ready_with(&null, &null)
    }

    pub fn notify_ready_with(mut self, stdout: &File, stderr: &File) -> io::Result<()> {
        dup2_stdin(File::open("/dev/null")?)?;
        dup2_stdout(stdout)?;
        dup2_stderr(stderr)?;
        self.0.write_all(&[0])
    }
}
