//! Wikimedia's batches and snapshots: files of articles, built on demand from the current state.
//!
//! Their clients download a file in ranges, from whichever replica answers, and check nothing. So
//! the first replica to need a cut or a file pins the cut, or the file's MD5, for all. A replica
//! serves a file only if its own has that MD5.

mod build;
mod cache;
mod edition;
mod error;
mod file;
mod flights;
mod gzip;
mod plan;

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use self::cache::FileCache;
pub use self::edition::{Edition, Period};
pub use self::error::ExportError;
pub use self::file::{Digest, FileName};
use self::flights::Flights;
use self::plan::{CollectionPlan, Plan};
use crate::config::Config;
use crate::event::time;
use crate::log::{self, LogError};

const CONCURRENT_BUILDS: usize = 2;
const CACHED_PLANS: usize = 64;
const CACHED_REFUSALS: usize = 1024;
const REFUSAL_MEMORY: Duration = Duration::from_secs(3600);
/// A build starts again if records expire under it.
const BUILD_ATTEMPTS: usize = 5;

pub struct Exports {
    cache: FileCache,
    plans: Cache<String, Arc<Plan>>,
    planning: Flights<Arc<Plan>>,
    building: Flights<Digest>,
    builders: Semaphore,
    /// Builds that would only fail again, such as of a file that is too large.
    refusals: Cache<String, (Instant, ExportError)>,
}

impl Exports {
    pub fn new(config: &Config) -> Arc<Self> {
        Arc::new(Self {
            cache: FileCache::new(config.data_dir.join("exports"), config.export.cache),
            plans: Cache::new(CACHED_PLANS),
            planning: Flights::default(),
            building: Flights::default(),
            refusals: Cache::new(CACHED_REFUSALS),
            builders: Semaphore::new(CONCURRENT_BUILDS),
        })
    }

    /// The metadata of each collection's file. Builds none.
    pub async fn list(self: &Arc<Self>, edition: &Arc<Edition>) -> Result<Vec<Value>, ExportError> {
        let plan = self.plan(edition).await?;
        let files = plan.iter().map(|(collection, plan)| {
            metadata(edition, &FileName { collection: collection.clone(), chunk: None }, plan)
        });
        Ok(files.collect())
    }

    /// The metadata of each chunk of a collection's file. Builds none.
    pub async fn list_chunks(
        self: &Arc<Self>,
        edition: &Arc<Edition>,
        file: &FileName,
    ) -> Result<Vec<Value>, ExportError> {
        let plan = self.plan_of(edition, file).await?;
        Ok(file.chunks(plan.chunk_count()).map(|chunk| metadata(edition, &chunk, &plan)).collect())
    }

    /// One file's metadata. It lacks the MD5 if the build takes longer than `timeouts.outage`, or if the
    /// file is too large, so that a client still learns of its chunks.
    pub async fn describe(
        self: &Arc<Self>,
        edition: &Arc<Edition>,
        file: &FileName,
    ) -> Result<Value, ExportError> {
        let plan = self.plan_of(edition, file).await?;
        if edition.pinned_digest(file).is_none() {
            let timeout = edition.config().timeouts.outage.0;
            match tokio::time::timeout(timeout, self.build(edition, file)).await {
                Ok(Ok(_) | Err(ExportError::Log(LogError::Refused(_)))) | Err(_) => {}
                Ok(Err(error)) => return Err(error),
            }
        }
        Ok(metadata(edition, file, &plan))
    }

    /// Opens the file, and builds it first if this replica does not have it.
    pub async fn open(
        self: &Arc<Self>,
        edition: &Arc<Edition>,
        file: &FileName,
    ) -> Result<(File, Digest), ExportError> {
        if let Some(digest) = edition.pinned_digest(file)
            && let Some(opened) = self.open_cached(&digest).await?
        {
            return Ok((opened, digest));
        }
        let digest = self.build(edition, file).await?;
        let evicted = || {
            LogError::Unavailable("other files have pushed this one out of export.cache".to_owned())
        };
        Ok((self.open_cached(&digest).await?.ok_or_else(evicted)?, digest))
    }

    async fn open_cached(self: &Arc<Self>, digest: &Digest) -> Result<Option<File>, LogError> {
        let exports = self.clone();
        let digest = digest.clone();
        log::blocking(move || exports.cache.open(&digest)).await
    }

