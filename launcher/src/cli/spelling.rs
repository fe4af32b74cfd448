//! What to say about a word that was meant as an option, and is none.

use super::Error;
use super::words::without_dashes;

/// What word processors and web pages make of `-` and `--`.
fn is_typographic_dash(character: char) -> bool {
    matches!(
        character,
        '\u{2010}'..='\u{2015}' | '\u{2212}' | '\u{ad}' | '\u{fe58}' | '\u{fe63}' | '\u{ff0d}'
    )
}

fn is_odd_space(character: char) -> bool {
    character.is_whitespace() && !character.is_ascii()
}

fn pasted(typed: &str) -> Option<Error> {
    let character = if typed.contains(is_typographic_dash) {
        "a dash that is not the keyboard's '-'"
    } else if typed.contains(is_odd_space) {
        "a no-break space"
    } else {
        return None;
    };
    let plain = typed.replace(is_typographic_dash, "-");
    Some(Error::Pasted {
        typed: typed.to_owned(),
        character,
        plain: plain.replace(is_odd_space, " ").trim().to_owned(),
    })
}

/// A pasted option would be taken for the program, since it does not begin with `-`.
pub fn check_program(word: &str) -> Result<(), Error> {
    let is_option = word.starts_with(is_typographic_dash) || word.starts_with(is_odd_space);
    pasted(word).filter(|_| is_option).map_or(Ok(()), Err)
}

pub fn unknown(typed: &str, known: &[&str]) -> Error {
    pasted(typed).unwrap_or_else(|| Error::UnknownOption {
        typed: typed.to_owned(),
        similar: closest(without_dashes(typed), known).map(|name| format!("--{name}")),
    })
}

/// A name within a slip or two, or else the only one that `name` begins.
fn closest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let name = name.to_ascii_lowercase().replace('_', "-");
    let allowed = match name.len() {
        ..4 => 0,
        4..10 => 1,
        10.. => 2,
    };
    let near = (known
        .iter()
        .map(|it| (strsim::osa_distance(&name, it), *it)))
    .filter(|(slips, _)| *slips <= allowed)
    .min();
    let mut longer = known.iter().filter(|it| it.starts_with(&name));
    let only = (longer.next()).filter(|_| allowed > 0 && longer.next().is_none());
    near.map(|(_, name)| name).or(only.copied())
}
