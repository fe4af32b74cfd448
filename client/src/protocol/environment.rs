//! A process's whole environment in one buffer, since each job's is copied and sent many times.

use std::collections::BTreeSet;
use std::ffi::{CStr, FromBytesWithNulError, OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// A few variables, in a form that is easy to edit.
pub type Variables = Vec<(OsString, OsString)>;

/// For each variable, the lengths of its name and value, and then `NAME=value` and a zero byte.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment(Bytes);

impl Environment {
    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.entries().map(|(name_length, entry)| {
            let (name, value) = (
                &entry[..name_length],
                &entry[name_length + 1..entry.len() - 1],
            );
            (OsStr::from_bytes(name), OsStr::from_bytes(value))
        })
    }

    pub fn get(&self, wanted: &str) -> Option<&OsStr> {
        let found = self.iter().find(|&(name, _)| name == wanted);
        found.map(|(_, value)| value)
    }

    /// The names of the variables that `other` lacks, or has with another value.
    pub fn changed_from(&self, other: &Self) -> Vec<OsString> {
        let other = BTreeSet::from_iter(other.iter());
        let changed = self.iter().filter(|variable| !other.contains(variable));
        changed.map(|(name, _)| name.into()).collect()
    }

    /// As `execve` takes them. A variable with a zero byte in it is an error.
    pub fn assignments(&self) -> impl Iterator<Item = Result<&CStr, FromBytesWithNulError>> {
        (self.entries()).map(|(_, entry)| CStr::from_bytes_with_nul(entry))
    }

    fn entries(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let mut length = || {
                let bytes = rest.split_off(..size_of::<u32>())?.try_into().ok()?;
                Some(u32::from_le_bytes(bytes) as usize)
            };
            let (name, value) = (length()?, length()?);
            let whole = name.checked_add(value)?.checked_add(2)?;
            Some((name, rest.split_off(..whole)?))
        })
    }
}

impl<Name: AsRef<OsStr>, Value: AsRef<OsStr>> FromIterator<(Name, Value)> for Environment {
    fn from_iter<I: IntoIterator<Item = (Name, Value)>>(variables: I) -> Self {
        let mut buffer = Vec::new();
        for (name, value) in variables {
            let (name, value) = (name.as_ref().as_bytes(), value.as_ref().as_bytes());
            let lengths = [name, value].map(|text| (text.len() as u32).to_le_bytes());
            for part in [lengths.as_flattened(), name, b"=", value, b"\0"] {
                buffer.extend_from_slice(part);
            }
        }
        Self(buffer.into())
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

/// The byte separates the text from the variable's old value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VariableEdit {
    Set(OsString),
    SetIfAbsent(OsString),
    Prepend(OsString, u8),
    Append(OsString, u8),
    Unset,
}

impl VariableEdit {
    /// The variable's new value, if it has one.
    pub fn apply(&self, old: Option<&OsStr>) -> Option<OsString> {
        let join = |first: &OsStr, separator, second: &OsStr| {
            OsString::from_vec([first.as_bytes(), second.as_bytes()].join(&separator))
        };
        Some(match (self, old) {
            (Self::Unset, _) => return None,
            (Self::SetIfAbsent(_), Some(old)) => old.into(),
            // An empty entry of a search path would stand for the working directory.
            (Self::Prepend(text, separator), Some(old)) if !old.is_empty() => {
                join(text, *separator, old)
            }
            (Self::Append(text, separator), Some(old)) if !old.is_empty() => {
                join(old, *separator, text)
            }
            (
                Self::Set(text)
                | Self::SetIfAbsent(text)
                | Self::Prepend(text, _)
                | Self::Append(text, _),
                _,
            ) => text.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_kept_and_a_zero_byte_makes_no_second_variable() {
        let given = [("A", "b=c"), ("", ""), ("D", "e\0F=g")];
        let environment = Environment::from_iter(given);
        assert!(
            (environment.iter()).eq(given.map(|(name, value)| (name.as_ref(), value.as_ref())))
        );
        let assignments = Vec::from_iter(environment.assignments().map(Result::ok));
        assert_eq!(assignments, [Some(c"A=b=c"), Some(c"="), None]);
    }

    #[test]
    fn a_buffer_that_is_cut_short_yields_only_whole_variables() {
        let Environment(whole) = Environment::from_iter([("A", "b"), ("C", "d")]);
        for length in 0..whole.len() {
            let count = Environment(whole.slice(..length)).iter().count();
            assert_eq!(count, length / (whole.len() / 2));
        }
    }
}
