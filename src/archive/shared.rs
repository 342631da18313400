//! The resources that the archives of all streams share.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::cache::Cache;
use super::catalog::Catalog;
use super::storage::Storage;
use crate::config::Config;
use crate::log::Log;

pub struct Shared {
    pub config: Arc<Config>,
    pub log: Arc<dyn Log>,
    pub runtime: Handle,
    pub storage: Storage,
    pub catalog: Catalog,
    pub cache: Cache,
    /// Limits how many streams are copied at a time.
    pub writers: Semaphore,
}
