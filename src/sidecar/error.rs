//! Why the store of derived data failed, which decides what is thrown away.

use std::io::{self, ErrorKind};

use tokio::task::JoinError;

use crate::log::LogError;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// A full disk or a lack of descriptors, for example. Nothing is discarded.
    #[error(transparent)]
    Io(io::Error),
    /// After a failed write, fjall takes no more until it is opened again.
    #[error("the store must be reopened after a failed write")]
    Poisoned,
    /// Files are missing or fail their checksums. The sidecar's namespace is discarded.
    #[error("the store is corrupt: {0}")]
    Corrupt(#[source] fjall::Error),
    /// The data of the job that stored the value is discarded.
    #[error("a stored value is invalid: {0}")]
    InvalidValue(String),
    /// The data of the job that panicked is discarded.
    #[error("a job panicked")]
    Panicked,
}

impl StoreError {
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Io(_) | Self::Poisoned)
    }

    /// Whether rebuilding the job that met the error mends it.
    pub fn is_confined_to_job(&self) -> bool {
        matches!(self, Self::InvalidValue(_) | Self::Panicked)
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        // Decoders report bad bytes as I/O errors too, but without a code from the system.
        let is_corruption = error.raw_os_error().is_none()
            || matches!(
                error.kind(),
                ErrorKind::NotFound
                    | ErrorKind::AlreadyExists
                    | ErrorKind::InvalidInput
                    | ErrorKind::IsADirectory
                    | ErrorKind::NotADirectory
            );
        if is_corruption { Self::Corrupt(error.into()) } else { Self::Io(error) }
    }
}

impl From<fjall::Error> for StoreError {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => {
                error.into()
            }
            fjall::Error::Poisoned => Self::Poisoned,
            error => Self::Corrupt(error),
        }
    }
}

impl From<postcard::Error> for StoreError {
    fn from(error: postcard::Error) -> Self {
        Self::InvalidValue(error.to_string())
    }
}

impl From<JoinError> for StoreError {
    fn from(error: JoinError) -> Self {
        // A task is cancelled when weir shuts down.
        if error.is_panic() { Self::Panicked } else { Self::Io(error.into()) }
    }
}

impl From<StoreError> for LogError {
    fn from(error: StoreError) -> Self {
        let state = if error.is_temporary() { "unavailable" } else { "being built anew" };
        Self::Unavailable(format!("indexes and summaries are {state}: {error}"))
    }
}
