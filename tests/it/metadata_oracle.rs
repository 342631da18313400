//! Seeded streams, whose metadata is held against brute force.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use weir::event::time::format_millis;

use crate::support::*;

on_both_logs!(
    totals_cuts_and_pages_are_exact,
    field_estimates_keep_their_stated_errors,
    near_duplicates_rank_first
);

const START_MS: i64 = 1_700_000_000_000;

#[derive(Clone)]
struct Known {
    partition: u64,
    offset: u64,
    time_ms: i64,
    bytes: u64,
    source: Option<String>,
}

/// Timestamps mostly rise, but some are hours off either way.
async fn fill(world: &World, rng: &mut Rng, counts: &[u64]) -> Vec<Known> {
    let mut known = Vec::new();
    for (partition, &count) in (0..).zip(counts) {
        let mut body = String::new();
        for offset in 0..count {
            let error = if rng.u16(..3000) == 0 {
                rng.i64(-9_000_000..9_000_000)
            } else {
                rng.i64(..0) % 3000
            };
            let (time_ms, source) = (START_MS + 1000 * offset as i64 + error, rng.u8(..12));
            let source = (source > 0).then(|| format!("wiki{}", source * source / 20));
            let event = json!({"at": time_ms, "from": {"wiki": source}, "pad": "x".repeat(rng.usize(..40))}).to_string();
            known.push(Known { partition, offset, time_ms, bytes: event.len() as u64, source });
            body += &event;
        }
        world.publish(&format!("partition={partition}&time_field=at"), body).await;
    }
    known
}

fn cut_at(known: &[Known], counts: &[u64], time_ms: i64) -> Vec<u64> {
    let first = |partition| {
        known.iter().find(|record| record.partition == partition && record.time_ms >= time_ms)
    };
    (0..)
        .zip(counts)
        .map(|(partition, &end)| first(partition).map_or(end, |record| record.offset))
        .collect()
}

fn as_json(cut: &[u64]) -> Value {
    cut.iter().enumerate().map(|(partition, offset)| (partition.to_string(), *offset)).collect()
}

async fn totals_cuts_and_pages_are_exact(backend: Backend) {
    let (mut rng, counts) = (Rng::with_seed(seed()), [75_000, 9000, 0, 700]);
    let world = World::configured(backend, 4, "source_field = \"from.wiki\"").await;
    let mut known = fill(&world, &mut rng, &counts).await;
    world.weir.about("stats").await;
    world.expire(1, 2500).await;
    known.retain(|record| record.partition != 1 || record.offset >= 2500);

    for turn in 0..40 {
        let (range, from, to) = if turn % 2 == 0 {
            let [from, to] = [(); 2].map(|()| {
                counts.map(|count| rng.u64(..count + 50) >> rng.u8(..2) << rng.u8(..2)).to_vec()
            });
            (format!("from={}&to={}", as_json(&from), as_json(&to)), from, to)
        } else {
            let since = START_MS + rng.i64(-1_000_000..80_000_000) / rng.i64(1..10);
            let until = since + rng.i64(0..80_000_000);
            let from = cut_at(&known, &counts, since);
            assert_eq!(world.weir.about(&format!("cut?time={since}")).await["cut"], as_json(&from));
            (format!("since={since}&until={until}"), from, cut_at(&known, &counts, until))
        };
        let within = known.iter().filter(|record| {
            (from[record.partition as usize]..to[record.partition as usize])
                .contains(&record.offset)
        });
        let within: Vec<_> = within.cloned().collect();
        check_totals(&world, &range, &within).await;
        if turn < 12 {
            check_pages(&world, &range, &within, turn % 3).await;
        }
    }
    let ranges = json!({"ranges": [{"from": {"0": 10}, "to": {"0": 30}}, {"from": {"3": 650}, "to": {"1": 2510}}]});
    let sum = world
        .weir
        .call("POST", "/api/streams/events/stats")
        .body(ranges.to_string())
        .open()
        .await
        .json()
        .await;
    assert_eq!(sum["records"], 20 + 50 + 10);
}

