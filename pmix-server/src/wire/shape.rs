//! What each PMIx data type is made of, and the one walk that checks and translates any of them.

use serde::{Deserialize, Serialize};

use super::{Reader, Result, WireError, Writer};
use crate::limits;

/// The number of a PMIx data type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kind(pub u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Int {
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    /// The C types whose width `v3` states before each value.
    Plain,
    Unsigned,
    Size,
    /// Its width is stated in both dialects.
    Pid,
}

#[derive(Clone, Copy)]
enum Part {
    Number(Int),
    Text,
    /// Ends at its NUL, and has no length before it.
    Regex,
    Blob,
    One(Kind),
    /// A count, then that many of one type.
    Many(Int, Kind),
    /// A type number, then one of that type.
    Tagged,
    /// A type number, a count, then that many of that type.
    Array,
}

impl Kind {
    pub const UNDEFINED: Self = Self(0);
    pub const BOOL: Self = Self(1);
    pub const STRING: Self = Self(3);
    pub const SIZE: Self = Self(4);
    pub const PID: Self = Self(5);
    pub const INT: Self = Self(6);
    pub const INT32: Self = Self(9);
    pub const UINT16: Self = Self(13);
    pub const UINT32: Self = Self(14);
    pub const UINT64: Self = Self(15);
    pub const FLOAT: Self = Self(16);
    pub const TIMEVAL: Self = Self(18);
    pub const TIME: Self = Self(19);
    pub const STATUS: Self = Self(20);
    pub const PROC: Self = Self(22);
    pub const INFO: Self = Self(24);
    pub const PUBLISHED: Self = Self(25);
    pub const BYTES: Self = Self(27);
    pub const PROC_INFO: Self = Self(38);
    pub const ARRAY: Self = Self(39);
    pub const RANK: Self = Self(40);
    pub const COMPRESSED_STRING: Self = Self(42);
    pub const VARIABLE: Self = Self(46);
    const COORDINATE: Self = Self(47);
    pub const NAMESPACE: Self = Self(60);

    /// How the type is packed, if it is a single integer.
    pub fn integer(self) -> Option<Int> {
        Some(match self.0 {
            // bool, byte, 8-bit integers, and the small enumerations
            1 | 2 | 7 | 12 | 30..=34 | 37 | 43 | 50 | 51 => Int::U8,
            4 => Int::Size,
            5 => Int::Pid,
            6 => Int::Plain,
            8 => Int::I16,
            9 | 20 => Int::I32,
            10 => Int::I64,
            11 => Int::Unsigned,
            // data type, output channel, locality, storage access type
            13 | 36 | 45 | 58 | 69 => Int::U16,
            // info flags, rank
            14 | 35 | 40 => Int::U32,
            // time, device type, storage properties
            15 | 19 | 57 | 66..=68 => Int::U64,
            _ => return None,
        })
    }

    fn parts(self) -> Result<&'static [Part]> {
        use Int::{I16, I32, I64, Pid, Plain, Size, U8, U16, U32, U64};
        use Part::{Array, Blob, Many, Number, One, Regex, Tagged, Text};
        const FLOAT: Part = One(Kind::FLOAT);
        const TIMEVAL: Part = One(Kind::TIMEVAL);
        const PROC: Part = One(Kind::PROC);
        const STRINGS: Part = Many(I32, Kind::STRING);
        const INFOS: Part = Many(Size, Kind::INFO);
        const COUNTER: Part = Number(U64);
        #[rustfmt::skip]
        let parts: &[Part] = match self.0 {
            0 => &[],
            3 | 16 | 17 | 52 | 60 => &[Text], // string, float, double, cpuset, namespace
            18 => &[Number(I64), Number(I64)], // timeval
            21 => &[Tagged], // value
            22 => &[Text, Number(U32)], // process
            23 => &[Text, Many(Plain, Kind::STRING), STRINGS, Text, Number(Plain), INFOS], // program
            24 => &[Text, Number(U32), Tagged], // info
            25 => &[PROC, Text, Tagged], // published datum
            26 => &[Number(U8), Blob], // buffer
            27 | 42 | 59 | 65 => &[Blob], // bytes, plain or compressed
            28 => &[Text, Tagged], // key and value
            38 => &[PROC, Text, Text, Number(Pid), Number(U8)], // process table row
            39 => &[Array],
            41 => &[STRINGS, INFOS], // query
            46 => &[Text, Text, Number(U8)], // environment variable
            47 => &[Number(U8), Many(Size, Kind::UINT32)], // coordinate
            48 => &[Text, Text, Number(U16), STRINGS], // attribute
            49 => &[Regex],
            53 => &[Number(Size), Text, Text, Many(Size, Kind::COORDINATE)], // geometry
            54 => &[Text, Text, Number(U64), Number(U16), Number(U16)], // device distance
            55 => &[Text, Text, Blob], // endpoint
            // Statistics of a process, a disk, an interface and a node.
            61 => &[Text, PROC, Number(Pid), Text, Number(U8), TIMEVAL, Number(I32), Number(I16),
                    FLOAT, FLOAT, FLOAT, Number(I16), TIMEVAL],
            62 => &[Text, COUNTER, COUNTER, COUNTER, COUNTER, COUNTER, COUNTER, COUNTER, COUNTER,
                    COUNTER, COUNTER, COUNTER],
            63 => &[Text, COUNTER, COUNTER, COUNTER, COUNTER, COUNTER, COUNTER],
            64 => &[Text, FLOAT, FLOAT, FLOAT, FLOAT, FLOAT, FLOAT, FLOAT, FLOAT, FLOAT, FLOAT,
                    FLOAT, TIMEVAL, Many(Size, Kind(62)), Many(Size, Kind(63))],
            // A topology (56) ends in structures whose size only the sender's hwloc knows.
            _ => return Err(WireError::UnknownType),
        };
        Ok(parts)
    }
}

