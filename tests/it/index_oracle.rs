//! Seeded data and questions: an index, whatever its state, never changes an answer.

use fastrand::Rng;

use crate::support::*;

on_both_logs!(
    #[cfg(feature = "sql")]
    sql_finds_the_same_rows_with_and_without_indexes,
    replay_delivers_the_same_with_and_without_indexes
);

const WORDS: [&str; 9] = ["", "a", "ab", "AB", " ab", "b%", "b_c", "é", "z"];
const TIMES: [&str; 6] = [
    "9999-12-31T23:59:59Z",
    "2026-01-02T03:04:05Z",
    "2026-01-02T05:04:05+02:00",
    "2026-01-02T03:04:05.5Z",
    "2025-12-31T23:00:00-05:00",
    "2026-06-01T00:00:00Z",
];
/// JSON values that are equal, or nearly so, in one way or another.
const ODD: [&str; 20] = [
    "1",
    "1.0",
    "\"1\"",
    "\"1.0\"",
    "1e0",
    "-0.0",
    "0",
    "\"0\"",
    "2.5",
    "-3",
    "true",
    "\"true\"",
    "false",
    "\"false\"",
    "\"a\"",
    "\"\\u0061\"",
    "\"007\"",
    "9007199254740993",
    "9007199254740992",
    "\"2026-01-02T03:04:05Z\"",
];

fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

/// Some share the first 128 bytes, which is all that a key holds.
fn word(rng: &mut Rng) -> String {
    format!("{}{}", "w".repeat(pick(rng, &[0, 0, 0, 0, 127, 130])), pick(rng, &WORDS))
}

/// Most events have no indexed value, so that enrich has buckets to leave out.
fn event(rng: &mut Rng, round: u32, is_filler: bool) -> String {
    let number = |rng: &mut Rng| rng.i32(-3..12);
    let widening = match round {
        2 if rng.bool() => "2.5".to_owned(),
        3.. if rng.bool() => "\"3\"".to_owned(),
        _ => number(rng).to_string(),
    };
    let members = [
        ("s", json!(word(rng)).to_string()),
        ("u", json!(word(rng)).to_string()),
        (
            "n",
            pick(rng, &[i64::from(number(&mut rng.clone())), 1, (1 << 53) + 1, 1 << 53])
                .to_string(),
        ),
        ("d", pick(rng, &["0.0", "-0.0", "1.5", "2", "-7e-1"]).to_owned()),
        ("b", rng.bool().to_string()),
        ("t", json!(pick(rng, &TIMES)).to_string()),
        ("w", widening),
        ("m", pick(rng, &ODD).to_owned()),
        ("o", json!({"k": number(rng), "list": [{"v": word(rng)}, {}]}).to_string()),
        ("tags", json!((0..rng.usize(..4)).map(|_| word(rng)).collect::<Vec<_>>()).to_string()),
    ];
    let members =
        members.into_iter().filter(|_| !is_filler).filter_map(|(name, json)| match rng.u8(..8) {
            0 => None,
            1 => Some(format!("\"{name}\":null")),
            _ => Some(format!("\"{name}\":{json}")),
        });
    format!("{{{}}}\n", members.collect::<Vec<_>>().join(","))
}

fn condition(rng: &mut Rng, table: &str, depth: u32) -> String {
    if depth > 0 && rng.u8(..5) < 3 {
        let (left, right) = (condition(rng, table, depth - 1), condition(rng, table, depth - 1));
        return match rng.u8(..9) {
            0..3 => format!("({left} AND {right})"),
            3..6 => format!("({left} OR {right})"),
            6 => format!("NOT ({left})"),
            7 => format!("({left}) IS NOT TRUE"),
            _ => format!("CASE WHEN {left} THEN {right} ELSE {} END", condition(rng, table, 0)),
        };
    }
    let op = pick(rng, &["=", "=", "=", "<>", "<", "<=", ">", ">="]);
    let (text, other, number) = (word(rng), word(rng), rng.i32(-3..12));
    match rng.u8(..21) {
        0 => format!("{table}s {op} '{text}'"),
        1 => format!("'{text}' {op} {table}s"),
        2 => format!("{table}s {} LIKE '{text}%'", pick(rng, &["", "", "NOT"])),
        3 => format!(
            "{table}s {} IN ('{text}', '{other}', 'q', 'r', NULL)",
            pick(rng, &["", "", "NOT"])
        ),
        4 => format!("{table}s BETWEEN '{text}' AND '{other}'"),
        5 => format!(
            "{table}n {op} {}",
            pick(rng, &["1", "1.5", "9007199254740992", "9007199254740993", "'1'"])
        ),
        6 => format!("{table}d {op} {}", pick(rng, &["0", "-0.0", "1.5", "2"])),
        7 => format!(
            "{table}b{}",
            pick(rng, &["", " = false", " IS FALSE", " IS NOT FALSE", " IS NULL"])
        ),
        8 => {
            format!("{table}t {op} {}'{}'", pick(rng, &["", "TIMESTAMP "]), pick(rng, &TIMES[1..]))
        }
        9 => format!("{table}w {op} '{number}'"),
        10 => format!("{table}m {op} '{}'", pick(rng, &["1", "1.0", "true", "a"])),
        11 => format!("{table}o.k {op} {number}"),
        12 => format!("{table}o.list[{}].v {op} '{text}'", rng.u8(1..4)),
        13 => format!("array_has({table}tags, '{text}')"),
        14 => format!("({table}tags[1] >= '{text}' AND {table}tags[2] <= '{other}')"),
        15 => format!("UPPER(TRIM({table}u)) {op} '{}'", text.to_uppercase()),
        16 => format!("{table}u {op} '{text}'"),
        17 => format!("({table}s IS {} DISTINCT FROM '{text}')", pick(rng, &["", "NOT"])),
        18 => format!("{table}kafka_partition {op} {}", rng.u8(..3)),
        19 => format!("{table}kafka_offset {op} {}", rng.u16(..5000)),
        _ => format!("{table}o.k IS NULL"),
    }
}

