//! Authentication, authorization and quotas, independent of HTTP.

mod jwt;
mod login;
mod quota;
mod signatures;

use std::net::IpAddr;
use std::sync::Arc;

use subtle::ConstantTimeEq;
use wildmatch::WildMatch;

use self::jwt::{JwtValidator, VerifiedToken};
use self::login::Logins;
pub use self::login::{ACCESS_SECONDS, IssuedTokens};
use self::quota::{Account, Quotas};
pub use self::quota::{Permit, RateLimiter};
pub use crate::config::auth::Scope;
use crate::config::{Config, ConfigError, auth};

const DEFAULT_CONNECTIONS: usize = 20;
const READ_SCOPES: [Scope; 2] = [Scope::Stream, Scope::Query];
/// An address may open twice its connection limit plus this many sockets, so that it can still
/// receive a 429.
const SPARE_SOCKETS: usize = 16;
const MIN_DOWNLOADS: usize = 32;

pub struct Access {
    keys: Vec<Arc<Key>>,
    logins: Arc<Logins>,
    jwt: Option<JwtValidator>,
    /// The grant for requests without credentials.
    anonymous: Arc<Grant>,
    quotas: Arc<Quotas>,
    has_auth: bool,
    listens_on_loopback: bool,
}

struct Key {
    name: String,
    secret: String,
    grant: Arc<Grant>,
}

/// Has no `Debug`, so that it cannot be logged.
pub enum Credentials {
    None,
    Bearer(String),
    Basic { name: String, secret: String },
}

#[derive(Clone)]
pub struct Caller {
    account: Account,
    grant: Arc<Grant>,
    proof: Proof,
}

/// How a caller was identified, so that it can be checked again after a reload.
#[derive(Clone)]
enum Proof {
    None,
    Key(Arc<Key>),
    Jwt(Arc<VerifiedToken>),
}

#[derive(Clone)]
struct Grant {
    streams: Vec<WildMatch>,
    scopes: Vec<Scope>,
    connections: usize,
    /// 0 for no limit.
    events_per_second: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    /// The message must never include the credentials.
    #[error("{0}")]
    Credentials(String),
    #[error("{0}")]
    Scope(String),
    #[error("{0}")]
    TooMany(String),
    #[error("the token cannot be checked for now: {0}")]
    Unavailable(String),
}

impl Access {
    pub fn new(config: &Config, listens_on: IpAddr) -> Result<Self, ConfigError> {
        Self::build(config, listens_on.to_canonical().is_loopback(), None)
    }

    /// With another config's keys and grants. Counts of connections and revoked logins carry over.
    pub fn reloaded(&self, config: &Config) -> Result<Self, ConfigError> {
        Self::build(config, self.listens_on_loopback, Some(self))
    }

    fn build(
        config: &Config,
        listens_on_loopback: bool,
        previous: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        // Removing the last key must lock its holder out, not let everybody in.
        let stays_closed = previous.is_some_and(Self::has_auth) && !config.allow_anonymous;
        let has_auth = config.auth.is_enabled() || stays_closed;
        let scopes = match (has_auth, config.allow_anonymous) {
            (_, true) => READ_SCOPES.to_vec(),
            (true, false) => Vec::new(),
            (false, false) if listens_on_loopback => {
                [READ_SCOPES, [Scope::Publish, Scope::Admin]].concat()
            }
            (false, false) => {
                let problem = format!(
                    "\"{}\" is open to other machines, and no auth is configured; add [auth.keys] or [auth.jwt], or pass --allow-anonymous to let anybody read",
                    config.listen
                );
                return Err(ConfigError::new("listen", problem));
            }
        };
        let connections = connection_limit(config.limits.connections_per_address);
        let mut keys = Vec::<Arc<Key>>::new();
        for (name, key) in &config.auth.keys {
            let invalid = |problem| ConfigError::new(format!("auth.keys.{name}"), problem);
            let key = Key::new(name, key).map_err(invalid)?;
            if let Some(other) = keys.iter().find(|other| other.secret == key.secret) {
                return Err(invalid(format!("it has the same secret as \"{}\"", other.name)));
            }
            keys.push(Arc::new(key));
        }
        let mut jwt = None;
        if config.auth.jwt.is_enabled() {
            let previous = previous.and_then(|previous| previous.jwt.as_ref());
            jwt = Some(JwtValidator::new(&config.auth.jwt, previous)?);
        }
        let logins = match previous {
            Some(previous) => previous.logins.clone(),
            None => Arc::new(Logins::new(&config.data_dir)),
        };
        logins.load_revocations(&keys)?;
        Ok(Self {
            keys,
            logins,
            jwt,
            anonymous: Arc::new(Grant { scopes, connections, ..Grant::default() }),
            quotas: previous.map(|previous| previous.quotas.clone()).unwrap_or_default(),
            has_auth,
            listens_on_loopback,
        })
    }

