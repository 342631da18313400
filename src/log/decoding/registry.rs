//! Fetches schemas from a Confluent Schema Registry, and remembers them. Everything here blocks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use serde::Deserialize;
use url::Url;

use super::avro::Codec;
use crate::config::{ConfigError, SchemaRegistry, check_url};
use crate::log::LogError;
use crate::outbound;

const MAX_SCHEMAS: usize = 10_000;
const MAX_REFERENCES: usize = 1000;
const MAX_SCHEMA_BYTES: u64 = 8 << 20;
/// The registry's code for an id that it has never given out.
const SCHEMA_NOT_FOUND: u32 = 40403;
const FAILURE_MEMORY: Duration = Duration::from_millis(500);
const UNKNOWN_MEMORY: Duration = Duration::from_secs(60);

pub enum Format {
    Avro(Box<Codec>),
    Json,
    /// Protobuf, a broken schema, or none at all.
    Unknown,
}

type Outcome = Result<Arc<Format>, LogError>;

pub struct Registry {
    /// Without credentials.
    url: Url,
    authorization: Option<String>,
    agent: ureq::Agent,
    known: Mutex<HashMap<u32, (Outcome, Instant)>>,
}

#[derive(Deserialize)]
struct Answer {
    schema: Option<String>,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
    error_code: Option<u32>,
}

#[derive(Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

impl Registry {
    pub fn new(settings: &SchemaRegistry, timeout: Duration) -> Result<Self, ConfigError> {
        let url = check_url("schema_registry.url", &settings.url)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(ConfigError::new(
                "schema_registry.url",
                "give the credentials as username and password, not in the URL",
            ));
        }
        let authorization = (!settings.username.is_empty())
            .then(|| outbound::basic_authorization(&settings.username, settings.password.reveal()));
        metrics::counter!("weir_schema_registry_failures_total").increment(0);
        Ok(Self {
            url,
            authorization,
            agent: outbound::settings(Some(timeout)).build().into(),
            known: Mutex::default(),
        })
    }

    pub fn format(&self, id: u32) -> Outcome {
        let earlier = self.known.lock().get(&id).cloned();
        let is_fresh = |(outcome, when): &&(Outcome, Instant)| match outcome.as_deref() {
            Ok(Format::Unknown) => when.elapsed() < UNKNOWN_MEMORY,
            Ok(_) => true,
            Err(_) => when.elapsed() < FAILURE_MEMORY,
        };
        if let Some((outcome, _)) = earlier.as_ref().filter(is_fresh) {
            return outcome.clone();
        }
        let outcome = self.fetch(id).map(Arc::new).map_err(|error| {
            metrics::counter!("weir_schema_registry_failures_total").increment(1);
            LogError::Unavailable(format!(
                "cannot get schema {id} from the registry at {}: {error:#}",
                self.url
            ))
        });
        match (outcome.as_deref(), earlier.map(|(earlier, _)| earlier.is_ok())) {
            (Err(error), None | Some(true)) => {
                tracing::warn!(%error, "records wait for their schema; weir keeps trying")
            }
            (Ok(Format::Unknown), None | Some(false)) => tracing::warn!(
                id,
                "the registry has no usable Avro or JSON schema with this id, so its records are no events"
            ),
            (Ok(_), Some(false)) => tracing::info!(id, "the schema has arrived"),
            _ => {}
        }
        let mut known = self.known.lock();
        if known.len() >= MAX_SCHEMAS {
            known.clear();
        }
        known.insert(id, (outcome.clone(), Instant::now()));
        outcome
    }

    fn fetch(&self, id: u32) -> anyhow::Result<Format> {
        let Some(answer) = self.get(&["schemas", "ids", &id.to_string()])? else {
            return Ok(Format::Unknown);
        };
        match answer.kind.as_deref().unwrap_or("AVRO") {
            "AVRO" => {}
            "JSON" => return Ok(Format::Json),
            _ => return Ok(Format::Unknown),
        }
        let (mut pending, mut referenced) =
            (answer.references.unwrap_or_default(), BTreeMap::new());
        while let Some(Reference { subject, version }) = pending.pop() {
            ensure!(referenced.len() < MAX_REFERENCES, "it has over {MAX_REFERENCES} references");
            if let std::collections::btree_map::Entry::Vacant(entry) =
                referenced.entry((subject.clone(), version))
            {
                let found = self.get(&["subjects", &subject, "versions", &version.to_string()]);
                let found = found
                    .and_then(|found| found.context("it is gone"))
                    .with_context(|| format!("version {version} of \"{subject}\""))?;
                pending.extend(found.references.unwrap_or_default());
                entry.insert(found.schema.unwrap_or_default());
            }
        }
        let referenced: Vec<_> = referenced.values().map(String::as_str).collect();
        // Waiting would not mend the schema, and would stop the whole topic.
        let codec = Codec::new(&answer.schema.unwrap_or_default(), &referenced);
        let codec =
            codec.inspect_err(|error| tracing::warn!(id, %error, "cannot parse an Avro schema"));
        Ok(codec.map_or(Format::Unknown, |codec| Format::Avro(codec.into())))
    }

    /// `None` only if the registry itself says that there is no such schema. Any other 404 may be
    /// a proxy's, or a wrong URL's.
    fn get(&self, path: &[&str]) -> anyhow::Result<Option<Answer>> {
        let mut url = self.url.clone();
        url.path_segments_mut().into_iter().for_each(|mut segments| {
            segments.pop_if_empty().extend(path);
        });
        let request =
            self.authorization.iter().fold(self.agent.get(url.as_str()), |request, value| {
                request.header("authorization", value)
            });
        let mut response = request.call()?;
        let body = response.body_mut().with_config().limit(MAX_SCHEMA_BYTES).read_to_vec()?;
        match (response.status().as_u16(), serde_json::from_slice(&body)) {
            (200, Ok(answer @ Answer { schema: Some(_), .. })) => Ok(Some(answer)),
            (404, Ok(Answer { error_code: Some(SCHEMA_NOT_FOUND), .. })) => Ok(None),
            (200, _) => bail!("its answer holds no schema"),
            _ => bail!("it answered {}", response.status()),
        }
    }
}
