//! One query, on the server's side: it waits its turn, then serves its worker until that is done.

use std::collections::HashMap;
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

use super::open::OpenTable;
use super::protocol::{Order, Report, StreamName};
use super::scan::{Reader, Scan};
use super::stopwatch::Stopwatch;
use super::workers::{Orders, Worker};
use super::{Engine, Head, Request, Set, SqlError, enrich};
use crate::streams::Stream;

/// Lets a query that waits for discovery say so, before its deadline says less.
const MARGIN: Duration = Duration::from_millis(20);

pub struct Query<'a> {
    engine: &'a Engine,
    worker: Worker,
    streams: Vec<Arc<Stream>>,
    set: Set,
    uses_indexes: bool,
    /// `None` once the query follows changes.
    deadline: Option<Instant>,
    seats: Vec<Seat<'a>>,
    tables: Vec<Arc<OpenTable>>,
    scans: HashMap<u64, Arc<Scan>>,
    /// Each with a permit for every batch that the worker has asked for.
    readers: HashMap<u64, (Arc<Semaphore>, AbortHandle)>,
    tasks: JoinSet<Result<(), SqlError>>,
}

/// A place among the queries that are admitted, running or following.
struct Seat<'a> {
    _permit: SemaphorePermit<'a>,
    gauge: Gauge,
}

type Start = oneshot::Sender<Result<Head, SqlError>>;

impl<'a> Query<'a> {
    pub async fn answer(
        engine: &'a Engine,
        request: Request,
        start: Start,
        chunks: mpsc::Sender<Option<Bytes>>,
    ) {
        let (mut start, mut stopwatch) = (Some(start), Stopwatch::start());
        let run = async {
            Self::begin(engine, request).await?.relay(&mut start, &chunks, &mut stopwatch).await
        };
        let outcome = run.await;
        stopwatch.stop(outcome.as_ref().err());
        match (outcome, start) {
            (Ok(()), _) => drop(chunks.send(None).await),
            (Err(error), Some(start)) => drop(start.send(Err(error))),
            (Err(error), None) => {
                tracing::info!(%error, "a query failed after its first row, and its response is aborted")
            }
        }
    }

    pub async fn enrich(engine: &'a Engine, request: Request) -> Result<String, SqlError> {
        let sql = request.sql.clone();
        let mut query = Self::begin(engine, request).await?;
        match query.next().await? {
            (Report::Sites(sites), _) => {
                engine.workers.give_back(query.worker);
                enrich::rewrite(sql, sites, &query.tables).await
            }
            (report, _) => Err(query.fail(report)),
        }
    }

    async fn begin(engine: &'a Engine, request: Request) -> Result<Self, SqlError> {
        let Request { streams, sql, set, uses_indexes, format } = request;
        let limits = &engine.config.sql;
        let deadline = Instant::now() + limits.timeout.0;
        let busy = || {
            SqlError::Busy(format!(
                "{} queries are running and {} more may wait, which are the limits (sql.running, sql.queued)",
                limits.running, limits.queued
            ))
        };
        let admitted =
            Seat::new(engine.admitted.try_acquire().map_err(|_| busy())?, "weir_queries_admitted");
        let running =
            timeout_at(deadline, engine.running.acquire()).await.ok().and_then(Result::ok);
        let running = Seat::new(running.ok_or_else(busy)?, "weir_queries_running");

        let worker = engine.workers.take()?;
        let names = streams.iter().map(|stream| StreamName {
            stream: stream.feed.stream.clone(),
            topic: stream.feed.topic.to_string(),
        });
        worker
            .orders
            .send(Order::Query { sql, format, streams: names.collect() }, Vec::new())
            .await;
        let (tables, scans, readers, tasks) = Default::default();
        let (deadline, seats) = (Some(deadline), vec![admitted, running]);
        Ok(Self {
            engine,
            worker,
            streams,
            set,
            uses_indexes,
            deadline,
            seats,
            tables,
            scans,
            readers,
            tasks,
        })
    }

    /// Passes the rows on. The head waits for the first of them, so that an early failure still
    /// gets a status of its own.
    async fn relay(
        mut self,
        start: &mut Option<Start>,
        chunks: &mpsc::Sender<Option<Bytes>>,
        stopwatch: &mut Stopwatch,
    ) -> Result<(), SqlError> {
        let head = match self.next().await? {
            (Report::Planned { format, is_following }, _) => {
                let records_planned = self.scans.values().map(|scan| scan.selection.count()).sum();
                metrics::counter!("weir_query_records_planned_total").increment(records_planned);
                Head { records_planned, records_undecodable: 0, format, is_following }
            }
            (report, _) => return Err(self.fail(report)),
        };
        if head.is_following {
            let limit = self.engine.config.sql.following;
            let busy = |_| {
                SqlError::Busy(format!(
                    "{limit} queries are emitting changes, which is the limit (sql.following)"
                ))
            };
            self.seats = vec![Seat::new(
                self.engine.following.try_acquire().map_err(busy)?,
                "weir_queries_following",
            )];
            (self.deadline, stopwatch.outcome) = (None, None);
        }
        let scans: Vec<_> = self.scans.values().cloned().collect();
        let mut send_head = || {
            if let Some(start) = start.take() {
                let records_undecodable = scans.iter().map(|scan| scan.undecodable()).sum();
                let _ = start.send(Ok(Head { records_undecodable, ..head }));
            }
        };
        if self.deadline.is_none() {
            send_head();
        }
        loop {
            match self.next().await? {
                (Report::Rows, rows) => {
                    send_head();
                    let _ = within(self.deadline, self.engine, chunks.send(Some(rows))).await?;
                }
                (Report::Done, _) => {
                    send_head();
                    self.engine.workers.give_back(self.worker);
                    return Ok(());
                }
                // The worker is not used again, since parts of the query may still be running.
                (Report::Failed(mistake), _) => return Err(mistake.into()),
                (report, _) => return Err(self.fail(report)),
            }
        }
    }

