//! One owner and one reader for each topic.
//!
//! A [`Topic`] watches the topic's metadata and follows its end. A [`TopicReader`] reads any offsets
//! of it, from the cache, the log or the archive. Feeds, sidecars, SQL and the archiver use nothing
//! else, so all of them learn of expiry, truncation and recreation in the same way.

mod archive;
mod archives;
mod block;
mod cache;
mod cursor;
mod epoch_history;
mod faults;
mod fills;
mod gap;
mod hot;
mod idle_readers;
mod owner;
mod pool;
mod reader;
mod scanner;
mod selected;
mod selection;
mod tail;
#[cfg(test)]
mod tests;
mod time_memo;
mod times;
mod version;

pub use self::archive::{Archive, ArchivedOffsets, FieldNeed, FirstRecord, Wanted};
pub use self::archives::Archives;
pub use self::block::Block;
pub use self::cache::BlockCache;
pub use self::cursor::RecordCursor;
pub use self::gap::{Gap, GapReason};
pub use self::hot::CacheUse;
pub use self::owner::{LiveTopic, Topic, TopicStatus};
pub use self::pool::{Pool, Sink};
pub use self::reader::{ReadOptions, TopicReader};
pub use self::scanner::{ReadFor, RecordScanner, Skip};
pub use self::selection::Selection;
pub use self::tail::{Closed, Tail, TailListener};
pub use self::version::TopicVersion;
