//! Gives each row its key and value, decoding only as much as the reader wants.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Context;
use datafusion::arrow::array::{Array, AsArray, BinaryArray};

use super::bytes::Fetcher;
use super::file::OpenFile;
use super::members;
use crate::archive::Result;
use crate::archive::cache::Part;
use crate::archive::layout::{KEY, VALUE};
use crate::history::{Need, Wanted};

/// How many rows of small columns are decoded at once.
const BLOCK_ROWS: usize = 8192;

pub struct Values<'a> {
    fetcher: &'a Fetcher,
    wants_keys: bool,
    /// With their hash.
    needs: Option<(&'a [Need], u64)>,
    keys: Latest,
    members: Latest,
    values: Latest,
}

/// The piece of a column that was used last, with its file, its row group and its rows.
#[derive(Default)]
struct Latest(Option<(u128, usize, Range<usize>, Arc<BinaryArray>)>);

type KeyAndValue<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

impl<'a> Values<'a> {
    pub fn new(fetcher: &'a Fetcher, wanted: &'a Wanted, may_use_columns: bool) -> Self {
        let needs = wanted.members.as_deref().filter(|_| may_use_columns);
        let needs =
            needs.map(|needs| (needs, foldhash::quality::FixedState::default().hash_one(needs)));
        let (keys, members, values) = Default::default();
        Self { fetcher, wants_keys: wanted.keys, needs, keys, members, values }
    }

    pub fn of(&mut self, file: &OpenFile, group: usize, row: usize) -> Result<KeyAndValue<'_>> {
        let fetcher = self.fetcher;
        let mut key = None;
        if self.wants_keys {
            key = self.keys.get(file, group, row, || page(fetcher, file, group, KEY, row))?;
        }
        if let Some((needs, hash)) = self.needs {
            let rebuilt = self.members.get(file, group, row, || {
                let rows = file.block_of(group, BLOCK_ROWS, row);
                let part = Part::Members { group, first_row: rows.start, needs: hash };
                let rebuild = || members::rebuild(fetcher, file, group, rows.clone(), needs);
                Ok((cached(fetcher, file, part, rebuild)?, rows))
            })?;
            if rebuilt.is_some() {
                return Ok((key, rebuilt));
            }
        }
        Ok((key, self.values.get(file, group, row, || page(fetcher, file, group, VALUE, row))?))
    }
}

/// The page of a binary column that has the row, and all the rows that it has.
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
    fetcher.shared.cache.get((file.file.id, part), || {
        let array = load()?;
        let bytes = array.get_array_memory_size();
        Ok((array, bytes))
    })
}

impl Latest {
    fn get(
        &mut self,
        file: &OpenFile,
        group: usize,
        row: usize,
        load: impl FnOnce() -> Result<(Arc<BinaryArray>, Range<usize>)>,
    ) -> Result<Option<&[u8]>> {
        self.0.take_if(|(own_file, own_group, rows, _)| {
            (*own_file, *own_group) != (file.file.id, group) || !rows.contains(&row)
        });
        let (.., rows, array) = match &mut self.0 {
            Some(latest) => latest,
            none => {
                let (array, rows) = load()?;
                anyhow::ensure!(
                    rows.contains(&row) && array.len() == rows.len(),
                    "{} is damaged",
                    file.file.path
                );
                none.insert((file.file.id, group, rows, array))
            }
        };
        let index = row - rows.start;
        Ok(array.is_valid(index).then(|| array.value(index)))
    }
}