async fn check_totals(world: &World, range: &str, within: &[Known]) {
    let (stats, times) = (
        world.weir.about(&format!("stats?{range}&interval=1h")).await,
        within.iter().map(|record| record.time_ms),
    );
    let expected = json!([
        within.len(),
        within.iter().map(|record| record.bytes).sum::<u64>(),
        0,
        times.clone().min().map(format_millis),
        times.max().map(format_millis)
    ]);
    assert_eq!(
        json!(["records", "bytes", "opaque", "first_time", "last_time"].map(|name| &stats[name])),
        expected,
        "{range}"
    );

    let (mut hours, mut sources) = (BTreeMap::new(), BTreeMap::new());
    for record in within {
        *hours.entry(format_millis(record.time_ms / 3_600_000 * 3_600_000)).or_insert(0) += 1;
        if let Some(source) = &record.source {
            let (records, bytes, last) = sources.entry(source.clone()).or_insert((0, 0, 0));
            (*records, *bytes, *last) =
                (*records + 1, *bytes + record.bytes, record.time_ms.max(*last));
        }
    }
    let timeline = stats["timeline"]
        .as_array()
        .unwrap()
        .iter()
        .map(|hour| json!([hour["time"], hour["records"]]));
    assert_eq!(timeline.collect::<Value>(), json!(Vec::from_iter(hours)), "{range}");
    let mut sources = Vec::from_iter(sources);
    sources.sort_by_key(|(_, (records, ..))| -records);
    let expected = sources.into_iter().map(|(source, (records, bytes, last))| {
        json!({"source": source, "records": records, "bytes": bytes, "share": f64::from(records) / within.len() as f64, "last_time": format_millis(last)})
    });
    assert_eq!(
        world.weir.about(&format!("sources?{range}")).await["sources"],
        expected.collect::<Value>(),
        "{range}"
    );
}

async fn check_pages(world: &World, range: &str, within: &[Known], variant: u32) {
    let mut greatest = BTreeMap::new();
    let keyed = within.iter().map(|record| {
        let greatest = greatest.entry(record.partition).or_insert(i64::MIN);
        *greatest = record.time_ms.max(*greatest);
        (*greatest, record.partition, record.offset)
    });
    let (mut keyed, mut not_before): (Vec<_>, _) = (keyed.collect(), BTreeMap::new());
    let options = ["order=time&step=20m", "order=time&step=977", "step=30m"][variant as usize];
    if variant < 2 {
        keyed.sort_unstable();
    }
    keyed.retain(|&(time_ms, partition, offset)| {
        let (lane, own, step) = [
            (0, time_ms, 1_200_000),
            (partition, offset as i64, 977),
            (partition, time_ms, 1_800_000),
        ][variant as usize];
        let is_due = not_before.get(&lane).is_none_or(|bound| own >= *bound);
        is_due && not_before.insert(lane, own + step).is_none_or(|_| true)
    });

    let (mut places, mut page) = (Vec::new(), format!("{range}&{options}"));
    loop {
        let answer = world.weir.about(&format!("events?{page}&limit=17&fields=at")).await;
        places.extend(answer["events"].as_array().unwrap().iter().map(place));
        let Some(next) = answer["next"].as_str() else { break };
        page = format!("page={next}");
    }
    assert_eq!(
        places,
        keyed.iter().map(|&(_, partition, offset)| (partition, offset)).collect::<Vec<_>>(),
        "{range}&{options}"
    );
}

async fn field_estimates_keep_their_stated_errors(backend: Backend) {
    let (mut world, mut rng) = (World::new(backend, 3).await, Rng::with_seed(seed()));
    let events: Vec<Value> = (0..120_000).map(|n| {
        let zipf = (1.0 / (rng.f64() + 1e-6)) as u64;
        let mut event = json!({"id": format!("id{}", rng.u32(..90_000)), "zipf": zipf, "rising": n, "list": [{"x": rng.f64().powi(4)}, {"x": 0}]});
        if n % 50 == 0 {
            (event["flag"], event["body"]) = (json!(n % 150 == 0), json!("x".repeat(300 + n % 7)));
        }
        event
    }).collect();
    // The kill comes while the sidecar is at work.
    for (index, part) in events.chunks(30_000).enumerate() {
        world.publish("", lines(part.iter().cloned())).await;
        if index % 2 == 1 {
            tokio::time::sleep(std::time::Duration::from_millis(600)).await;
            world.restart().await;
        }
    }
    for (from, to) in [(0, 40_000), (rng.usize(..20_000), rng.usize(20_000..40_000)), (100, 130)] {
        let answer = world
            .weir
            .about(&format!(
                "fields?from={}&to={}",
                as_json(&[from as u64; 3]),
                as_json(&[to as u64; 3])
            ))
            .await;
        assert_eq!([&answer["from"]["2"], &answer["to"]["2"]], [from, to]);
        let (within, fields) = (&events[3 * from..3 * to], answer["fields"].as_array().unwrap());
        let field = |path| fields.iter().find(|field| field["path"] == path).unwrap();
        for path in ["id", "zipf", "rising", "flag"] {
            check_field(field(path), within.iter().filter_map(|event| event.get(path)).collect());
        }
        check_field(
            field("list.x"),
            within
                .iter()
                .flat_map(|event| [&event["list"][0]["x"], &event["list"][1]["x"]])
                .collect(),
        );
        assert_eq!(
            ["id", "zipf", "list.x", "flag"].map(|path| &field(path)["type"]),
            ["string", "bigint", "double", "boolean"]
        );
        assert_eq!(
            [&field("list.x")["count"], &field("body")["count"]],
            [within.len(), within.iter().filter(|event| event["body"].is_string()).count()]
        );
        assert!(
            field("body")["top"] == json!([])
                && field("body")["distinct"].is_null()
                && field("body")["length"]["min"].as_u64() >= Some(300)
        );
    }

    // A stream that was never interrupted gives the very same estimates.
    let calm = World::new(backend, 3).await;
    calm.publish("", lines(events)).await;
    assert_eq!(calm.weir.about("fields").await, world.weir.about("fields").await);
}

