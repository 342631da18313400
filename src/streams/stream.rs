//! One served stream.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::known_paths::{KnownPaths, PathProblem};
use super::plan::Definition;
use crate::config::Config;
use crate::event::schema::{PinnedType, Schema};
use crate::event::{Filter, Path};
use crate::feed::Feed;
use crate::log::Log;
use crate::sidecar::Sidecar;
use crate::topic::{Topic, TopicReader};

pub struct Stream {
    pub name: String,
    /// Streams that serve the same topic share it.
    pub topic: Arc<Topic>,
    pub reader: TopicReader,
    pub feed: Arc<Feed>,
    pub sidecar: Arc<Sidecar>,
    pub pinned_types: Vec<PinnedType>,
    /// Whether its operator hides records from it.
    pub has_configured_filter: bool,
    pub(super) definition: Definition,
    pub(super) config: Arc<Config>,
    pub(super) log: Arc<dyn Log>,
    /// Only `articles` has a schema to check paths against.
    pub(super) known_paths: Option<KnownPaths>,
    pub(super) round_robin: AtomicU32,
}

impl Stream {
    /// If not, it shares the sidecar of another stream with the same topic and standing filter.
    pub(super) fn owns_sidecar(&self) -> bool {
        self.sidecar.stream == self.name
    }

    /// Leaves the topic running.
    pub(super) fn shut_down(&self) {
        self.feed.shut_down();
        if self.owns_sidecar() {
            self.sidecar.shut_down();
        }
        if let Some(archive) = &self.reader.archive {
            archive.shut_down();
        }
    }

    /// Until `articles` has an event, its columns are those of the article schema.
    pub fn expected_schema<'a>(&self, found: &'a Schema) -> &'a Schema {
        match &self.known_paths {
            Some(known) if *found == Schema::default() => known.schema,
            _ => found,
        }
    }

    /// Catches a mistyped path or a compared object, which would silently select nothing.
    pub async fn check_paths(&self, fields: &[Path], filter: &Filter) -> Result<(), PathProblem> {
        match &self.known_paths {
            Some(known) => known.check(&self.topic, &self.sidecar, fields, filter).await,
            None => Ok(()),
        }
    }
}
