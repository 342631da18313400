//! Copies each stream into an Apache Iceberg table, and reads it back.
//!
//! The `iceberg` crate manages the metadata. This module writes and reads the Parquet files itself,
//! because the crate's scans cannot reach into nested columns or find a row by its offset.

mod cache;
mod catalog;
mod checksums;
mod error;
mod failpoint;
mod file_io;
mod headers;
mod layout;
mod metrics;
mod properties;
mod read;
mod shared;
mod storage;
mod stream;
mod write;

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use self::cache::Cache;
use self::catalog::Catalog;
use self::shared::Shared;
use self::storage::Storage;
use self::stream::StreamArchive;
use crate::config::{Config, ConfigError};
use crate::log::Log;
use crate::topic::{Archive, Archives, RecordScanner, Topic};

/// How many streams are copied at a time. Each writer holds a row group and its open files in
/// memory.
const WRITERS: usize = 2;

/// Starts the archive of each stream. All of them use one storage, catalog and cache.
pub struct Warehouse(Arc<Shared>);

impl Warehouse {
    /// Fails only on bad settings. The storage and the catalog do not have to be reachable yet.
    pub fn open(
        config: Arc<Config>,
        log: Arc<dyn Log>,
        runtime: Handle,
    ) -> Result<Self, ConfigError> {
        let (storage, root) = Storage::open(&config.archive)?;
        Ok(Self(Arc::new(Shared {
            catalog: Catalog::new(&config.archive, storage.clone(), root)?,
            cache: Cache::new(config.memory.component_budget())
                .map_err(|error| ConfigError::new("memory.budget", error))?,
            writers: Semaphore::new(WRITERS),
            config,
            log,
            runtime,
            storage,
        })))
    }
}

/// Opens the catalog, and writes, reads and deletes a file where the tables go.
pub async fn check(settings: &crate::config::Archive) -> anyhow::Result<()> {
    let (storage, root) = Storage::open(settings)?;
    let file = format!("{root}/weir-check-{:016x}", fastrand::u64(..));
    storage.put(&file, "weir serve --check".into()).await?;
    storage.get(&file, None).await?;
    storage.remove(&file).await?;
    Catalog::new(settings, storage, root)?.connection().await?;
    Ok(())
}

impl Archives for Warehouse {
    fn start(
        &self,
        stream: &str,
        topic: Arc<Topic>,
        scanner: Arc<RecordScanner>,
    ) -> Arc<dyn Archive> {
        let archive = Arc::new(StreamArchive::new(self.0.clone(), stream, topic, scanner));
        let copying = write::run(archive.clone());
        self.0.runtime.spawn(archive.stop.clone().run_until_cancelled_owned(copying));
        archive
    }
}
