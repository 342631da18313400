//! The logins that were revoked on this replica, in `revocations/<key>.json` in the data directory.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::token::Session;
use crate::config::ConfigError;
use crate::files;

const FORMAT: u32 = 1;
/// The most revoked sessions stored per key. Beyond it, the oldest are folded into `all_until`.
const MAX_SESSIONS: usize = 10_000;

pub struct Revocations {
    folder: PathBuf,
    by_key: Mutex<HashMap<String, Arc<Revoked>>>,
    /// Held while a file is replaced, so that requests need not wait for the disk.
    writing: Mutex<()>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Revoked {
    format: u32,
    /// Every login up to this time is revoked.
    all_until: i64,
    sessions: BTreeSet<Session>,
}

impl Revocations {
    pub fn new(data_dir: &Path) -> Self {
        let folder = data_dir.join("revocations");
        Self { folder, by_key: Mutex::default(), writing: Mutex::default() }
    }

    /// Fails if the file is unreadable, since ignoring it would make its revoked tokens valid again.
    pub fn load(&self, key: &str) -> Result<(), ConfigError> {
        let _writing = self.writing.lock();
        let path = file_path(&self.folder, key);
        match read(&path) {
            Ok(revoked) => {
                self.by_key.lock().insert(key.to_owned(), Arc::new(revoked));
                Ok(())
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(())
            }
            Err(error) => {
                let problem =
                    format!("{error}; restore it, or change the key's secret and delete it");
                Err(ConfigError::new(path.display(), problem))
            }
        }
    }

    pub fn contains(&self, key: &str, session: Session) -> bool {
        self.by_key.lock().get(key).is_some_and(|revoked| revoked.contains(session))
    }

    /// Revokes the session, and blocks until that is durable. Drops the entries of logins before
    /// `expired_before`.
    pub fn add(&self, key: &str, session: Session, expired_before: i64) -> io::Result<()> {
        let _writing = self.writing.lock();
        let previous = self.by_key.lock().get(key).cloned().unwrap_or_default();
        if previous.contains(session) {
            return Ok(());
        }
        let mut revoked = Revoked { format: FORMAT, ..(*previous).clone() };
        revoked.add(session, expired_before);
        files::write_atomically(&file_path(&self.folder, key), &serde_json::to_vec(&revoked)?)?;
        self.by_key.lock().insert(key.to_owned(), Arc::new(revoked));
        Ok(())
    }
}

impl Revoked {
    fn contains(&self, session: Session) -> bool {
        session.auth_time <= self.all_until || self.sessions.contains(&session)
    }

    fn add(&mut self, session: Session, expired_before: i64) {
        self.sessions.retain(|session| session.auth_time >= expired_before);
        self.sessions.insert(session);
        if self.sessions.len() > MAX_SESSIONS
            && let Some(oldest) = self.sessions.pop_first()
        {
            self.all_until = self.all_until.max(oldest.auth_time);
        }
    }
}

fn file_path(folder: &Path, key: &str) -> PathBuf {
    folder.join(format!("{key}.json"))
}

fn read(path: &Path) -> io::Result<Revoked> {
    let revoked: Revoked = serde_json::from_slice(&std::fs::read(path)?)?;
    if revoked.format != FORMAT {
        return Err(io::Error::other("the file has a format that this weir does not read"));
    }
    Ok(revoked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_forgets_no_revocation() {
        let session = |auth_time| Session { auth_time, sid: 7 };
        let mut revoked = Revoked::default();
        revoked.sessions.extend((100..).take(MAX_SESSIONS).map(session));
        assert!(!revoked.contains(session(99)));
        revoked.add(session(50_000), 0);
        assert_eq!(revoked.sessions.len(), MAX_SESSIONS);
        assert!([100, 101, 50_000].into_iter().all(|time| revoked.contains(session(time))));
        assert!(!revoked.contains(Session { auth_time: 101, sid: 8 }));
    }
}
