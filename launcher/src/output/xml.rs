//! Text inside XML.

use std::fmt::{self, Write};

/// Displays text so that it stays text in an element or an attribute. A character that XML
/// cannot hold becomes U+FFFD.
pub struct Escaped<'a>(pub &'a str);

/// XML 1.0 has no way to write the others, not even as references.
pub fn can_hold(character: char) -> bool {
    matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let special = |c| matches!(c, '<' | '>' | '&' | '"' | ..' ') || !can_hold(c);
        let mut done = 0;
        for (at, found) in self.0.match_indices(special) {
            f.write_str(&self.0[done..at])?;
            done = at + found.len();
            match found {
                "<" => f.write_str("&lt;"),
                ">" => f.write_str("&gt;"),
                "&" => f.write_str("&amp;"),
                "\"" => f.write_str("&quot;"),
                "\t" => f.write_str("&#009;"),
                "\n" => f.write_str("&#010;"),
                "\r" => f.write_str("&#013;"),
                _ => f.write_char(char::REPLACEMENT_CHARACTER),
            }?;
        }
        f.write_str(&self.0[done..])
    }
}
