//! A world whose stream is archived.

use std::ops::{Deref, DerefMut};

use tempfile::TempDir;

use super::{Backend, Value, Weir, World, eventually, json};

pub struct Archived {
    world: World,
    pub folder: TempDir,
}

impl Archived {
    pub async fn new(backend: Backend, partitions: u32) -> Self {
        // As people name folders.
        let folder = TempDir::with_prefix("my archive 100% ").unwrap();
        let location: &str = folder.path().display().to_string().leak();
        let variables = [("WEIR_ARCHIVE", location), ("WEIR_ARCHIVE_INTERVAL", "200ms")];
        Self { world: World::with(backend, partitions, &variables).await, folder }
    }

    /// Restarts without the archiver, which then cannot keep up with retention.
    pub async fn pause(&mut self) {
        self.world.set("WEIR_ARCHIVE_INTERVAL", "24h");
        self.world.restart().await;
    }

    pub async fn resume(&mut self) {
        self.world.set("WEIR_ARCHIVE_INTERVAL", "200ms");
        self.world.restart().await;
    }

    /// Waits for the archiver, and then empties the log.
    pub async fn archive_and_expire(&self) {
        for (partition, end) in self.weir.until_archived().await["end"].as_object().unwrap() {
            self.expire(partition.parse().unwrap(), end.as_u64().unwrap()).await;
        }
    }
}

impl Weir {
    /// The entry of `events` in the list of streams.
    pub async fn entry(&self) -> Value {
        let streams = self.get("/api/streams").await;
        streams
            .as_array()
            .unwrap()
            .iter()
            .find(|stream| stream["name"] == "events")
            .unwrap()
            .clone()
    }

    pub async fn until_archived(&self) -> Value {
        eventually("all is archived", async || self.entry().await["archive"]["record_lag"] == 0)
            .await;
        self.entry().await
    }

    pub async fn rows_in(&self, set: &str, sql: &str) -> (Value, u64) {
        self.answer(json!({"sql": sql, "set": set})).await
    }
}

impl Deref for Archived {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Archived {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}
