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
    /// The server sends no more batches than were asked for.
    readers: Mutex<HashMap<u64, UnboundedSender<Batch>>>,
    next_id: AtomicU64,
}

/// One reading of one lane of a scan.
pub struct BatchReceiver {
    connection: Arc<Connection>,
    reader: u64,
    pull: WorkerResponse,
    batches: UnboundedReceiver<Batch>,
}

impl Connection {
    /// Also returns the orders that are not batches.
    pub fn open() -> io::Result<(Arc<Self>, UnboundedReceiver<WorkerRequest>)> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let (input, (sender, requests)) =
            (BufReader::new(socket.try_clone()?), unbounded_channel());
        let connection = Arc::new(Self {
            socket: Mutex::new(socket),
            readers: Mutex::default(),
            next_id: AtomicU64::new(0),
        });
        let listener = connection.clone();
        std::thread::Builder::new().name("link".to_owned()).spawn(move || {
            let _ = listener.listen(input, &sender);
            // The server has gone, and a query that is stuck must not outlive it.
            std::process::exit(0)
        })?;
        Ok((connection, requests))
    }

    /// Never repeats, so that what is left over from one query means nothing to the next.
    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Blocks while the query's client is not reading.
    pub fn send(&self, response: &WorkerResponse, payload: &[u8]) {
        let mut socket = self.socket.lock();
        if encode_frame_head(response, payload)
            .and_then(|head| socket.write_all(&head))
            .and_then(|()| socket.write_all(payload))
            .is_err()
        {
            std::process::exit(0);
        }
    }

    pub fn pull(self: &Arc<Self>, scan: u64, lane: u64) -> BatchReceiver {
        let (reader, (sender, batches)) = (self.new_id(), unbounded_channel());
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
            let (message, payload) = decode_lengths(prefix);
            let (mut message, mut payload) = (vec![0; message], vec![0; payload]);
            input.read_exact(&mut message)?;
            input.read_exact(&mut payload)?;
            match postcard::from_bytes(&message).map_err(io::Error::other)? {
                WorkerRequest::Batch { reader, rows } => drop(
                    self.readers.lock().get(&reader).map(|reader| reader.send((rows, payload))),
                ),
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