    pub fn has_auth(&self) -> bool {
        self.has_auth
    }

    /// Whether anybody who can connect may do everything.
    pub fn allows_anonymous_admin(&self) -> bool {
        self.anonymous.scopes.contains(&Scope::Admin)
    }

    pub async fn identify(
        &self,
        credentials: Credentials,
        address: IpAddr,
    ) -> Result<Caller, AccessError> {
        let anonymous = || {
            Ok(Caller {
                account: Account::Address(quota::network(address)),
                grant: self.anonymous.clone(),
                proof: Proof::None,
            })
        };
        let unknown = || AccessError::Credentials("the key is not known".to_owned());
        match credentials {
            // Wikimedia's clients always send a token.
            _ if !self.has_auth() => anonymous(),
            Credentials::None => anonymous(),
            Credentials::Basic { name, secret } => {
                self.key(Some(&name), &secret).ok_or_else(unknown)
            }
            Credentials::Bearer(token) => {
                let named = || {
                    token.split_once(':').and_then(|(name, secret)| self.key(Some(name), secret))
                };
                match (self.key(None, &token).or_else(named), &self.jwt) {
                    (Some(caller), _) => Ok(caller),
                    (None, _) if login::is_login_token(&token) => self.check_access_token(&token),
                    (None, Some(jwt)) if token.split('.').count() == 3 => {
                        Caller::of_token(jwt, Arc::new(jwt.verify(&token).await?))
                    }
                    (None, _) => Err(unknown()),
                }
            }
        }
    }

    /// The caller's present grant. `None` if its key is gone or has another secret, or if its token's
    /// issuer is no longer trusted. A token that has since expired still counts.
    pub fn identify_again(&self, caller: &Caller) -> Option<Caller> {
        match &caller.proof {
            Proof::None => Some(Caller { grant: self.anonymous.clone(), ..caller.clone() }),
            Proof::Key(key) => self.key(Some(&key.name), &key.secret),
            Proof::Jwt(token) => Caller::of_token(self.jwt.as_ref()?, token.clone()).ok(),
        }
    }

    /// Counts a connection against the caller's limit, until the permit is dropped.
    pub fn connection_permit(&self, caller: &Caller) -> Result<Permit, AccessError> {
        let Grant { connections, events_per_second, .. } = *caller.grant;
        self.quotas.acquire(caller.account.clone(), connections, events_per_second).ok_or_else(|| {
            let (who, setting) = match caller.name() {
                Some(name) => (format!("\"{name}\""), "connections, under [auth]"),
                None => ("this address".to_owned(), "limits.connections_per_address"),
            };
            AccessError::TooMany(format!("{who} has {connections} connections open, which is the limit ({setting}); close one"))
        })
    }

    /// Downloads count apart from the caller's streams, since one takes ten connections or more.
    pub fn download_permit(&self, caller: &Caller) -> Result<Permit, AccessError> {
        let limit = caller.grant.connections.max(MIN_DOWNLOADS);
        let account = Account::Downloads(Box::new(caller.account.clone()));
        self.quotas.acquire(account, limit, 0).ok_or_else(|| {
            AccessError::TooMany(format!(
                "{limit} of your downloads are open, which is the limit; let one end"
            ))
        })
    }