/// The first shape is a plain scan, whose order is fixed. The others sort.
fn query(rng: &mut Rng) -> String {
    let place = |table| format!("{table}kafka_partition * 100000 + {table}kafka_offset");
    let (own, left, right) =
        (condition(rng, "", 2), condition(rng, "x.", 1), condition(rng, "y.", 1));
    let (plain, x, y) = (place(""), place("x."), place("y."));
    match rng.u8(..9) {
        0..4 => format!("SELECT {plain} FROM events WHERE {own}"),
        4 => format!(
            "SELECT count(*), sum({x}), sum({y}) FROM (SELECT * FROM events WHERE s IS NOT NULL) x {} JOIN (SELECT * FROM events WHERE u IS NOT NULL) AS y ON x.s = y.u AND {right} WHERE {left}",
            pick(rng, &["", "LEFT", "FULL"])
        ),
        5 => format!(
            "SELECT {x} FROM events x WHERE {left} AND x.s IS NOT NULL AND x.s {} IN (SELECT u FROM events WHERE u IS NOT NULL AND {own}) ORDER BY 1",
            pick(rng, &["", "NOT"])
        ),
        6 => format!(
            "WITH c AS (SELECT * FROM events) SELECT {x} FROM c x WHERE {left} UNION ALL SELECT {y} FROM c y WHERE {right} ORDER BY 1"
        ),
        7 => format!(
            "SELECT {x} FROM (SELECT * FROM events WHERE {own} ORDER BY {plain} LIMIT 40) x WHERE {left} ORDER BY 1"
        ),
        _ => format!(
            "SELECT n, count(*) FROM (SELECT o.k AS n FROM events WHERE {}) WHERE n > 3 GROUP BY 1 ORDER BY 1",
            condition(rng, "events.", 1)
        ),
    }
}

/// Takes the stream through holes, expiry and new partitions. Returns the partition count.
async fn age(world: &mut World, round: u32) -> u32 {
    match round {
        0 => world.append_raw(1, &[b"no event", b"[]"]).await,
        1 => world.make_holes(0).await,
        2 => world.expire(0, 1100).await,
        3 => world.grow_and_wait(3).await,
        _ => {}
    }
    if round < 3 { 2 } else { 3 }
}

async fn sql_finds_the_same_rows_with_and_without_indexes(backend: Backend) {
    let (mut world, mut rng) = (World::new(backend, 2).await, Rng::with_seed(seed()));
    let (mut earlier, mut narrowed, mut enriched_count) = (Vec::<(String, String)>::new(), 0, 0);
    for round in 0..5 {
        age(&mut world, round).await;
        world
            .publish("", (0..2600).map(|n| event(&mut rng, round, n >= 120)).collect::<String>())
            .await;
        // They are still building while the first questions are asked.
        for (field, transformer) in ["s", "n", "d", "b", "t", "w", "m", "o.k", "o.list.v", "tags"]
            .map(|field| (field, None))
            .into_iter()
            .chain([("u", Some("UPPER(TRIM($field))"))])
        {
            if round > 0 && rng.bool() {
                world.weir.index_call("DELETE", field, transformer).open().await;
            }
            let body = json!({"topic": "events", "field": field, "transformerFunction": transformer, "wait": 0});
            world.weir.call("PUT", "/api/index").body(body.to_string()).open().await;
        }
        // Enriched SQL holds until partitions are added or a type widens.
        for (sql, enriched) in
            earlier.drain(..).filter(|(sql, _)| round != 3 && !sql.contains("w "))
        {
            assert_eq!(
                world.weir.rows(&enriched).await,
                world.weir.rows_and_planned(&sql, false).await.0,
                "{enriched}"
            );
        }
        for _ in 0..25 {
            let sql = query(&mut rng);
            let (indexed, scanned) = (
                world.weir.rows_and_planned(&sql, true).await,
                world.weir.rows_and_planned(&sql, false).await,
            );
            assert!(indexed.0 == scanned.0, "{sql}\n{}\n{}", indexed.0, scanned.0);
            let enriched = world.weir.enrich(&sql).await;
            narrowed += u32::from(indexed.1 < scanned.1);
            if enriched != sql {
                assert!(
                    world.weir.rows_and_planned(&enriched, false).await.0 == scanned.0,
                    "{enriched}"
                );
                enriched_count += 1;
                earlier.push((sql, enriched));
            }
        }
    }
    assert!(
        narrowed > 30 && enriched_count > 30,
        "indexes served only {narrowed} queries, and enriched {enriched_count}"
    );
}

