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

use super::protocol::{
    LENGTH_PREFIX_BYTES, WorkerRequest, WorkerResponse, decode_lengths, encode_frame_head,
    out_of_memory,
};
use super::{QueryError, SqlError, worker};
use crate::config::{Size, Sql};
use crate::log::LogError;
use crate::sidecar::index::{Input, Transformer};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const TRANSFORM_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_TRANSFORMS: usize = 2;
/// Bounds memory, since the server buffers a few frames for each query. No row may be larger.
const MAX_FRAME_BYTES: usize = 128 << 20;

pub struct WorkerPool {
    pub(super) runtime: Handle,
    memory: Size,
    idle: Mutex<Vec<(Worker, Instant)>>,
    transforms: Semaphore,
}

/// A worker process. Dropping this kills the process.
pub(super) struct Worker {
    pub requests: RequestSender,
    responses: mpsc::Receiver<(WorkerResponse, Bytes)>,
    child: Option<Child>,
    memory: Size,
    runtime: Handle,
}

#[derive(Clone)]
pub(super) struct RequestSender(mpsc::Sender<(WorkerRequest, Vec<u8>)>);

impl WorkerPool {
    pub fn new(limits: &Sql, runtime: Handle) -> Arc<Self> {
        let idle = Mutex::default();
        let transforms = Semaphore::new(MAX_CONCURRENT_TRANSFORMS);
        let workers = Arc::new(Self { runtime, memory: limits.memory, idle, transforms });
        workers.runtime.spawn(stop_idle_workers(Arc::downgrade(&workers)));
        workers
    }

    /// Takes an idle worker that is still alive, or starts a new one.
    pub(super) fn take(&self) -> Result<Worker, SqlError> {
        let idle = std::iter::from_fn(|| self.idle.lock().pop())
            .find(|(worker, _)| !worker.responses.is_closed());
        let started = idle.map_or_else(|| self.start(), |(worker, _)| Ok(worker));
        started.map_err(|error| SqlError::Engine(format!("cannot start a worker process: {error}")))
    }

    pub(super) fn release(&self, worker: Worker) {
        self.idle.lock().push((worker, Instant::now()));
    }

    fn start(&self) -> io::Result<Worker> {
        // On Linux this is the running binary, even after an upgrade has replaced its file.
        let executable = Some(PathBuf::from("/proc/self/exe")).filter(|path| path.exists());
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let _context = self.runtime.enter();
        let (reader, writer) = UnixStream::from_std(ours)?.into_split();
        let mut command = Command::new(executable.map_or_else(std::env::current_exe, Ok)?);
        std::os::unix::process::CommandExt::arg0(&mut command, "weir");
        // Clear the environment except for the dynamic linker's variables. Settings may hold
        // passwords, and a backtrace would hide the cause of a crash.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"LD_"))
        {
            command.env_remove(name);
        }
        // The default of 1 GiB would be reserved before the worker limits its address space.
        command.env("MIMALLOC_ARENA_RESERVE", "32MiB");
        command.args([worker::COMMAND, &self.memory.0.to_string()]);
        let child = command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;

        let (requests, request_receiver) = mpsc::channel(1);
        let (response_sender, responses) = mpsc::channel(1);
        self.runtime.spawn(write_requests(writer, request_receiver));
        self.runtime.spawn(read_responses(reader, response_sender));
        Ok(Worker {
            requests: RequestSender(requests),
            responses,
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
        let _permit = self.transforms.acquire().await;
        let mut worker = self.take()?;
        worker
            .requests
            .send(
                WorkerRequest::Transform { expression: expression.to_owned(), inputs },
                Vec::new(),
            )
            .await;
        let outcome = loop {
            match worker.receive().await {
                Some((WorkerResponse::Keys(keys), _)) => break Ok(keys),
                Some((WorkerResponse::Failed(error), _)) => break Err(error.into()),
                // Left over from the worker's previous query.
                Some(_) => {}
                None => return Err(worker.exit_error().await),
            }
        };
        self.release(worker);
        outcome
    }
}

impl Transformer for WorkerPool {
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
            Ok(Err(SqlError::Query(error))) => Err(refused(error.to_string())),
            Ok(Err(error)) => Err(LogError::Unavailable(error.to_string())),
            Err(_) => Err(refused(format!("it takes over {} s", TRANSFORM_TIMEOUT.as_secs()))),
        }
    }
}

