//! A setting that must never be shown.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

/// Hidden from `Debug` output. `Serialize` reveals it, and is only used to apply environment
/// variables to the config.
#[derive(Clone, Default, Serialize)]
pub struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl<'de> Deserialize<'de> for Secret {
    /// serde's own message would quote a value of another type.
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(input) {
            Ok(toml::Value::String(text)) => Ok(Self(text)),
            _ => Err(D::Error::custom("expected a string in quotes")),
        }
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("(secret)")
    }
}
