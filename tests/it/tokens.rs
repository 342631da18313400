//! JWTs, signed here with another library than the one that checks them.

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use openssl::bn::{BigNum, BigNumContext};
use openssl::ec::{EcGroup, EcKey};
use openssl::ecdsa::EcdsaSig;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::rsa::{Padding, Rsa};
use openssl::sign::RsaPssSaltlen;

use crate::support::*;

struct Signer {
    id: &'static str,
    algorithm: &'static str,
    key: PKey<Private>,
}

impl Signer {
    fn new(id: &'static str) -> Self {
        Self::with(id, "RS256")
    }

    fn with(id: &'static str, algorithm: &'static str) -> Self {
        let on_curve = |curve| {
            PKey::from_ec_key(EcKey::generate(&EcGroup::from_curve_name(curve).unwrap()).unwrap())
        };
        let key = match algorithm {
            "ES256" => on_curve(Nid::X9_62_PRIME256V1),
            "ES384" => on_curve(Nid::SECP384R1),
            "EdDSA" => PKey::generate_ed25519(),
            _ => PKey::from_rsa(Rsa::generate(2048).unwrap()),
        };
        Self { id, algorithm, key: key.unwrap() }
    }

    fn jwk(&self) -> Value {
        let encode = |bytes: Vec<u8>| URL_SAFE_NO_PAD.encode(bytes);
        let mut jwk = if let Ok(key) = self.key.rsa() {
            json!({"kty": "RSA", "n": encode(key.n().to_vec()), "e": encode(key.e().to_vec())})
        } else if let Ok(key) = self.key.ec_key() {
            let (mut x, mut y) = (BigNum::new().unwrap(), BigNum::new().unwrap());
            let mut context = BigNumContext::new().unwrap();
            key.public_key().affine_coordinates(key.group(), &mut x, &mut y, &mut context).unwrap();
            let [x, y] = [x, y].map(|number| encode(number.to_vec_padded(self.width()).unwrap()));
            json!({"kty": "EC", "crv": format!("P-{}", self.key.bits()), "x": x, "y": y})
        } else {
            json!({"kty": "OKP", "crv": "Ed25519", "x": encode(self.key.raw_public_key().unwrap())})
        };
        jwk["use"] = json!("sig");
        jwk["alg"] = json!(self.algorithm);
        jwk["kid"] = json!(self.id);
        jwk
    }

    fn width(&self) -> i32 {
        self.key.bits() as i32 / 8
    }

    fn sign(&self, message: &[u8]) -> Vec<u8> {
        let (family, bits) = self.algorithm.split_at(2);
        let signer = match MessageDigest::from_name(&format!("SHA{bits}")) {
            Some(digest) => openssl::sign::Signer::new(digest, &self.key),
            None => openssl::sign::Signer::new_without_digest(&self.key),
        };
        let mut signer = signer.unwrap();
        if family == "PS" {
            signer.set_rsa_padding(Padding::PKCS1_PSS).unwrap();
            signer.set_rsa_pss_saltlen(RsaPssSaltlen::DIGEST_LENGTH).unwrap();
        }
        let signature = signer.sign_oneshot_to_vec(message).unwrap();
        if family != "ES" {
            return signature;
        }
        let pair = EcdsaSig::from_der(&signature).unwrap();
        [pair.r(), pair.s()].map(|number| number.to_vec_padded(self.width()).unwrap()).concat()
    }

    /// As Cognito's access tokens are, with these changes.
    fn token(&self, changes: Value) -> String {
        let mut claims = json!({"sub": "someone", "iss": "https://issuer.example", "client_id": "weir", "exp": now() + 3600});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let signed = [json!({"alg": self.algorithm, "kid": self.id}), claims]
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(self.sign(signed.as_bytes())))
    }
}

fn now() -> i64 {
    weir::event::time::now_ms() / 1000
}

/// A world, and the keys that its issuer publishes.
async fn with_issuer(keys: Value) -> (World, Arc<Mutex<Value>>) {
    with_issuer_and(keys, "").await
}

/// `lines` go under `[auth.jwt]`.
async fn with_issuer_and(keys: Value, lines: &str) -> (World, Arc<Mutex<Value>>) {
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
        {lines}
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
        let tag = ring::hmac::sign(
            &ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"secret"),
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
        (signer.token(json!({"aud": "weir", "token_use": "id"})), "ID token"),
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

#[tokio::test]
async fn every_asymmetric_algorithm_is_verified() {
    let algorithms =
        ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"];
    let signers = algorithms.map(|algorithm| Signer::with(algorithm, algorithm));
    let (world, _) = with_issuer(signers.iter().map(Signer::jwk).collect()).await;
    for signer in signers {
        let access = |token: &str| world.weir.call("GET", "/api/access").key(token);
        access(&signer.token(json!({}))).open().await;
        let forged = Signer::with(signer.id, signer.algorithm).token(json!({}));
        access(&forged).expect_error(401, &["signature"]).await;
    }
}

#[tokio::test]
async fn groups_may_be_nested_or_a_list_with_spaces() {
    let signer = Signer::new("first");
    for (claim, member) in [
        ("realm_access.roles", json!({"realm_access": {"roles": ["x", "analysts"]}})),
        (
            "resource_access.weir.prod.roles",
            json!({"resource_access": {"weir.prod": {"roles": ["analysts"]}}}),
        ),
        ("https://example.com/roles", json!({"https://example.com/roles": ["analysts"]})),
        ("scope", json!({"scope": "openid analysts email"})),
    ] {
        let lines = format!("groups_claim = '{claim}'");
        let (world, _) = with_issuer_and(json!([signer.jwk()]), &lines).await;
        for (claims, scopes) in
            [(member, json!(["stream", "query"])), (json!({}), json!(["stream"]))]
        {
            let access = world.weir.call("GET", "/api/access").key(&signer.token(claims));
            assert_eq!(access.open().await.json().await["scopes"], scopes, "{claim}");
        }
    }
}

#[tokio::test]
async fn a_reload_applies_new_grants_to_the_tokens_of_open_streams() {
    let signer = Signer::new("one");
    let (world, _) = with_issuer(json!([signer.jwk()])).await;
    let open = async |subject| {
        world.ndjson(json!({})).key(&signer.token(json!({"sub": subject}))).open().await
    };
    let (mut kept, mut barred) = (open("kept").await, open("barred").await);
    let config = std::fs::read_to_string(world.dir.path().join("weir.toml")).unwrap();
    let log = world.reload(&format!("{config}\n[auth.jwt.subjects.barred]\nstreams = []")).await;
    assert!(log.contains("responses_ended=1"), "{log}");
    barred.rest().await;

    let log = world.reload(&config.replace("issuer = \"", "issuer = \"other-")).await;
    assert!(log.contains("responses_ended=1"), "{log}");
    kept.rest().await;
    assert!(kept.was_aborted && barred.was_aborted);
}
