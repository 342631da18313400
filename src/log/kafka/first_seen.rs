//! Remembers how many partitions each topic had when weir first saw it, so that none ever
//! changes its part. Each topic has a file, `topics/<topic>.<id>.json`, in the data directory.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::log::TopicId;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    first_partitions: u32,
}

pub struct FirstSeen {
    folder: PathBuf,
    known: Mutex<HashMap<String, (TopicId, u32)>>,
}

impl FirstSeen {
    pub fn new(data_dir: &Path) -> Self {
        Self { folder: data_dir.join("topics"), known: Mutex::default() }
    }

    pub fn partitions(&self, topic: &str, id: TopicId, now: u32) -> u32 {
        let mut known = self.known.lock();
        if let Some(&(_, count)) = known.get(topic).filter(|(known_id, _)| *known_id == id) {
            return count;
        }
        let path = self.folder.join(format!("{topic}.{:016x}.json", id.0));
        let count = self.read_or_write(&path, now).unwrap_or_else(|error| {
            tracing::warn!(
                topic, path = %path.display(), %error,
                "cannot keep the first partition count; set first_partitions for the stream before adding partitions"
            );
            now
        });
        known.insert(topic.to_owned(), (id, count));
        count
    }

    fn read_or_write(&self, path: &Path, now: u32) -> io::Result<u32> {
        if !path.exists() {
            std::fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&serde_json::to_vec(&Stored {
                format: FORMAT,
                first_partitions: now,
            })?)?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            std::fs::File::open(&self.folder)?.sync_all()?;
        }
        match serde_json::from_slice(&std::fs::read(path)?)? {
            Stored { format: FORMAT, first_partitions: count @ 1.. } => Ok(count),
            _ => Err(io::Error::other("the file has a format that this weir does not read")),
        }
    }
}
