//! The current event of each key, as of any cut.
//!
//! The job stores an entry for each event, under its partition and offset, and links a key's
//! entries within each partition. When an event replaces an earlier one in its partition, the
//! earlier entry gets its offset. That settles most events at any cut by one scan in offset order.
//! The others, such as stale versions and keys that are in several partitions, are settled when
//! they are read. So the job may process the partitions in any order.

mod entry;
mod fold;
mod reader;
mod window;
mod writer;

pub use self::fold::{Listed, Standing};
pub use self::reader::StateReader;
pub use self::window::{Keep, KeptOffsets, StateSkip};
pub use self::writer::StateWriter;

/// Part of the job's id. Increase it with any change to what the job stores.
pub const FORMAT: u8 = 1;
