//! Catches the signals that concern a job, and says what each means.

use std::cell::Cell;
use std::io;

use nix::sys::signal::{SigSet, Signal as Named};
use signal_hook::consts::{FORBIDDEN, signal::*};
use signal_hook::iterator::Signals;
use state_machine::Signal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caught {
    /// TERM, INT or HUP.
    End(Signal),
    Suspend,
    Resume,
    Forward(Signal),
}

/// Calls `tell` on a thread of its own, for the rest of the process's life.
pub fn catch(
    forwarded: &[Signal],
    mut tell: impl FnMut(Caught) + Send + 'static,
) -> io::Result<()> {
    if let Some(&signal) = forwarded.iter().find(|it| FORBIDDEN.contains(&it.0)) {
        let signal = crate::report::words::signal(signal);
        return Err(io::Error::other(format!("{signal} cannot be forwarded")));
    }
    let mut numbers = vec![SIGTERM, SIGINT, SIGTSTP, SIGCONT];
    numbers.extend([SIGUSR1, SIGUSR2, SIGABRT, SIGALRM]);
    numbers.extend(forwarded.iter().map(|signal| signal.0));
    numbers.extend((!daemon::is_ignored(SIGHUP)).then_some(SIGHUP));
    let mut signals = Signals::new(numbers)?;
    // Whoever asks for TERM, INT or HUP to be forwarded has ranks that deal with it.
    let forwarded = forwarded.to_vec();
    let meaning = move |signal: Signal| match signal.0 {
        SIGTSTP => Caught::Suspend,
        SIGCONT => Caught::Resume,
        SIGTERM | SIGINT | SIGHUP if !forwarded.contains(&signal) => Caught::End(signal),
        _ => Caught::Forward(signal),
    };
    let listen = move || signals.forever().for_each(|it| tell(meaning(Signal(it))));
    std::thread::Builder::new().spawn(listen).map(drop)
}

/// Keeps the kernel from stopping us for using the terminal from the background, which would stop
/// the head too. It holds for this thread and those that it starts. A write then succeeds, even
/// under `stty tostop`, and a read fails with EIO.
pub fn allow_background_terminal() -> io::Result<()> {
    Ok(SigSet::from_iter([Named::SIGTTIN, Named::SIGTTOU]).thread_block()?)
}

/// For the moments between a job's end and ours. To die at the first request would lose the job's
/// status, and leave ssh or srun running.
pub fn wind_down() -> impl Fn(Caught) {
    let was_asked = Cell::new(false);
    move |caught| {
        if !matches!(caught, Caught::End(_)) || was_asked.replace(true) {
            act_by_default(caught);
        }
    }
}

/// Does what the signal would do if nobody caught it.
pub fn act_by_default(caught: Caught) {
    let number = match caught {
        Caught::End(Signal(number)) => number,
        Caught::Suspend => SIGTSTP,
        Caught::Resume | Caught::Forward(_) => return,
    };
    // It fails only for a signal that it does not know.
    let _ = signal_hook::low_level::emulate_default_handler(number);
}
