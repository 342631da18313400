//! What the server and a worker say to each other. Both are the same binary.
//!
//! A frame is two lengths, a message, and a payload of Arrow data or of rendered rows.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::table::{Column, Table};
use crate::sidecar::index::{Input, Narrowing};

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// `format` is `None` to enrich it.
    Query {
        sql: String,
        format: Option<RowFormat>,
        streams: Vec<StreamName>,
    },
    Tables(Vec<Table>),
    Batch {
        reader: u64,
        rows: usize,
    },
    End {
        reader: u64,
    },
    Transform {
        expression: String,
        inputs: Vec<Input>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// By their indexes among the streams.
    NeedsTables(Vec<usize>),
    Scan(ScanPlan),
    Planned {
        format: RowFormat,
        is_following: bool,
    },
    /// Asks for one more batch. A scan is read anew by each reader.
    Pull {
        reader: u64,
        scan: u64,
        lane: u64,
    },
    Close {
        reader: u64,
    },
    Rows,
    Done,
    Sites(Vec<Site>),
    Keys(Vec<Option<Vec<u8>>>),
    Failed(Mistake),
}

#[derive(Serialize, Deserialize)]
pub struct StreamName {
    pub stream: String,
    pub topic: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RowFormat {
    Json,
    Ndjson,
    Csv,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Manner {
    /// By partition, then offset.
    Ordered,
    /// In this many lanes at once, in any order.
    Parallel(u64),
    /// Without end.
    Following,
}

#[derive(Serialize, Deserialize)]
pub struct ScanPlan {
    pub id: u64,
    /// An index into the tables.
    pub table: usize,
    pub columns: Vec<Column>,
    pub narrowing: Narrowing,
    pub limit: Option<usize>,
    pub manner: Manner,
}

/// A place where the SQL names a table.
#[derive(Serialize, Deserialize)]
pub struct Site {
    pub table: usize,
    pub bytes: Range<usize>,
    /// What a subquery in its place must be called.
    pub alias: Option<String>,
    pub narrowing: Narrowing,
}

/// What is wrong with a query.
#[derive(Debug, Serialize, Deserialize)]
pub struct Mistake {
    pub message: String,
    /// The line and the column, in characters and from 1.
    pub place: Option<(u64, u64)>,
}

impl Mistake {
    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), place: None }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.place {
            Some((line, column)) => {
                write!(formatter, "line {line}, column {column}: {}", self.message)
            }
            None => formatter.write_str(&self.message),
        }
    }
}

pub const LENGTHS_BYTES: usize = 8;

/// All of a frame but its payload.
pub fn frame_head(message: &impl Serialize, payload: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut head =
        postcard::to_extend(message, vec![0; LENGTHS_BYTES]).map_err(std::io::Error::other)?;
    let [message, payload] = [head.len() - LENGTHS_BYTES, payload.len()].map(u32::try_from);
    let (message, payload) =
        (message.map_err(std::io::Error::other)?, payload.map_err(std::io::Error::other)?);
    head[..LENGTHS_BYTES]
        .copy_from_slice(&(u64::from(message) << 32 | u64::from(payload)).to_be_bytes());
    Ok(head)
}

/// The lengths of the message and of the payload.
pub fn lengths(bytes: [u8; LENGTHS_BYTES]) -> (usize, usize) {
    let both = u64::from_be_bytes(bytes);
    ((both >> 32) as usize, both as u32 as usize)
}
