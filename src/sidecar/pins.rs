//! Values that the first replica to need them decides for all, for a while. They live in the catalog.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Sidecar;
use crate::event::time::now_ms;
use crate::log::LogError;

const PREFIX: &str = "pin/";
/// Each new pin removes up to this many that have expired.
const MAX_REMOVALS: usize = 4;

#[derive(Serialize, Deserialize)]
struct Pin<T> {
    expires_ms: i64,
    value: T,
}

impl Sidecar {
    /// As of the catalog's last refresh.
    pub fn pinned<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let entries = self.catalog.entries();
        let pin: Pin<T> = serde_json::from_slice(entries.get(&format!("{PREFIX}{name}"))?).ok()?;
        (pin.expires_ms > now_ms()).then_some(pin.value)
    }

    /// Returns the value that holds, which is another replica's if that was first.
    pub async fn pin<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        value: T,
        expires_ms: i64,
    ) -> Result<T, LogError> {
        let mut guard = self.catalog.refresh().await?;
        if let Some(earlier) = self.pinned(name) {
            return Ok(earlier);
        }
        let expired = self.entries_under(PREFIX).into_iter().filter(|(_, json)| {
            let pin = serde_json::from_slice::<Pin<serde::de::IgnoredAny>>(json);
            pin.is_ok_and(|pin| pin.expires_ms <= now_ms())
        });
        for (other, _) in expired.take(MAX_REMOVALS).collect::<Vec<_>>() {
            // A replica that may only read the metadata topic leaves that to the others.
            let _ = guard.set(&format!("{PREFIX}{other}"), None).await;
        }
        let json = serde_json::json!(Pin { expires_ms, value: &value }).to_string();
        guard.set(&format!("{PREFIX}{name}"), Some(json.into())).await?;
        drop(guard);
        // Of two that write at the same moment, the later one wins everywhere.
        drop(self.catalog.refresh().await?);
        Ok(self.pinned(name).unwrap_or(value))
    }
}
