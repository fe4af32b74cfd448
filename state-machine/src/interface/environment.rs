//! Serializes an environment a string at a time. serde takes an `OsString` byte by byte.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Deserializer, Serializer};
use serde_bytes::Bytes;

use crate::Environment;

pub fn serialize<S: Serializer>(variables: &Environment, to: S) -> Result<S::Ok, S::Error> {
    let pairs = variables.iter();
    to.collect_seq(pairs.map(|(name, value)| [name, value].map(|it| Bytes::new(it.as_bytes()))))
}

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Environment, D::Error> {
    let pairs = Vec::<[&[u8]; 2]>::deserialize(from)?.into_iter();
    Ok(Vec::from_iter(pairs.map(|pair| {
        pair.map(|it| OsStr::from_bytes(it).to_owned()).into()
    })))
}
