//! SASL/OAUTHBEARER: one thread keeps a token fresh, and every Kafka client is given that token.
//!
//! librdkafka's own OIDC support needs libcurl, and would fetch a token for each client.

mod aws_credentials;
mod msk;
mod oidc;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use self::msk::MskSigner;
use self::oidc::OidcClient;
use crate::config::{Config, ConfigError};
use crate::event::time::now_ms;

const METHOD: &str = "sasl.oauthbearer.method";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// Has no `Debug`, so that it cannot be logged.
pub struct Token {
    pub value: String,
    pub expires_ms: i64,
}

pub struct Tokens {
    /// Names and values that go to the broker with each token.
    pub extensions: Vec<(String, String)>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Arc<Token>>,
    /// Why the last fetch failed, if it did.
    error: Option<String>,
}

enum Source {
    Oidc(Box<OidcClient>),
    Msk(Box<MskSigner>),
}

impl Tokens {
    /// Takes the properties that weir acts on itself out of `properties`. `None` without OAuth.
    pub fn start(
        config: &Config,
        properties: &mut BTreeMap<String, String>,
    ) -> Result<Option<Arc<Self>>, ConfigError> {
        let Some(source) = Source::from_properties(config, properties)? else { return Ok(None) };
        let extensions = parse_extensions(&properties.remove(EXTENSIONS).unwrap_or_default())?;
        let tokens = Arc::new(Self { extensions, state: Mutex::default() });
        let shared = tokens.clone();
        std::thread::Builder::new()
            .name("kafka-token".to_owned())
            .spawn(move || keep_fresh(&shared, &source))
            .map_err(|error| invalid(METHOD, format!("cannot start a thread: {error}")))?;
        Ok(Some(tokens))
    }

    pub fn current(&self) -> Option<Arc<Token>> {
        self.state.lock().token.clone().filter(|token| token.expires_ms > now_ms())
    }

    /// Why there is no valid token, if there is none and a fetch has failed.
    pub fn error(&self) -> Option<String> {
        if self.current().is_some() {
            return None;
        }
        self.state.lock().error.clone()
    }

    fn store(&self, outcome: anyhow::Result<Token>) {
        let mut state = self.state.lock();
        match outcome {
            Ok(token) => *state = State { token: Some(Arc::new(token)), error: None },
            Err(error) => {
                let error = format!("{error:#}");
                if state.error.is_none() {
                    tracing::warn!(error, "cannot get a token for Kafka; weir keeps trying");
                }
                state.error = Some(error);
            }
        }
    }
}

impl Source {
    fn from_properties(
        config: &Config,
        properties: &mut BTreeMap<String, String>,
    ) -> Result<Option<Self>, ConfigError> {
        let is_on = |key: &str, value: &str| {
            properties.get(key).is_some_and(|own| own.trim().eq_ignore_ascii_case(value))
        };
        let uses_oauth =
            is_on("sasl.mechanism", "OAUTHBEARER") || is_on("sasl.mechanisms", "OAUTHBEARER");
        let is_unsecured = is_on("enable.sasl.oauthbearer.unsecure.jwt", "true");
        let method = properties.remove(METHOD).unwrap_or_default().trim().to_ascii_lowercase();
        match (uses_oauth, method.as_str()) {
            (false, "" | "default") => Ok(None),
            (false, _) => Err(invalid(METHOD, "it needs sasl.mechanism = \"OAUTHBEARER\"")),
            // librdkafka makes such tokens itself.
            (true, "" | "default") if is_unsecured => Ok(None),
            (true, "oidc") => Ok(Some(Self::Oidc(Box::new(OidcClient::new(config, properties)?)))),
            (true, "aws_msk_iam") => Ok(Some(Self::Msk(Box::new(MskSigner::new(config)?)))),
            (true, _) => Err(invalid(METHOD, "set it to \"oidc\" or \"aws_msk_iam\"")),
        }
    }

    fn fetch(&self) -> anyhow::Result<Token> {
        match self {
            Self::Oidc(client) => client.fetch(),
            Self::Msk(signer) => signer.token(),
        }
    }
}

/// Renews a token halfway through its life, which leaves time to ride out an outage of its source.
fn keep_fresh(tokens: &Tokens, source: &Source) {
    let mut retry = FIRST_RETRY;
    loop {
        let outcome = source.fetch();
        let pause = match &outcome {
            Ok(token) => {
                let lifetime_ms = u64::try_from(token.expires_ms - now_ms()).unwrap_or(0);
                retry = FIRST_RETRY;
                Duration::from_millis(lifetime_ms / 2).max(FIRST_RETRY)
            }
            Err(_) => {
                retry = LONGEST_RETRY.min(retry * 2);
                retry
            }
        };
        tokens.store(outcome);
        std::thread::sleep(pause);
    }
}

fn parse_extensions(list: &str) -> Result<Vec<(String, String)>, ConfigError> {
    let mut extensions = Vec::new();
    for pair in list.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or_default();
        let name = name.trim();
        if name.is_empty() || name == "auth" || !name.bytes().all(|byte| byte.is_ascii_alphabetic())
        {
            return Err(invalid(EXTENSIONS, "write name=value,name=value, with names of letters"));
        }
        extensions.push((name.to_owned(), value.trim().to_owned()));
    }
    Ok(extensions)
}

fn invalid(property: &str, problem: impl ToString) -> ConfigError {
    ConfigError::new(format!("kafka.properties: {property}"), problem)
}
