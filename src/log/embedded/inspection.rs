//! Looks for damage in the log's files before fjall opens them, and changes nothing.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use super::checkpoint::{self, Checkpoint, LastWrite};
use super::database::disk_error;
use super::journal::{self, Journal};
use crate::log::LogError;

/// Exists while a repair is under way.
pub const REPAIR_MARKER: &str = "repairing";

pub struct Inspection {
    pub journals: Vec<Journal>,
    /// `None` if it is damaged, or if the last weir to run kept none.
    pub checkpoint: Option<Checkpoint>,
    is_checkpoint_damaged: bool,
    is_repair_unfinished: bool,
    _lock: Lock,
}

impl Inspection {
    /// `None` if there is no log yet. Other processes are locked out until this is dropped.
    pub fn of(folder: &Path) -> Result<Option<Self>, LogError> {
        let exists = |name| folder.join(name).try_exists().map_err(disk_error);
        if !exists("version")? {
            // fjall would make a new database over the old one.
            if exists(checkpoint::FILE_NAME)? {
                let problem = "its file log/version is missing; restore it from a backup";
                return Err(LogError::Refused(problem.to_owned()));
            }
            return Ok(None);
        }
        let lock = Lock::acquire(folder)?;
        let (checkpoint, has_checkpoint_file) = match fs::read(folder.join(checkpoint::FILE_NAME)) {
            Ok(bytes) => (Checkpoint::decode(&bytes)?, true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => (None, false),
            Err(error) => return Err(disk_error(error)),
        };
        Ok(Some(Self {
            journals: journal::scan_all(folder).map_err(disk_error)?,
            is_checkpoint_damaged: has_checkpoint_file && checkpoint.is_none(),
            checkpoint,
            is_repair_unfinished: exists(REPAIR_MARKER)?,
            _lock: lock,
        }))
    }

    /// What is wrong, other than the torn tail of a write that was never acknowledged.
    pub fn damage(&self) -> Option<String> {
        if self.is_repair_unfinished {
            return Some("a repair was interrupted".to_owned());
        }
        if self.is_checkpoint_damaged {
            return Some(format!("the file log/{} fails its checksum", checkpoint::FILE_NAME));
        }
        let Some(newest) = self.journals.last() else {
            return Some("the journal is missing".to_owned());
        };
        let last = self.last_write();
        for journal in &self.journals {
            let mut unreadable = journal.unreadable();
            let is_at_end = last.next_seqno == 0 || journal.id >= last.journal;
            if journal.has_torn_tail && is_at_end {
                unreadable.pop();
            }
            if let Some(bytes) = unreadable.first() {
                let (id, byte) = (journal.id, bytes.start);
                return Some(format!("the journal log/{id}.jnl cannot be read at byte {byte}"));
            }
        }
        let acknowledged = self.checkpoint.as_ref()?.last_write;
        if last.next_seqno < acknowledged.next_seqno && !self.was_flushed(acknowledged) {
            let id = newest.id;
            return Some(format!(
                "the journal log/{id}.jnl ends before the last acknowledged write"
            ));
        }
        None
    }

    pub fn last_write(&self) -> LastWrite {
        let last = self.journals.iter().rev().find_map(|journal| {
            Some(LastWrite { journal: journal.id, next_seqno: journal.batches.last()?.seqno + 1 })
        });
        let journal = self.journals.last().map_or(0, |journal| journal.id);
        last.unwrap_or(LastWrite { journal, next_seqno: 0 })
    }

    /// How many unreadable bytes may hold acknowledged writes that the checkpoint does not cover.
    pub fn uncovered_bytes(&self) -> u64 {
        // Everything after this journal and byte.
        let mut covered = (0, 0);
        if let Some(Checkpoint { last_write, .. }) = &self.checkpoint
            && !self.was_flushed(*last_write)
        {
            let found = self.journals.iter().find_map(|journal| {
                let batch = journal
                    .batches
                    .iter()
                    .find(|batch| batch.seqno + 1 >= last_write.next_seqno)?;
                Some((journal.id, batch.bytes.end))
            });
            let Some(found) = found else { return 0 };
            covered = found;
        }
        let mut total = 0;
        for journal in &self.journals {
            for bytes in journal.unreadable() {
                if (journal.id, bytes.start) >= covered {
                    total += bytes.end - bytes.start;
                }
            }
        }
        total
    }

    /// fjall deletes a journal once all of it is in tables, and only after starting a newer one.
    fn was_flushed(&self, write: LastWrite) -> bool {
        self.journals.first().is_some_and(|oldest| oldest.id > write.journal)
    }
}

/// The lock that fjall takes too. A journal that is being written would look damaged.
struct Lock(File);

impl Lock {
    fn acquire(folder: &Path) -> Result<Self, LogError> {
        let file = File::options().create(true).append(true).open(folder.join("lock"));
        let file = file.map_err(disk_error)?;
        // A weir that is exiting gets a moment to let go.
        for _ in 0..3 {
            match file.try_lock() {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(100)),
                Err(TryLockError::Error(error)) => return Err(disk_error(error)),
            }
        }
        Err(fjall::Error::Locked.into())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that was just forked shares the descriptor.
        let _ = self.0.unlock();
    }
}
