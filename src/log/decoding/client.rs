//! Fetches schemas from a registry that has Confluent's API. Everything here blocks.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use url::Url;

use super::framing::SchemaId;
use crate::config::{ConfigError, SchemaRegistry, check_url};
use crate::outbound;

const MAX_REFERENCES: usize = 1000;
const MAX_REFERENCE_DEPTH: usize = 100;
const MAX_SCHEMA_BYTES: u64 = 8 << 20;
/// The registry's code for an id that it has never given out.
const SCHEMA_NOT_FOUND: u32 = 40403;

pub struct RegistryClient {
    /// Without credentials.
    pub url: Url,
    authorization: Option<String>,
    agent: ureq::Agent,
}

pub struct RegisteredSchema {
    /// `AVRO`, `JSON` or `PROTOBUF`.
    pub kind: String,
    pub text: String,
    /// Each with the name by which it is referred to, and after those that it refers to itself.
    pub references: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct Answer {
    schema: String,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    subject: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Default, Deserialize)]
struct ErrorBody {
    error_code: Option<u32>,
}

enum Reply {
    Found(Answer),
    /// With the registry's error code. Without one, the 404 may be a proxy's, or a wrong URL's.
    NotFound(Option<u32>),
    Forbidden,
}

impl RegistryClient {
    pub fn new(settings: &SchemaRegistry, timeout: Duration) -> Result<Self, ConfigError> {
        let url = check_url("schema_registry.url", &settings.url)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(ConfigError::new(
                "schema_registry.url",
                "give the credentials as username and password, not in the URL",
            ));
        }
        let authorization = match (&*settings.username, settings.token.reveal().trim()) {
            ("", "") => None,
            ("", token) => Some(format!("Bearer {token}")),
            (name, "") => Some(outbound::basic_authorization(name, settings.password.reveal())),
            _ => {
                return Err(ConfigError::new(
                    "schema_registry.token",
                    "give a token, or a username and password, not both",
                ));
            }
        };
        Ok(Self { url, authorization, agent: outbound::agent(Some(timeout)) })
    }

    /// `None` only if the registry itself says that there is no such schema.
    pub fn fetch(&self, topic: &str, id: SchemaId) -> anyhow::Result<Option<RegisteredSchema>> {
        let answer = match (self.get_by_id(topic, id)?, id) {
            (Reply::Found(answer), _) => answer,
            (Reply::NotFound(Some(SCHEMA_NOT_FOUND)), _) => return Ok(None),
            (Reply::NotFound(_), SchemaId::Guid(_)) if self.is_a_registry()? => return Ok(None),
            (Reply::Forbidden, _) => bail!("it answered 403 Forbidden"),
            (Reply::NotFound(_), _) => bail!("it answered 404 Not Found"),
        };
        let kind = answer.kind.clone().unwrap_or_else(|| "AVRO".to_owned());
        let mut references = Vec::new();
        // JSON values are not validated, so their references are not needed.
        if kind != "JSON" {
            let context = answer.subject.as_deref().map_or("", context_of);
            self.add_references(&answer, context, 0, &mut HashSet::new(), &mut references)?;
        }
        Ok(Some(RegisteredSchema { kind, text: answer.schema, references }))
    }

    pub fn check(&self) -> anyhow::Result<()> {
        match self.get_unused_id()? {
            Reply::Found(_) | Reply::NotFound(Some(SCHEMA_NOT_FOUND)) => Ok(()),
            Reply::Forbidden => bail!("it answered 403 Forbidden"),
            Reply::NotFound(_) => bail!("it answered 404 Not Found, and not as a registry would"),
        }
    }

    /// A registry without the route for GUIDs answers 404 in any form, and so does a wrong URL.
    fn is_a_registry(&self) -> anyhow::Result<bool> {
        let reply = self.get_unused_id()?;
        Ok(matches!(reply, Reply::Found(_) | Reply::NotFound(Some(SCHEMA_NOT_FOUND))))
    }

    fn get_unused_id(&self) -> anyhow::Result<Reply> {
        self.get(&["schemas", "ids", &i32::MAX.to_string()], None)
    }

    fn get_by_id(&self, topic: &str, id: SchemaId) -> anyhow::Result<Reply> {
        if let SchemaId::Guid(_) = id {
            return self.get(&["schemas", "guids", &id.to_string()], None);
        }
        // Each context counts its ids from 1. The subject tells the registry which one is meant.
        let path = ["schemas", "ids", &id.to_string()];
        match self.get(&path, Some(("subject", &format!("{topic}-value"))))? {
            // With another naming strategy, the topic has no subject of that name.
            Reply::NotFound(_) | Reply::Forbidden => self.get(&path, None),
            found => Ok(found),
        }
    }

    /// Of references with one name the first counts, as in Confluent's Java client.
    fn add_references(
        &self,
        parent: &Answer,
        context: &str,
        depth: usize,
        seen: &mut HashSet<String>,
        found: &mut Vec<(String, String)>,
    ) -> anyhow::Result<()> {
        ensure!(depth <= MAX_REFERENCE_DEPTH, "its references are over {MAX_REFERENCE_DEPTH} deep");
        for Reference { name, subject, version } in parent.references.iter().flatten() {
            if !seen.insert(name.clone()) {
                continue;
            }
            ensure!(seen.len() <= MAX_REFERENCES, "it has over {MAX_REFERENCES} references");
            let subject = match context_of(subject) {
                "" => format!("{context}{subject}"),
                _ => subject.clone(),
            };
            let answer = self
                .get_version(&subject, *version)
                .with_context(|| format!("version {version} of \"{subject}\""))?;
            self.add_references(&answer, context_of(&subject), depth + 1, seen, found)?;
            found.push((name.clone(), answer.schema));
        }
        Ok(())
    }

    fn get_version(&self, subject: &str, version: i64) -> anyhow::Result<Answer> {
        // Records that were written with a soft-deleted schema are still in the topic.
        let path = ["subjects", subject, "versions", &version.to_string()];
        match self.get(&path, Some(("deleted", "true")))? {
            Reply::Found(answer) => Ok(answer),
            Reply::NotFound(_) => bail!("it is gone"),
            Reply::Forbidden => bail!("it answered 403 Forbidden"),
        }
    }

    fn get(&self, path: &[&str], query: Option<(&str, &str)>) -> anyhow::Result<Reply> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if let Some((name, value)) = query {
            url.query_pairs_mut().append_pair(name, value);
        }
        let mut request = self.agent.get(url.as_str());
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        let mut response = request.call()?;
        let body = response.body_mut().with_config().limit(MAX_SCHEMA_BYTES).read_to_vec()?;
        match response.status().as_u16() {
            200 => {
                let answer = serde_json::from_slice(&body).ok();
                answer.map(Reply::Found).context("its answer holds no schema")
            }
            403 => Ok(Reply::Forbidden),
            404 => {
                let error: ErrorBody = serde_json::from_slice(&body).unwrap_or_default();
                Ok(Reply::NotFound(error.error_code))
            }
            _ => bail!("it answered {}", response.status()),
        }
    }
}

/// The `:.orders:` of `:.orders:payments-value`. Empty for a subject that names no context.
fn context_of(subject: &str) -> &str {
    let end = subject.strip_prefix(":.").and_then(|rest| rest.find(':'));
    end.map_or("", |end| &subject[..end + 3])
}