    /// Counts a socket against its address. `None` if the address is far over its connection limit.
    pub fn socket_permit(&self, address: IpAddr) -> Option<Permit> {
        let limit = self.anonymous.connections.saturating_mul(2).saturating_add(SPARE_SOCKETS);
        self.quotas.acquire(Account::Sockets(quota::network(address)), limit, 0)
    }

    fn key(&self, name: Option<&str>, secret: &str) -> Option<Caller> {
        let key =
            self.keys.iter().find(|key| key.secret.as_bytes().ct_eq(secret.as_bytes()).into());
        key.filter(|key| name.is_none_or(|name| name == key.name)).map(Key::caller)
    }
}

impl AccessError {
    fn token(problem: &str) -> Self {
        Self::Credentials(format!("the token {problem}"))
    }
}

impl Key {
    fn caller(self: &Arc<Self>) -> Caller {
        let account = Account::Key(self.name.clone());
        Caller { account, grant: self.grant.clone(), proof: Proof::Key(self.clone()) }
    }

    fn new(name: &str, key: &auth::Key) -> Result<Self, String> {
        crate::config::check_name(name)?;
        let secret = match (key.secret.reveal(), &key.secret_file) {
            ("", Some(file)) => std::fs::read_to_string(file)
                .map_err(|error| format!("secret_file: {}: {error}", file.display()))?,
            (secret, None) => secret.to_owned(),
            (_, Some(_)) => return Err("give secret or secret_file, not both".to_owned()),
        };
        let secret = secret.trim_start_matches('\u{feff}').trim().to_owned();
        if secret.is_empty() || !secret.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
        {
            return Err("it needs a secret of printable ASCII, in secret or secret_file; `openssl rand -hex 24` makes one".to_owned());
        }
        Ok(Self {
            name: name.to_owned(),
            secret,
            grant: Arc::new(Grant::default().with(&key.grant())),
        })
    }
}

impl Caller {
    fn of_token(jwt: &JwtValidator, token: Arc<VerifiedToken>) -> Result<Self, AccessError> {
        let (subject, grant) = jwt.identify(&token)?;
        let account = Account::Subject(subject);
        Ok(Self { account, grant: Arc::new(grant), proof: Proof::Jwt(token) })
    }

    /// `None` without credentials.
    pub fn name(&self) -> Option<&str> {
        match &self.account {
            Account::Key(name) | Account::Subject(name) => Some(name),
            Account::Address(_) | Account::Sockets(_) | Account::Downloads(_) => None,
        }
    }

    pub fn scopes(&self) -> &[Scope] {
        &self.grant.scopes
    }

    pub fn can_access(&self, stream: &str) -> bool {
        self.grant.streams.iter().any(|granted| granted.matches(stream))
    }

    pub fn can_access_all_streams(&self) -> bool {
        self.can_access("*")
    }
}

impl Grant {
    fn with(self, given: &auth::Grant) -> Self {
        let compile = |names: &[String]| names.iter().map(|name| WildMatch::new(name)).collect();
        Self {
            streams: given.streams.as_deref().map_or(self.streams, compile),
            scopes: given.scopes.clone().unwrap_or(self.scopes),
            connections: given.connections.map_or(self.connections, connection_limit),
            events_per_second: given.events_per_second.unwrap_or(self.events_per_second),
        }
    }
}

impl Default for Grant {
    fn default() -> Self {
        Self {
            streams: vec![WildMatch::new("*")],
            scopes: READ_SCOPES.to_vec(),
            connections: DEFAULT_CONNECTIONS,
            events_per_second: 0,
        }
    }
}

/// Converts a configured connection limit, in which 0 means unlimited.
fn connection_limit(connections: usize) -> usize {
    if connections == 0 { usize::MAX } else { connections }
}