impl RequestSender {
    /// Ignores failure, because `Worker::receive` reports a dead worker.
    pub async fn send(&self, request: WorkerRequest, payload: Vec<u8>) {
        let _ = self.0.send((request, payload)).await;
    }
}

impl Worker {
    /// Returns `None` once the process has died.
    pub async fn receive(&mut self) -> Option<(WorkerResponse, Bytes)> {
        self.responses.recv().await
    }

    /// Works out from its standard error why the process died.
    pub async fn exit_error(&mut self) -> SqlError {
        let child = self.child.take();
        let stderr = self
            .runtime
            .spawn_blocking(move || child.map(kill_and_reap).unwrap_or_default())
            .await
            .unwrap_or_default();
        tracing::debug!(said = stderr, "an SQL worker has exited");
        if stderr.contains("stack") {
            QueryError::new("the query is nested too deeply, or has too long a chain of operators")
                .into()
        } else if ["alloc", "capacity overflow", "offset overflow"]
            .iter()
            .any(|marker| stderr.contains(marker))
        {
            QueryError::new(out_of_memory(self.memory)).into()
        } else if stderr.starts_with("panicked") {
            tracing::warn!(said = stderr, "an SQL worker has failed");
            let cause = stderr.lines().last().unwrap_or_default();
            QueryError::new(format!(
                "the SQL engine cannot run this query ({cause}); write it another way"
            ))
            .into()
        } else {
            tracing::warn!(said = stderr, "an SQL worker has died");
            SqlError::Engine(stderr.lines().last().unwrap_or("its process was killed").to_owned())
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(child) = self.child.take() {
            self.runtime.spawn_blocking(move || kill_and_reap(child));
        }
    }
}

/// Kills the process, and returns what it wrote to standard error. This call blocks.
fn kill_and_reap(mut child: Child) -> String {
    let _ = child.kill();
    let _ = child.wait();
    let mut output = Vec::new();
    if let Some(stderr) = child.stderr.take() {
        let _ = stderr.take(4096).read_to_end(&mut output);
    }
    String::from_utf8_lossy(&output).trim().to_owned()
}

async fn write_requests(
    mut socket: OwnedWriteHalf,
    mut requests: mpsc::Receiver<(WorkerRequest, Vec<u8>)>,
) -> io::Result<()> {
    while let Some((request, payload)) = requests.recv().await {
        socket.write_all(&encode_frame_head(&request, &payload)?).await?;
        socket.write_all(&payload).await?;
    }
    Ok(())
}

async fn read_responses(
    socket: OwnedReadHalf,
    responses: mpsc::Sender<(WorkerResponse, Bytes)>,
) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    let mut prefix = [0; LENGTH_PREFIX_BYTES];
    loop {
        socket.read_exact(&mut prefix).await?;
        let (message_len, payload_len) = decode_lengths(prefix);
        if message_len + payload_len > MAX_FRAME_BYTES {
            let error =
                QueryError::new(format!("a row is over the limit of {}", Size(MAX_FRAME_BYTES)));
            return responses
                .send((WorkerResponse::Failed(error), Bytes::new()))
                .await
                .map_err(io::Error::other);
        }
        let mut frame = vec![0; message_len + payload_len];
        socket.read_exact(&mut frame).await?;
        let response = postcard::from_bytes(&frame[..message_len]).map_err(io::Error::other)?;
        responses
            .send((response, Bytes::from(frame).slice(message_len..)))
            .await
            .map_err(io::Error::other)?;
    }
}

async fn stop_idle_workers(workers: Weak<WorkerPool>) {
    while let Some(workers) = workers.upgrade() {
        workers.idle.lock().retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
        drop(workers);
        tokio::time::sleep(IDLE_TIMEOUT / 10).await;
    }
}
