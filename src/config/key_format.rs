//! How a topic's keys are spelled for clients.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyFormat {
    /// Decoded if it has a schema id, and otherwise as `Text`.
    #[default]
    Auto,
    /// Its text, or hex if it is not UTF-8.
    Text,
    Hex,
    /// As Java's `IntegerSerializer` writes it.
    Int,
    /// As Java's `LongSerializer` writes it.
    Long,
}

impl KeyFormat {
    /// `None` for the formats that go by the key's content. A number of the wrong size is in hex.
    pub fn spell(self, key: &[u8]) -> Option<String> {
        let number = match self {
            Self::Auto | Self::Text => return None,
            Self::Hex => None,
            Self::Int => key.try_into().ok().map(i32::from_be_bytes).map(i64::from),
            Self::Long => key.try_into().ok().map(i64::from_be_bytes),
        };
        Some(number.map_or_else(|| format!("0x{}", hex::encode(key)), |number| number.to_string()))
    }

    /// The bytes of a key that a publisher gives as text. `None` if it is not in this format.
    pub fn encode(self, text: &[u8]) -> Option<Vec<u8>> {
        let digits = || std::str::from_utf8(text).ok();
        match self {
            Self::Auto | Self::Text => Some(text.to_vec()),
            Self::Hex => hex::decode(text.strip_prefix(b"0x").unwrap_or(text)).ok(),
            Self::Int => Some(digits()?.parse::<i32>().ok()?.to_be_bytes().into()),
            Self::Long => Some(digits()?.parse::<i64>().ok()?.to_be_bytes().into()),
        }
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
