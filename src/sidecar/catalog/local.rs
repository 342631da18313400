//! Stores a catalog's entries as files, in `metadata/_weir.meta.<topic>/`.
//!
//! A file is named after the hash of its key, and holds a line with the format's number, a line
//! with the key as a JSON string, and then the value.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_128;

use super::{Entries, FORMAT};
use crate::files;
use crate::log::LogError;

const EXTENSION: &str = "entry";

#[derive(Clone)]
pub struct LocalStore(PathBuf);

/// Deletes a topic's local entries. Blocks.
pub fn erase(data_dir: &Path, topic: &str) -> Result<(), LogError> {
    let folder = LocalStore::new(data_dir, topic);
    ignore_not_found(fs::remove_dir_all(&folder.0))
        .map(drop)
        .map_err(|error| folder.log_error(&error))
}

impl LocalStore {
    pub fn new(data_dir: &Path, topic: &str) -> Self {
        Self(data_dir.join("metadata").join(format!("_weir.meta.{topic}")))
    }

    /// Reads all entries. A file that cannot be parsed is skipped and left in place.
    pub fn read(&self) -> Result<Entries, LogError> {
        let read = || -> io::Result<Entries> {
            let mut entries = Entries::new();
            for file in ignore_not_found(fs::read_dir(&self.0))?.into_iter().flatten() {
                let path = file?.path();
                if path.extension().is_some_and(|extension| extension == EXTENSION) {
                    match parse(&fs::read(&path)?) {
                        Some((key, value)) => drop(entries.insert(key, value)),
                        None => {
                            tracing::warn!(path = %path.display(), "the file is damaged or from a newer weir, and is ignored")
                        }
                    }
                }
            }
            Ok(entries)
        };
        read().map_err(|error| self.log_error(&error))
    }

    pub fn set(&self, key: &str, value: Option<&[u8]>) -> Result<(), LogError> {
        let path = self.0.join(format!("{:032x}.{EXTENSION}", xxh3_128(key.as_bytes())));
        let set = || -> io::Result<()> {
            if let Some(value) = value {
                let content = [FORMAT, &serde_json::to_vec(key)?, b"\n", value].concat();
                return files::write_atomically(&path, &content);
            }
            if ignore_not_found(fs::remove_file(&path))?.is_some() {
                File::open(&self.0)?.sync_all()?;
            }
            Ok(())
        };
        set().map_err(|error| self.log_error(&error))
    }

    fn log_error(&self, error: &io::Error) -> LogError {
        LogError::Unavailable(format!("cannot use the metadata in {}: {error}", self.0.display()))
    }
}

fn parse(file: &[u8]) -> Option<(String, Bytes)> {
    let rest = file.strip_prefix(FORMAT)?;
    let (key, value) = rest.split_at(memchr::memchr(b'\n', rest)? + 1);
    serde_json::from_slice::<serde::de::IgnoredAny>(value).ok()?;
    Some((serde_json::from_slice(key).ok()?, Bytes::copy_from_slice(value)))
}

fn ignore_not_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
