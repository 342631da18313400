use std::process::ExitCode;

/// librdkafka allocates each record on one thread and frees it on another. With glibc's `malloc`,
/// those threads spend much of their time waiting for each other.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    weir::cli::run()
}
