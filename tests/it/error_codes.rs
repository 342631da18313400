//! Every error has a documented `code`.

use weir::http::ErrorCode;

use crate::support::*;

#[tokio::test]
async fn errors_of_one_status_differ_by_code() {
    let world = World::with(Backend::Embedded, 1, &[("WEIR_LIMITS_CONNECTIONS", "2")]).await;
    world.publish("", numbered(0..2, 0)).await;
    world.expire(0, 1).await;
    let call = |method, path| world.weir.call(method, path);
    let huge_event = json!({"a": "x".repeat(21 << 20)}).to_string();
    for (call, status, code) in [
        (call("POST", "/v2/events").body("{"), 400, "malformed_request"),
        (call("GET", "/nowhere"), 404, "not_found"),
        (call("GET", "/v2/nowhere"), 404, "stream_not_found"),
        (call("PATCH", "/v2/events"), 405, "method_not_allowed"),
        (world.ndjson(json!({"offsets": {"0": 0}, "strict": true})), 409, "gap"),
        (call("POST", "/api/streams/events/events").body(huge_event), 413, "value_too_large"),
        (call("GET", "/v2/events?colour=red"), 422, "invalid_request"),
        (call("GET", "/v2/articles?fields=nmae"), 422, "unknown_field"),
        #[cfg(feature = "sql")]
        (world.weir.query("SELECT * FROM nowhere"), 422, "invalid_query"),
    ] {
        call.expect_code(status, code).await;
    }
    let _open = [world.ndjson(json!({})).open().await, world.ndjson(json!({})).open().await];
    world.ndjson(json!({})).expect_code(503, "connection_limit").await;
}

#[test]
fn the_manual_and_the_spec_list_every_code() {
    let spec: Value = serde_norway::from_str(include_str!("../../openapi.yaml")).unwrap();
    let names: Vec<_> = ErrorCode::ALL.iter().map(|code| code.name()).collect();
    assert_eq!(spec["components"]["schemas"]["Error"]["properties"]["code"]["enum"], json!(names));
    for code in ErrorCode::ALL {
        let row = format!("| {} | `{}` |", code.status().as_u16(), code.name());
        assert!(include_str!("../../docs/streaming.md").contains(&row), "{row}");
    }
}
