//! The archive's files, in a directory or an S3 bucket.
//!
//! The `iceberg` crate's own local storage does not sync its files, and blocks the async threads.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path as Key;
use object_store::{ClientConfigKey, ObjectStoreExt, RetryConfig};
use serde::{Deserialize, Serialize};

use super::failpoint;
use crate::config::{self, ConfigError};

/// Longer than the read timeout, because a write sends a whole data file and a read fetches a small
/// part of one.
const WRITE_TIMEOUT: &str = "120s";
const READ_TIMEOUT: Duration = Duration::from_secs(20);

/// `iceberg` requires a storage to be serialisable, but never serialises it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Storage {
    #[serde(skip)]
    bucket: Option<Arc<(String, AmazonS3)>>,
}

enum Location<'a> {
    Local(PathBuf),
    Remote(&'a AmazonS3, Key),
}

impl Storage {
    /// Returns the storage and the root location of all tables.
    pub fn open(settings: &config::Archive) -> Result<(Self, String), ConfigError> {
        let location = settings.location.trim();
        if location.contains("://") && location.contains('@') && !location.starts_with("file:") {
            return Err(ConfigError::new(
                "archive.location",
                "give credentials as s3_access_key_id and s3_secret_access_key, not in the URL",
            ));
        }
        let invalid = |problem: String| {
            ConfigError::new("archive.location", format!("\"{location}\": {problem}"))
        };
        match location.split_once("://") {
            Some(("s3" | "s3a", rest)) => {
                let name = rest.split('/').next().filter(|name| !name.is_empty());
                let name = name.ok_or_else(|| invalid("the bucket is missing".to_owned()))?;
                let bucket = Some(Arc::new((name.to_owned(), s3_client(name, settings)?)));
                Ok((Self { bucket }, format!("s3://{}", rest.trim_end_matches('/'))))
            }
            Some(("file", _)) | None => {
                let folder = location.strip_prefix("file://").unwrap_or(location);
                let folder = fs::create_dir_all(folder).and_then(|()| fs::canonicalize(folder));
                let folder = folder.map_err(|error| invalid(error.to_string()))?;
                Ok((Self { bucket: None }, format!("file://{}", folder.display())))
            }
            Some(_) => Err(invalid("use a directory, or s3://bucket/prefix".to_owned())),
        }
    }

    pub fn is_local(&self) -> bool {
        self.bucket.is_none()
    }

    pub async fn get(&self, path: &str, range: Option<Range<u64>>) -> io::Result<Bytes> {
        let bytes = match (self.locate(path)?, range) {
            (Location::Local(_), Some(range)) => {
                let path = path.to_owned();
                return run_blocking(move || read_local(&path, range)).await;
            }
            (Location::Local(file), None) => {
                run_blocking(move || fs::read(file)).await.map(Bytes::from)
            }
            (Location::Remote(store, key), Some(range)) => {
                with_timeout(store.get_range(&key, range)).await
            }
            (Location::Remote(store, key), None) => {
                with_timeout(async { store.get(&key).await?.bytes().await }).await
            }
        };
        bytes.map_err(|error| with_path("read", path, &error))
    }

    /// Returns once the file is durable.
    pub async fn put(&self, path: &str, bytes: Bytes) -> io::Result<()> {
        let outcome = match self.locate(path)? {
            Location::Local(file) => run_blocking(move || write_local(&file, &bytes)).await,
            Location::Remote(store, key) => {
                store.put(&key, bytes.into()).await.map(drop).map_err(Into::into)
            }
        };
        outcome.map_err(|error| with_path("write", path, &error))?;
        failpoint::after(failpoint::step_of(path))
    }

    pub async fn remove(&self, path: &str) -> io::Result<()> {
        match self.locate(path)? {
            Location::Local(file) => run_blocking(move || fs::remove_file(file)).await,
            Location::Remote(store, key) => with_timeout(store.delete(&key)).await,
        }
    }

    pub async fn size(&self, path: &str) -> io::Result<u64> {
        match self.locate(path)? {
            Location::Local(file) => run_blocking(move || Ok(fs::metadata(file)?.len())).await,
            Location::Remote(store, key) => Ok(with_timeout(store.head(&key)).await?.size),
        }
    }

