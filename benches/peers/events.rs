//! The events that are published, and the mark by which the client checks and times them.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Context, Result};
use memchr::memmem::Finder;
use serde_json::json;
use weir::event::Event;
use weir::synthetic::Generator;

/// The timestamp of the first record in a topic that is loaded beforehand.
pub const FIRST_STAMP_MS: i64 = 1_700_000_000_000;
/// Followed by the event's number and the microsecond of its publishing, in eight hex digits each.
const MARK: &[u8] = b"\"~bench\":\"";
const MARK_LENGTH: usize = MARK.len() + 16;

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
fn read_mark(digits: &[u8]) -> (u32, u32) {
    let both = digits
        .iter()
        .fold(0u64, |number, digit| number << 4 | u64::from((digit & 15) + 9 * (digit >> 6)));
    ((both >> 32) as u32, both as u32)
}

/// A word that no article has.
pub fn word(number: usize) -> String {
    let mut random = fastrand::Rng::with_seed(number as u64);
    (0..8).map(|_| random.lowercase()).collect()
}

/// Articles whose text each has one of the first `words`, in turn.
pub fn with_words(articles: &[Vec<u8>], words: usize) -> Vec<Vec<u8>> {
    const HTML: &[u8] = br#""html":""#;
    let texts = articles.iter().filter_map(|article| {
        Some(article.split_at(memchr::memmem::find(article, HTML)? + HTML.len()))
    });
    let numbered = texts.cycle().take(2000).enumerate();
    numbered
        .map(|(n, (start, rest))| [start, word(n % words).as_bytes(), b" ", rest].concat())
        .collect()
}

/// The same for any order of a client's events.
pub fn add_to_checksum(checksum: &mut u64, number: u32) {
    *checksum = checksum.wrapping_add(fastrand::Rng::with_seed(number.into()).u64(..));
}

/// Finds the marks in a body, also those that span two pieces of it.
pub struct Marks {
    finder: Finder<'static>,
    /// The body's last bytes, too few to hold a whole mark.
    tail: Vec<u8>,
}

impl Marks {
    pub fn new() -> Self {
        Self { finder: Finder::new(MARK), tail: Vec::new() }
    }

    pub fn find(&mut self, bytes: &[u8], mut found: impl FnMut((u32, u32))) {
        let overlap = bytes.len().min(MARK_LENGTH - 1);
        self.tail.extend_from_slice(&bytes[..overlap]);
        for text in [&self.tail, bytes] {
            let marks = self
                .finder
                .find_iter(text)
                .filter_map(|at| text.get(at + MARK.len()..at + MARK_LENGTH));
            marks.for_each(|digits| found(read_mark(digits)));
        }
        self.tail.extend_from_slice(&bytes[overlap.max(bytes.len() - overlap)..]);
        self.tail.drain(..self.tail.len().saturating_sub(MARK_LENGTH - 1));
    }
}
