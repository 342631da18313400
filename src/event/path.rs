//! Dotted paths, as `fields` and `filters` name them.

use std::fmt;

use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Path(Vec<String>);

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error(
        "\"{0}\" is not a path; write member names joined by dots, such as version.editor.name"
    )]
    Malformed(String),
    #[error(
        "\"{0}\" has a * where none can stand; it may only end a path in fields, as in version.*"
    )]
    Wildcard(String),
    #[error("a path of {0} bytes is over the limit of {MAX_BYTES}")]
    TooLong(usize),
}

impl Path {
    /// Parses a dotted path without wildcards.
    pub fn parse(text: &str) -> Result<Self, PathError> {
        if text.len() > MAX_BYTES {
            return Err(PathError::TooLong(text.len()));
        }
        let segments: Vec<String> = text.trim().split('.').map(str::to_owned).collect();
        if segments.iter().any(String::is_empty) {
            Err(PathError::Malformed(text.to_owned()))
        } else if segments.iter().any(|segment| segment == "*") {
            Err(PathError::Wildcard(text.to_owned()))
        } else {
            Ok(Self(segments))
        }
    }

    /// A path in `fields`, where `version.*` means `version`, and `*` the whole event.
    pub fn parse_field(text: &str) -> Result<Self, PathError> {
        match text.trim() {
            "*" => Ok(Self(Vec::new())),
            text => Self::parse(text.strip_suffix(".*").unwrap_or(text)),
        }
    }

    pub fn segments(&self) -> &[String] {
        &self.0
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.join("."))
    }
}
