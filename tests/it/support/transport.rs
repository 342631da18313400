//! What carries a test's requests. Each test has a thread, so `on_other_transports!` can set it for
//! all that the test starts and sends.

use std::cell::Cell;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use super::certificate::Certificate;

#[derive(Clone, Copy)]
pub struct Transport {
    pub is_tls: bool,
    pub is_http2: bool,
}

pub static CERTIFICATE: LazyLock<Certificate> = LazyLock::new(|| Certificate::generate().unwrap());

thread_local! {
    static CURRENT: Cell<Transport> = const { Cell::new(Transport { is_tls: false, is_http2: false }) };
}

impl Transport {
    pub fn current() -> Self {
        CURRENT.get()
    }

    pub fn choose(self) {
        CURRENT.set(self);
    }

    pub fn set_up_server(self, command: &mut Command, folder: &Path) {
        if self.is_tls {
            CERTIFICATE.write(folder).unwrap();
            command.env("WEIR_TLS_CERTIFICATE", folder.join("certificate.pem"));
            command.env("WEIR_TLS_KEY", folder.join("key.pem"));
        }
    }

    pub fn client(self, trusted: &Certificate) -> reqwest::Client {
        let mut client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false);
        if self.is_tls {
            let trusted = reqwest::Certificate::from_pem(&trusted.certificate).unwrap();
            client = client.add_root_certificate(trusted);
        }
        client = if self.is_http2 { client.http2_prior_knowledge() } else { client.http1_only() };
        client.build().unwrap()
    }
}
