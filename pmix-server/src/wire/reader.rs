//! Unpacks a message. Every length and count is checked against what is left before it is used.

use bytes::Bytes;

use super::shape::translate;
use super::{Dialect, Info, Infos, Int, Kind, Name, Result, Value, WireError, Writer};
use crate::limits;

#[derive(Clone)]
pub struct Reader {
    rest: Bytes,
    dialect: Dialect,
}

impl Reader {
    pub fn new(dialect: Dialect, rest: Bytes) -> Self {
        Self { rest, dialect }
    }

    pub fn rest_in(&self, dialect: Dialect) -> Self {
        Self::new(dialect, self.rest.clone())
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn take(&mut self, length: usize) -> Result<Bytes> {
        if length > self.rest.len() {
            return Err(WireError::Malformed);
        }
        Ok(self.rest.split_to(length))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let &array = self.rest.first_chunk().ok_or(WireError::Malformed)?;
        bytes::Buf::advance(&mut self.rest, N);
        Ok(array)
    }

    pub fn c_string(&mut self) -> Result<Bytes> {
        let length = memchr::memchr(0, &self.rest).ok_or(WireError::Malformed)?;
        Ok(self.take(length + 1)?.slice(..length))
    }

    pub fn int<T: TryFrom<i128>>(&mut self, int: Int) -> Result<T> {
        let packed = match int.stated_as(self.dialect) {
            Some(_) => self.kind()?.integer().ok_or(WireError::Malformed)?,
            None => int,
        };
        let number = if packed == Int::U8 || self.dialect == Dialect::V3 {
            let digits = self.take(packed.width())?;
            packed.wrap(
                digits
                    .iter()
                    .fold(0, |sum, &digit| sum << 8 | i128::from(digit)),
            )
        } else {
            let bits = i128::from(self.seven_bit_groups()?);
            if packed.is_signed() {
                (bits >> 1) ^ -(bits & 1)
            } else {
                bits
            }
        };
        if packed.wrap(number) != number {
            return Err(WireError::Malformed);
        }
        T::try_from(int.wrap(number)).map_err(|_| WireError::Malformed)
    }

    /// Unlike LEB128, a ninth byte holds a full eight bits.
    fn seven_bit_groups(&mut self) -> Result<u64> {
        let mut bits = 0;
        for shift in (0..56).step_by(7) {
            let [byte] = self.array()?;
            bits |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(bits);
            }
        }
        let [byte] = self.array()?;
        Ok(bits | u64::from(byte) << 56)
    }

    pub fn kind(&mut self) -> Result<Kind> {
        self.int(Int::U16).map(Kind)
    }

    /// How many elements follow. Each takes at least a byte.
    pub fn count(&mut self, int: Int, limit: usize) -> Result<usize> {
        match self.int(int)? {
            count if count > limit => Err(WireError::TooLarge),
            count if count > self.rest.len() => Err(WireError::Malformed),
            count => Ok(count),
        }
    }

    /// Passes the count before a single top-level item.
    pub fn one(&mut self) -> Result<&mut Self> {
        match self.int(Int::I32)? {
            1 => Ok(self),
            _ => Err(WireError::Malformed),
        }
    }

    pub fn nullable_text(&mut self) -> Result<Option<Bytes>> {
        let length = self.int(Int::I32)?;
        let text = self.take(length)?;
        match text.last() {
            None => Ok(None),
            Some(0) => Ok(Some(text.slice(..length - 1))),
            Some(_) => Err(WireError::Malformed),
        }
    }

    pub fn text(&mut self) -> Result<Bytes> {
        self.nullable_text().map(Option::unwrap_or_default)
    }

    pub fn string(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.text()?).into_owned())
    }

    pub fn blob(&mut self) -> Result<Bytes> {
        let length = self.int(Int::Size)?;
        self.take(length)
    }

    pub fn name(&mut self) -> Result<Name> {
        Ok(Name {
            namespace: self.string()?,
            rank: self.int(Int::U32)?,
        })
    }

    pub fn value(&mut self) -> Result<Value> {
        let kind = self.kind()?;
        let mut payload = Writer::new(Dialect::V41);
        translate(kind, self, &mut payload, 0)?;
        Ok(Value {
            kind,
            payload: payload.finish(),
        })
    }

    pub fn info(&mut self) -> Result<Info> {
        Ok(Info {
            key: self.string()?,
            flags: self.int(Int::U32)?,
            value: self.value()?,
        })
    }

    /// A list inside a structure: a count, then the elements.
    pub fn counted<T>(
        &mut self,
        int: Int,
        element: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let count = self.count(int, limits::LIST_ITEMS)?;
        (0..count).map(|_| element(self)).collect()
    }

    /// A top-level list: its size as an item, then, unless that is 0, an item of that many elements.
    pub fn list<T>(
        &mut self,
        limit: usize,
        element: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let size = self.one()?.count(Int::Size, limit)?;
        if size > 0 && self.count(Int::I32, limit)? != size {
            return Err(WireError::Malformed);
        }
        (0..size).map(|_| element(self)).collect()
    }

    pub fn names(&mut self) -> Result<Vec<Name>> {
        self.list(limits::LISTED_PROCS, Self::name)
    }

    pub fn infos(&mut self) -> Result<Infos> {
        self.list(limits::LIST_ITEMS, Self::info).map(Infos)
    }
}
