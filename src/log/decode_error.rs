//! Why a record's value is no event.

use crate::event::{ScanError, ScanErrorKind};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct DecodeError {
    pub kind: DecodeErrorKind,
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DecodeErrorKind {
    NotJson,
    NoRegistry,
    UnknownSchema,
    BadSchema,
    BadPayload,
    TooDeep,
    TooLarge,
}

/// Why the bytes after a schema id give no JSON.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum PayloadError {
    #[error("the bytes do not fit the schema")]
    Mismatch,
    #[error("the value is nested too deeply (limits.nesting)")]
    TooDeep,
    #[error("the value is too large once decoded (four times limits.record)")]
    TooLarge,
}

impl DecodeError {
    pub fn new(kind: DecodeErrorKind, cause: impl Into<String>) -> Self {
        Self { kind, cause: cause.into() }
    }
}

impl From<ScanError> for DecodeError {
    fn from(error: ScanError) -> Self {
        let kind = match error.kind {
            ScanErrorKind::TooDeep(_) => DecodeErrorKind::TooDeep,
            _ => DecodeErrorKind::NotJson,
        };
        Self::new(kind, error.to_string())
    }
}

impl DecodeErrorKind {
    pub const ALL: [Self; 7] = [
        Self::NotJson,
        Self::NoRegistry,
        Self::UnknownSchema,
        Self::BadSchema,
        Self::BadPayload,
        Self::TooDeep,
        Self::TooLarge,
    ];

    /// As metrics and the API spell it.
    pub fn label(self) -> &'static str {
        match self {
            Self::NotJson => "not_json",
            Self::NoRegistry => "no_registry",
            Self::UnknownSchema => "unknown_schema",
            Self::BadSchema => "bad_schema",
            Self::BadPayload => "bad_payload",
            Self::TooDeep => "too_deep",
            Self::TooLarge => "too_large",
        }
    }
}

impl PayloadError {
    pub fn kind(self) -> DecodeErrorKind {
        match self {
            Self::Mismatch => DecodeErrorKind::BadPayload,
            Self::TooDeep => DecodeErrorKind::TooDeep,
            Self::TooLarge => DecodeErrorKind::TooLarge,
        }
    }
}
