//! The server's side of one query. It waits for a permit to run, then supplies its worker with
//! tables and batches until the worker is done.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures_util::future::try_join_all;
use metrics::{Gauge, gauge};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, timeout_at};

use super::open_table::{OpenTable, TableOptions};
use super::pool::{RequestSender, Worker};
use super::protocol::{StreamName, TableName, WorkerRequest, WorkerResponse};
use super::scan::{Reader, Scan};
use super::stopwatch::Stopwatch;
use super::{Engine, Request, ResultHead, SqlError, enrich};
use crate::streams::Stream;

/// The wait for field discovery ends this long before the deadline, so that the client gets its
/// specific error instead of a general timeout.
const DISCOVERY_MARGIN: Duration = Duration::from_millis(20);
/// How often a queued query looks for a stalled client to disconnect.
const EVICTION_INTERVAL: Duration = Duration::from_millis(250);

pub struct Query<'a> {
    engine: &'a Engine,
    worker: Worker,
    streams: Vec<Arc<Stream>>,
    options: TableOptions,
    /// `None` once the query follows changes.
    deadline: Option<Instant>,
    permits: Vec<QueryPermit<'a>>,
    tables: Vec<Arc<OpenTable>>,
    scans: HashMap<u64, Arc<Scan>>,
    /// The active readers by id. The semaphore has a permit for each batch that the worker has
    /// asked for.
    readers: HashMap<u64, (Arc<Semaphore>, AbortHandle)>,
    tasks: JoinSet<Result<(), SqlError>>,
}

/// Counts a query as admitted, running or following, in both the limit and its gauge.
struct QueryPermit<'a> {
    _permit: SemaphorePermit<'a>,
    gauge: Gauge,
}

type HeadSender = oneshot::Sender<Result<ResultHead, SqlError>>;

impl<'a> Query<'a> {
    pub async fn answer(
        engine: &'a Engine,
        request: Request,
        head_sender: HeadSender,
        chunks: mpsc::Sender<Option<Bytes>>,
    ) {
        let mut head_sender = Some(head_sender);
        let mut stopwatch = Stopwatch::start();
        let run = async {
            Self::begin(engine, request)
                .await?
                .stream_rows(&mut head_sender, &chunks, &mut stopwatch)
                .await
        };
        let outcome = run.await;
        stopwatch.stop(outcome.as_ref().err());
        match (outcome, head_sender) {
            (Ok(()), _) => drop(chunks.send(None).await),
            (Err(error), Some(head_sender)) => drop(head_sender.send(Err(error))),
            (Err(error), None) => {
                tracing::info!(%error, "a query failed after its first row, and its response is aborted")
            }
        }
    }

    pub async fn enrich(engine: &'a Engine, request: Request) -> Result<String, SqlError> {
        let sql = request.sql.clone();
        let mut query = Self::begin(engine, request).await?;
        match query.next().await? {
            (WorkerResponse::EnrichTargets(targets), _) => {
                engine.workers.release(query.worker);
                enrich::rewrite(sql, targets, &query.tables).await
            }
            (response, _) => Err(query.into_error(response)),
        }
    }

    async fn begin(engine: &'a Engine, request: Request) -> Result<Self, SqlError> {
        let Request { streams, sql, set, uses_indexes, has_tombstones, format } = request;
        let limits = &engine.config.sql;
        let deadline = Instant::now() + limits.timeout.0;
        let busy = || {
            SqlError::Busy(format!(
                "{} queries are running and {} more may wait, which are the limits (sql.running, sql.queued)",
                limits.running, limits.queued
            ))
        };
        let admitted = QueryPermit::new(
            engine.admitted.try_acquire().map_err(|_| busy())?,
            "weir_queries_admitted",
        );
        let running = timeout_at(deadline, wait_to_run(engine)).await.ok().flatten();
        let running = QueryPermit::new(running.ok_or_else(busy)?, "weir_queries_running");

        let worker = engine.workers.take()?;
        let names = streams.iter().map(|stream| StreamName {
            stream: stream.name.clone(),
            topic: stream.topic.name.to_string(),
        });
        worker
            .requests
            .send(WorkerRequest::Query { sql, format, streams: names.collect() }, Vec::new())
            .await;
        Ok(Self {
            engine,
            worker,
            streams,
            options: TableOptions { set, uses_indexes, has_tombstones, is_latest: false },
            deadline: Some(deadline),
            permits: vec![admitted, running],
            tables: Vec::new(),
            scans: HashMap::new(),
            readers: HashMap::new(),
            tasks: JoinSet::new(),
        })
    }

