//! The server's certificate, and TLS handshakes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::rate_window::RateWindow;
use super::socket::Tcp;
use crate::config::{self, ConfigError};
use crate::outbound;

pub const ALPN_HTTP2: &[u8] = b"h2";

pub struct Tls {
    certificate: RwLock<Certificate>,
    /// The lock is fair, so clients wait in the order of their arrival.
    handshakes: tokio::sync::Mutex<RateWindow>,
}

/// A certificate chain and its key, which have been checked against each other.
#[derive(Clone)]
pub struct Certificate(Arc<ServerConfig>);

impl Tls {
    pub fn new(certificate: Certificate, handshakes_per_second: usize) -> Self {
        metrics::counter!("weir_tls_handshakes_failed_total").increment(0);
        Self {
            certificate: RwLock::new(certificate),
            handshakes: RateWindow::new(handshakes_per_second, Duration::from_secs(1)).into(),
        }
    }

    /// For the connections that open from now on.
    pub fn set_certificate(&self, certificate: Certificate) {
        *self.certificate.write() = certificate;
    }

    pub(super) async fn accept(&self, tcp: Tcp) -> io::Result<TlsStream<Tcp>> {
        // Wait for the client's hello first, so that silent clients take nobody's turn.
        let hello = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), tcp).await?;
        self.handshakes.lock().await.count().await;
        let Certificate(config) = self.certificate.read().clone();
        hello.into_stream(config).await
    }
}

impl Certificate {
    /// `None` without `[tls]`.
    pub fn load(settings: &config::Tls) -> Result<Option<Self>, ConfigError> {
        if !settings.is_enabled() {
            return Ok(None);
        }
        let chain = read_pem("tls.certificate", &settings.certificate, "certificate", |pem| {
            let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
            if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
        })?;
        let key = read_pem(
            "tls.key",
            &settings.key,
            "private key without a password",
            PrivateKeyDer::from_pem_slice,
        )?;
        let config = ServerConfig::builder_with_provider(outbound::crypto_provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        let mut config = config.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => ConfigError::new(
                "tls.key",
                format!("it is not the key of the first certificate in {}", settings.certificate),
            ),
            error => ConfigError::new("tls", error),
        })?;
        config.alpn_protocols = [ALPN_HTTP2, b"http/1.1", b"http/1.0"].map(Vec::from).into();
        Ok(Some(Self(Arc::new(config))))
    }
}

fn read_pem<T>(
    setting: &str,
    path: &str,
    wanted: &str,
    parse: impl FnOnce(&[u8]) -> Result<T, pem::Error>,
) -> Result<T, ConfigError> {
    if path.is_empty() {
        return Err(ConfigError::new(setting, "it is missing; TLS needs a certificate and a key"));
    }
    if path.contains("-----BEGIN") {
        return Err(ConfigError::new(setting, "give the path of a PEM file, not its text"));
    }
    let failed = |problem: String| ConfigError::new(setting, format!("{path}: {problem}"));
    let bytes = std::fs::read(path).map_err(|error| failed(error.to_string()))?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    // The parser's own message may quote a part of the key.
    parse(text.as_bytes()).map_err(|_| failed(format!("it is not a PEM file with a {wanted}")))
}
