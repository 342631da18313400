//! Copies each stream into an Apache Iceberg table, and reads it back.
//!
//! The `iceberg` crate keeps the metadata. The Parquet files are written and read here, because its
//! scans cannot reach into nested columns or find a row by its offset.

mod cache;
mod catalog;
mod fault;
mod file_io;
mod layout;
mod ledger;
mod meters;
mod read;
mod storage;
mod stream;
mod write;

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use self::cache::Cache;
use self::catalog::Catalog;
use self::storage::Storage;
use self::stream::StreamArchive;
use crate::config::{Config, ConfigError};
use crate::history::{Archive, Archives, RecordScanner};
use crate::log::Log;

/// How many streams are copied at a time. Each holds a row group and its open files in memory.
const WRITERS: usize = 2;

/// What all streams' archives share.
pub struct Warehouse(Arc<Shared>);

struct Shared {
    config: Arc<Config>,
    log: Arc<dyn Log>,
    runtime: Handle,
    storage: Storage,
    catalog: Catalog,
    cache: Cache,
    writers: Semaphore,
}

/// Every failure here is passing trouble to the rest of weir, so only its causes matter.
type Result<T, E = anyhow::Error> = std::result::Result<T, E>;

impl Warehouse {
    /// Fails on bad settings only; neither the storage nor the catalog need be there yet.
    pub fn open(
        config: Arc<Config>,
        log: Arc<dyn Log>,
        runtime: Handle,
    ) -> Result<Self, ConfigError> {
        let (storage, root) = Storage::open(&config.archive)?;
        Ok(Self(Arc::new(Shared {
            catalog: Catalog::new(&config.archive, storage.clone(), root)?,
            cache: Cache::new(config.memory.share()),
            writers: Semaphore::new(WRITERS),
            config,
            log,
            runtime,
            storage,
        })))
    }
}

impl Archives for Warehouse {
    fn start(&self, stream: &str, topic: &str, scanner: Arc<RecordScanner>) -> Arc<dyn Archive> {
        let archive = Arc::new(StreamArchive::new(self.0.clone(), stream, topic, scanner));
        let copying = write::run(archive.clone());
        self.0.runtime.spawn(archive.stop.clone().run_until_cancelled_owned(copying));
        archive
    }
}

/// An error's causes, without those that an outer one has already quoted.
fn causes(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain().map(ToString::to_string) {
        if !text.contains(&cause) {
            text += if text.is_empty() { "" } else { ": " };
            text += &cause;
        }
    }
    let noise = [
        "Unexpected => ",
        "IO Operation failed, source: ",
        "operation failed for hitting sqlx error, source: ",
    ];
    noise.iter().fold(text, |text, noise| text.replace(noise, ""))
}
