//! An index maps a field's values to the offsets of the events that have them.
//!
//! An index yields only candidates. The caller must check each against its condition.

mod builder;
mod definition;
mod filters;
mod key;
mod lookup;
mod predicate;
mod runs;
mod select;

use serde::{Deserialize, Serialize};

pub use self::builder::Builder;
pub use self::definition::Definition;
pub use self::key::{Key, KeyRange, UNKNOWN};
pub use self::lookup::{Index, Postings};
pub use self::predicate::{Predicate, Tag};
pub use self::select::Candidates;
use crate::log::LogError;

/// Evaluates transformer functions. Both calls block.
pub trait Transformer: Send + Sync {
    /// Returns an error if the expression is invalid.
    fn check(&self, expression: &str) -> Result<(), LogError>;

    /// A key for each input: `None` where the result is null, [`UNKNOWN`] where it is an error.
    fn keys(&self, expression: &str, inputs: Vec<Input>) -> Result<Vec<Option<Vec<u8>>>, LogError>;
}

/// A transformer's input, typed as it would be in a SQL column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Input {
    Text(String),
    BigInt(i64),
    Double(f64),
    Boolean(bool),
}

impl Input {
    /// The first byte of the keys that come from inputs of this type.
    pub fn mark(&self) -> u8 {
        match self {
            Self::Text(_) => b'S',
            Self::BigInt(_) => b'I',
            Self::Double(_) => b'D',
            Self::Boolean(_) => b'B',
        }
    }
}
