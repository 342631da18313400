//! Tells whether the log's disk can take writes.

use std::io::Write;
use std::path::Path;

use super::database::disk_error;
use crate::log::LogError;

/// With less space than this, the disk counts as full before any write has failed.
pub const FULL_BELOW_BYTES: u64 = 1 << 20;
/// Reopening flushes memtables, which would fail again with less.
const REOPEN_BYTES: u64 = 32 << 20;
const REOPEN_DESCRIPTORS: usize = 32;

pub fn check_space(folder: &Path, needed: u64) -> Result<(), LogError> {
    // Some file systems do not report their size. There, only a failed write tells.
    let Ok(volume) = rustix::fs::statvfs(folder) else { return Ok(()) };
    if volume.f_blocks > 0 && volume.f_bavail.saturating_mul(volume.f_frsize) < needed {
        return Err(LogError::Unavailable(format!(
            "the embedded log's disk is full: less than {} MiB is free",
            needed >> 20
        )));
    }
    Ok(())
}

/// Whether there are space and file descriptors to reopen the database, and a write succeeds.
pub fn probe(folder: &Path) -> Result<(), LogError> {
    check_space(folder, REOPEN_BYTES)?;
    let write = || {
        let mut file = tempfile::tempfile_in(folder)?;
        let copies = (0..REOPEN_DESCRIPTORS).map(|_| file.try_clone());
        drop(copies.collect::<Result<Vec<_>, _>>()?);
        file.write_all(&[1; 4096])?;
        file.sync_data()
    };
    write().map_err(disk_error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_space_is_compared_with_what_is_needed() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(check_space(folder.path(), FULL_BELOW_BYTES), Ok(()));
        let error = check_space(folder.path(), u64::MAX).unwrap_err();
        assert!(error.to_string().contains("disk is full"));
    }
}
