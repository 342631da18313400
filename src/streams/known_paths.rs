//! Which paths a request to `articles` may name: the schema's, the configured ones, and those
//! found in the stream.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::articles::{self, StreamProfile};
use crate::config::Config;
use crate::event::Path;
use crate::event::schema::{Occurrence, Schema};
use crate::sidecar::{Job, Progress, Sidecar};
use crate::spelling::nearest;
use crate::topic::Topic;

/// How long a request waits for discovery to reach the log's end.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error(
    "\"{path}\" is not in the article schema, in extra_fields or in the stream; the nearest is \"{nearest}\""
)]
pub struct UnknownPath {
    path: String,
    nearest: String,
}

pub struct KnownPaths {
    pub schema: &'static Schema,
    declared: BTreeSet<String>,
    /// Prefixes, each ending with a dot, under which any path is known.
    open: Vec<String>,
    may_be_avro: bool,
}

impl KnownPaths {
    /// `None` for a stream without a profile, whose requests may name any path.
    pub fn of(config: &Config, stream: &str) -> Option<Self> {
        let profile = StreamProfile::of_stream(stream)?;
        let schema: &Schema = profile.schema;
        let extra = config.streams.get(stream).into_iter().flat_map(|stream| &stream.extra_fields);
        // Config cannot be expected to list all the members of an extra object.
        let extra = extra.map(|path| format!("{}.*", path.trim_end_matches(".*")));
        let open_objects = profile.open_objects.iter().map(|object| format!("{object}.*"));
        let (mut declared, mut open) = (BTreeSet::new(), Vec::new());
        for leaf in schema.paths().into_iter().chain(open_objects).chain(extra) {
            declared.extend(leaf.match_indices('.').map(|(dot, _)| leaf[..dot].to_owned()));
            match leaf.strip_suffix('*') {
                Some(prefix) => open.push(prefix.to_owned()),
                None => drop(declared.insert(leaf)),
            }
        }
        Some(Self { schema, declared, open, may_be_avro: config.uses_schema_registry() })
    }

    pub async fn check(
        &self,
        topic: &Topic,
        sidecar: &Sidecar,
        paths: impl Iterator<Item = &Path>,
    ) -> Result<(), UnknownPath> {
        let is_declared = |path: &String| {
            // A name from Wikimedia's Avro would match nothing, even under an open object.
            let is_public = !self.may_be_avro || articles::public_path(path).as_ref() == Some(path);
            path.is_empty()
                || self.declared.contains(path)
                || (is_public && self.open.iter().any(|prefix| path.starts_with(prefix)))
        };
        let undeclared: Vec<String> = paths
            .filter(|path| !path.is_in_envelope())
            .map(Path::dotted)
            .filter(|path| !is_declared(path))
            .collect();
        if undeclared.is_empty() {
            return Ok(());
        }
        // If the log is away, opening the subscription will say so.
        let Ok(topic) = topic.refresh().await else { return Ok(()) };
        let unknown = |progress: &Progress| {
            undeclared
                .iter()
                .find(|path| progress.schema().find(path) == Occurrence::Never)
                .cloned()
        };
        if sidecar.progress(&topic).is_some_and(|progress| unknown(&progress).is_none()) {
            return Ok(());
        }
        let progress = sidecar.wait_for_job(&Job::Schema, &topic, DISCOVERY_TIMEOUT).await;
        let complete = progress.filter(|progress| {
            progress.has_reached(&Job::Schema, &topic) && topic.all_offsets().is_ok()
        });
        let Some((path, progress)) =
            complete.and_then(|progress| Some((unknown(&progress)?, progress)))
        else {
            return Ok(());
        };
        let found = progress.schema().paths();
        let meant = articles::public_path(&path).unwrap_or_else(|| path.clone());
        let nearest =
            nearest(&meant, self.declared.iter().chain(&found).map(String::as_str)).to_owned();
        Err(UnknownPath { path, nearest })
    }
}
