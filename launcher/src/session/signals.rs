//! Catches the signals that concern a job, and says what each means.

use std::cell::Cell;
use std::io;

use client::Signal;
use nix::sys::signal::{SigSet, Signal as Named};
use signal_hook::consts::{FORBIDDEN, signal::*};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level::emulate_default_handler;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caught {
    /// TERM, INT or HUP.
    End(Signal),
    Suspend,
    Resume,
    Forward(Signal),
}

/// Calls `report` on a thread of its own, for the rest of the process's life.
pub fn catch(
    forwarded: &[Signal],
    mut report: impl FnMut(Caught) + Send + 'static,
) -> io::Result<()> {
    if let Some(&signal) = forwarded.iter().find(|it| FORBIDDEN.contains(&it.0)) {
        let signal = crate::report::words::signal(signal);
        return Err(io::Error::other(format!("{signal} cannot be forwarded")));
    }
    let passed_on = [SIGUSR1, SIGUSR2, SIGABRT, SIGALRM].map(Signal);
    let forwarded = [forwarded, &passed_on].concat();
    let is_wanted =
        |&number: &i32| [SIGTERM, SIGINT].contains(&number) || !daemon::is_ignored(number);
    let numbers = daemon::signal_numbers()
        .filter(is_wanted)
        .chain([SIGTSTP, SIGCONT]);
    let numbers = numbers.chain(forwarded.iter().map(|signal| signal.0));
    daemon::remember_scheduler();
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(numbers)?;
    let listen = move || {
        for info in &mut signals {
            let received = daemon::Received::from(&info);
            match meaning(received.signal, received.scheduler().as_deref(), &forwarded) {
                Some(caught) => report(caught),
                None => drop(emulate_default_handler(received.signal.0)),
            }
        }
    };
    std::thread::Builder::new().spawn(listen).map(drop)
}

/// `scheduler` names the scheduler's process that sent the signal.
fn meaning(signal: Signal, scheduler: Option<&str>, forwarded: &[Signal]) -> Option<Caught> {
    Some(match (signal.0, scheduler) {
        (SIGTSTP, _) => Caught::Suspend,
        (SIGCONT, _) => Caught::Resume,
        // It is how salloc says that the allocation is over. The steps get TERM.
        (SIGHUP, Some("salloc")) => Caught::Forward(Signal::TERM),
        (_, Some(_)) => Caught::Forward(signal),
        // Whoever asks for TERM, INT or HUP to be forwarded has ranks that deal with it.
        _ if forwarded.contains(&signal) => Caught::Forward(signal),
        (SIGTERM | SIGINT | SIGHUP, _) => Caught::End(signal),
        _ => return None,
    })
}

/// Keeps the kernel from stopping us for using the terminal from the background, which would stop
/// the head too. It holds for this thread and those that it starts. A write then succeeds, even
/// under `stty tostop`, and a read fails with EIO.
pub fn allow_background_terminal() -> io::Result<()> {
    Ok(SigSet::from_iter([Named::SIGTTIN, Named::SIGTTOU]).thread_block()?)
}

/// For the moments between a job's end and ours. To die at the first request would lose the job's
/// status, and leave ssh or srun running.
pub fn during_exit() -> impl Fn(Caught) {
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
    let _ = emulate_default_handler(number);
}
