//! Checks JWTs against the keys that their issuer publishes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use parking_lot::Mutex;
use serde_json::Value;

use super::{AccessError, Grant, signatures};
use crate::config::{ConfigError, auth, check_url};
use crate::outbound;

/// A withdrawn key is trusted for this long at most, unless the issuer cannot be reached.
const MAX_AGE: Duration = Duration::from_secs(300);
/// A token with an unknown key causes a fetch, but no more often than this.
const MIN_AGE: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_JWKS_BYTES: u64 = 1 << 20;

pub struct JwtValidator {
    settings: auth::Jwt,
    jwks: Arc<Jwks>,
}

/// The claims of a token whose signature and times have been checked.
pub struct VerifiedToken {
    claims: Value,
    jwks_url: String,
    issuer: String,
}

struct Jwks {
    url: String,
    agent: ureq::Agent,
    cached: Mutex<CachedKeys>,
    /// Held during a fetch, so that only one runs at a time.
    fetch_lock: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone, Default)]
struct CachedKeys {
    /// The keys with their ids. A failed fetch leaves them in place.
    keys: Arc<Vec<(Option<String>, DecodingKey)>>,
    fetched_at: Option<Instant>,
    failure: Option<String>,
}

impl JwtValidator {
    /// Keeps the signing keys that `previous` has fetched, if they are from the same URL.
    pub fn new(settings: &auth::Jwt, previous: Option<&Self>) -> Result<Self, ConfigError> {
        let url: String = check_url("auth.jwt.jwks_url", &settings.jwks_url)?.into();
        for (key, value) in [("issuer", &settings.issuer), ("audience", &settings.audience)] {
            if value.trim().is_empty() {
                return Err(ConfigError::new(
                    format!("auth.jwt.{key}"),
                    "it is missing, and tokens meant for others would be accepted",
                ));
            }
        }
        if let Some(previous) = previous
            && previous.jwks.url == url
        {
            return Ok(Self { settings: settings.clone(), jwks: previous.jwks.clone() });
        }
        signatures::install();
        let agent = outbound::agent(Some(FETCH_TIMEOUT));
        let jwks =
            Arc::new(Jwks { url, agent, cached: Mutex::default(), fetch_lock: Arc::default() });
        Ok(Self { settings: settings.clone(), jwks })
    }

    pub(super) async fn verify(&self, token: &str) -> Result<VerifiedToken, AccessError> {
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| AccessError::token("is not a signed JWT"))?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[self.settings.issuer.trim()]);
        validation.set_required_spec_claims(&["exp", "iss"]);
        validation.validate_nbf = true;
        // `identify` checks the audience.
        validation.validate_aud = false;
        let mut outcome =
            Err(AccessError::token("is signed with a key that the issuer does not publish"));
        for key in self.jwks.keys_for(&header).await? {
            outcome = outcome.or_else(|_| {
                jsonwebtoken::decode::<Value>(token, &key, &validation).map_err(|error| match error
                    .kind()
                {
                    ErrorKind::ExpiredSignature => AccessError::token("has expired"),
                    ErrorKind::ImmatureSignature => AccessError::token("is not valid yet"),
                    ErrorKind::InvalidIssuer => AccessError::token("is from another issuer"),
                    ErrorKind::MissingRequiredClaim(claim) => {
                        AccessError::token(&format!("lacks the claim \"{claim}\""))
                    }
                    _ => AccessError::token("has a wrong signature"),
                })
            });
        }
        Ok(VerifiedToken {
            claims: outcome?.claims,
            jwks_url: self.jwks.url.clone(),
            issuer: self.settings.issuer.clone(),
        })
    }

    /// Returns the token's subject and grant.
    pub(super) fn identify(&self, token: &VerifiedToken) -> Result<(String, Grant), AccessError> {
        let (settings, claims) = (&self.settings, &token.claims);
        // It may have been verified before a reload.
        if token.jwks_url != self.jwks.url || token.issuer != settings.issuer {
            return Err(AccessError::token("is from another issuer"));
        }
        // Cognito's access tokens have no `aud`.
        let audience = strings(claims.get("aud").unwrap_or(&claims["client_id"]));
        if !settings.audience.split(',').any(|expected| audience.contains(&expected.trim())) {
            return Err(AccessError::token("is meant for another audience"));
        }
        let name =
            |given: &str, default: &str| if given.is_empty() { default } else { given }.to_owned();
        let identity_claim = name(&settings.identity_claim, "sub");
        let groups_claim = name(&settings.groups_claim, "cognito:groups");
        // Cognito's ID tokens name the app client in `aud`, but are not meant to open an API.
        if claims["token_use"] == "id" {
            return Err(AccessError::token("is an ID token; send the access token"));
        }
        let subject = claim(claims, &identity_claim)
            .as_str()
            .ok_or_else(|| AccessError::token(&format!("lacks the claim \"{identity_claim}\"")))?;
        let group = groups(claim(claims, &groups_claim))
            .into_iter()
            .find_map(|group| settings.groups.get(group));
        let grants = group.into_iter().chain(settings.subjects.get(subject));
        Ok((subject.to_owned(), grants.fold(Grant::default().with(&settings.grant()), Grant::with)))
    }
}

