//! One namespace of one wiki, by which Wikimedia divides articles into batches and snapshots.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::check_name;
use crate::event::{Event, Path};

/// The identifier becomes a file's name in a tar header, which has room for 100 bytes.
const MAX_NAME_BYTES: usize = 50;

static WIKI: LazyLock<Path> = LazyLock::new(|| Path::exact(&["is_part_of", "identifier"]));
static NAMESPACE: LazyLock<Path> = LazyLock::new(|| Path::exact(&["namespace", "identifier"]));
static LANGUAGE: LazyLock<Path> = LazyLock::new(|| Path::exact(&["in_language", "identifier"]));

#[derive(Clone, Serialize, Deserialize)]
pub struct Collection {
    wiki: String,
    namespace: i64,
    /// Empty if no event has said.
    language: String,
}

impl Collection {
    /// `None` if the event names no wiki, or one that cannot be part of a file's name.
    pub fn of(event: &Event) -> Option<Self> {
        let text = |path| String::from_utf8(event.scalar_text(path)?.into_owned()).ok();
        let wiki = text(&WIKI).filter(|wiki| wiki.len() <= MAX_NAME_BYTES)?;
        check_name(&wiki).ok()?;
        // Producers that leave out zeros leave out the namespace of articles.
        let namespace = text(&NAMESPACE).map_or(Some(0), |number| number.parse().ok())?;
        let language = text(&LANGUAGE).filter(|language| language.len() <= MAX_NAME_BYTES);
        Some(Self { wiki, namespace, language: language.unwrap_or_default() })
    }

    pub fn identifier(&self) -> String {
        format!("{}_namespace_{}", self.wiki, self.namespace)
    }

    /// Of a wiki's languages the first in the alphabet counts, so that all replicas agree.
    pub fn merge(&mut self, other: Self) {
        if self.language.is_empty()
            || (!other.language.is_empty() && other.language < self.language)
        {
            self.language = other.language;
        }
    }

    /// The members of a file's metadata that say whose articles it has.
    pub fn describe(&self) -> [(&'static str, Value); 3] {
        [
            ("is_part_of", json!({"identifier": self.wiki})),
            ("in_language", json!({"identifier": self.language})),
            ("namespace", json!({"identifier": self.namespace})),
        ]
    }
}
