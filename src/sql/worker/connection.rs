//! The worker's end of the socket, which is its standard input.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::sql::protocol::{
    LENGTH_PREFIX_BYTES, WorkerRequest, WorkerResponse, decode_lengths, encode_frame_head,
};

/// A number of rows, and their columns in Arrow's stream format.
type Batch = (usize, Vec<u8>);

pub struct Connection {
    socket: Mutex<UnixStream>,
    /// The channels can be unbounded, because the server sends only the batches that were asked
    /// for.
    readers: Mutex<HashMap<u64, UnboundedSender<Batch>>>,
    next_id: AtomicU64,
}

/// Receives the batches of one lane of a scan.
pub struct BatchReceiver {
    connection: Arc<Connection>,
    reader: u64,
    pull: WorkerResponse,
    batches: UnboundedReceiver<Batch>,
}

impl Connection {
    /// Also returns a receiver for all requests other than `Batch` and `End`.
    pub fn open() -> io::Result<(Arc<Self>, UnboundedReceiver<WorkerRequest>)> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let input = BufReader::new(socket.try_clone()?);
        let (sender, requests) = unbounded_channel();
        let connection = Arc::new(Self {
            socket: Mutex::new(socket),
            readers: Mutex::default(),
            next_id: AtomicU64::new(0),
        });
        let listener = connection.clone();
        std::thread::Builder::new().name("link".to_owned()).spawn(move || {
            let _ = listener.listen(input, &sender);
            // The server has disconnected. Exit, so that a stuck query does not outlive it.
            std::process::exit(0)
        })?;
        Ok((connection, requests))
    }

    /// Ids are never reused, so a late message from one query cannot affect the next.
    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Blocks while the query's client is not reading.
    pub fn send(&self, response: &WorkerResponse, payload: &[u8]) {
        let mut socket = self.socket.lock();
        let written = encode_frame_head(response, payload)
            .and_then(|head| socket.write_all(&head))
            .and_then(|()| socket.write_all(payload));
        if written.is_err() {
            std::process::exit(0);
        }
    }

    pub fn pull(self: &Arc<Self>, scan: u64, lane: u64) -> BatchReceiver {
        let reader = self.new_id();
        let (sender, batches) = unbounded_channel();
        self.readers.lock().insert(reader, sender);
        BatchReceiver {
            connection: self.clone(),
            reader,
            pull: WorkerResponse::Pull { reader, scan, lane },
            batches,
        }
    }

    fn listen(
        &self,
        mut input: impl Read,
        requests: &UnboundedSender<WorkerRequest>,
    ) -> io::Result<()> {
        let mut prefix = [0; LENGTH_PREFIX_BYTES];
        loop {
            input.read_exact(&mut prefix)?;
            let (message_len, payload_len) = decode_lengths(prefix);
            let mut message = vec![0; message_len];
            let mut payload = vec![0; payload_len];
            input.read_exact(&mut message)?;
            input.read_exact(&mut payload)?;
            match postcard::from_bytes(&message).map_err(io::Error::other)? {
                WorkerRequest::Batch { reader, rows } => {
                    if let Some(sender) = self.readers.lock().get(&reader) {
                        let _ = sender.send((rows, payload));
                    }
                }
                WorkerRequest::End { reader } => drop(self.readers.lock().remove(&reader)),
                request => drop(requests.send(request)),
            }
        }
    }
}

impl BatchReceiver {
    pub async fn next(&mut self) -> Option<Batch> {
        self.connection.send(&self.pull, &[]);
        self.batches.recv().await
    }
}

impl Drop for BatchReceiver {
    fn drop(&mut self) {
        self.connection.readers.lock().remove(&self.reader);
        self.connection.send(&WorkerResponse::Close { reader: self.reader }, &[]);
    }
}
