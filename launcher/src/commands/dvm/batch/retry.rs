//! `retry.txt`: a batch file of the jobs that have not succeeded, with all that a rerun needs.
//!
//! After the first line, comments that begin with `#rankrun` give the working directory, the common
//! options, an array's command and each job's first line number. Their words are quoted, and
//! percent-encoded.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::common::{self, Common};
use super::file::Line;

pub const FILE_NAME: &str = "retry.txt";
pub const FIRST_LINE: &str = "#rankrun retry";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("expected '#rankrun directory DIR' and '#rankrun options WORDS' here")]
    NoHeader,
    #[error("expected '#rankrun line N' or '#rankrun done N'")]
    Directive,
    #[error("this job needs a '#rankrun line N' before it, to name its output")]
    Unnumbered,
    #[error("an earlier job has the number {0} too")]
    Repeated(usize),
}

/// The jobs of any batch file, and what they have in common if it is a retry file.
/// An error comes with its position.
pub fn parse(mut lines: Vec<Line>) -> Result<(Vec<Line>, Option<Common>), (usize, Fault)> {
    let is_retry = lines.iter().any(|line| line.text == FIRST_LINE);
    lines.retain(|line| !line.is_comment() || is_retry && line.text.starts_with("#rankrun "));
    if !is_retry {
        return Ok((lines, None));
    }
    let header = |index: usize, name| decode(lines.get(index)?.text.strip_prefix(name)?);
    let directory = header(1, "#rankrun directory").filter(|words| words.len() == 1);
    let Some((mut directory, options)) = directory.zip(header(2, "#rankrun options")) else {
        return Err((lines[0].position + 1, Fault::NoHeader));
    };
    let array = header(3, "#rankrun array");
    let (mut jobs, mut next) = (Vec::new(), None);
    let (mut seen, mut done) = (BTreeSet::new(), BTreeSet::new());
    for line in lines.into_iter().skip(3 + usize::from(array.is_some())) {
        let argument = |name| line.text.strip_prefix(name)?.trim().parse::<usize>().ok();
        if let Some(number) = argument("#rankrun line ") {
            next = Some(number);
        } else if let Some(number) = argument("#rankrun done ") {
            done.insert(number);
        } else if line.is_comment() {
            return Err((line.position, Fault::Directive));
        } else {
            let number = next.take().ok_or((line.position, Fault::Unnumbered))?;
            if !seen.insert(number) {
                return Err((line.position, Fault::Repeated(number)));
            }
            jobs.push(Line { number, ..line });
        }
    }
    jobs.retain(|job| !done.contains(&job.number));
    let directory = directory.remove(0).into();
    Ok((
        jobs,
        Some(Common {
            directory,
            options,
            array,
        }),
    ))
}

pub fn text<'a>(common: &Common, jobs: impl Iterator<Item = &'a Line>) -> String {
    let all = |words: &[OsString]| String::from_iter(words.iter().map(|word| encode(word)));
    let (directory, options) = (encode(common.directory.as_os_str()), all(&common.options));
    let mut text =
        format!("{FIRST_LINE}\n#rankrun directory{directory}\n#rankrun options{options}\n");
    if let Some(command) = &common.array {
        text += &format!("#rankrun array{}\n", all(command));
    }
    text.extend(jobs.map(entry));
    text
}

pub fn entry(job: &Line) -> String {
    // A last backslash must not take in the next line.
    let blank = if job.text.ends_with('\\') { "\n" } else { "" };
    format!("#rankrun line {}\n{}\n{blank}", job.number, job.text)
}

/// Appended as a job succeeds, so that the file is true even if the batch is killed.
pub fn done(job: &Line) -> String {
    format!("#rankrun done {}\n", job.number)
}

fn encode(word: &OsStr) -> String {
    format!(" {}", shell_word(&common::encode(word)))
}

fn decode(text: &str) -> Option<Vec<OsString>> {
    let words = shlex::split(text)?;
    Some(words.iter().map(|word| common::decode(word)).collect())
}

/// The command that runs a retry file, for pasting into a shell.
pub fn command(words: impl Iterator<Item = OsString>) -> String {
    // A report cannot show control characters, and puts the command in backquotes.
    let is_plain = |text: &str| !text.contains(|it: char| it.is_control() || it == '`');
    let quoted = words.map(|word| match word.to_str().filter(|text| is_plain(text)) {
        Some(text) => shell_word(text),
        None => format!(
            "$'{}'",
            String::from_iter(word.as_bytes().iter().map(escape))
        ),
    });
    format!("rankrun dvm batch {}", Vec::from_iter(quoted).join(" "))
}

fn shell_word(printable: &str) -> String {
    shlex::try_quote(printable).unwrap_or_default().into()
}

fn escape(&byte: &u8) -> String {
    match byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) {
        true => char::from(byte).into(),
        false => format!("\\{byte:03o}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use std::os::unix::ffi::OsStringExt;

    use super::super::file;
    use super::*;

    fn parse(text: &str) -> Result<(Vec<Line>, Option<Common>), (usize, Fault)> {
        super::parse(file::lines(text))
    }

    proptest! {
        #[test]
        fn jobs_numbers_and_any_words_are_read_back(
            batch in r#"([ab '"\\\n#]|#rankrun line 1){0,40}"#,
            words in prop::collection::vec(prop::collection::vec(1..=255u8, 0..6), 1..4),
            is_array: bool,
        ) {
            let mut options = Vec::from_iter(words.into_iter().map(OsString::from_vec));
            let array = is_array.then(|| options.clone());
            let common = Common { directory: options.remove(0).into(), options, array };
            let (jobs, _) = parse(&batch).unwrap();
            let written = text(&common, jobs.iter());
            let (again, found) = parse(&written).unwrap();
            let meaning = |jobs: &[Line]| Vec::from_iter(jobs.iter().map(|it| (it.number, it.words())));
            prop_assert_eq!(meaning(&again), meaning(&jobs));
            prop_assert_eq!(found, Some(common));
        }
    }

    #[test]
    fn an_edit_that_leaves_a_jobs_number_in_doubt_is_refused() {
        let header = "#rankrun retry\n#rankrun directory /\n#rankrun options\n#rankrun line 7\na\n";
        let fault = |rest| parse(&format!("{header}{rest}")).err();
        assert_eq!(fault("# a note"), None);
        assert_eq!(fault("b"), Some((6, Fault::Unnumbered)));
        assert_eq!(fault("#rankrun line 7\nb"), Some((7, Fault::Repeated(7))));
        assert_eq!(fault(header), Some((6, Fault::Directive)));
        assert!(parse(&format!("# a note\n{header}")).unwrap().1.is_some());
        assert_eq!(parse("#rankrun retry\na").err(), Some((2, Fault::NoHeader)));
    }
}
