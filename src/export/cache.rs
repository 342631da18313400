//! Keeps built files on disk under their MD5, and removes those that were used longest ago.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Once;
use std::time::SystemTime;

use tempfile::NamedTempFile;

use super::file::Digest;
use crate::config::Size;
use crate::log::LogError;

const SUFFIX: &str = ".tar.gz";
const TEMPORARY_PREFIX: &str = "building-";

pub struct FileCache {
    folder: PathBuf,
    pub limit: Size,
    clean_up: Once,
}

pub fn disk_error(error: io::Error) -> LogError {
    match error.kind() {
        ErrorKind::FileTooLarge => LogError::Refused(error.to_string()),
        _ => LogError::Unavailable(format!("cannot use exports/ in the data directory: {error}")),
    }
}

impl FileCache {
    pub fn new(folder: PathBuf, limit: Size) -> Self {
        Self { folder, limit, clean_up: Once::new() }
    }

    /// A file that is removed when it is dropped.
    pub fn temporary(&self) -> Result<NamedTempFile, LogError> {
        fs::create_dir_all(&self.folder).map_err(disk_error)?;
        self.clean_up.call_once(|| self.remove_leftovers());
        NamedTempFile::with_prefix_in(TEMPORARY_PREFIX, &self.folder).map_err(disk_error)
    }

    /// An open file stays readable when it is evicted. Blocks.
    pub fn open(&self, digest: &Digest) -> Result<Option<File>, LogError> {
        // The digest may come from the metadata topic.
        if !digest.md5.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Ok(None);
        }
        let file = match File::open(self.path(digest)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(disk_error)?,
        };
        if file.metadata().map_err(disk_error)?.len() != digest.bytes {
            return Ok(None);
        }
        let _ = file.set_modified(SystemTime::now());
        Ok(Some(file))
    }

    /// Blocks.
    pub fn insert(&self, file: NamedTempFile, digest: &Digest) -> Result<(), LogError> {
        let path = self.path(digest);
        file.persist(&path).map_err(|error| disk_error(error.error))?;
        let mut others = Vec::new();
        for entry in fs::read_dir(&self.folder).map_err(disk_error)?.flatten() {
            if let Ok(metadata) = entry.metadata()
                && entry.file_name().to_string_lossy().ends_with(SUFFIX)
                && entry.path() != path
            {
                others.push((metadata.modified().ok(), metadata.len(), entry.path()));
            }
        }
        others.sort();
        let mut total_bytes = digest.bytes;
        for (_, bytes, path) in others.into_iter().rev() {
            total_bytes += bytes;
            if total_bytes > self.limit.0 as u64 {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    /// Of builds that a crash has cut short.
    fn remove_leftovers(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(format!("{}{SUFFIX}", digest.md5))
    }
}
