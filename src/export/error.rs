//! Why a batch or a snapshot cannot be had.

use crate::log::LogError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("{0}")]
    NotFound(String),
}
