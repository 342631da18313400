//! Shared by the commands that talk to a running weir.

use ureq::http::StatusCode;
use ureq::typestate::WithBody;
use ureq::{Agent, RequestBuilder};

#[derive(Clone, clap::Args)]
pub struct Server {
    /// Where weir listens
    #[arg(long, env = "WEIR_URL", hide_env_values = true, default_value = "http://127.0.0.1:8080")]
    url: String,
    /// A key's secret, NAME:SECRET or a JWT, if weir asks for one
    #[arg(long, env = "WEIR_KEY", hide_env_values = true)]
    key: Option<String>,
}

impl Server {
    /// Joins `path` to the base URL, which may lack a scheme or end with a slash.
    pub fn url(&self, path: &str) -> String {
        let scheme = if self.url.contains("://") { "" } else { "http://" };
        format!("{scheme}{}{path}", self.url.trim().trim_end_matches('/'))
    }

    pub fn post(&self, agent: &Agent, url: &str) -> RequestBuilder<WithBody> {
        match self.key.as_deref().map(str::trim).filter(|key| !key.is_empty()) {
            Some(key) => agent.post(url).header("authorization", format!("Bearer {key}")),
            None => agent.post(url),
        }
    }
}

/// Adds a command-line hint to the server's error message.
pub fn with_hint(status: u16, message: &str) -> String {
    if status == 401 {
        format!("{message} (give it with --key or WEIR_KEY)")
    } else {
        message.to_owned()
    }
}

pub fn unexpected_response(url: &str, status: StatusCode) -> anyhow::Error {
    anyhow::anyhow!("{url} answered {status}, and not as weir would")
}
