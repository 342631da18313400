//! An index as the config file declares it.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct IndexConfig {
    pub field: String,
    #[serde(alias = "transformerFunction", alias = "transformer_function")]
    pub transformer: Option<String>,
}

/// Takes a list of paths, of tables, or of both.
pub fn list<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<IndexConfig>, D::Error> {
    let read = |value| match value {
        toml::Value::String(field) => Ok(IndexConfig { field, transformer: None }),
        table => {
            table.try_into().map_err(|error: toml::de::Error| D::Error::custom(error.message()))
        }
    };
    Vec::<toml::Value>::deserialize(input)?.into_iter().map(read).collect()
}
