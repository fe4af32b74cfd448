use client::{JobId, Rank};
use proptest::prelude::*;

use super::*;
use crate::output::style::Style;

const TIMEOUT: u64 = 500;

/// A file that ranks write to, on a clock of milliseconds.
struct File {
    lines: Lines,
    now: Duration,
    labelled: bool,
    written: Vec<u8>,
}

impl File {
    fn new(line_limit: usize, labelled: bool) -> Self {
        Self {
            lines: Lines::new(Policy {
                line_limit,
                timeout: Duration::from_millis(TIMEOUT),
                labelled,
            }),
            now: Duration::ZERO,
            labelled,
            written: Vec::new(),
        }
    }

    fn write(&mut self, rank: u32, bytes: impl AsRef<[u8]>) -> &mut Self {
        let proc = ProcId {
            job: JobId(1),
            rank: Rank(rank),
        };
        let chunk = Chunk {
            source: Source::Rank(proc, Channel::Stdout),
            label: format!("{rank}:").into(),
            bytes: Bytes::copy_from_slice(bytes.as_ref()),
        };
        self.lines.push(self.now, chunk);
        self
    }

    fn wait(&mut self, milliseconds: u64) -> &mut Self {
        let until = self.now + Duration::from_millis(milliseconds);
        while let Some(deadline) = self.lines.deadline().filter(|&at| at <= until) {
            self.now = self.now.max(deadline);
            self.lines.tick(self.now);
        }
        self.now = until;
        self
    }

    fn text(&mut self) -> &str {
        let style = if self.labelled {
            Style::Labelled
        } else {
            Style::Plain
        };
        let pieces = self.lines.take_ready();
        style.write(&pieces, &mut self.written).unwrap();
        str::from_utf8(&self.written).unwrap()
    }
}

fn plain() -> File {
    File::new(LINE_LIMIT, false)
}

#[test]
fn a_line_cut_in_two_comes_out_whole() {
    let mut file = plain();
    file.write(0, "one\ntw").write(1, "other\n").write(0, "o\n");
    assert_eq!(file.text(), "one\nother\ntwo\n");
}

#[test]
fn a_prompt_shows_once_the_file_is_quiet() {
    let mut file = plain();
    assert_eq!(file.write(0, "name? ").wait(19).text(), "");
    assert_eq!(file.wait(1).text(), "name? ");
    assert_eq!(file.write(0, "x").text(), "name? x");
    assert_eq!(file.lines.deadline(), None);
}

#[test]
fn a_prompt_shows_although_others_never_pause() {
    let mut file = plain();
    file.write(0, "name? ");
    for _ in 0..TIMEOUT / 10 {
        file.write(1, "busy\n").wait(10);
    }
    assert!(file.text().ends_with("busy\nname? "));
}

#[test]
fn others_wait_for_the_end_of_a_shown_line() {
    let mut file = plain();
    file.write(0, "solving... ").wait(5000).write(1, "other\n");
    assert_eq!(file.wait(TIMEOUT - 1).text(), "solving... ");
    assert_eq!(
        file.write(0, "done\nnext\n").text(),
        "solving... done\nother\nnext\n"
    );
}

#[test]
fn a_shown_line_is_broken_off_when_patience_ends_and_its_rest_is_tagged() {
    let mut file = File::new(LINE_LIMIT, true);
    file.write(0, "a").wait(20).write(1, "b\n").wait(TIMEOUT);
    assert_eq!(file.write(0, "c\n").text(), "0:a\n1:b\n0:c\n");
}

#[test]
fn two_prompts_take_turns() {
    let mut file = plain();
    file.write(0, "a").write(1, "b").wait(20 + TIMEOUT);
    assert_eq!(file.text(), "a\nb");
    assert_eq!(file.lines.deadline(), None);
}

#[test]
fn a_last_line_without_newline_gets_one_only_if_more_follows() {
    let mut file = plain();
    assert_eq!(file.write(0, "last").write(0, "").text(), "last");
    assert_eq!(file.write(1, "more").write(1, "").text(), "last\nmore");
}

#[test]
fn an_echoed_newline_ends_the_prompt() {
    let mut file = File::new(LINE_LIMIT, true);
    file.write(0, "? ").wait(20).write(1, "other\n");
    file.lines.newline_echoed();
    assert_eq!(file.write(0, "ok\n").text(), "0:? 1:other\n0:ok\n");
}

#[test]
fn nothing_is_added_to_lines_past_the_limit() {
    let mut file = File::new(4, false);
    file.write(0, "aaaaa").write(1, "bbbbb");
    file.write(0, "a").write(1, "b");
    assert_eq!(file.text(), "aaaaabbbbbab");
}

#[test]
fn a_flood_behind_a_prompt_takes_bounded_memory() {
    let mut file = plain();
    file.write(0, "?").wait(20).text();
    let lines = "1234567\n".repeat(8192);
    for _ in 0..=WAITING_LIMIT / lines.len() {
        file.write(1, &lines);
    }
    assert!(file.text().len() > WAITING_LIMIT);
}

#[test]
fn many_long_unfinished_lines_take_bounded_memory() {
    let mut file = plain();
    for rank in 0..64 {
        file.write(rank, vec![b'x'; LINE_LIMIT]);
    }
    assert!(file.lines.held <= HELD_LIMIT + LINE_LIMIT);
}

proptest! {
    #[test]
    fn every_byte_arrives_in_order_under_its_own_tag(
        limit in prop_oneof![Just(0), Just(6), Just(LINE_LIMIT)],
        writes in prop::collection::vec((0..3u32, "[a-z\n]{1,8}", 0..700u64), 0..40),
    ) {
        let mut file = File::new(limit, true);
        let mut expected = vec![String::new(); 3];
        for (rank, text, pause) in &writes {
            file.write(*rank, text).wait(*pause);
            expected[*rank as usize] += &text.replace('\n', "");
        }
        file.lines.flush();
        let mut found = vec![String::new(); 3];
        for line in file.text().lines() {
            let (rank, text) = line.split_once(':').unwrap();
            found[rank.parse::<usize>().unwrap()] += text;
        }
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn lines_finished_within_patience_stay_whole(
        writes in prop::collection::vec((0..3u32, "[a-z\n]{1,8}", 0..30u64), 0..16),
    ) {
        let mut file = File::new(LINE_LIMIT, true);
        let mut expected = vec![String::new(); 3];
        let ends = (0..3).map(|rank| (rank, "\n".to_owned(), 0));
        for (rank, text, pause) in writes.into_iter().chain(ends) {
            file.write(rank, &text).wait(pause);
            expected[rank as usize] += &text;
        }
        let mut found = vec![String::new(); 3];
        for line in file.text().split_inclusive('\n') {
            let (rank, text) = line.split_once(':').unwrap();
            found[rank.parse::<usize>().unwrap()] += text;
        }
        prop_assert_eq!(found, expected);
    }
}
