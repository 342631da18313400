//! The certificate that every contestant serves, and a client that trusts it.

#[path = "../../tests/it/support/certificate.rs"]
mod certificate;

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use self::certificate::Certificate;

static SHARED: LazyLock<Result<(Certificate, TlsConnector)>> = LazyLock::new(|| {
    let certificate = Certificate::generate()?;
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(&certificate.certificate)?)?;
    let config = ClientConfig::builder_with_provider(weir::outbound::crypto_provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok((certificate, Arc::new(config).into()))
});

fn shared() -> Result<&'static (Certificate, TlsConnector)> {
    SHARED.as_ref().map_err(|error| anyhow!("cannot set up TLS: {error:#}"))
}

/// As `certificate.pem` and `key.pem`.
pub fn write_files(folder: &Path) -> Result<()> {
    Ok(shared()?.0.write(folder)?)
}

pub async fn connect(address: &str) -> Result<TlsStream<TcpStream>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(shared()?.1.connect(Ipv4Addr::LOCALHOST.into(), socket).await?)
}
