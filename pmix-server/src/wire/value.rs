//! Typed values, process names and directives, in the form the server keeps them.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Dialect, Int, Kind, Reader, Result, WireError, Writer};
use crate::{Rank, limits};

/// A PMIx value of any type. It stays packed, so it takes no more memory than it did on the wire.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Value {
    pub(super) kind: Kind,
    /// Always in the dialect `v41`.
    pub(super) payload: Bytes,
}

/// A process as clients name it. The namespace may be a group's name, and the rank a special one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    pub namespace: String,
    pub rank: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Info {
    pub key: String,
    pub flags: u32,
    pub value: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Infos(pub Vec<Info>);

impl Name {
    pub const WILDCARD: u32 = u32::MAX - 1;
    pub const LOCAL_NODE: u32 = u32::MAX - 2;
    pub const LOCAL_PEERS: u32 = u32::MAX - 4;
    /// The ranks from here up are special.
    pub const FIRST_SPECIAL: u32 = u32::MAX - 50;

    /// No rank means all of them.
    pub fn of_rank(namespace: &str, rank: Option<Rank>) -> Self {
        Self::new(namespace, rank.map_or(Self::WILDCARD, |rank| rank.0))
    }

    pub fn new(namespace: &str, rank: u32) -> Self {
        Self {
            namespace: namespace.into(),
            rank,
        }
    }
}

impl Value {
    pub(crate) fn pack(kind: Kind, fill: impl FnOnce(&mut Writer) -> &mut Writer) -> Self {
        Self {
            kind,
            payload: Writer::pack(Dialect::V41, fill),
        }
    }

    /// `kind` is one of the integer types.
    pub(crate) fn number(kind: Kind, number: impl Into<i128>) -> Self {
        Self::pack(kind, |writer| match kind.integer() {
            Some(int) => writer.int(int, number),
            None => writer,
        })
    }

    pub(crate) fn float(number: f32) -> Self {
        Self::pack(Kind::FLOAT, |writer| writer.text(format!("{number:.6}")))
    }

    pub(crate) fn duration(time: Duration) -> Self {
        Self::pack(Kind::TIMEVAL, |writer| {
            (writer.int(Int::I64, time.as_secs())).int(Int::I64, time.subsec_micros())
        })
    }

    pub(crate) fn yes() -> Self {
        Self::number(Kind::BOOL, 1)
    }

    pub(crate) fn text(text: impl AsRef<[u8]>) -> Self {
        Self::pack(Kind::STRING, |writer| writer.text(text))
    }

    pub(crate) fn name(name: &Name) -> Self {
        Self::pack(Kind::PROC, |writer| writer.name(name))
    }

    pub(crate) fn array<T>(
        kind: Kind,
        elements: &[T],
        element: impl for<'w> Fn(&'w mut Writer, &T) -> &'w mut Writer,
    ) -> Self {
        Self::pack(Kind::ARRAY, |writer| {
            writer.kind(kind).count(Int::Size, elements.len());
            writer.each(elements, |writer, next| element(writer, next))
        })
    }

    pub(crate) fn infos(infos: &[Info]) -> Self {
        Self::array(Kind::INFO, infos, Writer::info)
    }

    pub(crate) fn packed_size(&self) -> usize {
        self.payload.len()
    }

    /// A reader of the value's parts, if it has this type.
    pub(crate) fn open(&self, kind: Kind) -> Option<Reader> {
        (self.kind == kind).then(|| Reader::new(Dialect::V41, self.payload.clone()))
    }

    pub(crate) fn as_number<T: TryFrom<i128>>(&self) -> Option<T> {
        self.open(self.kind)?.int(self.kind.integer()?).ok()
    }

    /// A directive without a value counts as set.
    pub(crate) fn is_true(&self) -> bool {
        self.kind == Kind::UNDEFINED || self.as_number::<i128>().is_some_and(|number| number != 0)
    }

    pub(crate) fn is_flag(&self) -> bool {
        [Kind::UNDEFINED, Kind::BOOL].contains(&self.kind)
    }

    pub(crate) fn as_text(&self) -> Option<Bytes> {
        let mut reader = self
            .open(Kind::STRING)
            .or_else(|| self.open(Kind::NAMESPACE))?;
        reader.nullable_text().ok()?
    }

    pub(crate) fn as_string(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.as_text()?).into_owned())
    }

    pub(crate) fn elements<T>(
        &self,
        kind: Kind,
        element: fn(&mut Reader) -> Result<T>,
    ) -> Option<Vec<T>> {
        if let Some(mut single) = self.open(kind) {
            return Some(vec![element(&mut single).ok()?]);
        }
        let mut array = self.open(Kind::ARRAY)?;
        (array.kind().ok()? == kind).then(|| array.counted(Int::Size, element).ok())?
    }

    pub(crate) fn as_names(&self) -> Option<Vec<Name>> {
        self.elements(Kind::PROC, Reader::name)
    }

    pub(crate) fn as_infos(&self) -> Option<Vec<Info>> {
        self.elements(Kind::INFO, Reader::info)
    }

    /// libpmix compresses a long string when it is put, but not every version expands what it gets.
    pub(crate) fn expanded(self) -> Result<Self> {
        let Some(mut reader) = self.open(Kind::COMPRESSED_STRING) else {
            return Ok(self);
        };
        // The stream follows the plain length, a 32-bit number.
        let compressed = reader.blob()?;
        let stream = compressed.get(4..).ok_or(WireError::Malformed)?;
        let text = miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(
            stream,
            limits::COMMITTED_BYTES,
        )
        .map_err(|error| match error.status {
            miniz_oxide::inflate::TINFLStatus::HasMoreOutput => WireError::TooLarge,
            _ => WireError::Malformed,
        })?;
        Ok(Self::text(text.strip_suffix(&[0]).unwrap_or(&text)))
    }
}

impl Info {
    pub const REQUIRED: u32 = 1;
    pub const QUALIFIER: u32 = 8;

    pub fn new(key: &str, value: Value) -> Self {
        Self {
            key: key.into(),
            flags: 0,
            value,
        }
    }
}

impl Infos {
    pub fn iter(&self) -> std::slice::Iter<'_, Info> {
        self.0.iter()
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        Some(&self.iter().find(|info| info.key == key)?.value)
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.get(key).is_some_and(Value::is_true)
    }

    pub fn number<T: TryFrom<i128>>(&self, key: &str) -> Option<T> {
        self.get(key)?.as_number()
    }

    pub fn string(&self, key: &str) -> Option<String> {
        self.get(key)?.as_string()
    }

    /// Zero means no limit.
    pub fn seconds(&self, key: &str) -> Option<Duration> {
        let seconds = self.number::<u32>(key).filter(|&seconds| seconds > 0)?;
        Some(Duration::from_secs(seconds.into()))
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.seconds("pmix.timeout")
    }
}
