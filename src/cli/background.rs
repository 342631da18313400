//! The runtime for the sidecars, SQL and the archive. It runs at a lower priority than delivery.
#![allow(unsafe_code)]

use tokio::runtime::{Builder, Runtime};

pub fn runtime() -> std::io::Result<Runtime> {
    Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("background")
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
