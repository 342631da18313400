//! The properties that users of the generator rely on.
#![allow(clippy::unwrap_used)]

use std::collections::HashMap;

use serde_json::Value;

use super::language::LANGUAGES;
use super::{Article, Generator};

fn articles(seed: u64, count: i64) -> impl Iterator<Item = Article> {
    let mut generator = Generator::new(seed);
    (0..count).map(move |n| generator.article(1_700_000_000_123 + n * 250))
}

fn parse(article: &Article) -> Value {
    serde_json::from_slice(&article.json).unwrap()
}

#[test]
fn the_seed_decides_the_bytes() {
    let bytes = |seed| articles(seed, 100).map(|a| a.json).collect::<Vec<_>>();
    assert!(bytes(1) == bytes(1));
    assert!(bytes(1) != bytes(2));
}

#[test]
fn languages_and_types_have_their_shares() {
    assert_eq!(LANGUAGES.iter().map(|l| l.share).sum::<u32>(), 100);
    let mut counts = HashMap::<String, u32>::new();
    for event in articles(3, 2000).map(|a| parse(&a)) {
        let kind = event["event"]["type"].as_str().unwrap();
        let language = event["in_language"]["identifier"].as_str().unwrap();
        assert_eq!(event.get("article_body").is_some(), kind == "update");
        assert_eq!(event.get("visibility").is_some(), kind == "visibility-change");
        assert_eq!(event["in_language"]["direction"] == "rtl", ["ar", "he"].contains(&language));
        for name in [kind, language] {
            *counts.entry(name.to_owned()).or_default() += 1;
        }
    }
    assert_eq!(counts.len(), LANGUAGES.len() + 3);
    assert!((620..780).contains(&counts["en"]), "{counts:?}");
    assert!((1840..1920).contains(&counts["update"]), "{counts:?}");
}

#[test]
fn sizes_have_a_long_tail_and_bodies_many_escapes() {
    let mut sizes: Vec<usize> = articles(4, 5000).map(|a| a.json.len()).collect();
    sizes.sort_unstable();
    assert!((12_000..18_000).contains(&sizes[2500]));
    assert!((28_000..42_000).contains(&(sizes.iter().sum::<usize>() / 5000)));
    assert!((500_000..2_000_000).contains(&sizes[4999]));

    let bytes: Vec<u8> = articles(4, 300).flat_map(|a| a.json).collect();
    let backslashes = bytes.iter().filter(|&&byte| byte == b'\\').count();
    assert!((13..19).contains(&(bytes.len() / backslashes)));
}

#[test]
fn a_page_keeps_its_history_through_edits_and_renames() {
    let mut seen = HashMap::<u64, Value>::new();
    let (mut recurrences, mut renames) = (0, 0);
    let mut generator = Generator::with_pages(5, 100);
    let mut articles = (0..1500).map(|n| generator.article(1_700_000_000_123 + n * 250));
    while let Some(article) = articles.next() {
        let event = parse(&article);
        let wiki = event["is_part_of"]["identifier"].as_str().unwrap();
        let name = event["name"].as_str().unwrap();
        assert_eq!(article.key, format!("/{wiki}/{}", name.replace(' ', "_")));
        let identifier = event["identifier"].as_u64().unwrap();
        if let Some(before) = seen.get(&identifier) {
            recurrences += 1;
            for name in ["in_language", "categories"] {
                assert_eq!(event[name], before[name]);
            }
            if let Some(previous) = event.get("previous_version") {
                assert_eq!(previous["identifier"], before["version"]["identifier"]);
            }
            if event["name"] != before["name"] {
                renames += 1;
                let delete = parse(&articles.next().unwrap());
                assert_eq!(
                    [&event["event"]["type"], &delete["event"]["type"]],
                    ["update", "delete"]
                );
                assert_eq!(
                    [&delete["name"], &delete["identifier"]],
                    [&before["name"], &before["identifier"]]
                );
            }
        }
        seen.insert(identifier, event);
    }
    assert!(recurrences > 500 && renames > 10, "{recurrences}, {renames}");
}

fn check_fields(name: &str, value: &Value) {
    match value {
        Value::Object(object) => {
            assert!(!object.is_empty(), "{name}");
            object.iter().for_each(|(name, v)| check_fields(name, v));
        }
        Value::Array(items) => {
            assert!(!items.is_empty(), "{name}");
            items.iter().for_each(|item| check_fields(name, item));
        }
        Value::String(date) if name.starts_with("date_") => {
            assert_eq!(date.replace(|c: char| c.is_ascii_digit(), "0"), "0000-00-00T00:00:00Z");
        }
        Value::String(url) if name.ends_with("url") => {
            assert!(url.split('/').nth(2).unwrap().ends_with(".example.org"));
        }
        _ => assert!(!value.is_null() && *value != false, "{name}"),
    }
}

#[test]
fn events_are_compact_well_formed_and_marked_as_synthetic() {
    let mut generator = Generator::new(6);
    let extremes = [i64::MIN, -1, 0, i64::MAX].map(|time| generator.article(time));
    for article in articles(6, 500).chain(extremes) {
        let event = parse(&article);
        assert!(event.to_string().as_bytes() == article.json);
        check_fields("", &event);
        if let Some(html) = event["article_body"]["html"].as_str() {
            let wikitext = event["article_body"]["wikitext"].as_str().unwrap();
            assert_eq!(event["version"]["number_of_characters"], wikitext.chars().count());
            assert!(html.contains("<!-- Synthetic article"));
            assert!(event["abstract"].as_str().unwrap().starts_with("Synthetic article."));
        }
    }
}

#[test]
fn an_edit_is_dated_at_the_given_time() {
    let event = parse(&Generator::new(7).article(1_700_000_000_999));
    assert_eq!(event["date_modified"], "2023-11-14T22:13:20Z");
    assert_eq!(event["event"]["date_created"], "2023-11-14T22:13:20Z");
}
