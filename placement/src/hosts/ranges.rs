//! Host ranges in Slurm's notation: `n[01-04,7]`, `rack[1-2]-n[1-8]`.

use crate::{MAX_HOSTS, SyntaxError};

/// The longest name that DNS allows.
pub const MAX_NAME: usize = 255;

/// Splits a list at the commas and spaces outside brackets.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let items = list.split(move |letter: char| {
        inside = letter == '[' || (inside && letter != ']');
        !inside && (letter == ',' || letter.is_whitespace())
    });
    items.filter(|item| !item.is_empty())
}

/// The names of a whole list, such as `n[1-2],gpu3`.
pub(crate) fn expand_list(list: &str) -> Result<Vec<String>, SyntaxError> {
    let mut names = Vec::new();
    for pattern in items(list) {
        names.extend(expand(pattern, MAX_HOSTS - names.len())?);
    }
    Ok(names)
}

/// The names that one pattern stands for. More than `room` are refused before any is made.
pub(super) fn expand(pattern: &str, room: usize) -> Result<Vec<String>, SyntaxError> {
    let (parts, suffix) = parse(pattern)?;
    let mut count = 1u64;
    let mut length = suffix.len();
    for (text, ranges) in &parts {
        count = count.saturating_mul(ranges.iter().map(Range::len).sum());
        length += text.len() + ranges.iter().map(Range::longest).max().unwrap_or(0);
    }
    if count > room as u64 {
        return Err(SyntaxError::TooManyHosts(pattern.into()));
    }
    if length > MAX_NAME {
        return Err(SyntaxError::LongName(length));
    }
    let mut names = vec![String::new()];
    for (text, ranges) in &parts {
        let numbers = Vec::from_iter(ranges.iter().flat_map(Range::numbers));
        let longer = names.iter().flat_map(|name| {
            numbers
                .iter()
                .map(move |number| format!("{name}{text}{number}"))
        });
        names = longer.collect();
    }
    names.iter_mut().for_each(|name| name.push_str(suffix));
    // Every name of a pattern has the same letters, so one stands for all.
    check_name(&names[0], "host")?;
    Ok(names)
}

/// Refuses what ssh would read as an option, or a shell as anything but a word.
pub(crate) fn check_name(name: &str, what: &'static str) -> Result<(), SyntaxError> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    if name.is_empty() || name.starts_with(['-', '.']) || !name.chars().all(allowed) {
        return Err(SyntaxError::Name(name.into(), what));
    }
    Ok(())
}

/// The text before a pair of brackets, and the ranges inside.
type Part<'a> = (&'a str, Vec<Range>);

fn parse(pattern: &str) -> Result<(Vec<Part<'_>>, &str), SyntaxError> {
    let mut parts = Vec::new();
    let mut rest = pattern;
    while let Some((text, after)) = rest.split_once('[') {
        let (inside, after) = after
            .split_once(']')
            .ok_or_else(|| SyntaxError::OpenBracket(pattern.into()))?;
        let ranges = inside.split(',').map(|range| {
            Range::parse(range).ok_or_else(|| SyntaxError::Range(range.into(), pattern.into()))
        });
        parts.push((text, ranges.collect::<Result<_, _>>()?));
        rest = after;
    }
    Ok((parts, rest))
}

struct Range {
    first: u32,
    last: u32,
    /// The digits of the first number, whose leading zeros all the others keep.
    width: usize,
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let first = first.trim();
        let range = Self {
            first: first.parse().ok()?,
            last: last.trim().parse().ok()?,
            width: first.len(),
        };
        (range.first <= range.last).then_some(range)
    }

    fn len(&self) -> u64 {
        u64::from(self.last - self.first) + 1
    }

    fn longest(&self) -> usize {
        self.width.max(self.last.to_string().len())
    }

    fn numbers(&self) -> impl Iterator<Item = String> {
        (self.first..=self.last).map(|number| format!("{number:0width$}", width = self.width))
    }
}
