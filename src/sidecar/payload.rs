//! A summary as replicas share it through the metadata topic.

use serde::{Deserialize, Serialize};

use super::discovered::Discovered;
use crate::log::{Offset, Partition, PerPartition};

#[derive(Serialize, Deserialize)]
pub enum Payload {
    Block { partition: Partition, from: Offset, to: Offset, body: Vec<u8> },
    Schema { ends: PerPartition<Offset>, discovered: Discovered },
}
