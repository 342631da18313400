//! Which settings a reload changes.

use toml::{Table, Value};

use super::Config;

impl Config {
    /// These settings, with the parts of `newer` that can change while weir runs.
    pub fn reloaded(&self, newer: &Self) -> Self {
        let mut config = self.clone();
        config.auth = newer.auth.clone();
        config.allow_anonymous = newer.allow_anonymous;
        config.streams = newer.streams.clone();
        config.log.level = newer.log.level.clone();
        if self.tls.is_enabled() && newer.tls.is_enabled() {
            config.tls = newer.tls.clone();
        }
        config
    }

    /// The keys whose values differ, such as `limits.record`.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let table = |config| Table::try_from(config).unwrap_or_default();
        let (own, other) = (table(self), table(other));
        let mut keys = Vec::new();
        for (name, value) in &own {
            match (value, other.get(name)) {
                (own, Some(other)) if own == other => {}
                (Value::Table(own), Some(Value::Table(other))) => {
                    let changed = own.iter().filter(|(key, value)| other.get(*key) != Some(value));
                    keys.extend(changed.map(|(key, _)| format!("{name}.{key}")));
                }
                _ => keys.push(name.clone()),
            }
        }
        keys
    }
}
