//! Wikis and their pages: all that stays the same from one edit to the next.

use std::collections::HashMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::body::BlockPool;
use super::fields::old_date;
use super::language::{Language, Vocabulary, pick};

pub const MAX_PAGES_PER_WIKI: u64 = 5000;

/// Body sizes: (quantile in ten-thousandths, bytes), linear in between.
const SIZES: [(u64, u64); 9] = [
    (0, 1000),
    (2500, 5000),
    (5000, 12_500),
    (7500, 30_000),
    (9000, 65_000),
    (9700, 150_000),
    (9960, 400_000),
    (9993, 800_000),
    (10_000, 1_950_000),
];

pub struct Wiki {
    pub language: &'static Language,
    pub words: Vocabulary,
    pub pool: BlockPool,
    number: u64,
    pages: u64,
    seed: u64,
}

#[derive(Clone)]
pub struct Page {
    /// Unique across wikis.
    pub identifier: u64,
    pub name: String,
    pub seed: u64,
    pub body_size: usize,
}

impl Wiki {
    pub fn new(language: &'static Language, number: u64, pages: u64, rng: &mut Rng) -> Self {
        let words = Vocabulary::new(language, rng);
        let pool = BlockPool::new(&words, rng);
        Self {
            language,
            words,
            pool,
            number,
            pages: pages.min(MAX_PAGES_PER_WIKI),
            seed: rng.u64(..),
        }
    }

    pub fn identifier(&self) -> String {
        format!("{}wiki", self.language.code)
    }

    /// Draws a page. The most popular tenth of them gets almost half of the edits. `moves` has how
    /// often pages have been renamed.
    pub fn page(&self, rng: &mut Rng, moves: &HashMap<u64, u64>) -> Page {
        let rank = rng.u64(..1 << 16).pow(3) * self.pages / (1 << 48);
        let identifier = 10_000 + self.number * MAX_PAGES_PER_WIKI + rank;
        let seed = Rng::with_seed(self.seed ^ identifier).u64(..);
        // Golden-ratio steps spread the popular pages evenly over the sizes, so that
        // no seed makes a huge page the busiest one.
        let quantile = (1000 + self.number * 4142 + rank * 6181) % 10_000;
        let mut page =
            Page { identifier, name: String::new(), seed, body_size: size_at(quantile) as usize };
        page.name = self.name(&page, moves.get(&identifier).copied().unwrap_or(0));
        page
    }

    /// The page's name after so many renames.
    pub fn name(&self, page: &Page, moves: u64) -> String {
        self.words.title(&mut Rng::with_seed(!page.seed ^ moves), 3)
    }

    /// The fields that do not change between edits, in no particular order.
    pub fn describe(&self, page: &Page, time_ms: i64) -> Value {
        let language = self.language;
        let words = &self.words;
        let rng = &mut Rng::with_seed(page.seed.rotate_left(32));
        let code = language.code;
        let name = language.name;
        json!({
            "name": page.name,
            "identifier": page.identifier,
            "abstract": format!("Synthetic article. {}{}", words.sentence(rng), words.sentence(rng)).trim_end(),
            "date_created": old_date(rng, time_ms),
            "protection": (rng.u32(..20) == 0).then(|| json!([{
                "type": pick(rng, &["edit", "move"]),
                "level": pick(rng, &["autoconfirmed", "sysop"]),
                "expiry": "infinity",
            }])),
            "url": language.url(&page.name),
            "watchers_count": rng.bool().then(|| rng.u32(30..900)),
            "namespace": {"identifier": 0, "name": "Article"},
            "in_language": {"identifier": code, "name": name, "direction": language.direction()},
            "main_entity": entity(rng, &[]),
            "additional_entities": (0..rng.u32(..3)).map(|_| entity(rng, &["S", "T"])).collect::<Value>(),
            "categories": self.shared_links(rng, "Category:", 5),
            "templates": self.shared_links(rng, "Template:", 6),
            "redirects": (0..rng.u32(..3)).map(|_| self.link(rng, "")).collect::<Value>(),
            "is_part_of": {
                "identifier": self.identifier(),
                "name": format!("Synthetic {name} wiki"),
                "code": "wiki",
                "url": language.site(),
            },
            "license": [{
                "name": "CC0 1.0 Universal",
                "identifier": "CC0-1.0",
                "url": "https://licenses.example.org/cc0-1.0",
            }],
            "image": rng.bool().then(|| json!({
                "content_url": format!("https://media.example.org/{}.jpg", page.identifier),
                "width": rng.u32(200..4000),
                "height": rng.u32(200..3000),
                "alternative_text": rng.bool().then(|| words.title(rng, 4)),
                "caption": rng.bool().then(|| words.title(rng, 6)),
            })),
        })
    }

    /// Up to `max` consecutive links out of a few hundred, so that pages have some in common.
    fn shared_links(&self, rng: &mut Rng, prefix: &str, max: u64) -> Value {
        let first = prefix.bytes().map(u64::from).sum::<u64>() * 300 + rng.u64(..300);
        (first..first + rng.u64(..=max))
            .map(|n| self.link(&mut Rng::with_seed(self.seed ^ n), prefix))
            .collect()
    }

    fn link(&self, rng: &mut Rng, prefix: &str) -> Value {
        let name = prefix.to_owned() + &self.words.title(rng, 2);
        json!({"name": name, "url": self.language.url(&name)})
    }
}

fn entity(rng: &mut Rng, aspects: &[&str]) -> Value {
    let identifier = format!("Q{}", rng.u32(1..100_000_000));
    let url = format!("https://data.example.org/entity/{identifier}");
    json!({"identifier": identifier, "url": url, "aspects": aspects})
}

fn size_at(quantile: u64) -> u64 {
    let mut spans = SIZES.iter().zip(&SIZES[1..]);
    spans.find(|(_, (end, _))| quantile < *end).map_or(0, |((start, low), (end, high))| {
        low + (high - low) * (quantile - start) / (end - start)
    })
}
