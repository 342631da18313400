//! Remembers how many partitions each topic had when weir first saw it, so that none ever
//! changes its part. Each topic has a file, `topics/<topic>.<id>.json`, in the data directory.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::log::TopicId;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    first_partitions: u32,
}

#[derive(Clone, Copy)]
pub struct Recalled {
    pub id: TopicId,
    pub first_partitions: u32,
    pub has_predecessor: bool,
}

pub struct FirstSeen {
    folder: PathBuf,
    known: Mutex<HashMap<String, Recalled>>,
}

impl FirstSeen {
    pub fn new(data_dir: &Path) -> Self {
        Self { folder: data_dir.join("topics"), known: Mutex::default() }
    }

    pub fn recall(&self, topic: &str, id: TopicId, partitions: u32) -> Recalled {
        let mut known = self.known.lock();
        // During an upgrade, some brokers know the id and others do not.
        if let Some(&recalled) = known.get(topic)
            && (recalled.id == id || id == TopicId::UNKNOWN)
        {
            return recalled;
        }
        let path = self.path(topic, id);
        if id == TopicId::UNKNOWN {
            tracing::warn!(
                topic,
                "the brokers report no topic ids, which needs Kafka 2.8 or later; weir cannot tell when this topic is recreated, and would then skip records and mix the two in indexes and the archive"
            );
        } else if !path.exists() {
            // If the topic has just gained its id, it keeps its count. Mostly there is no such file.
            let _ = std::fs::rename(self.path(topic, TopicId::UNKNOWN), &path);
        }
        let first_partitions = self.read_or_write(&path, partitions).unwrap_or_else(|error| {
            tracing::warn!(
                topic, path = %path.display(), %error,
                "cannot keep the first partition count; set first_partitions for the stream before adding partitions"
            );
            partitions
        });
        let has_predecessor =
            self.stored_ids(topic).any(|other| other != id && other != TopicId::UNKNOWN);
        let recalled = Recalled { id, first_partitions, has_predecessor };
        known.insert(topic.to_owned(), recalled);
        recalled
    }

    fn stored_ids(&self, topic: &str) -> impl Iterator<Item = TopicId> {
        let files = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        files.filter_map(move |file| {
            let name = file.file_name().into_string().ok()?;
            let id = name.strip_prefix(topic)?.strip_prefix('.')?.strip_suffix(".json")?;
            u64::from_str_radix(id, 16).ok().map(TopicId)
        })
    }

    fn path(&self, topic: &str, id: TopicId) -> PathBuf {
        self.folder.join(format!("{topic}.{:016x}.json", id.0))
    }

    fn read_or_write(&self, path: &Path, partitions: u32) -> io::Result<u32> {
        if !path.exists() {
            let stored = Stored { format: FORMAT, first_partitions: partitions };
            files::write_atomically(path, &serde_json::to_vec(&stored)?)?;
        }
        match serde_json::from_slice(&std::fs::read(path)?)? {
            Stored { format: FORMAT, first_partitions: count @ 1.. } => Ok(count),
            _ => Err(io::Error::other("the file has a format that this weir does not read")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_that_gains_an_id_keeps_its_count_and_a_recreated_one_does_not() {
        let dir = tempfile::tempdir().unwrap();
        let recall = |id, now| {
            let recalled = FirstSeen::new(dir.path()).recall("orders", TopicId(id), now);
            (recalled.first_partitions, recalled.has_predecessor)
        };
        assert_eq!([recall(0, 3), recall(7, 6), recall(7, 9)], [(3, false); 3]);
        assert_eq!(recall(8, 9), (9, true));
    }

    #[test]
    fn a_broker_without_ids_does_not_take_a_known_id_away() {
        let dir = tempfile::tempdir().unwrap();
        let first_seen = FirstSeen::new(dir.path());
        first_seen.recall("orders", TopicId(7), 3);
        assert_eq!(first_seen.recall("orders", TopicId::UNKNOWN, 6).id, TopicId(7));
    }
}
