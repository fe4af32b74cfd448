//! Turns pieces of lines into the bytes of a file: as they are, labelled, or as XML.

use std::io::{self, BufWriter, IoSlice, Write};

use client::Channel;

use super::lines::{Chunk, Piece, Source};
use super::xml::{self, Escaped};

/// Labels can make output many times larger, so it is written in parts of this size.
const BUFFER: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    /// Each line starts with its chunk's label.
    Labelled,
    /// Each line is an element, whose attributes are its chunk's label.
    Xml,
}

pub fn channel_name(channel: Channel) -> &'static str {
    match channel {
        Channel::Stdout => "stdout",
        Channel::Stderr => "stderr",
    }
}

impl Style {
    pub fn write(self, pieces: &[Piece], file: &mut impl Write) -> io::Result<()> {
        if self == Self::Plain {
            return write_plain(pieces, file);
        }
        let mut file = BufWriter::with_capacity(BUFFER, file);
        let mut rest = pieces;
        while let Some(first) = rest.first() {
            let mut used = 1;
            match first {
                Piece::Break if self == Self::Xml => {}
                Piece::Break => file.write_all(b"\n")?,
                Piece::Text { chunk, .. } if self == Self::Xml => {
                    used += rest[1..].iter().map_while(continuation).count();
                    write_elements(chunk, &rest[1..used], &mut file)?;
                }
                Piece::Text { chunk, starts_line } => {
                    write_labelled(chunk, *starts_line, &mut file)?;
                }
            }
            rest = &rest[used..];
        }
        file.flush()
    }
}

fn continuation(piece: &Piece) -> Option<&[u8]> {
    match piece {
        Piece::Text {
            chunk,
            starts_line: false,
        } => Some(&chunk.bytes),
        _ => None,
    }
}

fn write_plain(pieces: &[Piece], file: &mut impl Write) -> io::Result<()> {
    let slices = pieces.iter().map(|piece| match piece {
        Piece::Text { chunk, .. } => IoSlice::new(&chunk.bytes),
        Piece::Break => IoSlice::new(b"\n"),
    });
    let mut slices: Vec<_> = slices.collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match file.write_vectored(rest) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut rest, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// The lines of `bytes`, with their newlines.
fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', bytes)
        .map(|newline| newline + 1)
        .chain([bytes.len()])
        .map(move |end| &bytes[std::mem::replace(&mut start, end)..end])
        .filter(|line| !line.is_empty())
}

fn write_labelled(chunk: &Chunk, mut starts_line: bool, file: &mut impl Write) -> io::Result<()> {
    for line in lines(&chunk.bytes) {
        if starts_line {
            file.write_all(&chunk.label)?;
        }
        file.write_all(line)?;
        starts_line = true;
    }
    Ok(())
}

/// Pieces that continue a line are joined first, since a cut may fall inside a character.
fn write_elements(chunk: &Chunk, continued: &[Piece], file: &mut impl Write) -> io::Result<()> {
    let name = match chunk.source {
        Source::Rank(_, channel) => channel_name(channel),
        Source::Launcher => "message",
    };
    let mut bytes = chunk.bytes.to_vec();
    bytes.extend(continued.iter().filter_map(continuation).flatten());
    for line in lines(&bytes) {
        write!(file, "<{name}")?;
        file.write_all(&chunk.label)?;
        let text = String::from_utf8_lossy(line);
        if text.as_bytes() != line || !text.chars().all(xml::can_hold) {
            file.write_all(b" hex=\"")?;
            line.iter()
                .try_for_each(|byte| write!(file, "{byte:02x}"))?;
            file.write_all(b"\"")?;
        }
        writeln!(file, ">{}</{name}>", Escaped(&text))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    fn xml(parts: &[&'static [u8]]) -> String {
        let piece = |(index, bytes): (usize, &&'static [u8])| Piece::Text {
            chunk: Chunk {
                source: Source::Launcher,
                label: Bytes::new(),
                bytes: Bytes::from_static(bytes),
            },
            starts_line: index == 0,
        };
        let pieces: Vec<_> = parts.iter().enumerate().map(piece).collect();
        let mut file = Vec::new();
        Style::Xml.write(&pieces, &mut file).unwrap();
        String::from_utf8(file).unwrap()
    }

    #[test]
    fn markup_stays_text() {
        assert_eq!(
            xml(&[b"a<b&\"]]>\r\nc"]),
            "<message>a&lt;b&amp;&quot;]]&gt;&#013;&#010;</message>\n<message>c</message>\n"
        );
    }

    #[test]
    fn bytes_that_xml_cannot_hold_are_kept_in_an_attribute() {
        assert_eq!(
            xml(&[b"\0a\xff"]),
            "<message hex=\"0061ff\">\u{fffd}a\u{fffd}</message>\n"
        );
    }

    #[test]
    fn a_character_cut_in_two_is_joined() {
        assert_eq!(xml(&[b"\xc3", b"\xa9\n"]), "<message>é&#010;</message>\n");
    }
}