impl Jwks {
    async fn keys_for(self: &Arc<Self>, header: &Header) -> Result<Vec<DecodingKey>, AccessError> {
        let matching = |cached: &CachedKeys| {
            let keys = cached.keys.iter().filter(|(id, key)| {
                (header.kid.is_none() || *id == header.kid) && key.family() == header.alg.family()
            });
            keys.map(|(_, key)| key.clone()).collect::<Vec<_>>()
        };
        let mut cached = self.cached.lock().clone();
        if matching(&cached).is_empty() {
            let _ = self.fetch(self.fetch_lock.clone().lock_owned().await).await;
            cached = self.cached.lock().clone();
        } else if cached.is_older_than(if cached.failure.is_some() { MIN_AGE } else { MAX_AGE })
            && let Ok(guard) = self.fetch_lock.clone().try_lock_owned()
        {
            // Refresh stale keys. Wait for the result, in case a key was withdrawn, unless the
            // last fetch failed: then refresh in the background.
            let fetch = self.fetch(guard);
            if cached.failure.is_none() {
                let _ = fetch.await;
                cached = self.cached.lock().clone();
            }
        }
        match (matching(&cached), cached.failure) {
            (keys, Some(failure)) if keys.is_empty() => Err(AccessError::Unavailable(failure)),
            (keys, _) => Ok(keys),
        }
    }

    fn fetch(
        self: &Arc<Self>,
        guard: tokio::sync::OwnedMutexGuard<()>,
    ) -> tokio::task::JoinHandle<()> {
        let jwks = self.clone();
        tokio::task::spawn_blocking(move || {
            let _guard = guard;
            let previous = jwks.cached.lock().clone();
            if previous.is_older_than(MIN_AGE) {
                let (keys, failure) = match jwks.download() {
                    Ok(keys) => (Arc::new(keys), None),
                    Err(error) => {
                        tracing::warn!(%error, "cannot fetch auth.jwt.jwks_url; the keys fetched earlier still count");
                        (
                            previous.keys,
                            Some(
                                "the issuer's keys cannot be fetched (auth.jwt.jwks_url)"
                                    .to_owned(),
                            ),
                        )
                    }
                };
                *jwks.cached.lock() =
                    CachedKeys { keys, fetched_at: Some(Instant::now()), failure };
            }
        })
    }

    fn download(&self) -> anyhow::Result<Vec<(Option<String>, DecodingKey)>> {
        let mut response = self.agent.get(&self.url).call()?;
        anyhow::ensure!(response.status() == 200, "it answered {}", response.status());
        let set: Value = serde_json::from_slice(
            &response.body_mut().with_config().limit(MAX_JWKS_BYTES).read_to_vec()?,
        )?;
        // Skip keys of unknown types instead of rejecting the whole set.
        let keys = set["keys"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|key| serde_json::from_value::<Jwk>(key.clone()).ok());
        let keys = keys.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption));
        let keys = keys
            .filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?)));
        // Skip symmetric keys: anyone who can read a published one can sign with it.
        let keys: Vec<_> = keys.filter(|(_, key)| key.family() != AlgorithmFamily::Hmac).collect();
        anyhow::ensure!(!keys.is_empty(), "it has no public signing key");
        Ok(keys)
    }
}

impl CachedKeys {
    fn is_older_than(&self, age: Duration) -> bool {
        self.fetched_at.is_none_or(|fetched_at| fetched_at.elapsed() > age)
    }
}

/// The claim of this name, or else the one at this dotted path, such as `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    if let Some(value) = claims.get(name) {
        return value;
    }
    // A path segment, such as a client id, may itself contain dots, so try every split.
    let splits = name.match_indices('.').map(|(dot, _)| (&name[..dot], &name[dot + 1..]));
    let mut found = splits.filter_map(|(first, rest)| Some(claim(claims.get(first)?, rest)));
    found.find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

/// The groups in a claim. A string may be one name, or a space-separated list like `scope`.
fn groups(claim: &Value) -> Vec<&str> {
    let mut groups = strings(claim);
    groups.extend(claim.as_str().into_iter().flat_map(str::split_whitespace));
    groups
}

/// A claim's string, or the strings in its list.
fn strings(claim: &Value) -> Vec<&str> {
    claim
        .as_array()
        .map_or(std::slice::from_ref(claim), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
        .collect()
}
