//! What the commands that talk to a running weir share.

use std::time::Duration;

use ureq::Agent;

/// `base` may lack its scheme, or end with a slash.
pub fn url(base: &str, path: &str) -> String {
    let scheme = if base.contains("://") { "" } else { "http://" };
    format!("{scheme}{}{path}", base.trim_end_matches('/'))
}

pub fn agent(timeout: Option<Duration>) -> Agent {
    let config = Agent::config_builder()
        .http_status_as_error(false)
        .timeout_connect(Some(Duration::from_secs(10)));
    config.timeout_per_call(timeout).build().into()
}
