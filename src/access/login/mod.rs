//! Exchanges a key's name and secret for tokens, as Wikimedia's clients do before they stream.

mod revocations;
mod throttle;
mod token;

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use self::revocations::Revocations;
use self::throttle::Throttle;
pub use self::token::is_login_token;
use self::token::{Claims, Session, TokenUse};
use super::{Access, AccessError, Caller, Key, quota};
use crate::config::ConfigError;
use crate::event::time::now_ms;

/// Wikimedia's clients assume these two lifetimes, whatever the response says.
pub const ACCESS_SECONDS: i64 = 24 * 3600;
const REFRESH_SECONDS: i64 = 30 * ACCESS_SECONDS;
/// Allows for clock skew, and for clients that start counting when the response arrives.
const LEEWAY_SECONDS: i64 = 60;

pub struct Logins {
    revocations: Revocations,
    throttle: Throttle,
}

/// Has no `Debug`, so that it cannot be logged.
pub struct IssuedTokens {
    pub id: String,
    pub access: String,
    /// Issued by a login, but not by a refresh.
    pub refresh: Option<String>,
}

impl Logins {
    pub(super) fn new(data_dir: &Path) -> Self {
        Self { revocations: Revocations::new(data_dir), throttle: Throttle::default() }
    }

    pub(super) fn load_revocations(&self, keys: &[Arc<Key>]) -> Result<(), ConfigError> {
        keys.iter().try_for_each(|key| self.revocations.load(&key.name))
    }
}

impl Access {
    pub async fn log_in(
        &self,
        name: &str,
        password: &str,
        address: IpAddr,
    ) -> Result<IssuedTokens, AccessError> {
        let session = Session { auth_time: now_seconds(), sid: fastrand::u64(..) };
        // A secret has no white space at its ends, but a pasted one often has.
        let name = name.trim();
        let password = password.trim();
        if !self.has_auth() {
            return Ok(issue_all(name, "", session));
        }
        let is_valid = self.key(Some(name), password).is_some();
        let respond_at = self.logins.throttle.schedule(quota::network(address), name, !is_valid);
        let too_many =
            || AccessError::TooMany("too many logins have failed; wait a moment".to_owned());
        tokio::time::sleep_until(respond_at.ok_or_else(too_many)?).await;
        if !is_valid {
            return Err(AccessError::Credentials(
                "the username or the password is wrong; they are a key's name and its secret"
                    .to_owned(),
            ));
        }
        Ok(issue_all(name, password, session))
    }

    pub fn refresh(&self, name: &str, refresh_token: &str) -> Result<IssuedTokens, AccessError> {
        if !self.has_auth() {
            return Ok(issue(name, "", Session { auth_time: now_seconds(), sid: 0 }));
        }
        let (key, claims) = self.check_token(refresh_token, TokenUse::Refresh)?;
        if key.name != name.trim() {
            return Err(AccessError::token("belongs to another username"));
        }
        Ok(issue(&key.name, &key.secret, claims.session))
    }

    /// Revokes the refresh token and its access tokens. An invalid token is not an error, because
    /// clients only discard their tokens after a success. Blocks.
    pub fn revoke(&self, refresh_token: &str) -> std::io::Result<()> {
        let Some((key, claims)) = self.verify(refresh_token) else { return Ok(()) };
        let max_lifetime = REFRESH_SECONDS + ACCESS_SECONDS + 2 * LEEWAY_SECONDS;
        if claims.token_use != TokenUse::Refresh {
            return Ok(());
        }
        self.logins.revocations.add(&key.name, claims.session, now_seconds() - max_lifetime)
    }

    pub(super) fn check_access_token(&self, token: &str) -> Result<Caller, AccessError> {
        Ok(self.check_token(token, TokenUse::Access)?.0.caller())
    }

    fn check_token(
        &self,
        token: &str,
        wanted: TokenUse,
    ) -> Result<(&Arc<Key>, Claims), AccessError> {
        let (key, claims) = self.verify(token).ok_or_else(|| {
            AccessError::token("is not valid, or its key's secret has changed; log in again")
        })?;
        if claims.token_use != wanted {
            let name =
                if wanted == TokenUse::Access { "an access_token" } else { "a refresh_token" };
            return Err(AccessError::token(&format!("is not {name}")));
        }
        if claims.exp.saturating_add(LEEWAY_SECONDS) < now_seconds() {
            return Err(AccessError::token("has expired"));
        }
        if self.logins.revocations.contains(&key.name, claims.session) {
            return Err(AccessError::token("was revoked; log in again"));
        }
        Ok((key, claims))
    }

    fn verify(&self, token: &str) -> Option<(&Arc<Key>, Claims)> {
        let find = |name: &str| self.keys.iter().find(|key| key.name == name);
        let claims = token::verify(token.trim(), |name| find(name).map(|key| key.secret.as_str()))?;
        Some((find(&claims.sub)?, claims))
    }
}

fn issue_all(name: &str, secret: &str, session: Session) -> IssuedTokens {
    let refresh = sign(name, secret, session, TokenUse::Refresh);
    IssuedTokens { refresh: Some(refresh), ..issue(name, secret, session) }
}

fn issue(name: &str, secret: &str, session: Session) -> IssuedTokens {
    IssuedTokens {
        id: sign(name, secret, session, TokenUse::Id),
        access: sign(name, secret, session, TokenUse::Access),
        refresh: None,
    }
}

fn sign(name: &str, secret: &str, session: Session, token_use: TokenUse) -> String {
    let lifetime = if token_use == TokenUse::Refresh { REFRESH_SECONDS } else { ACCESS_SECONDS };
    let exp = now_seconds() + lifetime;
    token::sign(&Claims { sub: name.to_owned(), token_use, exp, session }, secret)
}

fn now_seconds() -> i64 {
    now_ms() / 1000
}
