//! The text of a batch file, as the words of its jobs.

use std::ffi::OsString;

/// Lines are often copied from a script, with the launcher's name.
const LAUNCHERS: [&[&str]; 6] = [
    &["rankrun", "dvm", "run"],
    &["rankrun"],
    &["mpirun"],
    &["mpiexec"],
    &["prterun"],
    &["prun"],
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Syntax {
    #[error("a quote is not closed")]
    OpenQuote,
    #[error(
        "'{0}' needs a shell, and none reads these lines\n  try: quote it, or run the job as: sh -c '...'"
    )]
    Shell(char),
    #[error("a word is not UTF-8\n  try: save the file as UTF-8")]
    Encoding,
}

/// A comment, or a job's text, which may go on over several lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Of its first line in this file, from 1.
    pub position: usize,
    /// Names its output. A retry keeps the position that the job first had.
    pub number: usize,
    pub text: String,
}

/// Leaves out blank lines.
pub fn lines(text: &str) -> Vec<Line> {
    let mut joiner = Joiner::default();
    let mut found = Vec::from_iter(text.lines().filter_map(|line| joiner.push(line)));
    found.extend(joiner.finish());
    found
}

/// Joins the lines that end in a backslash to those that follow.
#[derive(Default)]
pub struct Joiner {
    position: usize,
    begun: Option<Line>,
    scanner: Scanner,
}

impl Joiner {
    /// Takes a line without its end, and returns the job or comment that it completes.
    pub fn push(&mut self, text: &str) -> Option<Line> {
        self.position += 1;
        if self.begun.is_none() && text.trim().is_empty() {
            return None;
        }
        let line = self.begun.get_or_insert(Line {
            position: self.position,
            number: self.position,
            text: String::new(),
        });
        line.text.extend([text, "\n"]);
        match self.scanner.continued(text) {
            Some(_) => None,
            None => self.finish(),
        }
    }

    pub fn finish(&mut self) -> Option<Line> {
        self.scanner = Scanner::default();
        let line = self.begun.take()?;
        let text = line.text.trim().to_owned();
        Some(Line { text, ..line })
    }

    /// The bytes of the job that is not complete yet.
    pub fn held(&self) -> usize {
        self.begun.as_ref().map_or(0, |line| line.text.len())
    }
}

impl Line {
    pub fn is_comment(&self) -> bool {
        self.text.starts_with('#')
    }

    pub fn words(&self) -> Result<Vec<OsString>, Syntax> {
        let mut scanner = Scanner::default();
        let parts = self.text.lines();
        let joined = String::from_iter(parts.map(|part| scanner.continued(part).unwrap_or(part)));
        if let Some(operator) = scanner.operator {
            return Err(Syntax::Shell(operator));
        }
        let words = state_machine::parameter_file::split_words(&joined).ok_or(Syntax::OpenQuote)?;
        if (words.iter()).any(|word| word.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(Syntax::Encoding);
        }
        let launcher = LAUNCHERS
            .iter()
            .find(|it| words.iter().take(it.len()).eq(it.iter()));
        let words = words.into_iter().skip(launcher.map_or(0, |it| it.len()));
        Ok(words.map(OsString::from).collect())
    }
}

/// Follows a job's quotes from line to line.
#[derive(Default)]
struct Scanner {
    quote: Option<char>,
    is_in_word: bool,
    /// The first character outside quotes that only a shell would act on. As an argument, it would
    /// silently do something else than its author meant.
    operator: Option<char>,
}

impl Scanner {
    /// The line without its last backslash, if that joins it to the next.
    fn continued<'a>(&mut self, line: &'a str) -> Option<&'a str> {
        let line = line.trim_end();
        let mut characters = line.chars();
        while let Some(character) = characters.next() {
            match (self.quote, character) {
                (_, '\\') if characters.as_str().is_empty() => return line.strip_suffix('\\'),
                (None | Some('"'), '\\') => drop(characters.next()),
                (None, '\'' | '"') => self.quote = Some(character),
                (None, '#') if !self.is_in_word => break,
                (None, '|' | '&' | ';' | '<' | '>' | '$' | '`') => {
                    self.operator.get_or_insert(character);
                }
                _ if self.quote == Some(character) => self.quote = None,
                _ => {}
            }
            self.is_in_word = !character.is_whitespace();
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jobs(text: &str) -> Vec<(usize, Result<String, Syntax>)> {
        let joined = |words: Vec<OsString>| words.join("|".as_ref()).into_string().unwrap();
        let job = |line: &Line| (line.number, line.words().map(joined));
        lines(text)
            .iter()
            .filter(|it| !it.is_comment())
            .map(job)
            .collect()
    }

    #[test]
    fn comments_continuations_and_the_launchers_name_are_understood() {
        let text = "# a; b\n\n  mpirun -n 2 \\ \n ./a 'x y' # it's > 2\nprun\t./b";
        assert_eq!(
            jobs(text),
            [(3, Ok("-n|2|./a|x y".into())), (5, Ok("./b".into()))]
        );
    }

    #[test]
    fn a_backslash_that_is_escaped_or_in_a_comment_takes_in_no_job() {
        let expected = [(1, "a"), (2, "b\\"), (3, "c")].map(|(at, text)| (at, Ok(text.into())));
        assert_eq!(jobs("a # note \\\nb\\\\\nc"), expected);
    }

    #[test]
    fn a_word_that_was_not_decoded_is_refused() {
        let expected = [(1, Ok("a".into())), (2, Err(Syntax::Encoding))];
        assert_eq!(jobs("a # \u{fffd}\nb \u{fffd}"), expected);
    }

    #[test]
    fn shell_syntax_is_refused_unless_quoted() {
        let text = "./a > out\n./a $HOME\nsh -c 'a > \"$b\"' \\;\n./a 'open";
        let found: Vec<_> = jobs(text).into_iter().map(|(_, words)| words).collect();
        let expected = [
            Err(Syntax::Shell('>')),
            Err(Syntax::Shell('$')),
            Ok("sh|-c|a > \"$b\"|;".into()),
            Err(Syntax::OpenQuote),
        ];
        assert_eq!(found, expected);
    }
}
