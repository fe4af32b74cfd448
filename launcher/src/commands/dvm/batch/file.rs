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
}

/// A job's text, which may go on over several lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line<'a> {
    /// Of its first line, from 1.
    pub number: usize,
    pub text: &'a str,
}

/// Leaves out blank lines and comments.
pub fn lines(text: &str) -> Vec<Line<'_>> {
    let (mut jobs, mut begun, mut end) = (Vec::new(), None, 0);
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let start = end;
        end += line.len();
        let line = line.trim();
        if begun.is_none() && (line.is_empty() || line.starts_with('#')) {
            continue;
        }
        let (number, start) = *begun.get_or_insert((number, start));
        if !line.ends_with('\\') || end == text.len() {
            let text = text[start..end].trim();
            jobs.push(Line { number, text });
            begun = None;
        }
    }
    jobs
}

impl Line<'_> {
    pub fn words(&self) -> Result<Vec<OsString>, Syntax> {
        let parts = self.text.lines().map(str::trim_end);
        let joined: String = parts
            .map(|part| part.strip_suffix('\\').unwrap_or(part))
            .collect();
        if let Some(operator) = shell_operator(&joined) {
            return Err(Syntax::Shell(operator));
        }
        let words = shlex::split(&joined).ok_or(Syntax::OpenQuote)?;
        let launcher = LAUNCHERS
            .iter()
            .find(|it| words.iter().take(it.len()).eq(it.iter()));
        let words = words.into_iter().skip(launcher.map_or(0, |it| it.len()));
        Ok(words.map(OsString::from).collect())
    }
}

/// The first character outside quotes that only a shell would act on. As an argument, it would
/// silently do something else than its author meant.
fn shell_operator(text: &str) -> Option<char> {
    let (mut quote, mut at_word_start) = (None, true);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None | Some('"'), '\\') => drop(characters.next()),
            (None, '\'' | '"') => quote = Some(character),
            (None, '#') if at_word_start => return None,
            (None, '|' | '&' | ';' | '<' | '>' | '$' | '`') => return Some(character),
            _ if quote == Some(character) => quote = None,
            _ => {}
        }
        at_word_start = character.is_whitespace();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jobs(text: &str) -> Vec<(usize, Result<String, Syntax>)> {
        let joined = |words: Vec<OsString>| words.join("|".as_ref()).into_string().unwrap();
        let job = |line: &Line| (line.number, line.words().map(joined));
        lines(text).iter().map(job).collect()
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
