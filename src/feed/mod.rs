//! Delivers a stream's events to its subscribers.
//!
//! A [`Feed`] keeps the stream's latest events in a ring, scanned once for everyone. A
//! [`Subscription`] reads the ring when it is caught up, and replays older offsets through the
//! topic's reader when it is not.

mod backlog;
mod batch;
mod budget;
mod chunk;
mod cursor;
mod deferred;
mod fetcher;
mod framer;
mod index_skip;
mod large_filters;
mod last;
mod matcher;
mod merge;
mod metrics;
mod parts;
mod replay;
mod replay_count;
mod ring;
mod ring_writer;
mod shared_reader;
mod slice;
mod start;
mod stream_feed;
mod subscription;
mod term_search;
#[cfg(test)]
mod tests;
mod view;
mod view_spec;

pub use self::budget::{Budget, Stall};
pub use self::chunk::{Chunk, Deflated, Part, SharedFrames};
pub use self::cursor::{Cursor, CursorError};
pub use self::metrics::FeedMetrics;
pub use self::parts::Parts;
pub use self::shared_reader::{SharedPosition, SharedRead, SharedReader};
pub use self::start::{Include, Options, StartError, Until};
pub use self::stream_feed::{Feed, FeedContext};
pub use self::subscription::{Ending, Opened, Output, Subscription};
pub use self::view_spec::Format;
use crate::log::{Offset, PerPartition};

/// An offset for each of a topic's partitions.
type Positions = PerPartition<Offset>;
