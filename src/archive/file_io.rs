//! Adapts [`Storage`] to the traits through which `iceberg` reads and writes its metadata.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use iceberg::io::{
    FileMetadata, FileRead, FileWrite, InputFile, OutputFile, StorageConfig, StorageFactory,
};

use super::storage::Storage;

/// A file that `iceberg` has opened. Writes are buffered until it is closed.
struct Handle {
    storage: Storage,
    path: String,
    written: Vec<u8>,
}

impl Storage {
    fn handle(&self, path: &str) -> Box<Handle> {
        Box::new(Handle { storage: self.clone(), path: path.to_owned(), written: Vec::new() })
    }
}

#[typetag::serde(name = "weir")]
impl StorageFactory for Storage {
    fn build(&self, _: &StorageConfig) -> iceberg::Result<Arc<dyn iceberg::io::Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
#[typetag::serde(name = "weir")]
impl iceberg::io::Storage for Storage {
    async fn exists(&self, path: &str) -> iceberg::Result<bool> {
        match self.size(path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            outcome => Ok(outcome.map(|_| true)?),
        }
    }

    async fn metadata(&self, path: &str) -> iceberg::Result<FileMetadata> {
        Ok(FileMetadata { size: self.size(path).await? })
    }

    async fn read(&self, path: &str) -> iceberg::Result<Bytes> {
        Ok(self.get(path, None).await?)
    }

    async fn reader(&self, path: &str) -> iceberg::Result<Box<dyn FileRead>> {
        Ok(self.handle(path))
    }

    async fn write(&self, path: &str, bytes: Bytes) -> iceberg::Result<()> {
        Ok(self.put(path, bytes).await?)
    }

    async fn writer(&self, path: &str) -> iceberg::Result<Box<dyn FileWrite>> {
        Ok(self.handle(path))
    }

    async fn delete(&self, path: &str) -> iceberg::Result<()> {
        Ok(self.remove(path).await?)
    }

    async fn delete_prefix(&self, _: &str) -> iceberg::Result<()> {
        Err(io::Error::other("weir never drops a table").into())
    }

    async fn delete_stream(&self, mut paths: BoxStream<'static, String>) -> iceberg::Result<()> {
        while let Some(path) = paths.next().await {
            self.remove(&path).await?;
        }
        Ok(())
    }

    fn new_input(&self, path: &str) -> iceberg::Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.to_owned()))
    }

    fn new_output(&self, path: &str) -> iceberg::Result<OutputFile> {
        Ok(OutputFile::new(Arc::new(self.clone()), path.to_owned()))
    }
}

#[async_trait]
impl FileRead for Handle {
    async fn read(&self, range: Range<u64>) -> iceberg::Result<Bytes> {
        Ok(self.storage.get(&self.path, Some(range)).await?)
    }
}

#[async_trait]
impl FileWrite for Handle {
    async fn write(&mut self, bytes: Bytes) -> iceberg::Result<()> {
        self.written.extend_from_slice(&bytes);
        Ok(())
    }

    async fn close(&mut self) -> iceberg::Result<FileMetadata> {
        let size = self.written.len() as u64;
        self.storage.put(&self.path, std::mem::take(&mut self.written).into()).await?;
        Ok(FileMetadata { size })
    }
}