    /// Forwards the worker's rows to the client. The head is sent only with the first row, so that
    /// an early failure still gets its own HTTP status.
    async fn stream_rows(
        mut self,
        head_sender: &mut Option<HeadSender>,
        chunks: &mpsc::Sender<Option<Bytes>>,
        stopwatch: &mut Stopwatch,
    ) -> Result<(), SqlError> {
        let head = match self.next().await? {
            (WorkerResponse::Planned { format, is_following }, _) => {
                let records_planned = self.scans.values().map(|scan| scan.selection.count()).sum();
                metrics::counter!("weir_query_records_planned_total").increment(records_planned);
                ResultHead { records_planned, records_undecodable: 0, format, is_following }
            }
            (response, _) => return Err(self.into_error(response)),
        };
        if head.is_following {
            let limit = self.engine.config.sql.following;
            let busy = |_| {
                SqlError::Busy(format!(
                    "{limit} queries are emitting changes, which is the limit (sql.following)"
                ))
            };
            self.permits = vec![QueryPermit::new(
                self.engine.following.try_acquire().map_err(busy)?,
                "weir_queries_following",
            )];
            self.deadline = None;
            stopwatch.outcome = None;
        }
        let scans: Vec<_> = self.scans.values().cloned().collect();
        let mut send_head = || {
            if let Some(head_sender) = head_sender.take() {
                let records_undecodable = scans.iter().map(|scan| scan.undecodable()).sum();
                let _ = head_sender.send(Ok(ResultHead { records_undecodable, ..head }));
            }
        };
        if self.deadline.is_none() {
            send_head();
        }
        loop {
            match self.next().await? {
                (WorkerResponse::Rows, rows) => {
                    send_head();
                    let _ =
                        with_deadline(self.deadline, self.engine, chunks.send(Some(rows))).await?;
                }
                (WorkerResponse::Done, _) => {
                    send_head();
                    self.engine.workers.release(self.worker);
                    return Ok(());
                }
                // The worker is not reused, because parts of the query may still be running.
                (WorkerResponse::Failed(error), _) => return Err(error.into()),
                (response, _) => return Err(self.into_error(response)),
            }
        }
    }

    /// Turns a failure or an unexpected message from the worker into an error.
    fn into_error(self, response: WorkerResponse) -> SqlError {
        let WorkerResponse::Failed(mut error) = response else {
            return SqlError::Engine("it spoke out of turn".to_owned());
        };
        // A column may be unknown because the records that have it cannot be decoded.
        for table in &self.tables {
            if let Some(record) = table.stream.sidecar.scanner.last_undecodable() {
                error.message += &format!(" (in \"{}\", {record})", table.stream.name);
            }
        }
        self.engine.workers.release(self.worker);
        error.into()
    }

    /// Handles the worker's messages about tables, scans and batches, and returns the first other
    /// message.
    async fn next(&mut self) -> Result<(WorkerResponse, Bytes), SqlError> {
        let deadline = self.deadline;
        let engine = self.engine;
        let serve = async {
            loop {
                let received = tokio::select! {
                    Some(ended) = self.tasks.join_next() => match ended {
                        Err(error) if error.is_panic() => return Err(SqlError::Engine(error.to_string())),
                        Ok(Err(error)) => return Err(error),
                        _ => continue,
                    },
                    received = self.worker.receive() => received,
                };
                let Some((response, payload)) = received else {
                    return Err(self.worker.exit_error().await);
                };
                match response {
                    WorkerResponse::NeedsTables(wanted) => self.open_tables(&wanted).await?,
                    WorkerResponse::Scan(plan) => {
                        let table = self.tables[plan.table].clone();
                        self.scans.insert(plan.id, Arc::new(Scan::plan(table, plan).await?));
                    }
                    WorkerResponse::Pull { reader, scan, lane } => self.pull(reader, scan, lane),
                    WorkerResponse::Close { reader } => {
                        if let Some((_, task)) = self.readers.remove(&reader) {
                            task.abort();
                        }
                    }
                    response => return Ok((response, payload)),
                }
            }
        };
        with_deadline(deadline, engine, serve).await?
    }

