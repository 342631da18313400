//! Filters and fields, by example and over HTTP. `event_oracle` covers them in breadth.

use crate::support::*;

on_both_logs!(filters_select_the_same_events_live_and_in_replay);

const EVENTS: &str = r#"
{"n":0,"lang":"en","ns":0,"id":9007199254740993,"tags":["a","b"],"v":{"minor":true},"at":"2026-01-01T12:00:00Z","p":0.9932501771640722}
{"n":1,"lang":"d\u0065","ns":0.0,"id":9007199254740992,"tags":["b"],"v":{},"at":"2026-01-01T13:30:00+02:00"}
{"n":2,"lang":"fr, or so","ns":6,"tags":[],"v":{"minor":null},"links":[{"to":"x"},{"to":"y"}]}
{"n":3,"lang":null,"ns":"0"}
"#;

fn cases() -> Vec<(Value, Vec<u64>)> {
    let one =
        |field: &str, op: &str, value: Value| json!([{"field": field, "op": op, "value": value}]);
    vec![
        (one("lang", "eq", json!("de")), vec![1]),
        (one("lang", "eq", json!(["en", "de"])), vec![0, 1]),
        (
            json!([{"field": "lang", "value": "en"}, {"field": "lang", "value": "de"}, {"field": "tags", "value": "a"}]),
            vec![0],
        ),
        (one("lang", "ne", json!("en")), vec![1, 2, 3]),
        (one("lang", "exists", json!(null)), vec![0, 1, 2]),
        (one("lang", "exists", json!(false)), vec![3]),
        (one("lang", "prefix", json!("fr")), vec![2]),
        (one("lang", "contains", json!("e")), vec![0, 1]),
        (one("ns", "eq", json!(0.0)), vec![0, 1, 3]),
        (one("ns", "eq", json!("0")), vec![0, 1, 3]),
        (one("ns", "lt", json!("10")), vec![0, 1, 2, 3]),
        (one("id", "eq", json!(9007199254740993u64)), vec![0]),
        (one("id", "gt", json!(9007199254740992u64)), vec![0]),
        (one("p", "eq", json!(0.9932501771640722)), vec![0]),
        (one("tags", "ne", json!("a")), vec![1, 2, 3]),
        (one("links.to", "eq", json!("y")), vec![2]),
        (one("v.minor", "eq", json!("true")), vec![0]),
        (one("v.minor", "eq", json!(false)), vec![1, 2]),
        (one("at", "lte", json!("2026-01-01T11:45:00Z")), vec![1]),
        (one("at", "eq", json!("2026-01-01T11:30:00.000Z")), vec![1]),
        (one("event.offset", "gte", json!(2)), vec![2, 3]),
    ]
}

fn numbers(events: &[Value]) -> Vec<u64> {
    events.iter().map(|event| event["n"].as_u64().unwrap()).collect()
}

async fn filters_select_the_same_events_live_and_in_replay(backend: Backend) {
    let mut world = World::new(backend, 1).await;
    let mut live = Vec::new();
    for (filters, _) in cases() {
        live.push(world.ndjson(json!({"filters": filters, "fields": ["n"]})).open().await);
    }
    world.publish("", EVENTS).await;
    for (reply, (filters, expected)) in live.iter_mut().zip(cases()) {
        assert_eq!(numbers(&reply.events(expected.len()).await), expected, "{filters}");
    }
    world.restart().await;
    for (filters, expected) in cases() {
        assert_eq!(
            numbers(&world.read(json!({"since": 0, "filters": filters, "fields": ["n"]})).await),
            expected,
            "{filters}"
        );
    }
}

#[tokio::test]
async fn the_query_string_says_all_that_a_body_can() {
    let world = World::new(Backend::Embedded, 1).await;
    world.publish("", EVENTS).await;
    for (query, expected) in [
        ("since=0&filters=lang=en&filters=lang=fr,+or+so", vec![0, 2]),
        ("since=1970-01-01T02:00:00+02:00&filters=ns>=1", vec![2]),
        ("since=0&filters=ns>-1&filters=ns<0.0e0", vec![]),
        ("since=0&filters=ns>=0.0&filters=n>2", vec![3]),
        ("since=-1h&filters=lang!=en&limit=2&parts=0&parts=1,2", vec![1, 2]),
        (r#"offsets={"0":1}&filters={"field":"tags","value":["a","b"]}&strict"#, vec![1]),
        (r#"since={"0":0}&filters=[{"field":"n","op":"gt","value":2}]"#, vec![3]),
    ] {
        assert_eq!(
            numbers(&world.browser(&format!("until=now&{query}")).open().await.all_events().await),
            expected,
            "{query}"
        );
    }
}

#[tokio::test]
async fn fields_keep_order_spelling_array_lengths_and_the_tags() {
    let world = World::new(Backend::Embedded, 1).await;
    world.publish("time_field=at", r#"{"at":1,"z":1.0e0,"v":{"b":{"c":1},"a":2},"list":[{"k":1,"x":2},{"x":3},4],"event":"click"}"#).await;
    let tags = r#""partition":0,"offset":0,"date_published":"1970-01-01T00:00:01.000Z""#;
    for (fields, expected) in [
        ("v.*,z", format!(r#"{{"z":1.0e0,"v":{{"b":{{"c":1}},"a":2}},"event":{{{tags}}}}}"#)),
        (
            "list.k&fields=v.b.nothing,z.nothing",
            format!(r#"{{"list":[{{"k":1}},{{}},null],"event":{{{tags}}}}}"#),
        ),
        ("event", format!(r#"{{"event":{{"value":"click",{tags}}}}}"#)),
    ] {
        let call = world
            .weir
            .call("GET", &format!("/v2/events?since=0&until=now&fields={fields}"))
            .header("accept", "application/x-ndjson");
        assert_eq!(call.open().await.text().await, expected + "\n");
    }
}

#[tokio::test]
async fn a_filter_keeps_all_the_digits_of_a_number() {
    let world = World::new(Backend::Embedded, 1).await;
    let events = r#"
        {"n":0,"v":123456789012345678901234567890}
        {"n":1,"v":123456789012345678901234567891}
        {"n":2,"v":0.1234567890123456789012}
        {"n":3,"v":0.1234567890123456789013}"#;
    world.publish("", events).await;
    for (op, value, expected) in [
        ("eq", "123456789012345678901234567891", vec![1]),
        ("eq", "0.1234567890123456789012", vec![2]),
        ("eq", "[123456789012345678901234567890,0.1234567890123456789013]", vec![0, 3]),
        ("gt", "123456789012345678901234567890", vec![1]),
        ("lt", "0.1234567890123456789013", vec![2]),
    ] {
        let filter = format!(r#"{{"field":"v","op":"{op}","value":{value}}}"#);
        let body = format!(r#"{{"since":0,"until":"now","filters":[{filter}]}}"#);
        for call in [
            world.weir.call("POST", "/v2/events").body(body),
            world.browser(&format!("since=0&until=now&filters={filter}")),
        ] {
            assert_eq!(numbers(&call.open().await.all_events().await), expected, "{filter}");
        }
    }
}
