//! The checkpoint file: a [`State`] as JSON, replaced whole.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use super::output::{OutputPosition, sync_parent_dir};

const FORMAT: u32 = 1;

pub struct Checkpoint {
    path: PathBuf,
    saved: Option<State>,
    _lock: File,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    format: u32,
    stream: String,
    /// One cursor per part, so that the next run can use a different `--parallel`. The cursors are
    /// empty until the start is known.
    cursors: BTreeMap<u8, String>,
    /// The fields and filters that the server has last checked.
    pub selection: serde_json::Value,
    /// Events written so far, counted only with `--limit`.
    pub events: u64,
    pub output: Option<OutputPosition>,
}

impl State {
    pub fn new(stream: &str, parts: &[u8]) -> Self {
        let cursors = parts.iter().map(|part| (*part, String::new())).collect();
        Self {
            format: FORMAT,
            stream: stream.to_owned(),
            cursors,
            selection: serde_json::Value::Null,
            events: 0,
            output: None,
        }
    }

    pub fn needs_start(&self) -> bool {
        self.cursors.values().any(String::is_empty)
    }

    pub fn advance(&mut self, parts: &[u8], cursor: &str) {
        self.cursors.extend(parts.iter().map(|part| (*part, cursor.to_owned())));
    }

    /// Assigns parts to connections, and returns each connection's parts and cursor. Parts with
    /// different cursors cannot share a connection.
    pub fn assignments(&self, parallel: usize) -> Vec<(Vec<u8>, String)> {
        let mut assignments = BTreeMap::<_, Vec<u8>>::new();
        for (index, (part, cursor)) in self.cursors.iter().enumerate() {
            assignments
                .entry((index * parallel / self.cursors.len(), cursor))
                .or_default()
                .push(*part);
        }
        assignments.into_iter().map(|((_, cursor), parts)| (parts, cursor.clone())).collect()
    }
}

impl Checkpoint {
    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        let lock_path = path.with_added_extension("lock");
        let lock = File::create(&lock_path)
            .with_context(|| format!("--checkpoint: cannot create {}", lock_path.display()))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("--checkpoint: another weir tail is using {}", path.display());
        }
        Ok(Self { path: path.to_owned(), saved: None, _lock: lock })
    }

    /// Loads the saved state and checks it against `fresh`, which comes from the command line.
    /// Returns `fresh` if nothing is saved yet.
    pub fn load(&self, fresh: State) -> anyhow::Result<State> {
        let name = self.path.display();
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            outcome => outcome.with_context(|| format!("--checkpoint: cannot read {name}"))?,
        };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if text.trim().is_empty() {
            return Ok(fresh);
        }
        let damaged = || format!("--checkpoint: {name} is damaged, or no checkpoint of weir tail");
        let json: serde_json::Value = serde_json::from_str(&text).with_context(damaged)?;
        ensure!(
            json["format"].as_u64().is_none_or(|format| format == u64::from(FORMAT)),
            "--checkpoint: {name} has format {}, which needs a newer weir",
            json["format"]
        );
        let saved: State = serde_json::from_value(json).with_context(damaged)?;
        ensure!(!saved.needs_start(), damaged());
        ensure!(
            saved.stream == fresh.stream,
            "--checkpoint: {name} is for the stream \"{}\"; give that as --stream, or use another file",
            saved.stream
        );
        let parts: Vec<_> = saved.cursors.keys().map(u8::to_string).collect();
        ensure!(
            saved.cursors.keys().eq(fresh.cursors.keys()),
            "--checkpoint: {name} is for --parts {}; give those, or use another file",
            parts.join(",")
        );
        Ok(saved)
    }

    pub fn save(&mut self, state: &State) -> anyhow::Result<()> {
        if self.saved.as_ref() != Some(state) {
            let write = || {
                let next = self.path.with_added_extension("next");
                let mut file = File::create(&next)?;
                file.write_all(format!("{:#}\n", serde_json::to_value(state)?).as_bytes())?;
                file.sync_all()?;
                fs::rename(next, &self.path)?;
                sync_parent_dir(&self.path)
            };
            write()
                .with_context(|| format!("--checkpoint: cannot write {}", self.path.display()))?;
            self.saved = Some(state.clone());
        }
        Ok(())
    }
}
