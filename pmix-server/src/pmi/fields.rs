//! The `name=value` fields of a command.

use std::collections::BTreeMap;
use std::str::FromStr;

use bytes::Bytes;

use super::request::Request;

/// PMI-1 clients do not quote spaces, but put these fields last.
const TO_END_OF_LINE: [&[u8]; 3] = [b"value", b"message", b"port"];

#[derive(Default)]
pub struct Fields<'a>(BTreeMap<&'a [u8], &'a [u8]>);

fn split(field: &[u8]) -> Option<(&[u8], &[u8])> {
    let equals = memchr::memchr(b'=', field)?;
    Some((field[..equals].trim_ascii(), &field[equals + 1..]))
}

impl<'a> Fields<'a> {
    /// A value ends at the last space before the next `=`.
    pub fn of_line(mut line: &'a [u8]) -> Self {
        let mut fields = Self::default();
        while let Some((name, rest)) = split(line) {
            let first_space =
                memchr::memchr(b' ', rest).filter(|_| !TO_END_OF_LINE.contains(&name));
            let next_equals =
                first_space.and_then(|space| Some(space + memchr::memchr(b'=', &rest[space..])?));
            let end = next_equals.and_then(|equals| memchr::memrchr(b' ', &rest[..equals]));
            let value;
            (value, line) = rest.split_at(end.unwrap_or(rest.len()));
            fields.0.insert(name, value.trim_ascii_end());
        }
        fields
    }

    /// From fields that are already apart.
    pub fn of_list(fields: &[&'a [u8]]) -> Self {
        Self(fields.iter().filter_map(|field| split(field)).collect())
    }

    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.0.get(name.as_bytes()).copied()
    }

    pub fn string(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(self.get(name)?).into_owned())
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.string(name)?.parse().ok()
    }

    pub fn bytes(&self, name: &str) -> Option<Bytes> {
        self.get(name).map(Bytes::copy_from_slice)
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        Some(self.get(name)?.eq_ignore_ascii_case(b"true"))
    }

    pub fn key_and_value(&self) -> Option<(Bytes, Bytes)> {
        Some((self.bytes("key")?, self.bytes("value").unwrap_or_default()))
    }

    /// MPICH sends `exitcode` and `message` in both versions, and Slurm's library the others.
    pub fn abort(&self) -> Request {
        let message = self.string("message").or_else(|| self.string("msg"));
        Request::Abort {
            code: self.number("exitcode").unwrap_or(1),
            message: message.unwrap_or_default(),
            whole_job: self.flag("isworld").unwrap_or(true),
        }
    }
}
