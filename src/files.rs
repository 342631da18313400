//! Writes small files so that a crash leaves the old content or the new.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Creates the file's folder if need be, and returns once all is durable. Blocks.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let new_folders = folder.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    folder.ancestors().take(new_folders + 1).try_for_each(|folder| File::open(folder)?.sync_all())
}