    fn fail(self, report: Report) -> SqlError {
        let Report::Failed(mut mistake) = report else {
            return SqlError::Engine("it spoke out of turn".to_owned());
        };
        // A column may be unknown because the records that have it cannot be decoded.
        for table in &self.tables {
            if let Some(record) = table.feed.sidecar.scanner.last_undecodable() {
                mistake.message += &format!(" (in \"{}\", {record})", table.feed.stream);
            }
        }
        self.engine.workers.give_back(self.worker);
        mistake.into()
    }

    /// Serves the worker until it has something to say that is not a request.
    async fn next(&mut self) -> Result<(Report, Bytes), SqlError> {
        let (deadline, engine) = (self.deadline, self.engine);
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
                let Some((report, payload)) = received else {
                    return Err(self.worker.cause_of_death().await);
                };
                match report {
                    Report::NeedsTables(wanted) => self.open_tables(&wanted).await?,
                    Report::Scan(plan) => {
                        let table = self.tables[plan.table].clone();
                        self.scans.insert(plan.id, Arc::new(Scan::plan(table, plan).await?));
                    }
                    Report::Pull { reader, scan, lane } => self.pull(reader, scan, lane),
                    Report::Close { reader } => {
                        self.readers.remove(&reader).into_iter().for_each(|(_, task)| task.abort())
                    }
                    report => return Ok((report, payload)),
                }
            }
        };
        within(deadline, engine, serve).await?
    }

    async fn open_tables(&mut self, wanted: &[usize]) -> Result<(), SqlError> {
        let left = self
            .deadline
            .map_or(Duration::ZERO, |deadline| deadline.saturating_duration_since(Instant::now()));
        let opening = wanted.iter().map(|index| {
            OpenTable::open(
                &self.streams[*index],
                self.set,
                self.uses_indexes,
                left.saturating_sub(MARGIN),
            )
        });
        self.tables = try_join_all(opening).await?.into_iter().map(Arc::new).collect();
        let tables = self.tables.iter().map(|open| open.table.clone()).collect();
        self.worker.orders.send(Order::Tables(tables), Vec::new()).await;
        Ok(())
    }

    fn pull(&mut self, id: u64, scan: u64, lane: u64) {
        // An unknown scan is the last query's.
        let Some(scan) = self.scans.get(&scan) else { return };
        let (wanted, _) = self.readers.entry(id).or_insert_with(|| {
            let (wanted, reader) = (Arc::new(Semaphore::new(0)), Reader::new(scan.clone(), lane));
            (
                wanted.clone(),
                self.tasks.spawn(supply(reader, id, wanted, self.worker.orders.clone())),
            )
        });
        wanted.add_permits(1);
    }
}

async fn within<T>(
    deadline: Option<Instant>,
    engine: &Engine,
    work: impl Future<Output = T>,
) -> Result<T, SqlError> {
    let late = || SqlError::Deadline(engine.config.sql.timeout);
    match deadline {
        // Work that is always ready would never meet the timer.
        Some(deadline) if deadline < Instant::now() => Err(late()),
        Some(deadline) => timeout_at(deadline, work).await.map_err(|_| late()),
        None => Ok(work.await),
    }
}

async fn supply(
    mut reader: Reader,
    id: u64,
    wanted: Arc<Semaphore>,
    orders: Orders,
) -> Result<(), SqlError> {
    while let Some(batch) = reader.next().await? {
        let payload = encode(&batch).map_err(|error| SqlError::Engine(error.to_string()))?;
        wanted.acquire().await.into_iter().for_each(SemaphorePermit::forget);
        orders.send(Order::Batch { reader: id, rows: batch.num_rows() }, payload).await;
    }
    orders.send(Order::End { reader: id }, Vec::new()).await;
    Ok(())
}

fn encode(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    writer.into_inner()
}

impl<'a> Seat<'a> {
    fn new(permit: SemaphorePermit<'a>, metric: &'static str) -> Self {
        let gauge = gauge!(metric);
        gauge.increment(1);
        Self { _permit: permit, gauge }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.gauge.decrement(1);
    }
}
