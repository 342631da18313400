//! Scan, filter, projection and tagging, held against plain serde_json on seeded random input.

mod inputs;
mod plain;

use fastrand::Rng;
use serde_json::Value;
use weir::event::{Event, Filter, Path, Projection, Splitter, Tags};
use weir::synthetic::Generator;

const TAGS: Tags = Tags { partition: 3, offset: 41, timestamp_ms: 1_767_323_045_678 };
const DEPTH: usize = 128;

/// Returns whether the record is an event.
fn check(record: &[u8], random: &mut Rng) -> bool {
    let shown = String::from_utf8_lossy(&record[..record.len().min(2000)]);
    let scanned = Event::scan(record, Some(TAGS), DEPTH);
    assert_eq!(scanned.is_ok(), plain::is_event(record), "{shown}: {scanned:?}");
    let Ok(borrowed) = scanned else { return false };
    // The grammar allows lone surrogates and huge exponents, which a `Value` cannot hold.
    let Ok(tree) = serde_json::from_slice::<Value>(record) else { return true };
    let expected = plain::tag(tree);

    for event in [borrowed, Event::scan(record, Some(TAGS), DEPTH).unwrap().into_shared()] {
        for count in [0, 1, 2, 4] {
            let paths: Vec<Path> = (0..count).map(|_| inputs::path(random)).collect();
            let mut line = Vec::new();
            Projection::new(&paths).write_line(&event, &mut line);
            let line = String::from_utf8(line).unwrap();
            assert_eq!(
                line.find(['\n', '\r', '\u{2028}', '\u{2029}', '\u{85}']),
                Some(line.len() - 1),
                "{shown}"
            );
            // Compared as text, so that the order of members counts.
            let written = serde_json::from_str::<Value>(&line).unwrap().to_string();
            assert_eq!(
                written,
                plain::project(&expected, &paths).to_string(),
                "{paths:?} of {shown}"
            );
        }
        for count in [1, 1, 1, 1, 1, 1, 2, 3] {
            let conditions: Vec<_> = (0..count).map(|_| inputs::clause(2, random)).collect();
            let filter = Filter::new(conditions.clone()).unwrap();
            let matches = filter.matches(&event);
            assert_eq!(
                matches,
                plain::matches(&expected, &conditions),
                "{conditions:?} on {shown}"
            );
            for (path, keys) in filter.required_keys().filter(|_| matches) {
                assert!(
                    Filter::keys(&event, path).any(|key| keys.contains(&key)),
                    "a look-up by value would miss {conditions:?} on {shown}"
                );
            }
        }
    }
    true
}

#[test]
fn valid_and_broken_records_are_treated_as_serde_json_would() {
    let mut still_events = 0;
    for seed in 0..12_000 {
        let random = &mut Rng::with_seed(seed);
        let mut record = inputs::record(random);
        assert!(check(&record, random), "seed {seed}");
        for _ in 0..3 {
            inputs::damage(&mut record, random);
            still_events += usize::from(check(&record, random));
        }
    }
    assert!(
        (1000..30_000).contains(&still_events),
        "damage must sometimes break a record and sometimes not"
    );
}

#[test]
fn escapes_are_judged_alike_at_every_place_in_a_simd_block() {
    let random = &mut Rng::with_seed(0);
    let pieces = [
        r#"\""#,
        r"\\",
        r#"\\\""#,
        r#"\\""#,
        r"\u00e9",
        r"\u00g9",
        r#"\u00""#,
        r"\u\u0041",
        r"\x",
        r"\/\b\f\r\t\n",
        "\t",
        "\u{2028}",
        "\\\u{85}",
    ];
    for piece in pieces {
        for (before, after) in
            (0..140).flat_map(|before| [0, 1, 40, 70].map(|after| (before, after)))
        {
            check(
                format!("{{\"a\":\"{}{piece}{}\"}}", "x".repeat(before), "x".repeat(after))
                    .as_bytes(),
                random,
            );
        }
    }
}

#[test]
fn generated_articles_pass_through_byte_for_byte() {
    let (mut generator, random) = (Generator::new(5), &mut Rng::with_seed(5));
    for _ in 0..150 {
        let mut article = generator.article(1_767_323_045_000).json;
        let mut line = Vec::new();
        Event::scan(&article, None, DEPTH).unwrap().write_line(&mut line);
        assert!(line.strip_suffix(b"\n") == Some(&article));
        assert_eq!(
            Splitter::new(DEPTH).next(&line, &mut 0, true).unwrap(),
            Some((0..article.len(), 1))
        );
        inputs::damage(&mut article, random);
        check(&article, random);
    }
}
