//! What the server and a worker say to each other. Both are the same binary.
//!
//! A frame is two lengths, a message, and a payload of Arrow data or of rendered rows.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::table::{Column, Table};
use crate::sidecar::index::{Input, Narrowing};

#[derive(Serialize, Deserialize)]
pub enum WorkerRequest {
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
pub enum WorkerResponse {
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
    EnrichTargets(Vec<EnrichTarget>),
    Keys(Vec<Option<Vec<u8>>>),
    Failed(QueryError),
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
pub enum ScanMode {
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
    pub predicate: Narrowing,
    pub limit: Option<usize>,
    pub mode: ScanMode,
}

/// A place where the SQL names a table.
#[derive(Serialize, Deserialize)]
pub struct EnrichTarget {
    pub table: usize,
    pub bytes: Range<usize>,
    /// What a subquery in its place must be called.
    pub alias: Option<String>,
    pub predicate: Narrowing,
}

/// What is wrong with a query.
#[derive(Debug, Serialize, Deserialize)]
pub struct QueryError {
    pub message: String,
    /// The line and the column, in characters and from 1.
    pub position: Option<(u64, u64)>,
}

impl QueryError {
    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), position: None }
    }
}

impl fmt::Display for QueryError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.position {
            Some((line, column)) => {
                write!(formatter, "line {line}, column {column}: {}", self.message)
            }
            None => formatter.write_str(&self.message),
        }
    }
}

pub const LENGTH_PREFIX_BYTES: usize = 8;

/// All of a frame but its payload.
pub fn encode_frame_head(message: &impl Serialize, payload: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut head = postcard::to_extend(message, vec![0; LENGTH_PREFIX_BYTES])
        .map_err(std::io::Error::other)?;
    let [message, payload] = [head.len() - LENGTH_PREFIX_BYTES, payload.len()].map(u32::try_from);
    let (message, payload) =
        (message.map_err(std::io::Error::other)?, payload.map_err(std::io::Error::other)?);
    head[..LENGTH_PREFIX_BYTES]
        .copy_from_slice(&(u64::from(message) << 32 | u64::from(payload)).to_be_bytes());
    Ok(head)
}

/// The lengths of the message and of the payload.
pub fn decode_lengths(bytes: [u8; LENGTH_PREFIX_BYTES]) -> (usize, usize) {
    let both = u64::from_be_bytes(bytes);
    ((both >> 32) as usize, both as u32 as usize)
}
