use std::process::ExitCode;

/// glibc's allocator keeps an arena for each thread, and holds on to far more than the budget.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    weir::cli::run()
}
