//! A standing filter as the config file declares it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct FilterConfig {
    pub field: String,
    pub op: Option<String>,
    pub value: Option<toml::Value>,
}

impl FilterConfig {
    /// The filter that hides internal messages, as Wikimedia's own gateway does.
    pub fn no_internal_messages() -> Self {
        Self {
            field: "event.is_internal_message".to_owned(),
            op: Some("ne".to_owned()),
            value: Some(true.into()),
        }
    }

    /// The JSON of the value, or of each value in its list.
    pub fn values(&self) -> Vec<String> {
        let values = self
            .value
            .iter()
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        let json = |value: &toml::Value| match value {
            toml::Value::Datetime(time) => format!("\"{time}\""),
            value => serde_json::to_string(value).unwrap_or_default(),
        };
        values.map(json).collect()
    }
}
