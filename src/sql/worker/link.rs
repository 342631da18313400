//! The worker's end of the socket, which is its standard input.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::sql::protocol::{LENGTHS_BYTES, Order, Report, frame_head, lengths};

/// A number of rows, and their columns in Arrow's stream format.
type Batch = (usize, Vec<u8>);

pub struct Link {
    socket: Mutex<UnixStream>,
    /// The server sends no more batches than were asked for.
    readers: Mutex<HashMap<u64, UnboundedSender<Batch>>>,
    next_id: AtomicU64,
}

/// One reading of one lane of a scan.
pub struct Pulling {
    link: Arc<Link>,
    reader: u64,
    pull: Report,
    batches: UnboundedReceiver<Batch>,
}

impl Link {
    /// Also returns the orders that are not batches.
    pub fn open() -> io::Result<(Arc<Self>, UnboundedReceiver<Order>)> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let (input, (sender, orders)) = (BufReader::new(socket.try_clone()?), unbounded_channel());
        let link = Arc::new(Self {
            socket: Mutex::new(socket),
            readers: Mutex::default(),
            next_id: AtomicU64::new(0),
        });
        let listener = link.clone();
        std::thread::Builder::new().name("link".to_owned()).spawn(move || {
            let _ = listener.listen(input, &sender);
            // The server has gone, and a query that is stuck must not outlive it.
            std::process::exit(0)
        })?;
        Ok((link, orders))
    }

    /// Never repeats, so that what is left over from one query means nothing to the next.
    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Blocks while the query's client is not reading.
    pub fn send(&self, report: &Report, payload: &[u8]) {
        let mut socket = self.socket.lock();
        if frame_head(report, payload)
            .and_then(|head| socket.write_all(&head))
            .and_then(|()| socket.write_all(payload))
            .is_err()
        {
            std::process::exit(0);
        }
    }

    pub fn pull(self: &Arc<Self>, scan: u64, lane: u64) -> Pulling {
        let (reader, (sender, batches)) = (self.new_id(), unbounded_channel());
        self.readers.lock().insert(reader, sender);
        Pulling { link: self.clone(), reader, pull: Report::Pull { reader, scan, lane }, batches }
    }

    fn listen(&self, mut input: impl Read, orders: &UnboundedSender<Order>) -> io::Result<()> {
        let mut both = [0; LENGTHS_BYTES];
        loop {
            input.read_exact(&mut both)?;
            let (message, payload) = lengths(both);
            let (mut message, mut payload) = (vec![0; message], vec![0; payload]);
            input.read_exact(&mut message)?;
            input.read_exact(&mut payload)?;
            match postcard::from_bytes(&message).map_err(io::Error::other)? {
                Order::Batch { reader, rows } => drop(
                    self.readers.lock().get(&reader).map(|reader| reader.send((rows, payload))),
                ),
                Order::End { reader } => drop(self.readers.lock().remove(&reader)),
                order => drop(orders.send(order)),
            }
        }
    }
}

impl Pulling {
    pub async fn next(&mut self) -> Option<Batch> {
        self.link.send(&self.pull, &[]);
        self.batches.recv().await
    }
}

impl Drop for Pulling {
    fn drop(&mut self) {
        self.link.readers.lock().remove(&self.reader);
        self.link.send(&Report::Close { reader: self.reader }, &[]);
    }
}
