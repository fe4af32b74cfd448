//! Packs a message.

use bytes::Bytes;

use super::shape::translate;
use super::{Dialect, Info, Int, Kind, Name, Reader, Value};

pub struct Writer {
    bytes: Vec<u8>,
    dialect: Dialect,
}

impl Writer {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            bytes: Vec::new(),
            dialect,
        }
    }

    /// The bytes that `fill` packs.
    pub fn pack(dialect: Dialect, fill: impl FnOnce(&mut Self) -> &mut Self) -> Bytes {
        let mut writer = Self::new(dialect);
        fill(&mut writer);
        writer.finish()
    }

    pub fn finish(self) -> Bytes {
        self.bytes.into()
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub fn int(&mut self, int: Int, number: impl Into<i128>) -> &mut Self {
        let number = int.wrap(number.into());
        if let Some(kind) = int.stated_as(self.dialect) {
            self.kind(kind);
        }
        if int == Int::U8 || self.dialect == Dialect::V3 {
            return self.raw(&number.to_be_bytes()[16 - int.width()..]);
        }
        let mut bits = if int.is_signed() {
            (number << 1) ^ (number >> 127)
        } else {
            number
        } as u64;
        for _ in 0..8 {
            if bits < 0x80 {
                break;
            }
            self.bytes.push(bits as u8 | 0x80);
            bits >>= 7;
        }
        self.raw(&[bits as u8])
    }

    pub fn count(&mut self, int: Int, count: usize) -> &mut Self {
        self.int(int, count as u64)
    }

    pub fn kind(&mut self, kind: Kind) -> &mut Self {
        self.int(Int::U16, kind.0)
    }

    /// The count before a single top-level item.
    pub fn one(&mut self) -> &mut Self {
        self.int(Int::I32, 1)
    }

    pub fn nullable_text(&mut self, text: Option<&[u8]>) -> &mut Self {
        match text {
            Some(text) => self.text(text),
            None => self.int(Int::I32, 0),
        }
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let text = text.as_ref();
        self.count(Int::I32, text.len() + 1).raw(text).raw(&[0])
    }

    pub fn blob(&mut self, bytes: &[u8]) -> &mut Self {
        self.count(Int::Size, bytes.len()).raw(bytes)
    }

    /// A blob that holds a message of its own.
    pub fn nested(&mut self, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.blob(&Self::pack(self.dialect, fill))
    }

    pub fn name(&mut self, name: &Name) -> &mut Self {
        self.text(&name.namespace).int(Int::U32, name.rank)
    }

    pub fn value(&mut self, value: &Value) -> &mut Self {
        self.kind(value.kind).payload(value)
    }

    /// A value without its type number.
    pub fn payload(&mut self, value: &Value) -> &mut Self {
        if self.dialect == Dialect::V41 {
            return self.raw(&value.payload);
        }
        // Payloads were checked when they were read, so this cannot stop halfway.
        let mut payload = Reader::new(Dialect::V41, value.payload.clone());
        _ = translate(value.kind, &mut payload, self, 0);
        self
    }

    pub fn info(&mut self, info: &Info) -> &mut Self {
        self.text(&info.key)
            .int(Int::U32, info.flags)
            .value(&info.value)
    }

    pub fn each<T>(
        &mut self,
        elements: impl IntoIterator<Item = T>,
        mut element: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        for next in elements {
            element(self, next);
        }
        self
    }

    /// Top-level keys and values, which run to the end of the message.
    pub fn pairs<'a, K: AsRef<[u8]> + 'a>(
        &mut self,
        pairs: impl IntoIterator<Item = &'a (K, Value)>,
    ) -> &mut Self {
        self.each(pairs, |writer, (key, value)| {
            writer.one().text(key).value(value)
        })
    }

    /// A top-level list, as `Reader::list` takes it.
    pub fn list<T>(
        &mut self,
        elements: &[T],
        element: impl for<'w> Fn(&'w mut Self, &T) -> &'w mut Self,
    ) -> &mut Self {
        self.one().count(Int::Size, elements.len());
        if !elements.is_empty() {
            self.count(Int::I32, elements.len());
        }
        self.each(elements, |writer, next| element(writer, next))
    }
}
