//! The client's side of a command beside a rank. Bytes pass unchanged in both directions.
//!
//! On a terminal, every key goes to the command's own terminal, where Ctrl-C becomes a signal.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use client::{
    AttachRequest, Cause, Channel, Connection, Fault, HeadInfo, InputKind, Notice, Request, Sender,
    Signal, StartStep, Terminal, WindowSize,
};
use nix::errno::Errno;
use nix::libc::SIGWINCH;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use rustix::termios::tcgetwinsize;

use super::input::InputSender;
use super::signals::{self, Caught};
use super::{Event, Events, SetUpError, listen, next, status_of, stdin};
use crate::output::READER_GONE;
use crate::report::{Report, cause, words};

/// A head answers at once, unless it is stopped.
const AWAIT_HEAD: Duration = Duration::from_secs(10);

/// The terminal's modes from before it was made raw.
#[derive(Clone, Default)]
struct SavedModes(Arc<Mutex<Option<Termios>>>);

impl SavedModes {
    fn make_raw(&self) -> nix::Result<()> {
        let mut modes = tcgetattr(io::stdin())?;
        if let Ok(mut saved) = self.0.lock() {
            saved.get_or_insert(modes.clone());
        }
        cfmakeraw(&mut modes);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &modes)
    }

    fn restore(&self) {
        if let Some(modes) = self.0.lock().ok().and_then(|mut saved| saved.take()) {
            let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &modes);
        }
    }
}

fn window_size() -> Option<WindowSize> {
    let size = tcgetwinsize(io::stdout()).ok()?;
    Some(WindowSize {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

/// If both stdin and stdout are one.
pub fn terminal(kind: Option<&str>) -> Option<Terminal> {
    Some(Terminal {
        kind: kind.unwrap_or("dumb").into(),
        size: window_size().filter(|_| io::stdin().is_terminal())?,
    })
}

/// Returns the command's exit status.
pub fn run(connection: Connection, request: AttachRequest, head: &HeadInfo) -> u8 {
    let modes = SavedModes::default();
    let outcome = relay(connection, request, head, &modes);
    modes.restore();
    status_of(outcome.map(|(status, report)| {
        report.inspect(Report::print);
        status
    }))
}

/// To exit is enough to end the command, since the head sees its client go.
fn catch_signals(head: Sender, modes: SavedModes, has_terminal: bool) -> io::Result<()> {
    let mut passes_interrupt = !has_terminal;
    signals::catch(&[Signal(SIGWINCH)], move |caught| match caught {
        Caught::Forward(Signal(SIGWINCH)) => {
            if let Some(size) = window_size() {
                head.send(Request::Resize(size));
            }
        }
        Caught::Forward(signal) => head.send(Request::Signal(signal)),
        Caught::End(Signal::INT) if std::mem::take(&mut passes_interrupt) => {
            head.send(Request::Signal(Signal::INT));
        }
        Caught::End(_) => {
            modes.restore();
            signals::act_by_default(caught);
        }
        Caught::Suspend | Caught::Resume => signals::act_by_default(caught),
    })
}

fn relay(
    connection: Connection,
    request: AttachRequest,
    run: &HeadInfo,
    modes: &SavedModes,
) -> Result<(u8, Option<Report>), SetUpError> {
    let (events, inbox) = mpsc::channel();
    let (events, head) = (Events(events), connection.sender());
    let has_terminal = request.terminal.is_some();
    if !has_terminal {
        signals::allow_background_terminal()?;
    }
    catch_signals(head.clone(), modes.clone(), has_terminal)?;
    head.send(Request::Attach(Box::new(request)));
    let _listening = listen(connection, events.clone(), |_| ())?;
    let (source, mut first_piece) = stdin::open(events.clone());
    let mut input = InputSender::stdin(source);

    let (mut deadline, mut report) = (Some(AWAIT_HEAD), None);
    loop {
        let notice = match next(&inbox, deadline.take()) {
            Some(Event::Notice(notice)) => notice,
            Some(Event::HeadLost) => return Ok((1, Some(cause::head_lost(&run.name)))),
            Some(Event::Failed(cause)) => return Ok((cause.status(), explain(&cause))),
            Some(_) => continue,
            None => {
                let (name, pid, waited) = (&run.name, run.pid, words::duration(AWAIT_HEAD));
                let report = Report::error(format!("{name}: no answer within {waited}"));
                let advice = format!("if `ps {pid}` shows it as stopped, fg or `kill -CONT {pid}`");
                return Ok((1, Some(report.advice(advice))));
            }
        };
        let takes_credit = notice.credit().is_some();
        match notice {
            // Until the command runs, Ctrl-C is ours.
            Notice::Credit(InputKind::Stdin, credit) => {
                if has_terminal {
                    modes.make_raw()?;
                }
                input.grant(credit, &head, &events);
            }
            Notice::StdinRead(bytes) => first_piece.was_read(bytes),
            Notice::Output { channel, bytes, .. } => match write(channel, &bytes) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    return Ok((READER_GONE, None));
                }
                written => written.map_err(|it| format!("cannot write the output: {it}"))?,
            },
            Notice::Failed { cause, .. } => report = explain(&cause),
            Notice::Finished(status) => return Ok((status, report)),
            _ => {}
        }
        if takes_credit {
            head.send(Request::Consumed(1));
        }
    }
}

fn write(channel: Channel, bytes: &[u8]) -> io::Result<()> {
    match channel {
        Channel::Stdout => (io::stdout().write_all(bytes)).and_then(|()| io::stdout().flush()),
        Channel::Stderr => io::stderr().write_all(bytes),
    }
}

/// The command's own ending needs no words.
fn explain(cause: &Cause) -> Option<Report> {
    Some(match cause {
        Cause::Ranks(failures) => {
            let failure = failures.first()?;
            let Fault::NotStarted(error) = &failure.fault else {
                return None;
            };
            let (program, host, errno) = (&failure.program, &failure.host, error.errno);
            let reason = match (error.step, Errno::from_raw(errno)) {
                (StartStep::Create, Errno::ESRCH) => "the rank is not running",
                (_, errno) => errno.desc(),
            };
            Report::error(format!("cannot run {program} on {host}: {reason}"))
        }
        Cause::Relative(_) | Cause::Shutdown => {
            Report::note("the command was ended along with the rank's job")
        }
        cause => cause::report(cause, None, None),
    })
}
