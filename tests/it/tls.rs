//! Certificates, handshakes, and clients that do not speak TLS.

use std::io::{Read, Write};
use std::net::TcpStream;

use openssl::ssl::{SslConnector, SslMethod, SslStream, SslVerifyMode, SslVersion};
use tempfile::TempDir;

use crate::support::certificate::Certificate;
use crate::support::process::weir_command;
use crate::support::transport::{CERTIFICATE, Transport};
use crate::support::world::serve;
use crate::support::*;

const TLS: Transport = Transport { is_tls: true, is_http2: false };

/// With another TLS library than weir's. `protocols` is the ALPN list as it is sent.
fn connect(weir: &Weir, version: SslVersion, protocols: &[u8]) -> SslStream<TcpStream> {
    let mut builder = SslConnector::builder(SslMethod::tls_client()).unwrap();
    builder.set_verify(SslVerifyMode::NONE);
    builder.set_max_proto_version(Some(version)).unwrap();
    builder.set_alpn_protos(protocols).unwrap();
    let socket = TcpStream::connect(&weir.address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    builder.build().connect("127.0.0.1", socket).unwrap()
}

#[tokio::test]
async fn alpn_picks_the_protocol_and_plain_http_is_told_to_use_tls() {
    TLS.choose();
    let world = World::new(Backend::Embedded, 1).await;
    for version in [SslVersion::TLS1_2, SslVersion::TLS1_3] {
        let both = connect(&world.weir, version, b"\x08http/1.1\x02h2");
        assert_eq!(both.ssl().selected_alpn_protocol(), Some(&b"h2"[..]));
        let mut neither = connect(&world.weir, version, b"");
        neither.write_all(b"GET /healthz?a>1 HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        neither.read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.0 200"), "{response}");
    }
    let plain = Call::new("GET", format!("http://{}/healthz", world.weir.address));
    plain.expect_error(400, &["https://"]).await;

    let stranger = TLS.client(&Certificate::generate().unwrap());
    assert!(Call::with(&stranger, "GET", world.weir.url()).try_send().await.is_err());
    eventually("the failure is counted", async || {
        world.weir.metric(&["weir_tls_handshakes_failed_total"]).await == 1.0
    })
    .await;
}

#[tokio::test]
async fn an_abort_over_http_1_0_does_not_look_like_the_end() {
    TLS.choose();
    let mut world = World::new(Backend::Embedded, 1).await;
    let mut socket = connect(&world.weir, SslVersion::TLS1_3, b"");
    socket.write_all(b"POST /v2/events HTTP/1.0\r\n\r\n").unwrap();
    socket.read_exact(&mut [0]).unwrap();
    world.weir.terminate().await;
    let error = socket.read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn unfinished_handshakes_take_nobodys_turn_and_are_closed() {
    TLS.choose();
    let variables = [("WEIR_LIMITS_HANDSHAKES", "5"), ("WEIR_TIMEOUTS_HEADER", "5s")];
    let world = World::with(Backend::Embedded, 1, &variables).await;
    let start_handshake = |_| {
        let mut socket = TcpStream::connect(&world.weir.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(b"\x16\x03\x01").unwrap();
        socket
    };
    let unfinished: Vec<_> = (0..100).map(start_handshake).collect();
    // More than a second's worth, so some wait.
    futures_util::future::join_all((0..8).map(|_| world.weir.call("GET", "/healthz").open())).await;
    for mut socket in unfinished {
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
}

#[tokio::test]
async fn a_reload_takes_a_new_certificate_only_with_its_key() {
    TLS.choose();
    let world = World::new(Backend::Embedded, 1).await;
    let mut open = world.ndjson(json!({})).open().await;
    let next = Certificate::generate().unwrap();
    std::fs::write(world.dir.path().join("certificate.pem"), &next.certificate).unwrap();
    let log = world.weir.reload().await;
    assert!(log.contains("tls.key: it is not the key of the first certificate"), "{log}");
    world.weir.call("GET", "/healthz").open().await;

    next.write(world.dir.path()).unwrap();
    world.weir.reload().await;
    assert!(world.weir.call("GET", "/healthz").try_send().await.is_err());
    let url = world.weir.url() + "/api/streams/events/events";
    Call::with(&TLS.client(&next), "POST", url).body("{}").open().await;
    open.events(1).await;
}

#[tokio::test]
async fn pem_files_may_come_from_windows_or_be_one_file() {
    let dir = TempDir::new().unwrap();
    let both = String::from_utf8([&*CERTIFICATE.certificate, &CERTIFICATE.key].concat()).unwrap();
    let file = dir.path().join("both.pem");
    std::fs::write(&file, format!("\u{feff}{}", both.replace('\n', "\r\n"))).unwrap();
    let mut command = serve(dir.path(), None);
    let weir = Weir::spawn(command.env("WEIR_TLS_CERTIFICATE", &file).env("WEIR_TLS_KEY", &file));
    TLS.choose();
    weir.call("GET", "/healthz").open().await;

    std::fs::write(dir.path().join("event.json"), "{}").unwrap();
    let mut publish = weir_command();
    publish.args(["publish", "--url", &weir.url(), "event.json"]).current_dir(&dir);
    let output = publish.env("SSL_CERT_FILE", &file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_bad_pair_of_files_stops_the_start_and_no_key_is_shown() {
    let dir = TempDir::new().unwrap();
    CERTIFICATE.write(dir.path()).unwrap();
    let key_text = str::from_utf8(&CERTIFICATE.key).unwrap();
    for (certificate, key, problem) in [
        ("certificate.pem", "", "tls.key: it is missing"),
        ("certificate.pem", "none.pem", "tls.key: none.pem: No such file"),
        ("key.pem", "certificate.pem", "key.pem: it is not a PEM file with a certificate"),
        ("certificate.pem", "certificate.pem", "with a private key without a password"),
        ("certificate.pem", key_text, "tls.key: give the path of a PEM file"),
    ] {
        let mut command = serve(dir.path(), None);
        command.env("WEIR_TLS_CERTIFICATE", certificate).env("WEIR_TLS_KEY", key);
        let output = command.current_dir(dir.path()).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && error.contains(problem), "{error}");
        assert!(!error.contains("PRIVATE"), "{error}");
    }
}
