//! Reads each row's record, and decodes only what the caller needs.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Context;
use datafusion::arrow::array::{Array, AsArray, BinaryArray};

use super::fetch::Fetcher;
use super::file::{OpenFile, Row};
use super::rebuild::rebuild_events;
use crate::archive::cache::Part;
use crate::archive::error::Result;
use crate::archive::headers;
use crate::archive::layout::{KEY, VALUE};
use crate::log::{Headers, Record};
use crate::topic::{FieldNeed, Wanted};

/// How many rows of small columns are decoded at once.
const BLOCK_ROWS: usize = 8192;

pub struct ValueReader<'a> {
    fetcher: &'a Fetcher,
    wants_envelope: bool,
    /// The needed paths and their hash, if values may be rebuilt from the typed columns.
    needs: Option<(&'a [FieldNeed], u64)>,
    keys: LastPiece,
    headers: LastPiece,
    rebuilt: LastPiece,
    values: LastPiece,
}

/// The most recently used piece of a column.
#[derive(Default)]
struct LastPiece(Option<Piece>);

struct Piece {
    file_id: u128,
    group: usize,
    rows: Range<usize>,
    array: Arc<BinaryArray>,
}

impl<'a> ValueReader<'a> {
    pub fn new(fetcher: &'a Fetcher, wanted: &'a Wanted, may_use_columns: bool) -> Self {
        let needs = if may_use_columns { wanted.members.as_deref() } else { None };
        let needs =
            needs.map(|needs| (needs, foldhash::quality::FixedState::default().hash_one(needs)));
        Self {
            fetcher,
            wants_envelope: !wanted.skips_envelope,
            needs,
            keys: LastPiece::default(),
            headers: LastPiece::default(),
            rebuilt: LastPiece::default(),
            values: LastPiece::default(),
        }
    }

    pub fn read(&mut self, file: &OpenFile, group: usize, row: &Row) -> Result<Record<'_>> {
        let fetcher = self.fetcher;
        let mut record = Record::new(row.offset, row.timestamp_ms, None, None);
        let row = row.index as usize;
        if let Some((needs, hash)) = self.needs {
            record.value = self.rebuilt.get(file, group, row, || {
                let rows = file.block_of(group, BLOCK_ROWS, row);
                let part = Part::Rebuilt { group, first_row: rows.start, needs: hash };
                let rebuild = || rebuild_events(fetcher, file, group, rows.clone(), needs);
                Ok((cached(fetcher, file, part, rebuild)?, rows))
            })?;
        }
        if self.wants_envelope {
            record.key =
                self.keys.get(file, group, row, || page(fetcher, file, group, KEY, row))?;
        }
        // A value that is not JSON yet may have its schema id in a header.
        if (self.wants_envelope || record.value.is_none()) && !file.header_leaves.is_empty() {
            let headers =
                self.headers.get(file, group, row, || header_block(fetcher, file, group, row))?;
            record.headers = Headers(headers.unwrap_or_default());
        }
        if record.value.is_none() {
            record.value =
                self.values.get(file, group, row, || page(fetcher, file, group, VALUE, row))?;
        }
        Ok(record)
    }
}

/// Decodes the headers of the block of rows that holds `row`. Also returns the block's row range.
fn header_block(
    fetcher: &Fetcher,
    file: &OpenFile,
    group: usize,
    row: usize,
) -> Result<(Arc<BinaryArray>, Range<usize>)> {
    let rows = file.block_of(group, BLOCK_ROWS, row);
    let part = Part::Page { group, leaf: file.header_leaves[0], first_row: rows.start };
    let decode = || {
        headers::from_column(
            file.decode(fetcher, group, rows.clone(), &file.header_leaves)?.column(0),
        )
    };
    Ok((cached(fetcher, file, part, decode)?, rows))
}

/// Decodes the page of a binary column that holds `row`. Also returns the page's row range.
fn page(
    fetcher: &Fetcher,
    file: &OpenFile,
    group: usize,
    column: &str,
    row: usize,
) -> Result<(Arc<BinaryArray>, Range<usize>)> {
    let leaf = file.leaf(column)?;
    let rows = file.page_of(group, leaf, row);
    let decode = || {
        let batch = file.decode(fetcher, group, rows.clone(), &[leaf])?;
        let array = batch.column(0).as_binary_opt().cloned();
        array.with_context(|| format!("{} has columns of the wrong type", file.file.path))
    };
    Ok((cached(fetcher, file, Part::Page { group, leaf, first_row: rows.start }, decode)?, rows))
}

fn cached(
    fetcher: &Fetcher,
    file: &OpenFile,
    part: Part,
    load: impl FnOnce() -> Result<BinaryArray>,
) -> Result<Arc<BinaryArray>> {
    fetcher.shared.cache.get_or_load((file.file.id, part), || {
        let array = load()?;
        let bytes = array.get_array_memory_size();
        Ok((array, bytes))
    })
}

impl LastPiece {
    fn get(
        &mut self,
        file: &OpenFile,
        group: usize,
        row: usize,
        load: impl FnOnce() -> Result<(Arc<BinaryArray>, Range<usize>)>,
    ) -> Result<Option<&[u8]>> {
        self.0.take_if(|piece| {
            piece.file_id != file.file.id || piece.group != group || !piece.rows.contains(&row)
        });
        let Piece { rows, array, .. } = match &mut self.0 {
            Some(latest) => latest,
            none => {
                let (array, rows) = load()?;
                anyhow::ensure!(
                    rows.contains(&row) && array.len() == rows.len(),
                    "{} is damaged",
                    file.file.path
                );
                none.insert(Piece { file_id: file.file.id, group, rows, array })
            }
        };
        let index = row - rows.start;
        Ok(array.is_valid(index).then(|| array.value(index)))
    }
}
