use std::process::ExitCode;

/// Also stands in for `malloc`. glibc's would map librdkafka's fetch buffers afresh each time,
/// and the page faults cost a tenth of a replay.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    weir::cli::run()
}
