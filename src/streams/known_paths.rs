//! Which paths a request to `articles` may name: the schema's, the configured ones, and those
//! found in the stream. A filter must not compare one that holds an object.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::articles::{self, StreamProfile};
use crate::config::Config;
use crate::event::schema::{Occurrence, Schema};
use crate::event::{Filter, Path};
use crate::sidecar::Sidecar;
use crate::spelling::hint;
use crate::topic::Topic;

/// How long a request waits for discovery to reach the log's end.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum PathProblem {
    #[error("\"{path}\" is not in the article schema, in extra_fields or in the stream{hint}")]
    Unknown { path: String, hint: String },
    #[error(
        "filters: \"{path}\" holds an object, which no value can be compared with; filter on one of its members, such as \"{member}\", or use the op exists"
    )]
    ComparesObject { path: String, member: String },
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
        let extra = config.streams.of(stream).extra_fields.into_iter();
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
        fields: &[Path],
        filter: &Filter,
    ) -> Result<(), PathProblem> {
        let mut undeclared = dotted(fields.iter().chain(filter.paths()));
        undeclared.retain(|path| !self.is_declared(path));
        let compared = dotted(filter.compared_paths());
        let check = |found: &Schema| -> Result<(), PathProblem> {
            undeclared.iter().try_for_each(|path| self.check_is_found(path, found))?;
            compared.iter().try_for_each(|path| self.check_is_comparable(path, found))
        };

        // Most requests pass by what is known already, and need not wait for the log.
        let known = topic.status().live.and_then(|live| sidecar.progress(&live.snapshot));
        let first_outcome = match known {
            Some(progress) => check(progress.schema()),
            None => check(&Schema::default()),
        };
        if first_outcome.is_ok() {
            return Ok(());
        }
        // If the log is away, opening the subscription will say so.
        let Ok(topic) = topic.refresh().await else { return Ok(()) };
        let job = sidecar.schema_job();
        match sidecar.wait_for_job(&job, &topic, DISCOVERY_TIMEOUT).await {
            Some(progress) if progress.has_reached(&job, &topic) && topic.all_offsets().is_ok() => {
                check(progress.schema())
            }
            _ => Ok(()),
        }
    }

    fn is_declared(&self, path: &str) -> bool {
        // A name from Wikimedia's Avro would match nothing, even under an open object.
        let is_public = !self.may_be_avro || articles::public_path(path).as_deref() == Some(path);
        path.is_empty()
            || self.declared.contains(path)
            || (is_public && self.open.iter().any(|prefix| path.starts_with(prefix)))
    }

    fn check_is_found(&self, path: &str, found: &Schema) -> Result<(), PathProblem> {
        if found.find(path) != Occurrence::Never {
            return Ok(());
        }
        let meant = articles::public_path(path).unwrap_or_else(|| path.to_owned());
        let found = found.paths();
        let hint = hint(&meant, self.declared.iter().chain(&found).map(String::as_str));
        Err(PathProblem::Unknown { path: path.to_owned(), hint })
    }

    /// What the stream has at the path overrules the article schema.
    fn check_is_comparable(&self, path: &str, found: &Schema) -> Result<(), PathProblem> {
        let is_object = match found.find(path) {
            Occurrence::Occurs => found.holds_only_objects(path),
            Occurrence::Never => self.schema.holds_only_objects(path),
            Occurrence::Unlisted => false,
        };
        if !is_object {
            return Ok(());
        }
        let member = scalar_member(self.schema, path).or_else(|| scalar_member(found, path));
        let member = member.unwrap_or_else(|| format!("{path}.NAME"));
        Err(PathProblem::ComparesObject { path: path.to_owned(), member })
    }
}

/// Leaves out the record's key and headers, which no schema describes.
fn dotted<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<String> {
    paths.filter(|path| !path.is_in_envelope()).map(Path::dotted).collect()
}

/// The first path under `object` that a filter can compare.
fn scalar_member(schema: &Schema, object: &str) -> Option<String> {
    let prefix = format!("{object}.");
    let mut paths = schema.paths().into_iter();
    paths.find(|path| path.starts_with(&prefix) && !schema.holds_only_objects(path))
}
