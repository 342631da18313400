//! A seeded generator of Wikipedia-like articles. Every word and name in them is made up.

mod body;
mod customers;
mod fields;
mod language;
mod page;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use fastrand::Rng;
use serde_json::{Value, json};

pub use customers::customers;
use language::LANGUAGES;
use page::{Page, Wiki};

pub struct Article {
    /// The wiki and the page's identifier, like `enwiki/12345`.
    pub key: String,
    /// One compact line, without a newline.
    pub json: Vec<u8>,
}

/// The same seed and times give the same bytes.
pub struct Generator {
    rng: Rng,
    wikis: Vec<Wiki>,
    /// Each page's latest revision, by page identifier. Bounded, as the set of pages is fixed.
    latest: HashMap<u64, Revision>,
    last_revision: u64,
}

#[derive(Clone, Copy)]
struct Revision {
    identifier: u64,
    characters: usize,
    time_ms: i64,
}

/// The page fields that an event without a body keeps.
const BODYLESS_FIELDS: [&str; 9] = [
    "name",
    "identifier",
    "date_modified",
    "event",
    "url",
    "namespace",
    "in_language",
    "categories",
    "is_part_of",
];

/// Buffer space for the fields other than the body.
const METADATA_BYTES: usize = 6 * 1024;

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let wikis = LANGUAGES
            .iter()
            .zip(0..)
            .map(|(language, number)| Wiki::new(language, number, &mut rng))
            .collect();
        Self { rng, wikis, latest: HashMap::new(), last_revision: 100_000_000 }
    }

    /// The next article, as an edit made at `time_ms` (epoch milliseconds).
    pub fn article(&mut self, time_ms: i64) -> Article {
        let index = language::draw(&mut self.rng);
        let wiki = &self.wikis[index];
        let page = wiki.page(&mut self.rng);
        let key = format!("{}/{}", wiki.identifier(), page.identifier);
        let mut object = wiki.describe(&page, time_ms);
        object["date_modified"] = fields::date(time_ms).into();
        let kind = match self.rng.u32(..100) {
            0..94 => "update",
            94..98 => "delete",
            _ => "visibility-change",
        };
        object["event"] = fields::event(&mut self.rng, kind, time_ms);
        let json = match kind {
            "update" => self.update(index, &page, object, time_ms),
            _ => self.bodyless_event(kind, &page, object),
        };
        Article { key, json }
    }

    fn update(&mut self, wiki: usize, page: &Page, mut object: Value, time_ms: i64) -> Vec<u8> {
        let wiki = &self.wikis[wiki];
        let rng = &mut self.rng;
        // An edit changes how the body ends and leaves the rest.
        let size = page.body_size - 750 + rng.u32(..1500) as usize;
        let body = wiki.pool.body(wiki.language, &page.name, page.seed, size);
        let length = body.wikitext_length();
        self.last_revision += rng.u64(1..20);
        let revision =
            Revision { identifier: self.last_revision, characters: length.characters, time_ms };
        object["version"] = fields::version(rng, &wiki.words, revision.identifier, length, time_ms);
        if let Some(previous) = self.latest.insert(page.identifier, revision) {
            object["date_previously_modified"] = fields::date(previous.time_ms.min(time_ms)).into();
            object["previous_version"] = json!({
                "identifier": previous.identifier,
                "number_of_characters": previous.characters,
            });
        }
        fields::write(object, Some(&body), size + METADATA_BYTES)
    }

    /// A delete or a visibility change, which names the page's latest revision.
    fn bodyless_event(&mut self, kind: &str, page: &Page, mut object: Value) -> Vec<u8> {
        if let Some(object) = object.as_object_mut() {
            object.retain(|name, _| BODYLESS_FIELDS.contains(&name.as_str()));
        }
        let latest = if kind == "delete" {
            self.latest.remove(&page.identifier)
        } else {
            object["visibility"] = fields::visibility(&mut self.rng);
            self.latest.get(&page.identifier).copied()
        };
        // A page not edited yet has a revision from before the generator's first.
        let revision = latest.map_or(page.identifier, |latest| latest.identifier);
        object["version"] = json!({"identifier": revision});
        fields::write(object, None, 0)
    }
}