async fn replay_delivers_the_same_with_and_without_indexes(backend: Backend) {
    let (mut world, mut rng) =
        (World::with(backend, 2, &[("WEIR_MEMORY_RING", "1 KiB")]).await, Rng::with_seed(seed()));
    let value = |rng: &mut Rng| match rng.u8(..4) {
        0 => json!(word(rng)).to_string(),
        1 => json!(pick(rng, &TIMES)).to_string(),
        _ => pick(rng, &ODD).to_owned(),
    };
    for (field, transformer) in [
        ("indexed.a", None),
        ("indexed.list.v", None),
        #[cfg(feature = "sql")]
        ("indexed.u", Some("UPPER($field)")),
        ("event.offset", None),
    ] {
        world.weir.index(field, transformer).await;
    }
    let (pad, mut spared) = ("x".repeat(if backend == Backend::Kafka { 200_000 } else { 4000 }), 0);
    for round in 0..5 {
        let partitions = age(&mut world, round).await;
        let events = (0..2400).map(|n| match n % 40 {
            0 => {
                let [a, u, first, second] = [(); 4]
                    .map(|()| if rng.u8(..8) == 0 { "null".to_owned() } else { value(&mut rng) });
                let members = format!(
                    r#"{{"a":{a},"u":{u},"list":[{{"v":{first}}},{{"v":[{second}]}},{{}}]}}"#
                );
                format!(
                    "{{\"indexed\":{members},\"plain\":{members},\"event\":{{\"offset\":1}}}}\n"
                )
            }
            // Large records make short gaps worth a jump.
            1 => format!("{{\"pad\":\"{pad}\"}}\n"),
            _ => "{}\n".to_owned(),
        });
        world.publish("", events.collect::<String>()).await;
        for _ in 0..16 {
            let filters = (0..rng.u8(1..3)).map(|_| {
                let (field, op) = (
                    pick(&mut rng, &["a", "a", "list.v", "u"]),
                    pick(&mut rng, &["eq", "eq", "eq", "ne", "lt", "lte", "gt", "gte", "prefix"]),
                );
                let wanted = std::iter::repeat_with(|| value(&mut rng)).find(|value| {
                    matches!(op, "eq" | "ne") || !matches!(&**value, "true" | "false")
                });
                format!(r#"{{"field":"ROOT.{field}","op":"{op}","value":{}}}"#, wanted.unwrap())
            });
            let filters = filters.collect::<Vec<_>>().join(",");
            let offsets: Value =
                (0..partitions).map(|partition| (partition.to_string(), rng.u32(..700))).collect();
            let mut answers = Vec::new();
            for root in ["indexed", "plain"] {
                let read = world.weir.metric(&["weir_records_read_total", "replay"]).await;
                let filters: Value =
                    serde_json::from_str(&format!("[{}]", filters.replace("ROOT", root))).unwrap();
                let events = world
                    .read(json!({"offsets": offsets, "fields": ["plain"], "filters": filters}))
                    .await;
                answers.push((
                    sorted_places(&events),
                    world.weir.metric(&["weir_records_read_total", "replay"]).await - read,
                ));
            }
            assert_eq!(answers[0].0, answers[1].0, "{filters}");
            spared += u32::from(answers[0].1 < 0.9 * answers[1].1);
        }
    }
    assert!(spared > 15, "indexes spared reading in only {spared} replays");
    let tagged = world
        .read(json!({"since": 0, "filters": [{"field": "event.offset", "value": 1203}]}))
        .await;
    assert!(!tagged.is_empty() && tagged.iter().all(|event| place(event).1 == 1203));
}
