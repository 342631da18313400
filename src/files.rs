//! Atomic writes of small files, and the share of file descriptors that a database gets.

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

/// How many files one fjall database may keep open. Its default of 900 would leave nothing for
/// clients under a limit of 1,024.
pub fn max_cached_files() -> usize {
    let limit = rlimit::Resource::NOFILE.get_soft().unwrap_or(1024);
    (limit / 8).clamp(16, 900) as usize
}
