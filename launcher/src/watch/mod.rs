//! `rankrun status --watch`: the terminal, its keys, and the thread that asks for statuses.

mod rows;
mod view;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::Duration;

use client::Status;
use crossterm::event::{self, Event};
use crossterm::style::{Print, Stylize};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::{flag, low_level};

use view::{Action, Emphasis, View};

const PAUSE: Duration = Duration::from_secs(1);
/// How long a status or a signal may wait to be noticed.
const KEY_TIMEOUT: Duration = Duration::from_millis(100);

/// What one of the runs has answered.
pub struct Update {
    pub run: String,
    pub runs: usize,
    pub status: Result<Status, String>,
}

/// Which run to ask next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Same,
    Next,
}

pub enum End {
    Quit,
    Signaled(u8),
    NoRunsLeft,
}

/// `ask` may block, and gives `None` when no run is left.
pub fn run(ask: impl FnMut(Wanted) -> Option<Update> + Send + 'static) -> io::Result<End> {
    let (wishes, updates) = ask_on_a_thread(ask)?;
    let signal = Arc::new(AtomicUsize::new(0));
    for number in [SIGINT, SIGQUIT, SIGTERM] {
        flag::register_usize(number, Arc::clone(&signal), number as usize)?;
    }
    // Even under nohup: nothing could end a view whose terminal has gone.
    flag::register_conditional_default(SIGHUP, Arc::new(true.into()))?;
    let (mut screen, mut view) = (Screen::enter()?, View::default());
    let mut is_stale = true;
    loop {
        if is_stale {
            screen.draw(&mut view)?;
        }
        is_stale = event::poll(KEY_TIMEOUT)?;
        if is_stale && let Event::Key(key) = event::read()? {
            match view.press(key) {
                Some(Action::Quit) => return Ok(End::Quit),
                Some(Action::NextRun) => _ = wishes.send(Wish::NextRun),
                Some(Action::Suspend) => {
                    drop(screen);
                    low_level::raise(SIGTSTP)?;
                    screen = Screen::enter()?;
                }
                None => {}
            }
        }
        match (signal.load(Ordering::Relaxed), updates.try_recv()) {
            (number @ 1.., _) => return Ok(End::Signaled(number as u8)),
            (_, Err(TryRecvError::Disconnected)) => return Ok(End::NoRunsLeft),
            (_, Err(TryRecvError::Empty)) => {}
            (_, Ok(update)) => {
                view.update(update);
                _ = wishes.send(Wish::AskIn(view.usage.pause(PAUSE)));
                is_stale = true;
            }
        }
    }
}

enum Wish {
    AskIn(Duration),
    NextRun,
}

/// It asks again only when told to, so statuses never pile up behind a slow terminal.
fn ask_on_a_thread(
    mut ask: impl FnMut(Wanted) -> Option<Update> + Send + 'static,
) -> io::Result<(Sender<Wish>, Receiver<Update>)> {
    let ((wishes, wished), (answers, updates)) = (mpsc::channel(), mpsc::channel());
    thread::Builder::new().spawn(move || -> Option<()> {
        let mut wanted = Wanted::Same;
        loop {
            answers.send(ask(wanted)?).ok()?;
            let mut wish = wished.recv().ok();
            while let Some(Wish::AskIn(pause)) = wish {
                wish = wished.recv_timeout(pause).ok();
            }
            wanted = wish.map_or(Wanted::Same, |_| Wanted::Next);
        }
    })?;
    Ok((wishes, updates))
}

/// Dropping it gives the terminal back as it was.
struct Screen(io::Stdout);

impl Screen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let mut screen = Self(io::stdout());
        let (enter, no_wrap) = (terminal::EnterAlternateScreen, terminal::DisableLineWrap);
        execute!(screen.0, enter, no_wrap, cursor::Hide)?;
        Ok(screen)
    }

    fn draw(&mut self, view: &mut View) -> io::Result<()> {
        let (width, height) = terminal::size()?;
        let mut frame = Vec::new();
        for (row, (emphasis, line)) in (0..).zip(view.lines(width.into(), height.into())) {
            let line = match emphasis {
                Emphasis::None => line.stylize(),
                Emphasis::Bold => line.bold(),
                Emphasis::Bar => format!("{line:0$}", width.into()).reverse(),
            };
            let erase = Clear(ClearType::UntilNewLine);
            queue!(frame, cursor::MoveTo(0, row), erase, Print(line))?;
        }
        self.0.write_all(&frame)?;
        self.0.flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let (wrap, leave) = (terminal::EnableLineWrap, terminal::LeaveAlternateScreen);
        // A terminal that has gone needs no repair.
        let _ = execute!(self.0, cursor::Show, wrap, leave);
        let _ = terminal::disable_raw_mode();
    }
}

#[cfg(test)]
mod tests;
