//! Avro as JSON, held against `apache-avro`'s encoder. `tests/interop` has Confluent's serialisers.

use apache_avro::types::Value as Avro;
use weir::log::decoding::Bounds;
use weir::log::decoding::avro::Codec;

use crate::support::registry::record;
use crate::support::*;

const BOUNDS: Bounds = Bounds { depth: 128, bytes: 1 << 20 };

fn record_of(kind: &Value) -> String {
    json!({"type": "record", "name": "R", "fields": [{"name": "v", "type": kind, "default": "unfit"}]}).to_string()
}

fn decode(schema: &str, bytes: &[u8]) -> Option<String> {
    let mut json = Vec::new();
    Codec::new(schema, &[])
        .unwrap()
        .decode(bytes, BOUNDS, &mut json)
        .ok()
        .map(|_| String::from_utf8(json).unwrap())
}

#[test]
fn each_type_has_its_plain_spelling() {
    let logical = |kind, name| json!({"type": kind, "logicalType": name});
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 40, "scale": 3});
    let nullable = json!(["null", "long"]);
    let choose = |index, value| Avro::Union(index, Box::new(value));
    for (kind, value, wanted) in [
        (json!("long"), Avro::Long(i64::MIN), "-9223372036854775808"),
        (json!("float"), Avro::Float(0.1), "0.1"),
        (json!("double"), Avro::Double(f64::NEG_INFINITY), r#""-Infinity""#),
        (json!("string"), Avro::String("é\"\n".into()), r#""é\"\n""#),
        (json!("bytes"), Avro::Bytes(vec![0, 255]), r#""AP8=""#),
        (
            json!({"type": "array", "items": nullable}),
            Avro::Array(vec![choose(1, Avro::Long(1)), choose(0, Avro::Null)]),
            "[1,null]",
        ),
        (
            json!({"type": "map", "values": nullable}),
            Avro::Map([("unset".into(), choose(0, Avro::Null))].into()),
            r#"{"unset":null}"#,
        ),
        (
            logical("long", "timestamp-millis"),
            Avro::TimestampMillis(1_767_323_045_000),
            r#""2026-01-02T03:04:05Z""#,
        ),
        (
            logical("long", "timestamp-micros"),
            Avro::TimestampMicros(-1),
            r#""1969-12-31T23:59:59.999999Z""#,
        ),
        (
            logical("long", "timestamp-millis"),
            Avro::TimestampMillis(i64::MAX),
            "9223372036854775807",
        ),
        (
            logical("long", "local-timestamp-millis"),
            Avro::LocalTimestampMillis(1500),
            r#""1970-01-01T00:00:01.500""#,
        ),
        (logical("int", "date"), Avro::Date(2_932_896), r#""9999-12-31""#),
        (logical("int", "date"), Avro::Date(-1), r#""1969-12-31""#),
        (logical("int", "time-millis"), Avro::TimeMillis(3_600_000), r#""01:00:00""#),
        (decimal.clone(), Avro::Decimal([0xFB].into()), "-0.005"),
        (
            decimal,
            Avro::Decimal([[1].as_slice(), &[0; 16]].concat().into()),
            "340282366920938463463374607431768211.456",
        ),
    ] {
        let bytes =
            apache_avro::to_avro_datum(&apache_avro::Schema::parse(&kind).unwrap(), value).unwrap();
        assert_eq!(decode(&record_of(&kind), &bytes), Some(format!("{{\"v\":{wanted}}}")));
        assert_eq!(decode(&record_of(&kind), &bytes[..bytes.len() - 1]), None, "{kind} cut short");
    }
}

#[test]
fn a_few_bytes_cannot_become_a_huge_or_deep_value() {
    let endless = [0xFE, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0x7F, 0];
    let hollow = json!({"type": "record", "name": "H", "fields": [{"name": "a", "type": "null"}]});
    for items in [json!("null"), hollow] {
        assert_eq!(decode(&record_of(&json!({"type": "array", "items": items})), &endless), None);
    }
    assert_eq!(decode(&record_of(&json!("string")), &endless), None);
    let list = record_of(&json!(["null", "R"]));
    assert_eq!(decode(&list, &[2, 2, 0]).unwrap(), r#"{"v":{"v":{}}}"#);
    assert_eq!(decode(&list, &vec![2; 1_000_000]), None);
    assert_eq!(decode(&record_of(&json!("R")), &[]), None);
}

#[test]
fn a_union_of_several_records_tells_its_branch() {
    let opened = record("shop.Opened", json!({"id": "int"}));
    let closed = record("shop.Closed", json!({"id": "int", "_type": "int"}));
    let union = json!(["null", opened, closed]);
    assert_eq!(
        decode(&record_of(&union), &[2, 14]).unwrap(),
        r#"{"v":{"_type":"shop.Opened","id":7}}"#
    );
    assert_eq!(
        decode(&union.to_string(), &[4, 14, 2]).unwrap(),
        r#"{"__type":"shop.Closed","id":7,"_type":1}"#
    );
    assert_eq!(
        decode(&record_of(&json!(["string", opened])), &[2, 14]).unwrap(),
        r#"{"v":{"id":7}}"#
    );
}

#[test]
fn a_reference_may_use_a_type_that_an_earlier_one_defines_inline() {
    let colour = json!({"type": "enum", "name": "Colour", "symbols": ["RED", "BLUE"]});
    let first = record("x.A", json!({"colour": colour})).to_string();
    let second = record("x.B", json!({"colour": "Colour"})).to_string();
    let root = record("x.Root", json!({"a": "A", "b": "B"})).to_string();
    // A parser that goes by hash order fails about every second time.
    for _ in 0..20 {
        let mut json = Vec::new();
        Codec::new(&root, &[&first, &second]).unwrap().decode(&[0, 2], BOUNDS, &mut json).unwrap();
        assert_eq!(json, br#"{"a":{"colour":"RED"},"b":{"colour":"BLUE"}}"#);
    }
}

#[test]
fn whether_a_record_is_too_large_does_not_depend_on_the_fields_that_are_wanted() {
    let flags = json!({"type": "array", "items": "boolean"});
    let codec =
        Codec::new(&record("R", json!({"id": "int", "flags": flags})).to_string(), &[]).unwrap();
    let mut input = vec![2, 100];
    input.extend([0; 51]);
    for (bytes, fits) in [(200, false), (400, true), (100_000, true)] {
        for wanted in [None, Some(&["id".to_owned()][..])] {
            let bounds = Bounds { bytes, ..BOUNDS };
            let decoded =
                codec.decode_fields(&input, bounds, wanted, &mut Vec::new(), &mut Vec::new());
            assert_eq!(decoded.is_ok(), fits, "{bytes} bytes, {wanted:?}");
        }
    }
}