fn check_field(field: &Value, values: Vec<&Value>) {
    let (mut counts, total) = (BTreeMap::new(), values.len() as f64);
    values.iter().for_each(|value| *counts.entry(value.to_string()).or_insert(0.0) += 1.0);
    let distinct = field["distinct"].as_f64().unwrap();
    assert!(
        (distinct / counts.len() as f64 - 1.0).abs() <= 0.02,
        "{} distinct in {field}",
        counts.len()
    );

    let top: BTreeMap<_, _> = field["top"]
        .as_array()
        .unwrap()
        .iter()
        .map(|top| (top["value"].to_string(), top["count"].as_f64().unwrap()))
        .collect();
    let error = field["error"]["top"].as_f64().unwrap();
    assert!(
        top.iter().all(|(value, count)| (counts[value] - error..=counts[value]).contains(count)),
        "{field}"
    );
    let heavy = counts.iter().filter(|(_, count)| **count > 1.0 && **count / total > 0.016);
    assert!(
        heavy.clone().count() > 20 || { heavy }.all(|(value, _)| top.contains_key(value)),
        "{field}"
    );

    let mut numbers: Vec<f64> = values.iter().filter_map(|value| value.as_f64()).collect();
    numbers.sort_by(f64::total_cmp);
    if let (Some(min), Some(max)) = (numbers.first(), numbers.last()) {
        assert_eq!([field["min"].as_f64(), field["max"].as_f64()], [Some(*min), Some(*max)]);
        let error = field["error"]["quantiles"].as_f64().unwrap();
        for (name, share) in [("p50", 0.5), ("p90", 0.9), ("p99", 0.99)] {
            let value = field["quantiles"][name].as_f64().unwrap();
            let [below, up_to] = [
                numbers.partition_point(|other| *other < value),
                numbers.partition_point(|other| *other <= value),
            ];
            assert!(
                error < 0.01
                    && (below as f64 / total - error..=up_to as f64 / total + error)
                        .contains(&share),
                "{name} of {field}"
            );
        }
    }
}

async fn near_duplicates_rank_first(backend: Backend) {
    let (world, mut rng) = (
        World::with(backend, 2, &[("WEIR_SIDECAR_SIMILAR_WINDOW", "10000")]).await,
        Rng::with_seed(seed()),
    );
    let mut event = |n| -> Value {
        let common = (0..12).map(|field| (format!("f{field}"), json!(rng.u8(..8))));
        common.chain([("id".to_owned(), json!(n)), ("same".to_owned(), json!(true))]).collect()
    };
    let mut events: Vec<_> = (0..16_000).map(&mut event).collect();
    // The first shares only common values, and the second nothing but a rare one.
    for (original, copy) in [(15_000, 7001), (15_000, 101)] {
        events[copy] = events[original].clone();
        (events[copy]["id"], events[copy]["f3"]) = (json!(-1), json!(9));
    }
    (events[14_000], events[9001]) = (
        json!({"editor": {"name": "Rare"}, "same": true, "f0": 1}),
        json!({"editor": {"name": "Rare"}}),
    );
    world.publish("", lines(events)).await;

    let answer = world.weir.about("events/0/7500/similar?limit=5").await;
    assert_eq!(
        answer["window"],
        json!({"from": {"0": 3000, "1": 3000}, "to": {"0": 8000, "1": 8000}, "records": 10_000})
    );
    let similar = answer["similar"].as_array().unwrap();
    let places: BTreeSet<_> = similar
        .iter()
        .map(|found| (found["partition"].as_u64().unwrap(), found["offset"].as_u64().unwrap()))
        .collect();
    assert_eq!(
        (
            &similar[0]["partition"],
            &similar[0]["offset"],
            similar[0]["shared"].as_array().unwrap().len()
        ),
        (&json!(1), &json!(3500), 12)
    );
    assert!(places.len() == 5 && !places.contains(&(0, 7500)) && !places.contains(&(1, 50)));
    assert!(
        similar.is_sorted_by(|left, right| left["score"].as_f64()
            >= right["score"].as_f64().map(|score| score - 1e-6))
    );
    let best = &world.weir.about("events/0/7000/similar").await["similar"][0];
    assert_eq!(
        (&best["offset"], &best["shared"]),
        (&json!(4500), &json!([{"field": "editor.name", "value": "Rare"}]))
    );
}
