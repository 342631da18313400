//! The `[auth]` section of the config.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Secret, units};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Auth {
    pub keys: BTreeMap<String, Key>,
    pub jwt: Jwt,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Stream,
    Query,
    Publish,
    Admin,
}

/// Defines a struct that includes a grant's fields. serde's `flatten` would accept unknown keys.
macro_rules! with_grant {
    ($name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty,)* }) => {
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$attribute])* pub $field: $kind,)*
            pub streams: Option<Vec<String>>,
            pub scopes: Option<Vec<Scope>>,
            pub connections: Option<usize>,
            pub events_per_second: Option<u32>,
        }

        impl $name {
            pub fn grant(&self) -> Grant {
                let Self { streams, scopes, connections, events_per_second, .. } = self.clone();
                Grant { streams, scopes, connections, events_per_second }
            }
        }
    };
}

with_grant!(Grant {});

with_grant!(Key {
    secret: Secret,
    secret_file: Option<PathBuf>,
});

with_grant!(Jwt {
    jwks_url: String,
    issuer: String,
    #[serde(deserialize_with = "units::comma_list")]
    audience: String,
    /// Empty for `sub`.
    identity_claim: String,
    /// Empty for `cognito:groups`.
    groups_claim: String,
    groups: BTreeMap<String, Grant>,
    subjects: BTreeMap<String, Grant>,
});

impl Auth {
    pub fn is_enabled(&self) -> bool {
        !self.keys.is_empty() || self.jwt.is_enabled()
    }

    /// Every grant, with its config key relative to `auth`.
    pub fn grants(&self) -> impl Iterator<Item = (String, Grant)> {
        let keys = self.keys.iter().map(|(name, key)| (format!("keys.{name}"), key.grant()));
        let groups = self
            .jwt
            .groups
            .iter()
            .map(|(name, group)| (format!("jwt.groups.{name}"), group.grant()));
        let subjects = self
            .jwt
            .subjects
            .iter()
            .map(|(name, subject)| (format!("jwt.subjects.{name}"), subject.grant()));
        keys.chain([("jwt".to_owned(), self.jwt.grant())]).chain(groups).chain(subjects)
    }
}

impl Jwt {
    /// True if any JWT setting is given, so that a partial config is rejected instead of leaving
    /// weir open.
    pub fn is_enabled(&self) -> bool {
        toml::Table::try_from(self).ok() != toml::Table::try_from(Self::default()).ok()
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}
