//! The messages between the server and a worker. Both are the same binary, so the format needs no
//! versioning.
//!
//! A frame has two big-endian `u32` lengths, a postcard message, and a payload of Arrow data or
//! rendered rows.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::table::{Column, Table};
use crate::config::Size;
use crate::sidecar::index::{Input, Predicate};

/// A message from the server to a worker.
#[derive(Serialize, Deserialize)]
pub enum WorkerRequest {
    Query(QueryRequest),
    /// Answers `NeedsTables`.
    Tables(Vec<Table>),
    /// Answers `Pull`. The payload is an Arrow batch.
    Batch {
        reader: u64,
        rows: usize,
    },
    /// The reader has no more batches.
    End {
        reader: u64,
    },
    /// Computes index keys with a transformer function.
    Transform {
        expression: String,
        inputs: Vec<Input>,
    },
}

/// A message from a worker to the server.
#[derive(Serialize, Deserialize)]
pub enum WorkerResponse {
    NeedsTables(Vec<TableName>),
    /// Declares a table scan, which later `Pull`s refer to.
    Scan(ScanPlan),
    /// Planning has succeeded, and rows follow.
    Planned {
        format: RowFormat,
        is_following: bool,
    },
    /// Asks for one more batch. Each new reader reads its lane of the scan from the start.
    Pull {
        reader: u64,
        scan: u64,
        lane: u64,
    },
    /// The worker needs no more batches from this reader.
    Close {
        reader: u64,
    },
    /// The payload is a chunk of rendered rows.
    Rows,
    Done,
    /// The result of a query that is being enriched.
    EnrichTargets(Vec<EnrichTarget>),
    /// The result of `Transform`, with one entry for each input.
    Keys(Vec<Option<Vec<u8>>>),
    Failed(QueryError),
}

#[derive(Serialize, Deserialize)]
pub struct QueryRequest {
    pub sql: String,
    pub params: Params,
    /// `None` to enrich the query instead of running it.
    pub output: Option<OutputOptions>,
    pub streams: Vec<StreamName>,
}

/// The values of a query's placeholders, by name. Those of a list are named from 1 on.
pub type Params = BTreeMap<String, Param>;

#[derive(Serialize, Deserialize)]
pub enum Param {
    Null,
    Boolean(bool),
    /// As JSON.
    Number(String),
    Text(String),
    List(Vec<Param>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OutputOptions {
    pub format: RowFormat,
    /// Whether JSON and NDJSON start with the columns and their types.
    pub has_types: bool,
    /// Whether CSV has a `'` before text that a spreadsheet would run.
    pub escapes_formulas: bool,
}

#[derive(Serialize, Deserialize)]
pub struct StreamName {
    pub stream: String,
    pub topic: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    /// An index into the query's streams.
    pub stream: usize,
    /// Whether it is `latest('stream')`.
    pub is_latest: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RowFormat {
    Json,
    Ndjson,
    Csv,
    /// Arrow's IPC stream.
    Arrow,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ScanMode {
    /// Reads in order of partition, then offset.
    Ordered,
    /// Reads in any order, split into this many lanes. A lane is what DataFusion calls a partition.
    Parallel(u64),
    /// Keeps reading new records, for `EMIT CHANGES`.
    Following,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ScanPlan {
    pub id: u64,
    /// An index into the tables.
    pub table: usize,
    pub columns: Vec<Column>,
    pub predicate: Predicate,
    pub limit: Option<usize>,
    pub mode: ScanMode,
}

/// A table name in the SQL text, which enrich may replace with a filtered subquery.
#[derive(Serialize, Deserialize)]
pub struct EnrichTarget {
    pub table: usize,
    pub bytes: Range<usize>,
    /// The alias that the subquery needs, if any.
    pub alias: Option<String>,
    pub predicate: Predicate,
}

/// An error that is caused by the user's query.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueryError {
    pub message: String,
    /// The line and column, counted in characters from 1.
    pub position: Option<(u64, u64)>,
    /// The value at which it failed, so that the server can name a record that has it.
    pub value: Option<String>,
}

impl QueryError {
    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), position: None, value: None }
    }

    pub fn with_value(self, value: &str) -> Self {
        Self { value: Some(value.to_owned()), ..self }
    }
}

impl std::error::Error for QueryError {}

pub fn out_of_memory(limit: Size) -> String {
    format!("the query needs more memory than the limit of {limit} (sql.memory)")
}

/// The start of a value, for an error's message.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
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

/// Encodes the lengths and the message. The caller writes the payload after them.
pub fn encode_frame_head(message: &impl Serialize, payload: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut head = postcard::to_extend(message, vec![0; LENGTH_PREFIX_BYTES])
        .map_err(std::io::Error::other)?;
    let message_len =
        u32::try_from(head.len() - LENGTH_PREFIX_BYTES).map_err(std::io::Error::other)?;
    let payload_len = u32::try_from(payload.len()).map_err(std::io::Error::other)?;
    let prefix = u64::from(message_len) << 32 | u64::from(payload_len);
    head[..LENGTH_PREFIX_BYTES].copy_from_slice(&prefix.to_be_bytes());
    Ok(head)
}

/// Returns the lengths of the message and of the payload.
pub fn decode_lengths(bytes: [u8; LENGTH_PREFIX_BYTES]) -> (usize, usize) {
    let prefix = u64::from_be_bytes(bytes);
    ((prefix >> 32) as usize, prefix as u32 as usize)
}
