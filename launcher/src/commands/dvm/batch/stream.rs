//! The lines of a batch that is still being written, as to a pipe.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::mem::{replace, take};
use std::sync::mpsc;

use super::file::{Joiner, Line};
use super::workers::Event;

const LONGEST_JOB: usize = 64 << 20;
/// The writer is held up once this many jobs wait.
const READ_AHEAD: usize = 100_000;

pub struct Stream<Input> {
    /// Until its end.
    input: Option<Input>,
    decoder: encoding_rs::Decoder,
    partial: String,
    is_after_return: bool,
    joiner: Joiner,
    ready: VecDeque<Line>,
}

/// Lets the reader go on as jobs are taken.
pub struct Credit(mpsc::Receiver<()>);

impl Credit {
    pub fn grant_one(&self) {
        let _ = self.0.try_recv();
    }
}

impl<Input: Read + Send + 'static> Stream<Input> {
    pub fn new(input: Input) -> Self {
        Self {
            input: Some(input),
            decoder: encoding_rs::UTF_8.new_decoder(),
            partial: String::new(),
            is_after_return: false,
            joiner: Joiner::default(),
            ready: VecDeque::new(),
        }
    }

    /// Waits for the first job, and returns whether this comment precedes it.
    pub fn opens_with(&mut self, comment: &str) -> io::Result<bool> {
        loop {
            let decides = |line: &Line| !line.is_comment() || line.text == comment;
            while self.ready.pop_front_if(|line| !decides(line)).is_some() {}
            if !self.ready.is_empty() || self.input.is_none() {
                return Ok(self.ready.front().is_some_and(Line::is_comment));
            }
            self.read()?;
        }
    }

    /// Sends each job from another thread, and then the end.
    pub fn forward(mut self, events: mpsc::Sender<Event>) -> io::Result<Credit> {
        let (taken, credit) = mpsc::sync_channel(READ_AHEAD);
        std::thread::Builder::new().spawn(move || {
            let ended = self.try_for_each(|line| {
                let line = line?;
                if !line.is_comment() {
                    taken.send(()).map_err(io::Error::other)?;
                    let _ = events.send(Event::Line(line));
                }
                Ok(())
            });
            let _ = events.send(Event::InputEnded(ended));
        })?;
        Ok(Credit(credit))
    }

    fn read(&mut self) -> io::Result<()> {
        let mut bytes = [0; 16 << 10];
        let length = (self.input.as_mut()).map_or(Ok(0), |input| input.read(&mut bytes))?;
        let room = self.decoder.max_utf8_buffer_length(length);
        let mut text = String::with_capacity(room.unwrap_or_default());
        let _ = (self.decoder).decode_to_string(&bytes[..length], &mut text, length == 0);
        for character in text.chars() {
            match (
                replace(&mut self.is_after_return, character == '\r'),
                character,
            ) {
                (true, '\n') => {}
                (_, '\n' | '\r') => self.end_line(),
                _ => self.partial.push(character),
            }
        }
        if self.partial.len() + self.joiner.held() > LONGEST_JOB {
            let limit = LONGEST_JOB >> 20;
            return Err(io::Error::other(format!(
                "a line is longer than {limit} MiB"
            )));
        }
        if length == 0 {
            self.input = None;
            self.end_line();
            self.ready.extend(self.joiner.finish());
        }
        Ok(())
    }

    fn end_line(&mut self) {
        (self.ready).extend(self.joiner.push(&take(&mut self.partial)));
    }
}

impl<Input: Read + Send + 'static> Iterator for Stream<Input> {
    type Item = io::Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && self.input.is_some() {
            if let Err(error) = self.read() {
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::file;
    use super::*;

    proptest! {
        #[test]
        fn a_stream_that_is_cut_anywhere_has_the_lines_of_the_file(
            text in "\u{feff}?[aé '\\\\\n\r#]{0,30}",
            cut: prop::sample::Index,
        ) {
            let (first, rest) = text.as_bytes().split_at(cut.index(text.len() + 1));
            let input = io::Cursor::new(first.to_vec()).chain(io::Cursor::new(rest.to_vec()));
            let streamed = Vec::from_iter(Stream::new(input).map(Result::unwrap));
            let plain = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
            prop_assert_eq!(streamed, file::lines(&plain));
        }
    }
}