    async fn plan(self: &Arc<Self>, edition: &Arc<Edition>) -> Result<Arc<Plan>, ExportError> {
        // A snapshot loses what expires.
        let name = format!("{} {}", edition.name, json!(edition.ranges.starts()));
        if let Some(plan) = self.plans.get(&name) {
            return Ok(plan);
        }
        let exports = self.clone();
        let own = edition.clone();
        let key = name.clone();
        let work = async move {
            let plan = Arc::new(plan::make(&own).await?);
            exports.plans.insert(key, plan.clone());
            Ok(plan)
        };
        self.planning.join(name, edition.runtime(), work).await
    }

    async fn plan_of(
        self: &Arc<Self>,
        edition: &Arc<Edition>,
        file: &FileName,
    ) -> Result<Arc<CollectionPlan>, ExportError> {
        let missing = || {
            let identifier = file.identifier();
            ExportError::NotFound(format!(
                "{edition} has no \"{identifier}\"; its listing has those that there are"
            ))
        };
        let own = self.plan(edition).await?.get(&file.collection).cloned().ok_or_else(missing)?;
        let boundaries = edition.pin_boundaries(&file.collection, &own.boundaries).await?;
        let plan = CollectionPlan { boundaries, ..(*own).clone() };
        if file.chunk.is_some_and(|chunk| chunk >= plan.chunk_count()) {
            return Err(missing());
        }
        Ok(Arc::new(plan))
    }

    async fn build(
        self: &Arc<Self>,
        edition: &Arc<Edition>,
        file: &FileName,
    ) -> Result<Digest, ExportError> {
        let plan = self.plan_of(edition, file).await?;
        let name = format!("{} {}", edition.name, file.identifier());
        if let Some((when, error)) = self.refusals.get(&name)
            && when.elapsed() < REFUSAL_MEMORY
        {
            return Err(error);
        }
        let exports = self.clone();
        let own = edition.clone();
        let file = file.clone();
        let key = name.clone();
        let work = async move {
            let outcome = exports.clone().build_and_pin(&own, &file, &plan).await;
            if let Err(
                error @ (ExportError::NotFound(_) | ExportError::Log(LogError::Refused(_))),
            ) = &outcome
            {
                exports.refusals.insert(key, (Instant::now(), error.clone()));
            }
            outcome
        };
        self.building.join(name, edition.runtime(), work).await
    }

    async fn build_and_pin(
        self: Arc<Self>,
        edition: &Edition,
        file: &FileName,
        plan: &CollectionPlan,
    ) -> Result<Digest, ExportError> {
        let _permit = self.builders.acquire().await;
        let mut attempts = 1;
        let (temporary, digest) = loop {
            match build::build(edition, file, plan, &self.cache).await {
                Err(LogError::OutOfRange { .. }) if attempts < BUILD_ATTEMPTS => attempts += 1,
                outcome => break outcome?,
            }
        };
        edition.check_still_kept().await?;
        if edition.pin_digest(file, digest.clone()).await? != digest {
            return Err(ExportError::NotFound(format!(
                "\"{}\" cannot be built again as it first was, since some of its records have expired or were compacted; an archive prevents that",
                file.identifier()
            )));
        }
        let exports = self.clone();
        let stored = digest.clone();
        log::blocking(move || exports.cache.insert(temporary, &stored)).await?;
        Ok(digest)
    }
}

fn metadata(edition: &Edition, file: &FileName, plan: &CollectionPlan) -> Value {
    let digest = edition.pinned_digest(file);
    let mut metadata = json!({"identifier": file.identifier()});
    if let Some(digest) = &digest {
        metadata["version"] = digest.md5.clone().into();
    }
    // Wikimedia's Python client accepts only whole seconds.
    metadata["date_modified"] = time::format_millis(edition.end_ms).replace(".000Z", "Z").into();
    for (name, value) in plan.collection.describe() {
        metadata[name] = value;
    }
    if let Some(digest) = &digest {
        metadata["size"] = json!({"value": digest.bytes as f64 / 1e6, "unit_text": "MB"});
    }
    if edition.period == Period::Snapshot && file.chunk.is_none() {
        let pinned = edition.pinned_boundaries(&file.collection);
        let count = pinned.map_or(plan.chunk_count(), |boundaries| boundaries.len() + 1);
        metadata["chunks"] = file.chunks(count).map(|chunk| chunk.identifier()).collect();
    }
    metadata["offsets"] = json!(edition.ranges.ends());
    metadata
}
