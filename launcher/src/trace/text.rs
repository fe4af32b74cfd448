//! Times, counts and tables for people.

use std::time::Duration;

/// To three digits or so, which tells steps of a start-up apart.
pub fn elapsed(time: Duration) -> String {
    let milliseconds = time.as_secs_f64() * 1e3;
    match milliseconds {
        ..9.95 => format!("{milliseconds:.1} ms"),
        ..999.5 => format!("{milliseconds:.0} ms"),
        _ => format!("{:.2} s", time.as_secs_f64()),
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A title that begins with `>` sets its column flush right.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    let titles: Vec<_> = header.iter().map(|it| it.replace('>', "")).collect();
    let rows = || [&titles].into_iter().chain(rows);
    let width = |column: usize| {
        let cells = rows().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(header.iter().zip(&widths));
        let padded = cells.map(|(cell, (title, &width))| {
            // A format's own width is limited to 16 bits.
            let padding = " ".repeat(width - cell.chars().count());
            match title.starts_with('>') {
                true => format!("{padding}{cell}  "),
                false => format!("{cell}{padding}  "),
            }
        });
        format!("{}\n", padded.collect::<String>().trim_end())
    };
    rows().map(line).collect()
}
