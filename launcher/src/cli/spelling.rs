//! What to say about a word that was meant as an option, and is none.

use super::Error;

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

pub fn pasted(typed: &str) -> Option<Error> {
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
