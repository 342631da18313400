//! The three routes with which Wikimedia's clients log in.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::hmac;

use crate::support::*;

async fn with_secret(secret: &str) -> World {
    let mut world = World::new(Backend::Embedded, 1).await;
    world
        .configure(&format!("auth.keys.app = {{ secret = '{secret}', scopes = ['stream'] }}"))
        .await;
    world
}

fn post(world: &World, route: &str, body: Value) -> Call {
    world.weir.call("POST", &format!("/v1/{route}")).body(body.to_string())
}

async fn log_in(world: &World) -> Value {
    post(world, "login", json!({"username": "app", "password": "s3 cret&"}))
        .open()
        .await
        .json()
        .await
}

fn refresh(world: &World, token: &Value) -> Call {
    post(world, "token-refresh", json!({"username": "app", "refresh_token": token}))
}

fn stream(world: &World, token: &Value) -> Call {
    world.sse(json!({"limit": 0})).key(token.as_str().unwrap())
}

/// A token in the stored format 1, made here so that a change to that format shows.
fn token(token_use: &str, exp: i64, sid: u64) -> Value {
    let claims = json!({"sub": "app", "token_use": token_use, "exp": exp, "auth_time": 1_767_323_045, "sid": sid});
    let signed = format!("weir1.{}", URL_SAFE_NO_PAD.encode(claims.to_string()));
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"s3 cret&"), signed.as_bytes());
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)).into()
}

#[tokio::test]
async fn only_the_access_token_opens_routes_with_the_keys_grant() {
    let world = with_secret("s3 cret&").await;
    let tokens = log_in(&world).await;
    assert_eq!(tokens["expires_in"], 86_400);
    stream(&world, &tokens["access_token"]).open().await;
    let stats = world.weir.call("GET", "/api/streams/events/stats");
    stats.key(tokens["access_token"].as_str().unwrap()).expect_error(403, &["\"app\" lacks"]).await;
    for other in ["id_token", "refresh_token"] {
        stream(&world, &tokens[other]).expect_error(401, &["not an access_token"]).await;
    }
    refresh(&world, &tokens["access_token"]).expect_error(401, &["not a refresh_token"]).await;
    let stranger = json!({"username": "other", "refresh_token": tokens["refresh_token"]});
    post(&world, "token-refresh", stranger).expect_error(401, &["another username"]).await;

    let fresh = refresh(&world, &tokens["refresh_token"]).open().await.json().await;
    let names: Vec<_> = fresh.as_object().unwrap().keys().collect();
    assert_eq!(names, ["id_token", "access_token", "expires_in"]);
    stream(&world, &fresh["access_token"]).open().await;

    let form = world.weir.call("POST", "/v1/login").body("username=app&password=s3+cret%26\n");
    stream(&world, &form.open().await.json().await["access_token"]).open().await;
    post(&world, "login", json!({"username": "app"})).expect_error(422, &["password"]).await;
}

#[tokio::test]
async fn tokens_work_on_any_replica_until_they_expire_or_the_secret_changes() {
    let tokens = log_in(&with_secret("s3 cret&").await).await;
    let replica = with_secret("s3 cret&").await;
    stream(&replica, &tokens["access_token"]).open().await;
    refresh(&replica, &tokens["refresh_token"]).open().await;

    let now = weir::event::time::now_ms() / 1000;
    for (name, lifetime) in [("access_token", 86_400), ("refresh_token", 30 * 86_400)] {
        let claims = tokens[name].as_str().unwrap().split('.').nth(1).unwrap();
        let claims: Value =
            serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).unwrap()).unwrap();
        assert!((claims["exp"].as_i64().unwrap() - now - lifetime).abs() < 300, "{claims}");
    }
    stream(&replica, &token("access", now - 600, 1)).expect_error(401, &["expired"]).await;
    refresh(&replica, &token("refresh", now - 600, 1)).expect_error(401, &["expired"]).await;

    let rotated = with_secret("another").await;
    stream(&rotated, &tokens["access_token"]).expect_error(401, &["secret has changed"]).await;
    refresh(&rotated, &tokens["refresh_token"]).expect_error(401, &["secret has changed"]).await;
}

#[tokio::test]
async fn a_revocation_ends_one_login_and_outlasts_a_restart() {
    let mut world = with_secret("s3 cret&").await;
    let (revoked, kept) = (log_in(&world).await, log_in(&world).await);
    let refreshed = refresh(&world, &revoked["refresh_token"]).open().await.json().await;
    for token in [&revoked["refresh_token"], &revoked["refresh_token"], &json!("unknown")] {
        assert_eq!(
            post(&world, "token-revoke", json!({"refresh_token": token})).send().await.status,
            204
        );
    }
    for _ in 0..2 {
        refresh(&world, &revoked["refresh_token"]).expect_error(401, &["revoked"]).await;
        for tokens in [&revoked, &refreshed] {
            stream(&world, &tokens["access_token"]).expect_error(401, &["revoked"]).await;
        }
        stream(&world, &kept["access_token"]).open().await;
        world.restart().await;
    }
}

#[tokio::test]
async fn revocations_in_format_1_are_read_and_damage_stops_the_start() {
    let mut world = with_secret("s3 cret&").await;
    let file = world.dir.path().join("revocations/app.json");
    std::fs::create_dir(file.parent().unwrap()).unwrap();
    std::fs::write(&file, include_str!("../fixtures/revocations-1.json")).unwrap();
    world.restart().await;
    stream(&world, &token("access", i64::MAX, 7)).expect_error(401, &["revoked"]).await;
    stream(&world, &token("access", i64::MAX, 8)).open().await;

    world.weir.kill();
    std::fs::write(&file, "{").unwrap();
    let mut command = world::serve(world.dir.path(), None);
    let output = command.env("WEIR_AUTH_KEYS_APP_SECRET", "s").output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8(output.stderr).unwrap().contains("revocations/app.json"));
}

#[tokio::test]
async fn failed_logins_are_slowed() {
    let world = with_secret("s3 cret&").await;
    let guess = |name: &str| post(&world, "login", json!({"username": name, "password": "guess"}));
    for name in ["app", "nobody"] {
        let began = Instant::now();
        guess(name).expect_error(401, &["username or the password"]).await;
        assert!(began.elapsed() >= Duration::from_secs(1));
    }
    let replies = futures_util::future::join_all((0..30).map(|_| guess("app").send())).await;
    assert!(replies.iter().all(|reply| matches!(reply.status, 401 | 429)));
    assert!(replies.iter().any(|reply| reply.status == 429));
}

#[tokio::test]
async fn without_auth_any_login_succeeds() {
    let world = World::new(Backend::Embedded, 1).await;
    let tokens =
        post(&world, "login", json!({"username": "", "password": ""})).open().await.json().await;
    stream(&world, &tokens["access_token"]).open().await;
    assert!(
        refresh(&world, &tokens["refresh_token"]).open().await.json().await["access_token"]
            .is_string()
    );
    let revoke = post(&world, "token-revoke", json!({"refresh_token": tokens["refresh_token"]}));
    assert_eq!(revoke.send().await.status, 204);
}
