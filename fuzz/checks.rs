//! What must hold for any input. `scripts/fuzz` looks for input on which it does not, and the
//! tests run it on everything in `cases/`.

use std::sync::LazyLock;

use base64::Engine;
use serde_json::Value;
use serde_json::value::RawValue;
use weir::config::Limits;
use weir::event::schema::Schema;
use weir::event::{Event, Leaves, Projection, Splitter, Tags};
use weir::feed::{Cursor, Format, Parts};
use weir::http::{RequestContext, parse_options};
use weir::log::decoding::{Bounds, avro, protobuf};

const TAGS: Tags = Tags { partition: 3, offset: 41, timestamp_ms: 1_767_323_045_678 };
/// Below serde_json's own limit, so that it can parse whatever weir accepts.
const DEPTH: usize = 100;
const BOUNDS: Bounds = Bounds { depth: DEPTH, bytes: 1 << 16 };
const EVENT: &[u8] = br#"{"a":{"b":[1,2.5,{"c":"2026-01-02T03:04:05Z"}],"d":null},"name":"\u00e9","event":{"x":true}}"#;

/// The scanner agrees with serde_json on what an event is, and on what it says.
pub fn scan(record: &[u8]) {
    let (mut splitter, mut at) = (Splitter::new(DEPTH), 0);
    while let Ok(Some((bytes, _))) = splitter.next(record, &mut at, true) {
        assert!(Event::scan(&record[bytes], None, DEPTH).is_ok());
    }

    let bare = record.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(record);
    let is_object = raw(bare).is_some_and(|raw| raw.get().starts_with('{'));
    let event = match Event::scan(record, Some(TAGS), DEPTH) {
        Ok(event) => event,
        Err(error) => {
            return assert!(
                !is_object || matches!(error.kind, weir::event::ScanErrorKind::TooDeep(_))
            );
        }
    };
    assert!(is_object);
    let line = line_of(&event, &Projection::new(&[]));
    assert_eq!(line, line_of(&event.into_shared(), &Projection::new(&[])));
    // The grammar allows lone surrogates and huge exponents, which a `Value` cannot hold.
    if let (Ok(Value::Object(mut stored)), Ok(Value::Object(mut sent))) =
        (serde_json::from_slice(bare), serde_json::from_slice(&line))
    {
        assert_eq!(sent.shift_remove("event").unwrap()["offset"], 41);
        stored.shift_remove("event");
        assert_eq!(sent, stored);
    }
    let untagged = Event::scan(record, None, DEPTH).unwrap();
    Schema::default().observe(&untagged);
    assert!(Leaves::of(&untagged).iter().all(|leaf| raw(leaf.json).is_some()));
}

/// The input gets a right checksum, or the fuzzer would never get past that.
pub fn cursor(body: &[u8]) {
    let encode = |bytes: &[u8]| base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(bytes);
    let parse = |text: &str| Cursor::parse(text, "events", Parts::new([0]));
    for format in [1, 2] {
        let mut bytes = [&[format], &crc32fast::hash(b"events").to_le_bytes()[..], body].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        if let Ok(cursor) = parse(&encode(&bytes)) {
            assert_eq!(parse(&cursor.encode()), Ok(cursor));
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
            assert!(parse(&encode(&bytes)).is_err());
        }
    }
    assert!(parse(&String::from_utf8_lossy(body)).is_err() || body.is_ascii());
}

/// A query string, and on the next line a body. Whatever is accepted can be applied to an event.
pub fn request(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (query, body) = text.split_once('\n').unwrap_or((&text, ""));
    let limits = Limits::default();
    let setting = RequestContext {
        stream: "events",
        last_event_id: None,
        format: Format::Sse,
        control_by_default: true,
        strict_by_default: false,
        limits: &limits,
    };
    match parse_options(query, serde_json::from_str(body).unwrap_or_default(), &setting) {
        Ok(options) => {
            let event = Event::scan(EVENT, Some(TAGS), DEPTH).unwrap();
            options.filter.matches(&event);
            let line: Value =
                serde_json::from_slice(&line_of(&event, &Projection::new(&options.fields)))
                    .unwrap();
            assert_eq!(line["event"]["offset"], 41);
        }
        Err(error) => {
            assert!(matches!(error.status().as_u16(), 400 | 422) && !error.message.is_empty())
        }
    }
}

/// Whatever is decoded is an event.
pub fn avro(input: &[u8]) {
    static CODEC: LazyLock<avro::Codec> =
        LazyLock::new(|| avro::Codec::new(include_str!("schema.avsc"), &[]).unwrap());
    let mut json = Vec::new();
    if CODEC.decode(input, BOUNDS, &mut json).is_ok() {
        assert!(Event::scan(&json, None, DEPTH).is_ok(), "{}", String::from_utf8_lossy(&json));
    }
}

/// Whatever is decoded is JSON.
pub fn protobuf(input: &[u8]) {
    static CODEC: LazyLock<protobuf::Codec> =
        LazyLock::new(|| protobuf::Codec::new(include_str!("schema.proto"), &[]).unwrap());
    let mut json = Vec::new();
    if CODEC.decode(input, BOUNDS, &mut json).is_ok() {
        let scanned = Event::scan(&json, None, usize::MAX);
        assert!(scanned.is_ok(), "{}", String::from_utf8_lossy(&json));
    }
}

fn raw(json: &[u8]) -> Option<&RawValue> {
    serde_json::from_str(std::str::from_utf8(json).ok()?).ok()
}

/// It is JSON, and one line also to a client that splits on Unicode's separators.
fn line_of(event: &Event, projection: &Projection) -> Vec<u8> {
    let line = projection.line(event).to_vec();
    let text = std::str::from_utf8(&line).unwrap();
    assert_eq!(text.find(['\n', '\r', '\u{2028}', '\u{2029}', '\u{85}']), Some(text.len() - 1));
    assert!(raw(&line).is_some(), "{text}");
    line
}
