//! Starts worker processes, and keeps idle ones for the next query.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

use super::protocol::{LENGTHS_BYTES, Order, Report, frame_head, lengths};
use super::{Mistake, SqlError, worker};
use crate::config::{Size, Sql};
use crate::log::LogError;
use crate::sidecar::index::{Input, Transformer};

const IDLE_LIFE: Duration = Duration::from_secs(60);
const TRANSFORM_TIMEOUT: Duration = Duration::from_secs(30);
const TRANSFORMS_AT_ONCE: usize = 2;
/// The server holds a few frames of each query, so no row may be larger.
const MAX_FRAME_BYTES: usize = 128 << 20;

pub struct Workers {
    pub(super) runtime: Handle,
    memory: Size,
    idle: Mutex<Vec<(Worker, Instant)>>,
    transforms: Semaphore,
}

/// Is killed when it is dropped.
pub(super) struct Worker {
    pub orders: Orders,
    reports: mpsc::Receiver<(Report, Bytes)>,
    child: Option<Child>,
    memory: Size,
    runtime: Handle,
}

#[derive(Clone)]
pub(super) struct Orders(mpsc::Sender<(Order, Vec<u8>)>);

impl Workers {
    pub fn new(limits: &Sql, runtime: Handle) -> Arc<Self> {
        let (idle, transforms) = (Mutex::default(), Semaphore::new(TRANSFORMS_AT_ONCE));
        let workers = Arc::new(Self { runtime, memory: limits.memory, idle, transforms });
        workers.runtime.spawn(retire_idle(Arc::downgrade(&workers)));
        workers
    }

    pub(super) fn take(&self) -> Result<Worker, SqlError> {
        let idle = std::iter::from_fn(|| self.idle.lock().pop())
            .find(|(worker, _)| !worker.reports.is_closed());
        let started = idle.map_or_else(|| self.start(), |(worker, _)| Ok(worker));
        started.map_err(|error| SqlError::Engine(format!("cannot start a worker process: {error}")))
    }

    pub(super) fn give_back(&self, worker: Worker) {
        self.idle.lock().push((worker, Instant::now()));
    }

    fn start(&self) -> io::Result<Worker> {
        // On Linux this is the running binary, even after an upgrade has replaced its file.
        let own = Some(PathBuf::from("/proc/self/exe")).filter(|path| path.exists());
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let _context = self.runtime.enter();
        let (reader, writer) = UnixStream::from_std(ours)?.into_split();
        let mut command = Command::new(own.map_or_else(std::env::current_exe, Ok)?);
        std::os::unix::process::CommandExt::arg0(&mut command, "weir");
        // Settings may hold passwords, and a backtrace would bury the cause of a crash.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"LD_"))
        {
            command.env_remove(name);
        }
        command.args([worker::COMMAND, &self.memory.0.to_string()]);
        let child = command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;

        let ((orders, ordered), (reported, reports)) = (mpsc::channel(1), mpsc::channel(1));
        self.runtime.spawn(write_orders(writer, ordered));
        self.runtime.spawn(read_reports(reader, reported));
        Ok(Worker {
            orders: Orders(orders),
            reports,
            child: Some(child),
            memory: self.memory,
            runtime: self.runtime.clone(),
        })
    }

    async fn transform(
        &self,
        expression: &str,
        inputs: Vec<Input>,
    ) -> Result<Vec<Option<Vec<u8>>>, SqlError> {
        let _turn = self.transforms.acquire().await;
        let mut worker = self.take()?;
        worker
            .orders
            .send(Order::Transform { expression: expression.to_owned(), inputs }, Vec::new())
            .await;
        let outcome = loop {
            match worker.receive().await {
                Some((Report::Keys(keys), _)) => break Ok(keys),
                Some((Report::Failed(mistake), _)) => break Err(mistake.into()),
                // Left over from the last query.
                Some(_) => {}
                None => return Err(worker.cause_of_death().await),
            }
        };
        self.give_back(worker);
        outcome
    }
}

