//! Keeps the compression of large chunks off the network threads.

use std::io;
use std::sync::LazyLock;

use bytes::Bytes;
use tokio::sync::Semaphore;

/// Less than this is compressed inline, which is faster than switching threads.
const INLINE_BELOW: usize = 16 << 10;

static CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

/// For work that many responses wait for.
pub async fn at_once<T: Send + 'static>(
    pieces: Vec<Bytes>,
    work: impl FnOnce(&[Bytes]) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    if is_small(&pieces) {
        return work(&pieces);
    }
    tokio::task::spawn_blocking(move || work(&pieces)).await?
}

/// For one response's own work. No more of that runs at a time than there are cores.
pub async fn in_turn<T: Send + 'static>(
    pieces: Vec<Bytes>,
    work: impl FnOnce(&[Bytes]) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let _permit = if is_small(&pieces) { None } else { CORES.acquire().await.ok() };
    at_once(pieces, work).await
}

fn is_small(pieces: &[Bytes]) -> bool {
    pieces.iter().map(Bytes::len).sum::<usize>() < INLINE_BELOW
}
