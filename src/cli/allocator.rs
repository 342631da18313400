//! Tunes glibc's `malloc` for buffers of a few megabytes that live for milliseconds.
#![allow(unsafe_code)]

/// By default each of Kafka's fetch buffers is mapped afresh, at a page fault for every 4 KiB,
/// and each of librdkafka's many threads keeps an arena of its own.
pub fn tune() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        let cores =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().min(64) as i32);
        for (setting, value) in [
            (libc::M_MMAP_THRESHOLD, 8 << 20),
            (libc::M_TRIM_THRESHOLD, 32 << 20),
            (libc::M_ARENA_MAX, cores),
        ] {
            // SAFETY: `mallopt` takes plain integers, and no other thread runs yet.
            unsafe { libc::mallopt(setting, value) };
        }
    }
}
