//! JWTs, signed here with another library than the one that checks them.

use std::sync::{Arc, Mutex};

use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::support::*;

struct Signer {
    id: &'static str,
    key: KeyPair,
}

impl Signer {
    fn new(id: &'static str) -> Self {
        Self { id, key: KeyPair::generate(KeySize::Rsa2048).unwrap() }
    }

    fn jwk(&self) -> Value {
        let modulus = &self.key.public_key().as_ref()[9..265];
        json!({"kty": "RSA", "use": "sig", "alg": "RS256", "kid": self.id, "n": URL_SAFE_NO_PAD.encode(modulus), "e": "AQAB"})
    }

    /// As Cognito's access tokens are, with these changes.
    fn token(&self, changes: Value) -> String {
        let mut claims = json!({"sub": "someone", "iss": "https://issuer.example", "client_id": "weir", "exp": now() + 3600});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let signed = [json!({"alg": "RS256", "kid": self.id}), claims]
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let mut signature = [0; 256];
        self.key
            .sign(
                &RSA_PKCS1_SHA256,
                &aws_lc_rs::rand::SystemRandom::new(),
                signed.as_bytes(),
                &mut signature,
            )
            .unwrap();
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
    }
}

fn now() -> i64 {
    weir::event::time::now_ms() / 1000
}

/// A world, and the keys that its issuer publishes.
async fn with_issuer(keys: Value) -> (World, Arc<Mutex<Value>>) {
    let (keys, listener) =
        (Arc::new(Mutex::new(keys)), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let config = format!(
        r#"
        log.level = "trace"
        auth.keys.writer = {{ secret = "writer", scopes = ["publish"] }}
        [auth.jwt]
        jwks_url = "http://{}/keys"
        issuer = "https://issuer.example"
        audience = ["weir", "other"]
        scopes = ["stream"]
        groups.analysts.scopes = ["stream", "query"]
        subjects.banned.scopes = []
        "#,
        listener.local_addr().unwrap()
    );
    let published = keys.clone();
    let answer =
        move || std::future::ready(json!({"keys": *published.lock().unwrap()}).to_string());
    tokio::spawn(async {
        axum::serve(listener, axum::Router::new().route("/keys", axum::routing::get(answer))).await
    });
    let mut world = World::new(Backend::Embedded, 1).await;
    world.configure(&config).await;
    (world, keys)
}

#[tokio::test]
async fn a_token_must_be_signed_current_and_meant_for_weir() {
    let signer = Signer::new("first");
    let shared = json!({"kty": "oct", "kid": "shared", "k": "c2VjcmV0"});
    let (world, _) = with_issuer(json!([{"kty": "unheard-of"}, shared, signer.jwk()])).await;
    let access = |token: &str| world.weir.call("GET", "/api/access").key(token);
    for (changes, scopes) in [
        (json!({}), json!(["stream"])),
        (
            json!({"aud": ["x", "other"], "client_id": "x", "cognito:groups": ["y", "analysts"]}),
            json!(["stream", "query"]),
        ),
        (json!({"sub": "banned", "cognito:groups": ["analysts"]}), json!([])),
    ] {
        assert_eq!(access(&signer.token(changes)).open().await.json().await["scopes"], scopes);
    }

    let good = signer.token(json!({}));
    let claims = good.split('.').nth(1).unwrap();
    let headed = |header: Value| format!("{}.{claims}", URL_SAFE_NO_PAD.encode(header.to_string()));
    let with_shared_secret = |kid| {
        let signed = headed(json!({"alg": "HS256", "kid": kid}));
        let tag = aws_lc_rs::hmac::sign(
            &aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, b"secret"),
            signed.as_bytes(),
        );
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(tag))
    };
    for (token, cause) in [
        (signer.token(json!({"exp": now() - 600})), "expired"),
        (signer.token(json!({"exp": null})), "exp"),
        (signer.token(json!({"nbf": now() + 600})), "not valid yet"),
        (signer.token(json!({"iss": "https://other.example"})), "issuer"),
        (signer.token(json!({"iss": null})), "iss"),
        (signer.token(json!({"aud": "somebody"})), "audience"),
        (signer.token(json!({"client_id": null})), "audience"),
        (signer.token(json!({"sub": null})), "sub"),
        (Signer::new("first").token(json!({})), "signature"),
        (format!("{}.", headed(json!({"alg": "none"}))), "not a signed JWT"),
        (with_shared_secret("shared"), "does not publish"),
        (with_shared_secret("first"), "does not publish"),
    ] {
        access(&token).expect_error(401, &[cause]).await;
    }
    assert!(!world.weir.log().contains(claims));
}

#[tokio::test]
async fn keys_rotate_and_outlast_an_issuer_that_is_down() {
    let (first, second) = (Signer::new("first"), Signer::new("second"));
    let (world, keys) = with_issuer(json!([first.jwk()])).await;
    let status = async |signer: &Signer| {
        world.sse(json!({"limit": 0})).key(&signer.token(json!({}))).send().await.status
    };
    assert_eq!((status(&first).await, status(&second).await), (200, 401));

    *keys.lock().unwrap() = Value::Null;
    eventually("the failed fetch shows", async || status(&second).await == 503).await;
    assert_eq!(status(&first).await, 200);
    assert!(
        world
            .browser("")
            .key(&second.token(json!({})))
            .open()
            .await
            .text()
            .await
            .contains("retry:")
    );

    *keys.lock().unwrap() = json!([second.jwk()]);
    eventually("the new key counts", async || status(&second).await == 200).await;
    assert_eq!(status(&first).await, 401);
}

#[tokio::test]
async fn a_stream_outlives_its_token() {
    let signer = Signer::new("first");
    let (world, _) = with_issuer(json!([signer.jwk()])).await;
    // Clocks may differ by a minute.
    let token = signer.token(json!({"exp": now() - 52}));
    let mut live = world.browser(&format!("access_token={token}")).open().await;
    eventually("the token has expired", async || {
        world.sse(json!({"limit": 0})).key(&token).send().await.status == 401
    })
    .await;
    world
        .weir
        .call("POST", "/api/streams/events/events")
        .key("writer")
        .body(r#"{"n": 1}"#)
        .open()
        .await;
    assert_eq!(live.events(1).await[0]["n"], 1);
}
