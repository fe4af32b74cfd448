//! Hydra's patterns, for the names of files and the labels of lines.

use std::fmt::Write;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(Vec<Piece>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Piece {
    Literal(char),
    Rank,
    Job,
    Host,
    HostNumber,
    Seconds,
}

/// What a pattern can tell of a piece of output.
pub struct Origin<'a> {
    pub rank: u32,
    /// From 0.
    pub job: u32,
    pub host: &'a str,
    /// Among the job's hosts, from 0.
    pub host_number: usize,
    /// Since the session began.
    pub seconds: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("it has '%{0}'; only %r, %g, %h, %p, %t and %% are known")]
pub struct UnknownPlaceholder(String);

impl FromStr for Pattern {
    type Err = UnknownPlaceholder;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (mut characters, mut pieces) = (text.chars(), Vec::new());
        while let Some(character) = characters.next() {
            pieces.push(match character {
                '%' => match characters.next() {
                    Some('%') => Piece::Literal('%'),
                    Some('r') => Piece::Rank,
                    Some('g') => Piece::Job,
                    Some('h') => Piece::Host,
                    Some('p') => Piece::HostNumber,
                    Some('t') => Piece::Seconds,
                    other => return Err(UnknownPlaceholder(String::from_iter(other))),
                },
                _ => Piece::Literal(character),
            });
        }
        Ok(Self(pieces))
    }
}

impl Pattern {
    pub fn uses_host(&self) -> bool {
        (self.0.iter()).any(|piece| matches!(piece, Piece::Host | Piece::HostNumber))
    }

    pub fn fill_in(&self, origin: &Origin) -> String {
        let mut text = String::new();
        for piece in &self.0 {
            let _ = match piece {
                Piece::Literal(character) => text.write_char(*character),
                Piece::Rank => write!(text, "{}", origin.rank),
                Piece::Job => write!(text, "{}", origin.job),
                Piece::Host => text.write_str(origin.host),
                Piece::HostNumber => write!(text, "{}", origin.host_number),
                Piece::Seconds => write!(text, "{}", origin.seconds),
            };
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_letter_stands_for_its_own_fact() {
        let origin = Origin {
            rank: 7,
            job: 1,
            host: "%r",
            host_number: 3,
            seconds: 60,
        };
        let pattern: Pattern = "é%r %g %h %p %t %%r".parse().unwrap();
        assert_eq!(pattern.fill_in(&origin), "é7 1 %r 3 60 %r");
    }

    #[test]
    fn an_unknown_or_missing_letter_is_refused() {
        let error = |text: &str| text.parse::<Pattern>().unwrap_err().to_string();
        assert!(error("%x").contains("'%x'"));
        assert!(error("100%").contains("'%'"));
    }
}
