//! A failure in words, for the launcher and for the tools that have none.

pub mod cause;
pub mod terminal;
pub mod words;

use std::fmt::Write;

/// A few lines: what happened, the facts, and what to try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    severity: Severity,
    headline: String,
    details: Vec<String>,
    advice: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Severity {
    Error,
    Warning,
    Note,
}

impl Report {
    pub fn error(headline: impl Into<String>) -> Self {
        Self::new(Severity::Error, headline.into())
    }

    pub fn warning(headline: impl Into<String>) -> Self {
        Self::new(Severity::Warning, headline.into())
    }

    pub fn note(headline: impl Into<String>) -> Self {
        Self::new(Severity::Note, headline.into())
    }

    fn new(severity: Severity, headline: String) -> Self {
        Self {
            severity,
            headline,
            details: Vec::new(),
            advice: None,
        }
    }

    pub fn detail(self, line: impl Into<String>) -> Self {
        self.details([line.into()])
    }

    pub fn details(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(lines);
        self
    }

    pub fn advice(mut self, advice: impl Into<String>) -> Self {
        self.advice = Some(advice.into());
        self
    }

    /// The first line, without the program's name.
    pub fn headline(&self) -> String {
        words::printable(self.headline.lines().next().unwrap_or_default())
    }

    pub fn render(&self, colour: bool) -> String {
        let paint = |code: &str, text: &str| match colour {
            true => format!("\x1b[{code}m{text}\x1b[0m"),
            false => text.to_owned(),
        };
        let name = match self.severity {
            Severity::Error => paint("1;31", "rankrun:"),
            Severity::Warning => paint("1;33", "rankrun: warning:"),
            Severity::Note => paint("1", "rankrun:"),
        };
        let mut text = format!("{name} {}\n", self.headline());
        let rest = self.headline.lines().skip(1).map(str::trim_start);
        for line in rest.chain(self.details.iter().flat_map(|detail| detail.lines())) {
            let _ = writeln!(text, "  {}", words::printable(line));
        }
        if let Some(advice) = &self.advice {
            let _ = writeln!(
                text,
                "  {} {}",
                paint("1;36", "try:"),
                words::printable(advice)
            );
        }
        text
    }

    /// For commands that have no session. A closed stderr is no reason to fail.
    pub fn print(&self) {
        use std::io::Write;
        let _ = std::io::stderr().write_all(self.render(terminal::has_colour()).as_bytes());
    }
}
