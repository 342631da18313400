//! The server's side of one query. It waits for a permit to run, then supplies its worker with
//! tables and batches until the worker is done.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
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
use tracing::Instrument;

use super::open_table::{OpenTable, TableOptions};
use super::pool::{RequestSender, Worker};
use super::protocol::{
    QueryError, QueryRequest, StreamName, TableName, WorkerRequest, WorkerResponse,
};
use super::query_log::QueryLog;
use super::scan::{Reader, Scan};
use super::{Engine, Request, ResultHead, SqlError, enrich, offender};
use crate::streams::Stream;

/// The wait for field discovery ends this long before the deadline, so that the client gets its
/// specific error instead of a general timeout.
const DISCOVERY_MARGIN: Duration = Duration::from_millis(20);
/// The first rows are held back this long, or up to this size, so that a query that fails soon
/// after them still gets its status and its error.
const HOLD_ROWS_FOR: Duration = Duration::from_millis(500);
const HOLD_ROWS_BYTES: usize = 1 << 20;
/// How long a failed query looks for a record with the value that it failed at.
const OFFENDER_TIMEOUT: Duration = Duration::from_secs(10);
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
    records_read: Arc<AtomicU64>,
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
        let mut log = QueryLog::start(&request);
        let run = async {
            let query = Self::begin(engine, request, log.records_read.clone()).await?;
            query.stream_rows(&mut head_sender, &chunks, &mut log).await
        };
        let outcome = run.await;
        log.stop(outcome.as_ref().err());
        match (outcome, head_sender) {
            (Ok(()), _) => drop(chunks.send(None).await),
            (Err(error), Some(head_sender)) => drop(head_sender.send(Err(error))),
            // The channel closes without its end mark, which aborts the response.
            (Err(_), None) => {}
        }
    }

    pub async fn enrich(engine: &'a Engine, request: Request) -> Result<String, SqlError> {
        let sql = request.sql.clone();
        let mut query = Self::begin(engine, request, Arc::default()).await?;
        match query.next().await? {
            (WorkerResponse::EnrichTargets(targets), _) => {
                engine.workers.release(query.worker);
                enrich::rewrite(sql, targets, &query.tables).await
            }
            (response, _) => Err(query.into_error(response)),
        }
    }

    async fn begin(
        engine: &'a Engine,
        request: Request,
        records_read: Arc<AtomicU64>,
    ) -> Result<Self, SqlError> {
        let Request { streams, sql, params, set, uses_indexes, has_tombstones, output, .. } =
            request;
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
        let query = QueryRequest { sql, params, output, streams: names.collect() };
        worker.requests.send(WorkerRequest::Query(query), Vec::new()).await;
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
            records_read,
        })
    }

    /// Forwards the worker's rows to the client. The head is sent only with the first rows, so that
    /// an early failure still gets its own HTTP status.
    async fn stream_rows(
        mut self,
        head_sender: &mut Option<HeadSender>,
        chunks: &mpsc::Sender<Option<Bytes>>,
        log: &mut QueryLog,
    ) -> Result<(), SqlError> {
        let head = match self.next().await? {
            (WorkerResponse::Planned { format, is_following }, _) => {
                let records_planned = self.scans.values().map(|scan| scan.selection.count()).sum();
                metrics::counter!("weir_query_records_planned_total").increment(records_planned);
                let streams = self.tables.iter().map(|table| table.stream.clone()).collect();
                ResultHead {
                    streams,
                    records_planned,
                    records_undecodable: 0,
                    format,
                    is_following,
                }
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
            log.start_following();
        }
        let mut rows = Vec::new();
        let mut is_done = !head.is_following && self.hold_first_rows(&mut rows).await?;
        if let Some(head_sender) = head_sender.take() {
            let records_undecodable = self.scans.values().map(|scan| scan.undecodable()).sum();
            let _ = head_sender.send(Ok(ResultHead { records_undecodable, ..head }));
        }
        loop {
            for rows in rows.drain(..) {
                let _ = with_deadline(self.deadline, self.engine, chunks.send(Some(rows))).await?;
            }
            if is_done {
                self.engine.workers.release(self.worker);
                return Ok(());
            }
            let response = self.next().await?;
            is_done = self.take_rows(response, &mut rows).await?;
        }
    }

    /// Returns whether the query is done.
    async fn hold_first_rows(&mut self, rows: &mut Vec<Bytes>) -> Result<bool, SqlError> {
        let mut response = self.next().await?;
        let until = Instant::now() + HOLD_ROWS_FOR;
        while !self.take_rows(response, rows).await? {
            if rows.iter().map(Bytes::len).sum::<usize>() >= HOLD_ROWS_BYTES {
                return Ok(false);
            }
            let Ok(next) = timeout_at(until, self.next()).await else { return Ok(false) };
            response = next?;
        }
        Ok(true)
    }

    /// Returns whether the query is done. After an error the worker is not reused, because parts of
    /// the query may still be running.
    async fn take_rows(
        &mut self,
        (response, payload): (WorkerResponse, Bytes),
        rows: &mut Vec<Bytes>,
    ) -> Result<bool, SqlError> {
        match response {
            WorkerResponse::Rows => {
                rows.push(payload);
                Ok(false)
            }
            WorkerResponse::Done => Ok(true),
            WorkerResponse::Failed(error) => Err(self.with_offender(error).await.into()),
            _ => Err(out_of_turn()),
        }
    }

    async fn with_offender(&mut self, mut error: QueryError) -> QueryError {
        let Some(value) = &error.value else { return error };
        self.tasks.abort_all();
        let search = offender::find(self.scans.values().cloned().collect(), value);
        if let Ok(Some(place)) = tokio::time::timeout(OFFENDER_TIMEOUT, search).await {
            error.message += &format!(". The value is in {place}");
        }
        error
    }

    /// Turns a failure or an unexpected message from the worker into an error.
    fn into_error(self, response: WorkerResponse) -> SqlError {
        let WorkerResponse::Failed(mut error) = response else { return out_of_turn() };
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
                        let id = plan.id;
                        let records_read = self.records_read.clone();
                        self.scans
                            .insert(id, Arc::new(Scan::plan(table, plan, records_read).await?));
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
            let send = send_batches(reader, id, demand.clone(), self.worker.requests.clone());
            let task = self.tasks.spawn(send.in_current_span());
            (demand, task)
        });
        demand.add_permits(1);
    }
}

fn out_of_turn() -> SqlError {
    SqlError::Engine("its worker sent an unexpected message".to_owned())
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
