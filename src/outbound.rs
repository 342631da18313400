//! The HTTP client for all that weir fetches: schemas, tokens, signing keys, and another
//! weir's answers.

use std::sync::Arc;
use std::time::Duration;

use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::typestate::AgentScope;

pub fn agent(timeout: Option<Duration>) -> Agent {
    settings(timeout).build().into()
}

/// Trusts the certificates in `SSL_CERT_FILE` if that is set, and else Mozilla's roots.
pub fn settings(timeout: Option<Duration>) -> ConfigBuilder<AgentScope> {
    let pem = std::env::var_os("SSL_CERT_FILE")
        .and_then(|file| std::fs::read(file).ok())
        .unwrap_or_default();
    let (pem, _, _) = encoding_rs::UTF_8.decode(&pem);
    let certificates = parse_pem(pem.as_bytes()).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    let certificates: Vec<_> = certificates.collect();
    let roots = if certificates.is_empty() {
        RootCerts::WebPki
    } else {
        RootCerts::new_with_certs(&certificates)
    };
    let crypto = crypto_provider();
    let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(crypto);
    Agent::config_builder()
        .http_status_as_error(false)
        .tls_config(tls.build())
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_per_call(timeout)
}

/// For the server's TLS too.
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    // It is deprecated for lacking post-quantum key exchange, which would take another library.
    #[allow(deprecated)]
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn basic_authorization(name: &str, password: &str) -> String {
    use base64::Engine;
    format!(
        "Basic {}",
        base64::engine::general_purpose::STANDARD.encode(format!("{name}:{password}"))
    )
}
