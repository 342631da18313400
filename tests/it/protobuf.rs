//! Protobuf as JSON, from messages that `prost-reflect` encodes. `tests/interop` compares it with
//! Google's own mapping.

use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use weir::log::PayloadError;
use weir::log::decoding::Bounds;
use weir::log::decoding::protobuf::Codec;

use crate::support::registry::{Registry, framed};
use crate::support::*;

const SCHEMA: &str = include_str!("../../fuzz/schema.proto");
const BOUNDS: Bounds = Bounds { depth: 128, bytes: 1 << 20 };
/// The message indexes of a file's first message.
const FIRST: &[u8] = &[0];

fn order_type() -> MessageDescriptor {
    let mut compiler =
        protox::Compiler::new([concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz")]).unwrap();
    let pool = compiler.open_file("schema.proto").unwrap().descriptor_pool();
    pool.get_message_by_name("shop.Order").unwrap()
}

/// Encodes an order that is written in Protobuf's text format.
fn order(text: &str) -> Vec<u8> {
    DynamicMessage::parse_text_format(order_type(), text).unwrap().encode_to_vec()
}

fn decode(schema: &str, pieces: &[&[u8]]) -> Result<Value, PayloadError> {
    let mut json = Vec::new();
    Codec::new(schema, &[]).unwrap().decode(&pieces.concat(), BOUNDS, &mut json)?;
    Ok(serde_json::from_slice(&json).unwrap())
}

#[test]
fn each_type_has_its_standard_spelling() {
    for (text, wanted) in [
        ("count: -1 change: -2 fixed: -3", json!({"count": -1, "change": -2, "fixed": -3})),
        (
            "order_id: -5 big: 18446744073709551615",
            json!({"order_id": "-5", "big": "18446744073709551615"}),
        ),
        (
            "ratio: 0.1 price: -inf is_paid: true",
            json!({"ratio": 0.1, "price": "-Infinity", "is_paid": true}),
        ),
        (
            r#"note: "é\n" raw: "\000\377" state: SENT"#,
            json!({"note": "é\n", "raw": "AP8=", "state": "SENT"}),
        ),
        (
            "deltas: [1, -1] parts: [{}, {count: 1}]",
            json!({"deltas": ["1", "-1"], "parts": [{}, {"count": 1}]}),
        ),
        (
            r#"names: [{key: 0 value: ""}, {key: -1 value: "a"}]"#,
            json!({"names": {"0": "", "-1": "a"}}),
        ),
        (
            "count: 0 discount: 0 cash: 0 parent: {}",
            json!({"parent": {}, "discount": 0, "cash": 0}),
        ),
        (
            "placed: {seconds: 1767323045 nanos: 120000000}",
            json!({"placed": "2026-01-02T03:04:05.120Z"}),
        ),
        ("placed: {seconds: -999999999999}", json!({"placed": {"seconds": "-999999999999"}})),
        ("took: {nanos: -1000} limit: {}", json!({"took": "-0.000001s", "limit": "0"})),
        (
            r#"mask: {paths: ["order_id", "parent.is_paid"]}"#,
            json!({"mask": "orderId,parent.isPaid"}),
        ),
        (
            r#"extra: {fields: {key: "a" value: {list_value: {values: [{null_value: 0}, {bool_value: false}]}}}}"#,
            json!({"extra": {"a": [null, false]}}),
        ),
        (
            r#"detail: {type_url: "x/shop.Refund" value: "\010\007"}"#,
            json!({"detail": {"@type": "x/shop.Refund", "cents": 7}}),
        ),
        (
            r#"detail: {type_url: "x/google.protobuf.Duration" value: "\010\007"}"#,
            json!({"detail": {"@type": "x/google.protobuf.Duration", "value": "7s"}}),
        ),
        (
            r#"detail: {type_url: "x/not.Imported" value: "\010\007"}"#,
            json!({"detail": {"@type": "x/not.Imported", "value": "CAc="}}),
        ),
    ] {
        let bytes = order(text);
        assert_eq!(decode(SCHEMA, &[FIRST, &bytes]), Ok(wanted), "{text}");
        assert_eq!(
            decode(SCHEMA, &[FIRST, &bytes[..bytes.len() - 1]]),
            Err(PayloadError::Mismatch)
        );
    }
}

#[test]
fn messages_merge_and_unknown_fields_are_left_out() {
    let first =
        order(r#"count: 1 card: "x" deltas: 1 parent: {count: 2} names: {key: 1 value: "old"}"#);
    let second = order(r#"count: 3 cash: 4 parent: {is_paid: true} names: {key: 1 value: "new"}"#);
    let unpacked_delta = [12 << 3, 4];
    let unknown_group = [0xF3, 0x01, 8, 1, 0xF4, 0x01];
    assert_eq!(
        decode(SCHEMA, &[FIRST, &first, &unpacked_delta, &unknown_group, &second]).unwrap(),
        json!({"count": 3, "deltas": ["1", "2"], "names": {"1": "new"}, "parent": {"count": 2, "is_paid": true}, "cash": 4})
    );
}

#[test]
fn message_indexes_choose_the_message() {
    assert_eq!(decode(SCHEMA, &[&[2, 2], &[8, 7]]), Ok(json!({"cents": 7})));
    // The map's entry type, which comes before `Line`, is not in the text and does not count.
    assert_eq!(decode(SCHEMA, &[&[4, 0, 0], b"\x0A\x01a"]), Ok(json!({"sku": "a"})));
    assert_eq!(decode(SCHEMA, &[&[2, 4], &[]]), Err(PayloadError::Mismatch));

    // As Confluent's registry prints a descriptor.
    let spelled_out = r#"
        syntax = "proto3";
        import "confluent/meta.proto";
        import "confluent/type/decimal.proto";
        import "google/type/date.proto";
        message M {
          repeated .M.TagsEntry tags = 1;
          message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; }
          message N {
            .confluent.type.Decimal d = 1 [(confluent.field_meta) = {params: [{key: "scale", value: "2"}]}];
            .google.type.Date day = 2;
          }
        }"#;
    assert_eq!(
        decode(spelled_out, &[FIRST, b"\x0A\x05\x0A\x01a\x10\x02"]),
        Ok(json!({"tags": {"a": 2}}))
    );
    assert_eq!(
        decode(spelled_out, &[&[4, 0, 2], &[0x12, 2, 0x10, 5]]),
        Ok(json!({"day": {"month": 5}}))
    );
}

#[test]
fn every_built_in_import_compiles() {
    let built_in = include_str!("../../src/log/decoding/protobuf/built_in.txt");
    let names: Vec<_> =
        built_in.lines().filter_map(|line| line.strip_prefix("// file: ")).collect();
    assert!(names.contains(&"google/type/money.proto"));
    let imports: String = names.iter().map(|name| format!("import \"{name}\";")).collect();
    assert_eq!(
        decode(&format!("syntax = \"proto3\"; {imports} message M {{}}"), &[FIRST]),
        Ok(json!({}))
    );
}

#[test]
fn output_and_schemas_are_bounded() {
    let wrap = |tag: &[u8], inner: Vec<u8>| {
        let mut outer = tag.to_vec();
        prost_reflect::prost::encode_length_delimiter(inner.len(), &mut outer).unwrap();
        [outer, inner].concat()
    };
    let parents = (0..2000).fold(Vec::new(), |inner, _| wrap(&[0x7A], inner));
    assert_eq!(decode(SCHEMA, &[FIRST, &parents]), Err(PayloadError::TooDeep));
    let url = wrap(&[0x0A], b"/google.protobuf.Any".to_vec());
    let any = (0..2000).fold(Vec::new(), |inner, _| [url.clone(), wrap(&[0x12], inner)].concat());
    assert_eq!(decode(SCHEMA, &[FIRST, &wrap(&[0xC2, 0x01], any)]), Err(PayloadError::TooDeep));
    assert_eq!(
        decode(SCHEMA, &[FIRST, &wrap(&[0x62], vec![0; 300_000])]),
        Err(PayloadError::TooLarge)
    );
    assert_eq!(decode(SCHEMA, &[FIRST, &[0x72, 0].repeat(300_000)]), Err(PayloadError::TooLarge));
    assert!(Codec::new(&"message M {".repeat(100_000), &[]).is_err());
}

async fn a_topic_of_protobuf_with_an_import_is_served(backend: Backend) {
    let registry = Registry::start();
    let schema = r#"syntax = "proto3"; import "shop/order.proto"; message Paid { shop.Order the_order = 1; }"#;
    let references =
        json!([{"name": "shop/order.proto", "subject": "shop/order.proto", "version": 1}]);
    registry.put(
        "/schemas/ids/1",
        json!({"schemaType": "PROTOBUF", "schema": schema, "references": references}),
    );
    registry.put(
        "/subjects/shop%2Forder.proto/versions/1",
        json!({"schemaType": "PROTOBUF", "schema": SCHEMA}),
    );
    let mut world = registry.world(backend).await;
    let paid = |id| framed(1, &[0, 0x0A, 2, 0x10, id]);
    world.append_raw(0, &[&paid(9), &paid(10)]).await;
    let found = world
        .read(json!({"since": 0, "filters": [{"field": "the_order.order_id", "value": 10}]}))
        .await;
    assert_eq!(
        found.iter().map(untagged).collect::<Vec<_>>(),
        [json!({"the_order": {"order_id": "10"}})]
    );
}

on_both_logs!(a_topic_of_protobuf_with_an_import_is_served);
