//! Gets tokens by OAuth's client credentials grant, set up with librdkafka's property names.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use serde_json::Value;

use super::{Token, invalid};
use crate::config::{Config, ConfigError, check_url};
use crate::event::time::now_ms;
use crate::outbound;

const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const MAX_ANSWER_BYTES: u64 = 1 << 20;
const MAX_ERROR_CHARS: usize = 300;
/// For a token that does not say when it expires.
const DEFAULT_LIFETIME_SECONDS: i64 = 300;
const MAX_LIFETIME_SECONDS: i64 = 24 * 3600;

pub struct OidcClient {
    url: String,
    authorization: String,
    scope: Option<String>,
    agent: ureq::Agent,
}

impl OidcClient {
    pub fn new(
        config: &Config,
        properties: &mut BTreeMap<String, String>,
    ) -> Result<Self, ConfigError> {
        let mut required = |key| match properties.remove(key) {
            Some(value) if !value.trim().is_empty() => Ok(value.trim().to_owned()),
            _ => Err(invalid(key, "it is missing, and the method \"oidc\" needs it")),
        };
        let url = check_url(&format!("kafka.properties: {URL}"), &required(URL)?)?;
        let id = required("sasl.oauthbearer.client.id")?;
        let secret = required("sasl.oauthbearer.client.secret")?;
        Ok(Self {
            url: url.into(),
            authorization: outbound::basic_authorization(&id, &secret),
            scope: properties.remove("sasl.oauthbearer.scope").filter(|scope| !scope.is_empty()),
            agent: outbound::agent(Some(config.timeouts.lookup.0)),
        })
    }

    pub fn fetch(&self) -> anyhow::Result<Token> {
        self.request().with_context(|| format!("the token endpoint gave no token ({URL})"))
    }

    fn request(&self) -> anyhow::Result<Token> {
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let asked_ms = now_ms();
        let mut response = self
            .agent
            .post(&self.url)
            .header("authorization", &self.authorization)
            .header("accept", "application/json")
            .send_form(form)?;
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec()?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        match answer["access_token"].as_str() {
            Some(token) if response.status().is_success() => {
                Ok(Token { value: token.to_owned(), expires_ms: expiry(&answer, token, asked_ms) })
            }
            _ => {
                let said = ["error", "error_description"].map(|name| answer[name].as_str());
                let said: String = said.iter().flatten().map(|text| format!(": {text}")).collect();
                let said: String = said.chars().take(MAX_ERROR_CHARS).collect();
                bail!("it answered {}{said}", response.status())
            }
        }
    }
}

fn expiry(answer: &Value, token: &str, asked_ms: i64) -> i64 {
    // Some of Microsoft's endpoints quote the number.
    let stated = answer["expires_in"].to_string().trim_matches('"').parse::<i64>().ok();
    let by_claim = || {
        let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
        Some(claims["exp"].as_i64()?.saturating_sub(asked_ms / 1000))
    };
    let seconds = stated.or_else(by_claim).unwrap_or(DEFAULT_LIFETIME_SECONDS);
    asked_ms + seconds.clamp(1, MAX_LIFETIME_SECONDS) * 1000
}
