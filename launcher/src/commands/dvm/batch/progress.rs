//! The progress line of a batch.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::schedule::Schedule;
use crate::report::{terminal, words};

const REDRAW_AFTER: Duration = Duration::from_millis(100);

pub struct Progress {
    began: Instant,
    /// When it was last drawn, and with how many ended jobs of how many.
    drawn: Option<(Instant, (usize, usize))>,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            drawn: None,
        }
    }

    /// Draws the line if it is due, and otherwise returns how soon it will be.
    pub fn draw(&mut self, schedule: &Schedule) -> Option<Duration> {
        let (ended, total) = (schedule.succeeded + schedule.failed, schedule.total);
        if let Some((at, counts)) = self.drawn {
            let wait = REDRAW_AFTER.checked_sub(at.elapsed());
            if counts == (ended, total) {
                return None;
            } else if wait.is_some() {
                return wait;
            }
        }
        self.drawn = Some((Instant::now(), (ended, total)));
        let mut text = format!("{} jobs", terminal::bar(ended, total));
        if schedule.failed > 0 {
            let _ = write!(text, ", {} failed", schedule.failed);
        }
        if ended > 0 {
            let left = (self.began.elapsed()).mul_f64((total - ended) as f64 / ended as f64);
            let left = words::duration(Duration::from_secs(left.as_secs()));
            let _ = write!(text, ", {left} left");
        }
        redraw(&text);
        None
    }

    /// Makes room for a message.
    pub fn erase(&mut self) {
        if self.drawn.take().is_some() {
            redraw("");
        }
    }
}

fn redraw(text: &str) {
    if terminal::can_redraw() {
        let _ = io::stderr().write_all(format!("{}{text}", terminal::ERASE_LINE).as_bytes());
    }
}
