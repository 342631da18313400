//! Confluent's wire format: a schema id before the payload, or in the header `__value_schema_id`.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid(u128),
}

/// Splits a value into its schema id and its payload. Neither magic byte can start JSON.
pub fn unframe(value: &[u8]) -> Option<(SchemaId, &[u8])> {
    match value.split_first()? {
        (0, rest) => {
            let (id, payload) = rest.split_first_chunk()?;
            Some((SchemaId::Number(i32::from_be_bytes(*id).try_into().ok()?), payload))
        }
        (1, rest) => {
            let (guid, payload) = rest.split_first_chunk()?;
            Some((SchemaId::Guid(u128::from_be_bytes(*guid)), payload))
        }
        _ => None,
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(id) => id.fmt(formatter),
            Self::Guid(guid) => {
                let mut hex = format!("{guid:032x}");
                for hyphen in [8, 13, 18, 23] {
                    hex.insert(hyphen, '-');
                }
                formatter.write_str(&hex)
            }
        }
    }
}
