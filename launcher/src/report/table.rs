//! Columns that line up.

use std::fmt::Write;

use super::words;

/// Renders `rows` under `header`. A column without any text is left out.
pub fn render<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut rows: Vec<_> = rows.into_iter().collect();
    let used: Vec<_> = (0..N)
        .filter(|&column| rows.iter().any(|row| !row[column].is_empty()))
        .collect();
    rows.insert(0, header.map(str::to_owned));
    let width = |&column: &usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = used.iter().filter_map(width).collect();
    let mut text = String::new();
    for row in &rows {
        for (&column, width) in used.iter().zip(&widths) {
            let cell = words::printable(&row[column]);
            let padding = width.saturating_sub(cell.chars().count()) + 2;
            let _ = write!(text, "{cell}{}", " ".repeat(padding));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

/// An empty cell for `None`.
pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(String::new, |value| value.to_string())
}
