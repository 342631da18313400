//! Each stream's `key`, `version` and `deleted`: from config, else from the catalog, and over the
//! defaults of its profile.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::Sidecar;
use crate::articles::StreamProfile;
use crate::config::Config;
use crate::event::{StateKey, request_json};
use crate::log::LogError;

const PREFIX: &str = "state/";

type Settings = Map<String, Value>;

/// The key that a stream has before anybody puts one.
pub fn declared_state_key(config: &Config, stream: &str) -> Result<Option<StateKey>, String> {
    over_defaults(stream, configured(config, stream))
}

impl Sidecar {
    /// As of the catalog's last refresh.
    pub fn state_key(&self, stream: &str) -> Option<Arc<StateKey>> {
        let mut settings = configured(&self.context.config, stream);
        if settings.is_empty() {
            settings = self.stored_state_settings(stream);
        }
        over_defaults(stream, settings).ok()?.map(Arc::new)
    }

    /// For a request that needs the key. `option` names what in the request does.
    pub async fn require_state_key(
        &self,
        stream: &str,
        option: &str,
    ) -> Result<Arc<StateKey>, LogError> {
        self.catalog.try_first_load().await;
        if let Some(key) = self.state_key(stream) {
            return Ok(key);
        }
        // Another replica may have been given one just now.
        self.refresh().await?;
        self.state_key(stream).ok_or_else(|| {
            LogError::Refused(format!(
                "{option}: the stream \"{stream}\" has no key, so it keeps no current state; set key under [streams.{stream}], or with PUT /api/streams/{stream}"
            ))
        })
    }

    /// Changes the settings that are given, and keeps the others.
    pub async fn put_state_settings(&self, stream: &str, given: Settings) -> Result<(), LogError> {
        let mut guard = self.catalog.refresh().await?;
        let settings = check_state_settings(
            &self.context.config,
            stream,
            self.stored_state_settings(stream),
            given,
        )?;
        let value = request_json::json_text(&Value::Object(settings));
        guard.set(&format!("{PREFIX}{stream}"), Some(value.into())).await?;
        self.wake.notify_one();
        Ok(())
    }

    /// Its own stream's key, and those that were put for any stream of the topic.
    pub(super) fn state_keys(&self) -> Vec<Arc<StateKey>> {
        let put = self.entries_under(PREFIX).into_iter().map(|(stream, _)| stream);
        let mut keys = Vec::new();
        for key in put.chain([self.stream.clone()]).filter_map(|stream| self.state_key(&stream)) {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        keys
    }

    pub fn stored_state_settings(&self, stream: &str) -> Settings {
        let entries = self.catalog.entries();
        let stored = entries.get(&format!("{PREFIX}{stream}"));
        match stored.map(|json| request_json::parse(json)) {
            Some(Ok(Value::Object(settings))) => settings,
            _ => Settings::default(),
        }
    }
}

/// The stored settings with the given ones over them, if the stream may have those.
pub fn check_state_settings(
    config: &Config,
    stream: &str,
    mut stored: Settings,
    given: Settings,
) -> Result<Settings, LogError> {
    let in_config = configured(config, stream);
    let is_configured = !in_config.is_empty();
    if is_configured {
        stored = in_config;
    }
    stored.extend(given);
    let key = over_defaults(stream, stored.clone()).map_err(LogError::Refused)?;
    if is_configured && declared_state_key(config, stream).ok() != Some(key) {
        return Err(LogError::Refused(format!(
            "key, version and deleted: config sets them under [streams.{stream}]; change them there"
        )));
    }
    Ok(stored)
}

fn configured(config: &Config, stream: &str) -> Settings {
    config.streams.current().get(stream).map(|stream| stream.state_settings()).unwrap_or_default()
}

fn over_defaults(stream: &str, given: Settings) -> Result<Option<StateKey>, String> {
    let profile = StreamProfile::of_stream(stream);
    let mut settings = match profile.map(|profile| (profile.default_state)()) {
        Some(Value::Object(defaults)) => defaults,
        _ => Settings::new(),
    };
    settings.extend(given);
    StateKey::new(&settings, profile.is_some())
}
