//! The result of field discovery.

use serde::{Deserialize, Serialize};

use crate::event::schema::Schema;

/// The schema found so far, and the number and size of the records it was found in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Discovered {
    pub schema: Schema,
    pub records: u64,
    pub bytes: u64,
}

impl Discovered {
    pub fn mean_record_bytes(&self) -> u64 {
        self.bytes / self.records.max(1)
    }
}
