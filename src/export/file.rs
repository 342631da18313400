//! How a file is named, and how it is told from another build of it.

use serde::{Deserialize, Serialize};

use crate::log::{Offset, Partition};

/// Where each chunk but the first starts. A file has its events by partition and then offset.
pub type Boundaries = Vec<(Partition, Offset)>;

/// A collection's file, or one chunk of it.
#[derive(Clone)]
pub struct FileName {
    pub collection: String,
    pub chunk: Option<usize>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub md5: String,
    pub bytes: u64,
}

impl FileName {
    pub fn identifier(&self) -> String {
        match self.chunk {
            Some(number) => format!("{}_chunk_{number}", self.collection),
            None => self.collection.clone(),
        }
    }

    pub(super) fn chunks(&self, count: usize) -> impl Iterator<Item = Self> {
        (0..count).map(|number| Self { chunk: Some(number), ..self.clone() })
    }
}
