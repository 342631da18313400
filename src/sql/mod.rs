//! SQL over streams.
//!
//! DataFusion runs in worker processes, because neither its planner nor its functions can be
//! stopped or bounded from inside a process. A query that hangs, or exhausts memory or stack, kills
//! only its worker. The server finds and reads the records, and sends the worker the columns that
//! it needs.

mod builder;
mod convert;
mod decode;
mod enrich;
mod offender;
mod open_table;
mod pool;
mod protocol;
mod query;
mod query_log;
mod scan;
mod table;
#[cfg(test)]
mod tests;
mod types;
pub mod worker;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub use self::pool::WorkerPool;
pub use self::protocol::{OutputOptions, Param, Params, QueryError, RowFormat};
use self::query::Query;
pub use self::table::Column;
use crate::config::{Config, Span};
use crate::event::schema::Schema;
use crate::log::LogError;
use crate::streams::Stream;

/// How long a listing of the tables waits for field discovery.
const SCHEMA_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Engine {
    config: Arc<Config>,
    workers: Arc<WorkerPool>,
    /// Limits the queries that are running or queued.
    admitted: Semaphore,
    running: Semaphore,
    /// Fires periodically while a query waits to run, and ends the responses of stalled clients.
    pub slot_wanted: Arc<Notify>,
    /// Limits the `EMIT CHANGES` queries.
    following: Semaphore,
}

/// Which data a query reads: the log (`Hot`), the archive (`Cold`) or both (`Merged`).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Set {
    #[default]
    Hot,
    Cold,
    Merged,
}

pub struct Request {
    /// The streams that the query may read.
    pub streams: Vec<Arc<Stream>>,
    /// Who asks, for the query log.
    pub identity: String,
    pub sql: String,
    pub params: Params,
    pub set: Set,
    pub uses_indexes: bool,
    /// Whether tombstones are rows too.
    pub has_tombstones: bool,
    /// `None` to enrich the query instead of running it.
    pub output: Option<OutputOptions>,
}

/// The result of a query that has produced its first rows, or has started to follow changes.
/// Dropping it stops the query.
pub struct ResultStream {
    pub head: ResultHead,
    /// `None` marks a successful end. If the channel closes without it, the query failed.
    chunks: ReceiverStream<Option<Bytes>>,
    _task: AbortOnDropHandle<()>,
}

/// What is known about a result before its rows are sent.
pub struct ResultHead {
    /// Those that the query reads.
    pub streams: Vec<Arc<Stream>>,
    pub records_planned: u64,
    /// Counts only the records that were read before the first row was sent.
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
        Arc::new(Self {
            admitted: Semaphore::new(sql.running + sql.queued),
            running: Semaphore::new(sql.running),
            slot_wanted: Arc::default(),
            following: Semaphore::new(sql.following),
            config,
            workers,
        })
    }

    /// Lists each stream's columns, as far as field discovery has found them.
    pub async fn tables(
        &self,
        streams: Vec<Arc<Stream>>,
        set: Set,
    ) -> Result<Vec<(String, Vec<Column>)>, LogError> {
        let columns = |stream: Arc<Stream>| async move {
            let mut schema = Schema::default();
            if let Ok(topic) = stream.topic.refresh().await {
                let job = stream.sidecar.schema_job();
                let progress = stream.sidecar.wait_for_job(&job, &topic, SCHEMA_TIMEOUT).await;
                let archived_offsets = open_table::archived_offsets(&stream, &topic, set).await?;
                schema = open_table::schema(progress.as_deref(), archived_offsets.as_deref());
            }
            Ok((stream.name.clone(), table::columns(&schema, &stream.pinned_types)))
        };
        try_join_all(streams.into_iter().map(columns)).await
    }

    pub async fn query(self: &Arc<Self>, request: Request) -> Result<ResultStream, SqlError> {
        let (head_sender, head_receiver) = oneshot::channel();
        let (sender, chunks) = mpsc::channel(1);
        let engine = self.clone();
        let answer = async move { Query::answer(&engine, request, head_sender, sender).await };
        let task = AbortOnDropHandle::new(self.workers.runtime.spawn(answer.in_current_span()));
        let head = head_receiver
            .await
            .map_err(|_| SqlError::Engine("the query was lost".to_owned()))??;
        Ok(ResultStream { head, chunks: ReceiverStream::new(chunks), _task: task })
    }

    pub async fn enrich(self: &Arc<Self>, request: Request) -> Result<String, SqlError> {
        let engine = self.clone();
        let enrich = async move { Query::enrich(&engine, request).await };
        let task = self.workers.runtime.spawn(enrich.in_current_span());
        AbortOnDropHandle::new(task).await.map_err(|error| SqlError::Engine(error.to_string()))?
    }
}

/// The chunks of the body. After an error the caller must abort the response.
impl tokio_stream::Stream for ResultStream {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        Poll::Ready(match ready!(Pin::new(&mut self.chunks).poll_next(context)) {
            Some(chunk) => chunk.map(Ok),
            None => Some(Err(io::Error::other("the query failed"))),
        })
    }
}

impl From<QueryError> for SqlError {
    fn from(error: QueryError) -> Self {
        Self::Query(error)
    }
}
