//! The events that are published, and the mark by which the client checks and times them.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;
use weir::event::Event;
use weir::synthetic::Generator;

/// Followed by the event's number and the microsecond of its publishing, in eight hex digits each.
pub const MARK: &[u8] = b"\"~bench\":\"";
pub const MARK_LENGTH: usize = MARK.len() + 16;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Wraps around, which differences get over.
pub fn micros() -> u32 {
    EPOCH.elapsed().as_micros() as u32
}

pub fn articles(file: Option<&Path>) -> Result<Vec<Vec<u8>>> {
    let Some(file) = file else {
        let mut generator = Generator::new(1);
        return Ok((0..2000)
            .map(|n| generator.article(1_767_225_600_000 + 1000 * n).json)
            .collect());
    };
    let text = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let lines =
        text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let checked = lines.map(|line| Event::scan(line, None, 128).map(|_| line.to_vec()));
    let articles = checked
        .collect::<Result<Vec<_>, _>>()
        .with_context(|| format!("{} is not NDJSON", file.display()))?;
    anyhow::ensure!(!articles.is_empty(), "{} is empty", file.display());
    Ok(articles)
}

/// Events of about 1 KB with a few dozen members, each for one of `audiences` in turn.
pub fn small(audiences: usize) -> Vec<Vec<u8>> {
    let event = |n: usize| {
        json!({
            "name": format!("Page {n}"), "identifier": 100_000 + n, "audience": format!("client-{}", n % audiences),
            "abstract": "A \"small\" event, with text in more than one script: белка, 栗鼠.\n".repeat(5),
            "date_modified": "2026-01-02T03:04:05Z", "url": format!("https://en.wiki.example.org/wiki/Page_{n}"),
            "version": {"identifier": 9_000_000 + n, "comment": "a minor edit", "tags": ["mobile edit", "visualeditor"],
                "editor": {"identifier": n, "name": format!("SyntheticEditor{n}"), "groups": ["*", "user"]}},
            "namespace": {"identifier": 0}, "in_language": {"identifier": "en"}, "is_part_of": {"identifier": "enwiki"},
            "event": {"type": "update", "date_created": "2026-01-02T03:04:05Z"},
        })
    };
    (0..1000).map(|n| event(n).to_string().into_bytes()).collect()
}

/// The mark is the last member, so an event counts once all of it has arrived.
pub fn marked(event: &[u8], number: u32) -> Vec<u8> {
    let stamp = format!("{number:08x}{:08x}\"}}", micros());
    [&event[..event.len() - 1], b",", MARK, stamp.as_bytes()].concat()
}

/// The number and the time in what follows [`MARK`].
pub fn read_mark(digits: &[u8]) -> (u32, u32) {
    let both = digits
        .iter()
        .fold(0u64, |number, digit| number << 4 | u64::from((digit & 15) + 9 * (digit >> 6)));
    ((both >> 32) as u32, both as u32)
}
