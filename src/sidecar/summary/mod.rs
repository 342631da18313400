//! Summaries of a partition. Leaf blocks cover fixed offset ranges, and are merged into higher
//! levels.

mod features;
mod field;
mod frequent;
mod levels;
mod profile;
mod quantiles;
mod tallies;
mod tally;
mod tree;
mod window;

use std::ops::Range;

pub use self::features::{features, value_hash};
pub use self::field::FieldProfile;
pub use self::levels::{Block, Levels};
pub use self::profile::{PendingProfile, Profile};
pub use self::tallies::Tallies;
pub use self::tally::{Entry, SourceTotals, Sources, Tally, Totals};
pub use self::tree::{Next, Node, Tree};
use super::payload::Payload;
use super::{Job, StoreError, StoreSnapshot};
use crate::log::{Offset, Partition};

/// A job's leaf blocks for these offsets. Each comes with its number, unless it is still open.
pub(super) fn blocks(
    stored: &StoreSnapshot,
    job: &Job,
    partition: Partition,
    offsets: Range<Offset>,
    with_open: bool,
) -> impl Iterator<Item = Result<(Option<u64>, Payload), StoreError>> + use<> {
    let bits = if *job == Job::Profile { Profile::BITS } else { Tally::BITS };
    let end = if with_open { offsets.end.0.div_ceil(1 << bits) } else { offsets.end.0 >> bits };
    let [first, end] =
        [offsets.start.0 >> bits, end].map(|number| tree::node_key(job.id(), partition, 0, number));
    (first < end).then(|| stored.range(first..end)).into_iter().flatten().map(move |pair| {
        let (_, value) = pair?;
        let (Range { start: from, end: to }, body) = tree::decode_node(&value)?;
        let number = to.0.is_multiple_of(1 << bits).then(|| to.0.saturating_sub(1) >> bits);
        Ok((number, Payload::Block { partition, from, to, body: body.to_vec() }))
    })
}