impl Transformer for Workers {
    fn check(&self, expression: &str) -> Result<(), LogError> {
        self.keys(expression, vec![Input::Text("a sample".to_owned())]).map(drop)
    }

    fn keys(&self, expression: &str, inputs: Vec<Input>) -> Result<Vec<Option<Vec<u8>>>, LogError> {
        let keys = async {
            tokio::time::timeout(TRANSFORM_TIMEOUT, self.transform(expression, inputs)).await
        };
        let refused = |problem| LogError::Refused(format!("transformerFunction: {problem}"));
        match self.runtime.block_on(keys) {
            Ok(Ok(keys)) => Ok(keys),
            Ok(Err(SqlError::Mistake(mistake))) => Err(refused(mistake.to_string())),
            Ok(Err(error)) => Err(LogError::Unavailable(error.to_string())),
            Err(_) => Err(refused(format!("it takes over {} s", TRANSFORM_TIMEOUT.as_secs()))),
        }
    }
}

impl Orders {
    /// A worker that has died shows in its reports.
    pub async fn send(&self, order: Order, payload: Vec<u8>) {
        let _ = self.0.send((order, payload)).await;
    }
}

impl Worker {
    /// `None` once it has died.
    pub async fn receive(&mut self) -> Option<(Report, Bytes)> {
        self.reports.recv().await
    }

    pub async fn cause_of_death(&mut self) -> SqlError {
        let child = self.child.take();
        let said = self
            .runtime
            .spawn_blocking(move || child.map(bury).unwrap_or_default())
            .await
            .unwrap_or_default();
        if said.contains("stack") {
            Mistake::new("the query is nested too deeply, or has too long a chain of operators")
                .into()
        } else if ["alloc", "capacity overflow", "offset overflow"]
            .iter()
            .any(|sign| said.contains(sign))
        {
            Mistake::new(worker::out_of_memory(self.memory)).into()
        } else {
            tracing::warn!(said, "an SQL worker has died");
            SqlError::Engine(said.lines().last().unwrap_or("its process was killed").to_owned())
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(child) = self.child.take() {
            self.runtime.spawn_blocking(move || bury(child));
        }
    }
}

/// Returns what it wrote to standard error. Blocks.
fn bury(mut child: Child) -> String {
    let (_, _, mut said) = (child.kill(), child.wait(), Vec::new());
    let _ = child.stderr.take().map(|stderr| stderr.take(4096).read_to_end(&mut said));
    String::from_utf8_lossy(&said).trim().to_owned()
}

async fn write_orders(
    mut socket: OwnedWriteHalf,
    mut orders: mpsc::Receiver<(Order, Vec<u8>)>,
) -> io::Result<()> {
    while let Some((order, payload)) = orders.recv().await {
        socket.write_all(&frame_head(&order, &payload)?).await?;
        socket.write_all(&payload).await?;
    }
    Ok(())
}

async fn read_reports(
    socket: OwnedReadHalf,
    reports: mpsc::Sender<(Report, Bytes)>,
) -> io::Result<()> {
    let (mut socket, mut both) = (BufReader::new(socket), [0; LENGTHS_BYTES]);
    loop {
        socket.read_exact(&mut both).await?;
        let (message, payload) = lengths(both);
        if message + payload > MAX_FRAME_BYTES {
            let mistake =
                Mistake::new(format!("a row is over the limit of {}", Size(MAX_FRAME_BYTES)));
            return reports
                .send((Report::Failed(mistake), Bytes::new()))
                .await
                .map_err(io::Error::other);
        }
        let mut frame = vec![0; message + payload];
        socket.read_exact(&mut frame).await?;
        let report = postcard::from_bytes(&frame[..message]).map_err(io::Error::other)?;
        reports
            .send((report, Bytes::from(frame).slice(message..)))
            .await
            .map_err(io::Error::other)?;
    }
}

async fn retire_idle(workers: Weak<Workers>) {
    while let Some(workers) = workers.upgrade() {
        workers.idle.lock().retain(|(_, since)| since.elapsed() < IDLE_LIFE);
        drop(workers);
        tokio::time::sleep(IDLE_LIFE / 10).await;
    }
}
