//! SQL over streams.
//!
//! DataFusion runs in worker processes, because neither its planner nor its functions can be
//! stopped or bounded from inside: a query that hangs or exhausts memory or stack takes only its
//! worker with it. The server finds and reads the records, and hands over the wanted columns.

mod decode;
mod enrich;
mod open_table;
mod pool;
mod protocol;
mod query;
mod scan;
mod stopwatch;
mod table;
pub mod worker;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

pub use self::pool::WorkerPool;
pub use self::protocol::{QueryError, RowFormat};
use self::query::Query;
pub use self::table::Column;
use crate::config::{Config, Span};
use crate::event::schema::Schema;
use crate::log::LogError;
use crate::sidecar::Job;
use crate::streams::Stream;

/// How long a listing of the tables waits for field discovery.
const SCHEMA_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Engine {
    config: Arc<Config>,
    workers: Arc<WorkerPool>,
    /// For queries that run or wait.
    admitted: Semaphore,
    running: Semaphore,
    following: Semaphore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Set {
    #[default]
    Hot,
    Cold,
    Merged,
}

pub struct Request {
    /// All that the query may name.
    pub streams: Vec<Arc<Stream>>,
    pub sql: String,
    pub set: Set,
    pub uses_indexes: bool,
    /// `None` to enrich it.
    pub format: Option<RowFormat>,
}

/// A query that has its first row, or is open for changes. Dropping it stops the query.
pub struct ResultStream {
    pub head: ResultHead,
    /// `None` marks a good end.
    chunks: mpsc::Receiver<Option<Bytes>>,
    _task: AbortOnDropHandle<()>,
}

pub struct ResultHead {
    pub records_planned: u64,
    /// Among the records that were read before the first row was sent.
    pub records_undecodable: u64,
    pub format: RowFormat,
    pub is_following: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SqlError {
    #[error("{0}")]
    Query(QueryError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("the query did not finish within {0} (sql.timeout)")]
    Deadline(Span),
    #[error("{0}")]
    Busy(String),
    #[error("the SQL engine failed: {0}")]
    Engine(String),
}

impl Engine {
    pub fn new(config: Arc<Config>, workers: Arc<WorkerPool>) -> Arc<Self> {
        let sql = &config.sql;
        let [admitted, running, following] =
            [sql.running + sql.queued, sql.running, sql.following].map(Semaphore::new);
        Arc::new(Self { config, workers, admitted, running, following })
    }

    /// Each stream's columns, as far as they are known.
    pub async fn tables(
        &self,
        streams: Vec<Arc<Stream>>,
        set: Set,
    ) -> Result<Vec<(String, Vec<Column>)>, LogError> {
        let columns = |stream: Arc<Stream>| async move {
            let (feed, mut schema) = (&stream.feed, Schema::default());
            if let Ok(topic) = feed.describe().await {
                let progress = feed.sidecar.reach(&Job::Schema, &topic, SCHEMA_TIMEOUT).await;
                schema = open_table::schema(
                    progress.as_deref(),
                    open_table::archived_offsets(feed, &topic, set).await?.as_deref(),
                );
            }
            Ok((feed.stream.clone(), table::columns(&schema)))
        };
        try_join_all(streams.into_iter().map(columns)).await
    }

    pub async fn query(self: &Arc<Self>, request: Request) -> Result<ResultStream, SqlError> {
        let ((head_sender, head_receiver), (sender, chunks)) =
            (oneshot::channel(), mpsc::channel(1));
        let engine = self.clone();
        let task = self
            .workers
            .runtime
            .spawn(async move { Query::answer(&engine, request, head_sender, sender).await });
        let task = AbortOnDropHandle::new(task);
        let head = head_receiver
            .await
            .map_err(|_| SqlError::Engine("the query was lost".to_owned()))??;
        Ok(ResultStream { head, chunks, _task: task })
    }

    pub async fn enrich(self: &Arc<Self>, request: Request) -> Result<String, SqlError> {
        let engine = self.clone();
        let task = self.workers.runtime.spawn(async move { Query::enrich(&engine, request).await });
        AbortOnDropHandle::new(task).await.map_err(|error| SqlError::Engine(error.to_string()))?
    }
}

impl ResultStream {
    /// The next bytes of the body, `None` at its end, or an error if it must be aborted.
    pub async fn next(&mut self) -> std::io::Result<Option<Bytes>> {
        self.chunks.recv().await.ok_or_else(|| std::io::Error::other("the query failed"))
    }
}

impl From<QueryError> for SqlError {
    fn from(error: QueryError) -> Self {
        Self::Query(error)
    }
}
