//! Delivery: a live reader and its ring for each stream, and subscriptions that read the ring
//! when they can and replay from the log when they must.

mod batch;
mod budget;
mod chunk;
mod cursor;
mod framer;
mod gap;
mod index_skip;
mod live;
mod matcher;
mod metrics;
mod parts;
mod past;
mod replay;
mod ring;
mod start;
mod subscription;
mod topic;
mod view;

use std::sync::Arc;

pub use self::metrics::FeedMetrics;
pub use budget::{Budget, Stall};
pub use chunk::Chunk;
pub use cursor::{Cursor, CursorError};
pub use gap::Gap;
pub use parts::Parts;
pub use start::{Options, StartError, Until};
pub use subscription::{Ending, Opened, Output, Subscription};
pub use topic::Feed;
pub use view::Format;

use crate::config::Config;
use crate::log::{Log, Offset, PerPartition};
use crate::topic::Pool;

/// An offset for each of a topic's partitions.
type Positions = PerPartition<Offset>;

/// What all feeds share.
pub struct FeedContext {
    pub config: Arc<Config>,
    pub log: Arc<dyn Log>,
    pub pool: Arc<Pool>,
    pub budget: Arc<Budget>,
    rings: ring::Allowance,
}

impl FeedContext {
    pub fn new(config: Arc<Config>, log: Arc<dyn Log>) -> Arc<Self> {
        Arc::new(Self {
            pool: Pool::for_replay(log.clone(), config.limits.replay_readers),
            budget: Budget::new(config.memory.component_budget()),
            rings: ring::Allowance::new(&config.memory),
            config,
            log,
        })
    }
}
