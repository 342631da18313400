//! The result of field discovery.

use serde::{Deserialize, Serialize};

use super::error::StoreError;
use crate::event::schema::Schema;

const DECLARED_FORMAT: u8 = 1;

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

    /// The declared types, which are stored apart from the rest.
    pub fn encode_declared(&self) -> Result<Vec<u8>, StoreError> {
        Ok(postcard::to_extend(&self.schema.declared, vec![DECLARED_FORMAT])?)
    }

    /// No bytes mean no declared types, which is what earlier releases stored.
    pub fn decode_declared(&mut self, bytes: &[u8]) -> Result<(), StoreError> {
        match bytes {
            [] => {}
            [DECLARED_FORMAT, declared @ ..] => {
                self.schema.declared = postcard::from_bytes(declared)?
            }
            [format, ..] => {
                return Err(StoreError::InvalidValue(format!("declared types in format {format}")));
            }
        }
        Ok(())
    }
}
