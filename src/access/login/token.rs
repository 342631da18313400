//! The tokens that a login issues. Each is signed with its key's secret, so every replica can
//! verify it without shared state, and changing the secret invalidates it.
//!
//! Format 1 is `weir1.<claims>.<signature>`: [`Claims`] as JSON, and the HMAC-SHA256 of all that
//! stands before the second dot, both in URL-safe base64.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::hmac;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "weir1.";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TokenUse {
    Id,
    Access,
    Refresh,
}

/// One login. All tokens that stem from it are revoked together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Session {
    /// In seconds since 1970.
    pub auth_time: i64,
    pub sid: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Claims {
    /// The key's name.
    pub sub: String,
    pub token_use: TokenUse,
    /// In seconds since 1970.
    pub exp: i64,
    #[serde(flatten)]
    pub session: Session,
}

pub fn is_login_token(token: &str) -> bool {
    token.starts_with(PREFIX)
}

pub fn sign(claims: &Claims, secret: &str) -> String {
    let json = serde_json::to_vec(claims).unwrap_or_default();
    let signed = format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(json));
    let signature = hmac::sign(&signing_key(secret), signed.as_bytes());
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
}

/// The claims, if the token is signed with the secret of the key that they name.
pub fn verify<'a>(token: &str, secret_of: impl Fn(&str) -> Option<&'a str>) -> Option<Claims> {
    let (signed, signature) = token.rsplit_once('.')?;
    let json = URL_SAFE_NO_PAD.decode(signed.strip_prefix(PREFIX)?).ok()?;
    let claims: Claims = serde_json::from_slice(&json).ok()?;
    let signature = URL_SAFE_NO_PAD.decode(signature).ok()?;
    hmac::verify(&signing_key(secret_of(&claims.sub)?), signed.as_bytes(), &signature).ok()?;
    Some(claims)
}

fn signing_key(secret: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())
}
