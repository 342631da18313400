//! Reads the fixtures, and unpacks a copy of them for each test.

use std::fs;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use tempfile::TempDir;

use crate::support::world::serve;
use crate::support::*;

/// The folder in which the archives were written.
const ORIGIN: &str = "/tmp/weir-fixture-000000";

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn read_json(name: &str) -> Value {
    serde_json::from_slice(&fs::read(path(name)).unwrap()).unwrap()
}

pub fn read_ndjson(file: &Path) -> Vec<Value> {
    let text = fs::read_to_string(file).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn unpack(name: &str) -> TempDir {
    // Iceberg's files hold absolute paths. One of the same length can be put in their place
    // without decoding them.
    let dir =
        tempfile::Builder::new().prefix("weir-fixture-").rand_bytes(6).tempdir_in("/tmp").unwrap();
    let packed = GzDecoder::new(fs::File::open(path(name)).unwrap());
    tar::Archive::new(packed).unpack(dir.path()).unwrap();
    let archive = dir.path().join("archive");
    if archive.exists() {
        relocate(&archive, dir.path().to_str().unwrap());
    }
    dir
}

fn relocate(folder: &Path, home: &str) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            relocate(&path, home);
            continue;
        }
        let mut bytes = fs::read(&path).unwrap();
        let places: Vec<usize> = memchr::memmem::find_iter(&bytes, ORIGIN).collect();
        for at in places {
            bytes[at..at + ORIGIN.len()].copy_from_slice(home.as_bytes());
        }
        fs::write(&path, bytes).unwrap();
    }
}

/// Serves the embedded log of an unpacked fixture, and its archive if it has one.
pub async fn open(dir: &TempDir, variables: &[(&str, &str)]) -> Weir {
    let mut command = serve(&dir.path().join("data"), None);
    let archive = dir.path().join("archive");
    if archive.exists() {
        command.env("WEIR_ARCHIVE", archive).env("WEIR_ARCHIVE_INTERVAL", "200ms");
    }
    let weir = Weir::spawn(command.envs(variables.iter().copied()));
    weir.until_ready().await;
    weir
}
