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
use page::{MAX_PAGES_PER_WIKI, Page, Wiki};

pub struct Article {
    /// As Wikimedia's producer writes it, like `/enwiki/Red_squirrel`.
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
    /// How often each page has been renamed.
    moves: HashMap<u64, u64>,
    /// The wiki and the old name of a page that has just been renamed.
    moved_from: Option<(usize, Page)>,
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

/// Of the edits to pages that exist.
const RENAME_ONE_IN: u32 = 30;

/// Buffer space for the fields other than the body.
const METADATA_BYTES: usize = 6 * 1024;

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self::with_pages(seed, MAX_PAGES_PER_WIKI)
    }

    pub fn with_pages(seed: u64, pages_per_wiki: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let wikis = LANGUAGES
            .iter()
            .zip(0..)
            .map(|(language, number)| Wiki::new(language, number, pages_per_wiki, &mut rng))
            .collect();
        Self {
            rng,
            wikis,
            latest: HashMap::new(),
            moves: HashMap::new(),
            moved_from: None,
            last_revision: 100_000_000,
        }
    }

    /// The next event, as of a change made at `time_ms` (epoch milliseconds).
    pub fn article(&mut self, time_ms: i64) -> Article {
        if let Some((wiki, page)) = self.moved_from.take() {
            return self.event("delete", wiki, &page, time_ms);
        }
        let wiki = language::draw(&mut self.rng);
        let mut page = self.wikis[wiki].page(&mut self.rng, &self.moves);
        let kind = match self.rng.u32(..100) {
            0..95 => "update",
            95..98 => "delete",
            _ => "visibility-change",
        };
        let exists = self.latest.contains_key(&page.identifier);
        if kind == "update" && exists && self.rng.u32(..RENAME_ONE_IN) == 0 {
            // A rename is an update under the new name, and then a delete under the old.
            let moves = self.moves.entry(page.identifier).or_default();
            *moves += 1;
            self.moved_from = Some((wiki, page.clone()));
            page.name = self.wikis[wiki].name(&page, *moves);
        }
        let article = self.event(kind, wiki, &page, time_ms);
        if kind == "delete" {
            self.latest.remove(&page.identifier);
        }
        article
    }

    fn event(&mut self, kind: &str, wiki: usize, page: &Page, time_ms: i64) -> Article {
        let key = format!("/{}/{}", self.wikis[wiki].identifier(), page.name.replace(' ', "_"));
        let mut object = self.wikis[wiki].describe(page, time_ms);
        object["date_modified"] = fields::date(time_ms).into();
        object["event"] = fields::event(&mut self.rng, kind, time_ms);
        let json = match kind {
            "update" => self.update(wiki, page, object, time_ms),
            _ => self.bodyless_event(kind, page, object),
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
        if kind == "visibility-change" {
            object["visibility"] = fields::visibility(&mut self.rng);
        }
        let latest = self.latest.get(&page.identifier);
        // A page not edited yet has a revision from before the generator's first.
        let revision = latest.map_or(page.identifier, |latest| latest.identifier);
        object["version"] = json!({"identifier": revision});
        fields::write(object, None, 0)
    }
}
