//! The runtime for the sidecars, SQL and the archive. It runs at a lower priority than delivery.
#![allow(unsafe_code)]

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

/// Tokio hands blocking work to its idle threads in turn. With its default of ten seconds, a few
/// calls a second would keep all the threads of an earlier burst alive.
pub const THREAD_KEEP_ALIVE: Duration = Duration::from_millis(250);

pub fn runtime() -> std::io::Result<Runtime> {
    Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("background")
        .thread_keep_alive(THREAD_KEEP_ALIVE)
        .on_thread_start(lower_priority)
        .enable_all()
        .build()
}

/// Linux only: there the priority applies to this thread, and the threads and processes it starts.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes plain integers.
    unsafe {
        libc::setpriority(libc::PRIO_PROCESS, 0, 10);
    }
}
