use proptest::collection::vec;
use proptest::prelude::*;

use super::seeded;
use crate::wire::{Dialect, Info, Int, Kind, Name, Reader, Value, WireError, Writer};

fn dialect() -> impl Strategy<Value = Dialect> {
    prop_oneof![Just(Dialect::V3), Just(Dialect::V41)]
}

fn value() -> impl Strategy<Value = Value> {
    let integer = (0..70u16)
        .prop_map(Kind)
        .prop_filter("an integer", |kind| kind.integer().is_some());
    let leaf = prop_oneof![
        (integer, any::<i64>(), 0..64u8)
            .prop_map(|(kind, number, shift)| Value::number(kind, number >> shift)),
        ".*".prop_map(Value::text),
        (".*", any::<u32>()).prop_map(|(namespace, rank)| Value::name(&Name { namespace, rank })),
        vec(any::<u8>(), 0..300)
            .prop_map(|bytes| Value::pack(Kind::BYTES, |value| value.blob(&bytes))),
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        let info =
            (".*", any::<u32>(), inner).prop_map(|(key, flags, value)| Info { key, flags, value });
        vec(info, 0..4).prop_map(|infos| Value::infos(&infos))
    })
}

fn repacked(dialect: Dialect, value: &Value) -> Result<Value, WireError> {
    Reader::new(dialect, Writer::pack(dialect, |writer| writer.value(value))).value()
}

#[test]
fn integers_have_the_bytes_that_libpmix_gives_them() {
    let cases: [(_, _, i128, &[u8]); 7] = [
        (Dialect::V41, Int::I32, 1, &[0x02]),
        (Dialect::V41, Int::I32, -7, &[0x0d]),
        (Dialect::V41, Int::I32, -200, &[0x8f, 0x03]),
        (Dialect::V41, Int::Size, u64::MAX.into(), &[0xff; 9]),
        (Dialect::V41, Int::Pid, 5, &[14, 5]),
        (Dialect::V3, Int::Plain, -2, &[0, 9, 0xff, 0xff, 0xff, 0xfe]),
        (Dialect::V3, Int::Size, 3, &[0, 15, 0, 0, 0, 0, 0, 0, 0, 3]),
    ];
    for (dialect, int, number, bytes) in cases {
        assert_eq!(
            Writer::pack(dialect, |writer| writer.int(int, number)),
            bytes
        );
        assert_eq!(Reader::new(dialect, bytes.into()).int(int), Ok(number));
    }
}

#[test]
fn deep_nesting_is_refused() {
    let nested = (0..100).fold(Value::yes(), |inner, _| {
        Value::infos(&[Info::new("", inner)])
    });
    assert_eq!(repacked(Dialect::V41, &nested), Err(WireError::TooLarge));
}

#[test]
fn a_count_beyond_the_message_is_refused() {
    let array = Value::pack(Kind::ARRAY, |array| {
        array.kind(Kind::UINT64).int(Int::Size, u64::MAX)
    });
    assert_eq!(repacked(Dialect::V41, &array), Err(WireError::Malformed));
}

#[test]
fn a_compressed_string_cannot_expand_past_the_limit() {
    let stream = miniz_oxide::deflate::compress_to_vec_zlib(
        &vec![b'x'; crate::limits::COMMITTED_BYTES + 1],
        1,
    );
    let value = Value::pack(Kind::COMPRESSED_STRING, |value| {
        value.blob(&[&[0; 4], &*stream].concat())
    });
    assert_eq!(value.expanded(), Err(WireError::TooLarge));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn values_survive_either_dialect(dialect in dialect(), value in value()) {
        prop_assert_eq!(repacked(dialect, &value), Ok(value));
    }

    #[test]
    fn a_value_cut_short_is_an_error(dialect in dialect(), value in value(), cut in any::<prop::sample::Index>()) {
        let packed = Writer::pack(dialect, |writer| writer.value(&value));
        prop_assert!(Reader::new(dialect, packed.slice(..cut.index(packed.len()))).value().is_err());
    }

    /// Small bytes are likely to be valid lengths and types.
    #[test]
    fn whatever_is_read_as_any_type_can_be_passed_on(payload in vec(prop_oneof![8 => 0..3u8, 1 => any::<u8>()], 0..60)) {
        for kind in 0..80 {
            if let Ok(value) = Reader::new(Dialect::V41, [&[kind], &*payload].concat().into()).value() {
                prop_assert_eq!(repacked(Dialect::V3, &value), Ok(value));
            }
        }
    }
}