    async fn open_tables(&mut self, wanted: &[TableName]) -> Result<(), SqlError> {
        let remaining = self
            .deadline
            .map_or(Duration::ZERO, |deadline| deadline.saturating_duration_since(Instant::now()));
        let opening = wanted.iter().map(|name| {
            OpenTable::open(
                &self.streams[name.stream],
                TableOptions { is_latest: name.is_latest, ..self.options },
                remaining.saturating_sub(DISCOVERY_MARGIN),
            )
        });
        self.tables = try_join_all(opening).await?.into_iter().map(Arc::new).collect();
        let tables = self.tables.iter().map(|open| open.table.clone()).collect();
        self.worker.requests.send(WorkerRequest::Tables(tables), Vec::new()).await;
        Ok(())
    }

    fn pull(&mut self, id: u64, scan: u64, lane: u64) {
        // An unknown scan is left over from the worker's previous query.
        let Some(scan) = self.scans.get(&scan) else { return };
        let (demand, _) = self.readers.entry(id).or_insert_with(|| {
            let demand = Arc::new(Semaphore::new(0));
            let reader = Reader::new(scan.clone(), lane);
            let task = self.tasks.spawn(send_batches(
                reader,
                id,
                demand.clone(),
                self.worker.requests.clone(),
            ));
            (demand, task)
        });
        demand.add_permits(1);
    }
}

async fn wait_to_run(engine: &Engine) -> Option<SemaphorePermit<'_>> {
    let mut permit = pin!(engine.running.acquire());
    loop {
        match tokio::time::timeout(EVICTION_INTERVAL, &mut permit).await {
            Ok(permit) => return permit.ok(),
            Err(_) => engine.slot_wanted.notify_waiters(),
        }
    }
}

async fn with_deadline<T>(
    deadline: Option<Instant>,
    engine: &Engine,
    work: impl Future<Output = T>,
) -> Result<T, SqlError> {
    let timed_out = || SqlError::Deadline(engine.config.sql.timeout);
    match deadline {
        // `timeout_at` never times out a future that is always ready.
        Some(deadline) if deadline < Instant::now() => Err(timed_out()),
        Some(deadline) => timeout_at(deadline, work).await.map_err(|_| timed_out()),
        None => Ok(work.await),
    }
}

/// Sends a reader's batches to the worker, one for each permit in `demand`.
async fn send_batches(
    mut reader: Reader,
    id: u64,
    demand: Arc<Semaphore>,
    requests: RequestSender,
) -> Result<(), SqlError> {
    while let Some(batch) = reader.next().await? {
        let payload = encode(&batch).map_err(|error| SqlError::Engine(error.to_string()))?;
        if let Ok(permit) = demand.acquire().await {
            permit.forget();
        }
        requests.send(WorkerRequest::Batch { reader: id, rows: batch.num_rows() }, payload).await;
    }
    requests.send(WorkerRequest::End { reader: id }, Vec::new()).await;
    Ok(())
}

fn encode(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    writer.into_inner()
}

impl<'a> QueryPermit<'a> {
    fn new(permit: SemaphorePermit<'a>, metric: &'static str) -> Self {
        let gauge = gauge!(metric);
        gauge.increment(1);
        Self { _permit: permit, gauge }
    }
}

impl Drop for QueryPermit<'_> {
    fn drop(&mut self) {
        self.gauge.decrement(1);
    }
}
