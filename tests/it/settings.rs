//! Flags, variables and the config file.

use std::process::Command;

use tempfile::TempDir;

use crate::support::world::serve;
use crate::support::*;

fn configured(dir: &TempDir, toml: &str) -> Command {
    std::fs::write(dir.path().join("weir.toml"), toml).unwrap();
    let mut command = serve(dir.path(), None);
    command.arg("--config").arg(dir.path().join("weir.toml"));
    command
}

#[tokio::test]
async fn flags_beat_variables_which_beat_the_file() {
    let dir = TempDir::new().unwrap();
    let toml = "\u{feff}listen = \"nowhere\"\r\n[limits]\r\nfields = 1\r\nfilters = 1\r\n[streams.clicks]\r\npartitions = 3\r\n";
    let variables = [
        ("WEIR_LISTEN", "nowhere"),
        ("WEIR_LIMITS_FIELDS", "2"),
        // Few enough for any limit on open files, so that there is only one warning.
        ("WEIR_LIMITS_CONNECTIONS", "100"),
        ("WEIR_LOG_FORMAT", "json"),
        ("WEIR_SERVICE_PORT", "80"),
    ];
    let weir = Weir::spawn(configured(&dir, toml).envs(variables));
    let reply = weir.call("GET", "/v2/clicks?fields=a,b").open().await;
    assert_eq!(reply.json_header("weir-start-offsets"), json!({"0": 0, "1": 0, "2": 0}));
    weir.call("GET", "/v2/clicks?filters=a=1&filters=b=2").expect_error(422, &["limit of 1"]).await;
    let warning: Value = serde_json::from_str(weir.log().lines().next().unwrap()).unwrap();
    assert_eq!(
        (&warning["level"], &warning["variables"]),
        (&json!("WARN"), &json!("WEIR_SERVICE_PORT"))
    );
}

#[test]
fn a_bad_setting_stops_start_up_and_names_itself() {
    let kafka = "brokers = [\"127.0.0.1:1\"]\n[kafka.properties]\n";
    let mistakes: &[(&str, (&str, &str), &[&str])] = &[
        ("[limits]\nrecrod = \"1 MiB\"", ("", ""), &["weir.toml", "line 2", "recrod", "record"]),
        ("heartbeat = \"soon\"", ("", ""), &["heartbeat", "soon"]),
        ("[limits]\nreplay_readers = 0", ("", ""), &["limits.replay_readers", "1 to 256"]),
        ("[memory]\nbudget = \"lots\"", ("", ""), &["line 2", "\"lots\" is not a size", "512 MiB"]),
        ("[memory]\nbudget = -1", ("", ""), &["memory.budget", "-1 is not a size"]),
        ("[streams.a.b]", ("", ""), &["quote it: [streams.\"a.b\"]"]),
        ("[streams.prod.orders.v1]\nstrict = true", ("", ""), &["[streams.\"prod.orders.v1\"]"]),
        ("[streams.\"a/b\"]", ("", ""), &["a/b"]),
        ("", ("WEIR_LIMITS_RECORD", "big"), &["WEIR_LIMITS_RECORD", "big"]),
        ("", ("WEIR_BROKER", "kafka"), &["WEIR_BROKER", "WEIR_BROKERS"]),
        ("", ("WEIR_MEMORY_TOTAL", "1 GiB"), &["WEIR_MEMORY_TOTAL: no such setting\n"]),
        ("", ("WEIR_LOG_LEVEL", "loud"), &["log.level", "loud"]),
        (&format!("{kafka}sasl.pasword = \"hunter2\""), ("", ""), &["sasl.pasword"]),
        (&format!("{kafka}sasl.password = hunter2"), ("", ""), &["line 3"]),
        ("[auth.keys.a]\nsecret = [\"hunter2\"]", ("", ""), &["auth.keys.a.secret", "string"]),
        ("[auth.keys.a]\nsecret = \"hunter2\"\nscope = []", ("", ""), &["scope", "scopes"]),
        (
            "[auth.keys.a]\nsecret = \"hunter2\"\n[auth.keys.b]",
            ("WEIR_AUTH_KEYS_B_SECRET", "hunter2"),
            &["auth.keys.b", "same secret"],
        ),
        ("[auth.keys]\nalice = \"hunter2\"", ("", ""), &["[auth.keys.alice]"]),
        (
            "[auth.keys.a]\nsecret = \"hunter2\"\nstreams = [\"a,b\"]",
            ("", ""),
            &["auth.keys.a", "a,b"],
        ),
        ("[auth.keys.a]", ("", ""), &["auth.keys.a", "secret"]),
        ("", ("WEIR_AUTH_JWT_ISSUER", "somebody"), &["auth.jwt.jwks_url"]),
        ("cors_origins = [\"app.example\"]", ("", ""), &["cors_origins", "https://"]),
        (
            "[streams.articles]\nfilters = [{field = \"a\", op = \"not\"}]",
            ("", ""),
            &["streams.articles.filters", "not"],
        ),
        (
            "",
            ("WEIR_SCHEMA_REGISTRY_URL", "http://me:hunter2@127.0.0.1:1"),
            &["schema_registry.url", "password"],
        ),
        #[cfg(feature = "sql")]
        ("", ("WEIR_ARCHIVE", "gs://bucket"), &["archive.location", "s3://"]),
        #[cfg(feature = "sql")]
        (
            "archive.s3_endpoint = \"http://127.0.0.1:1\"",
            ("WEIR_ARCHIVE", "s3://"),
            &["archive.location", "bucket"],
        ),
        #[cfg(feature = "sql")]
        (
            "archive.catalog = \"mysql://me:hunter2@127.0.0.1:1\"",
            ("WEIR_ARCHIVE", "."),
            &["archive.catalog", "postgres://"],
        ),
        (kafka, ("WEIR_KAFKA_PROPERTIES_AUTO_OFFSET_RESET", "latest"), &["auto.offset.reset"]),
    ];
    for (toml, variable, pieces) in mistakes.iter().copied() {
        let dir = TempDir::new().unwrap();
        let output = configured(&dir, toml)
            .envs(Some(variable).filter(|(name, _)| !name.is_empty()))
            .output()
            .unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && pieces.iter().all(|piece| said.contains(piece)),
            "{said} lacks {pieces:?}"
        );
        assert!(!said.contains("hunter2"), "{said}");
    }
}

#[tokio::test]
async fn a_variable_alone_makes_a_key() {
    let world = World::with(Backend::Embedded, 1, &[]).await;
    let dir = TempDir::new().unwrap();
    let weir = Weir::spawn(serve(dir.path(), None).env("WEIR_AUTH_KEYS_APP_SECRET", "hunter2"));
    assert_eq!(
        weir.call("GET", "/api/access").key("hunter2").open().await.json().await["identity"],
        "app"
    );
    assert_eq!(world.weir.get("/api/access").await["asks_for_key"], false);
}