    fn locate(&self, path: &str) -> io::Result<Location<'_>> {
        let Some((name, store)) = self.bucket.as_deref() else {
            return local_path(path).map(Location::Local);
        };
        let key =
            path.split_once("://").and_then(|(_, rest)| rest.strip_prefix(name)?.strip_prefix('/'));
        let key =
            key.ok_or_else(|| io::Error::other(format!("{path} is not in the bucket \"{name}\"")))?;
        Ok(Location::Remote(store, Key::parse(key).map_err(io::Error::other)?))
    }
}

fn s3_client(name: &str, settings: &config::Archive) -> Result<AmazonS3, ConfigError> {
    let endpoint = settings.s3_endpoint.trim_end_matches('/');
    let given = [
        (AmazonS3ConfigKey::Endpoint, endpoint),
        // `AWS_ENDPOINT_URL_S3` sets this key, which takes precedence over `Endpoint`.
        (AmazonS3ConfigKey::S3Endpoint, endpoint),
        (AmazonS3ConfigKey::Region, &settings.s3_region),
        (AmazonS3ConfigKey::AccessKeyId, &settings.s3_access_key_id),
        (AmazonS3ConfigKey::SecretAccessKey, settings.s3_secret_access_key.reveal()),
        (AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), WRITE_TIMEOUT),
    ];
    let given = given.into_iter().filter(|(_, value)| !value.is_empty());
    let builder = given
        .fold(AmazonS3Builder::from_env(), |builder, (key, value)| builder.with_config(key, value));
    let endpoint = builder.get_config_value(&AmazonS3ConfigKey::S3Endpoint);
    if let Some(endpoint) = endpoint.or(builder.get_config_value(&AmazonS3ConfigKey::Endpoint)) {
        config::check_url("archive.s3_endpoint", &endpoint)?;
        // Without keys, the client asks AWS's metadata service, whose credentials do not work for
        // other S3 stores.
        if !endpoint.contains(".amazonaws.com")
            && builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_none()
        {
            return Err(ConfigError::new(
                "archive.s3_access_key_id",
                "give it and s3_secret_access_key along with s3_endpoint",
            ));
        }
    }
    let retry =
        RetryConfig { max_retries: 2, retry_timeout: READ_TIMEOUT / 2, ..Default::default() };
    let built = builder.with_bucket_name(name).with_allow_http(true).with_retry(retry).build();
    built.map_err(|error| ConfigError::new("archive", error))
}

/// Accepts `file:/a` and `/a` as well as `file:///a`, because other engines write those.
fn local_path(path: &str) -> io::Result<PathBuf> {
    let bare = path.strip_prefix("file:").unwrap_or(path);
    if bare.starts_with('/') {
        Ok(bare.into())
    } else {
        Err(io::Error::other(format!(
            "{path} is not a local file, but archive.location is a directory"
        )))
    }
}

/// Blocks.
pub fn read_local(path: &str, range: Range<u64>) -> io::Result<Bytes> {
    let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
    let outcome =
        File::open(local_path(path)?).and_then(|file| file.read_exact_at(&mut bytes, range.start));
    outcome.map(|()| bytes.into()).map_err(|error| with_path("read", path, &error))
}

/// Writes in place. No atomic rename is needed, because nothing refers to the file until this
/// returns.
fn write_local(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let new_folders = path.ancestors().skip(1).take_while(|folder| !folder.exists()).count();
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let written = File::create(path)
        .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()));
    if let Err(error) = written {
        let _ = fs::remove_file(path);
        return Err(error);
    }
    path.ancestors()
        .skip(1)
        .take(new_folders + 1)
        .try_for_each(|folder| File::open(folder)?.sync_all())
}

async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

async fn with_timeout<T>(call: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
    Ok(tokio::time::timeout(READ_TIMEOUT, call).await??)
}

fn with_path(verb: &str, path: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} {path}: {error}"))
}

impl std::fmt::Debug for Storage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Storage")
    }
}