impl Int {
    pub(super) fn is_signed(self) -> bool {
        matches!(self, Self::I16 | Self::I32 | Self::I64 | Self::Plain)
    }

    pub(super) fn width(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::Plain | Self::Unsigned | Self::Pid => 4,
            Self::I64 | Self::U64 | Self::Size => 8,
        }
    }

    /// The type that a 64-bit client names before a value of this one.
    pub(super) fn stated_as(self, dialect: super::Dialect) -> Option<Kind> {
        match (self, dialect) {
            (Self::Pid, _) => Some(Kind::UINT32),
            (Self::Plain | Self::Unsigned, super::Dialect::V3) => Some(Kind::INT32),
            (Self::Size, super::Dialect::V3) => Some(Kind::UINT64),
            _ => None,
        }
    }

    /// Cuts a number to this type's width, as a C cast would.
    pub(super) fn wrap(self, number: i128) -> i128 {
        let spare = 128 - 8 * self.width();
        if self.is_signed() {
            (number << spare) >> spare
        } else {
            ((number << spare).cast_unsigned() >> spare).cast_signed()
        }
    }
}

/// Moves one value of type `kind` from `from` to `to`, which may differ in dialect.
pub(super) fn translate(
    kind: Kind,
    from: &mut Reader,
    to: &mut Writer,
    depth: usize,
) -> Result<()> {
    if depth > limits::NESTING {
        return Err(WireError::TooLarge);
    }
    match kind.integer() {
        Some(int) => translate_part(Part::Number(int), from, to, depth),
        None => (kind.parts()?.iter()).try_for_each(|&part| translate_part(part, from, to, depth)),
    }
}

fn translate_part(part: Part, from: &mut Reader, to: &mut Writer, depth: usize) -> Result<()> {
    match part {
        Part::Number(int) => _ = to.int(int, from.int::<i128>(int)?),
        Part::Text => _ = to.nullable_text(from.nullable_text()?.as_deref()),
        Part::Blob => _ = to.blob(&from.blob()?),
        Part::Regex => {
            let regex = from.c_string()?;
            if regex.starts_with(b"blob:") {
                return Err(WireError::UnknownType);
            }
            to.raw(&regex).raw(&[0]);
        }
        Part::One(kind) => translate(kind, from, to, depth + 1)?,
        // These take no room, so any count is possible.
        Part::Many(int, Kind::UNDEFINED) => translate_part(Part::Number(int), from, to, depth)?,
        Part::Many(int, kind) => {
            let count = from.count(int, usize::MAX)?;
            to.count(int, count);
            (0..count).try_for_each(|_| translate(kind, from, to, depth + 1))?;
        }
        Part::Tagged | Part::Array => {
            let kind = from.kind()?;
            to.kind(kind);
            let inner = match part {
                Part::Array => Part::Many(Int::Size, kind),
                _ => Part::One(kind),
            };
            translate_part(inner, from, to, depth)?;
        }
    }
    Ok(())
}
