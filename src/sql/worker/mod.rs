//! The worker process, which runs DataFusion. Its only I/O is a socket to the server.

mod ast;
mod catalog;
mod column_names;
mod connection;
mod converted_keys;
mod corrections;
mod error;
mod functions;
mod json_encoding;
mod names;
mod output;
mod plan;
mod provider;
mod prune;
mod pushdown;
mod syntax;
mod time_patterns;
mod timestamps;
mod transform;
mod typed;

use std::io;
use std::sync::Arc;

use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::optimizer::Optimizer;
use datafusion::prelude::SessionConfig;
use rlimit::Resource;

use self::connection::Connection;
use self::corrections::Corrections;
use self::transform::Transformers;
use super::protocol::{WorkerRequest, WorkerResponse};
use crate::config::Size;

/// The hidden subcommand that makes weir a worker.
pub const COMMAND: &str = "sql-worker";
const MAX_THREADS: usize = 4;
const STACK_BYTES: usize = 32 << 20;
/// Address space for what the allocator reserves ahead, and for batches that DataFusion does not
/// count.
const SLACK_PER_THREAD: usize = 128 << 20;

struct Session {
    /// Has no query start time, so that enrich does not fold `now()` into a constant.
    state: SessionState,
    connection: Arc<Connection>,
    transformers: Arc<Transformers>,
    threads: usize,
    memory: Size,
}

/// Serves requests until the server closes the socket.
pub fn run(memory: Size) -> anyhow::Result<()> {
    // Exit on a panic. Otherwise the rest of a query could wait forever for the task that panicked.
    std::panic::set_hook(Box::new(|panic| {
        let _ = io::Write::write_all(&mut io::stderr(), panic.to_string().as_bytes());
        std::process::exit(101);
    }));
    let threads =
        std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_stack_size(STACK_BYTES)
        .enable_time()
        .build()?;
    let (connection, mut requests) = Connection::open()?;
    let state = new_state(memory)?;
    let session = Session {
        transformers: Arc::new(Transformers::new(state.clone())),
        state,
        connection,
        threads,
        memory,
    };
    limit_resources(2 * memory.0 + (threads + 1) * SLACK_PER_THREAD);

    let serve = async move {
        while let Some(request) = requests.recv().await {
            let outcome = match request {
                WorkerRequest::Query(query) => session.query(&query, &mut requests).await,
                WorkerRequest::Transform { expression, inputs } => {
                    session.transformers.keys(&expression, &inputs).map(WorkerResponse::Keys)
                }
                _ => continue,
            };
            session.connection.send(&outcome.unwrap_or_else(WorkerResponse::Failed), &[]);
        }
    };
    Ok(runtime.block_on(runtime.spawn(serve))?)
}

fn new_state(memory: Size) -> datafusion::error::Result<SessionState> {
    let mut config =
        SessionConfig::new().with_target_partitions(1).with_round_robin_repartition(false);
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.collect_spans = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    // This optimization has known bugs with structs.
    options.optimizer.enable_leaf_expression_pushdown = false;
    // It drops the groups whose minimum or maximum is null.
    options.optimizer.enable_topk_aggregation = false;
    options.execution.time_zone = Some(super::types::UTC.to_owned());
    // Spilling is disabled, so reserve no memory for it.
    options.execution.sort_spill_reservation_bytes = 0;
    let environment = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(GreedyMemoryPool::new(memory.0)))
        .with_disk_manager_builder(
            DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled),
        )
        .build_arc()?;
    let mut rules = Optimizer::new().rules;
    // It makes a row out of none.
    rules.retain(|rule| rule.name() != "eliminate_group_by_constant");
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(environment)
        .with_default_features()
        .with_optimizer_rules(rules)
        .with_analyzer_rule(Arc::new(Corrections))
        .build();
    state.register_expr_planner(Arc::new(Corrections))?;
    for function in functions::all() {
        state.register_udf(function)?;
    }
    Ok(state)
}

/// Lets the address space grow by at most `max_growth` bytes, and forbids opening or writing files.
/// A limit that the system does not support is skipped.
fn limit_resources(max_growth: usize) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let size = status.lines().find_map(|line| {
        line.strip_prefix("VmSize:")?.split_whitespace().next()?.parse::<u64>().ok()
    });
    // If the machine runs out of memory, the kernel should kill this process, not the server.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let address_space = size.map(|kib| (Resource::AS, kib * 1024 + max_growth as u64));
    for (resource, limit) in [(Resource::CORE, 0), (Resource::FSIZE, 0), (Resource::NOFILE, 0)]
        .into_iter()
        .chain(address_space)
    {
        let _ = resource.set(limit, limit);
    }
}
