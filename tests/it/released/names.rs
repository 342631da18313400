//! The names that users have written into clients, scripts, config files and dashboards.

use std::fs;
use std::net::TcpListener;

use tempfile::TempDir;

use super::answers::check;
use super::fixture::{open, path, read_json, unpack};
use crate::support::process::weir_command;
use crate::support::*;

#[tokio::test]
async fn every_option_has_its_effect_and_every_route_answers() {
    let dir = unpack("format-1/embedded.tar.gz");
    let weir = open(&dir, &[]).await;
    check(&weir, "format-1/answers/options.json").await;
    weir.about("fields").await;
    check(&weir, "format-1/answers/routes.json").await;
}

#[test]
fn every_command_takes_its_flags() {
    // Arguments are parsed in order, so a last `--help` is reached only if the others are good.
    let is_taken = |line: &str| {
        weir_command().args(line.split(' ')).arg("--help").output().unwrap().status.success()
    };
    assert!(!is_taken("tail --no-such-flag") && !is_taken("no-such-command"));
    let commands = fs::read_to_string(path("format-1/commands.txt")).unwrap();
    assert!(!commands.is_empty());
    for line in commands.lines() {
        assert!(is_taken(line), "weir {line}");
    }
}

#[tokio::test]
async fn every_config_key_is_accepted() {
    // Stands in for every server that the files name. weir starts without their answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    // The first file asks for credentials, and the second declares the stream.
    for (name, status) in
        [("format-1/config-kafka.toml", 401), ("format-1/config-embedded.toml", 200)]
    {
        let text = fs::read_to_string(path(name)).unwrap().replace("server.invalid:1", &address);
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("weir.toml"), text).unwrap();
        fs::write(dir.path().join("secret.txt"), "the-secret-in-a-file").unwrap();
        let mut command = weir_command();
        command.args(["serve", "--config", "weir.toml"]).current_dir(dir.path());
        if !cfg!(feature = "sql") {
            command.env("WEIR_ARCHIVE_LOCATION", "");
        }
        let weir = Weir::spawn(&mut command);
        let reply = weir.call("GET", "/v2/orders?limit=0").send().await;
        assert_eq!(reply.status, status, "{name}");
    }
}

#[tokio::test]
async fn every_metric_has_its_type_and_labels() {
    // No record here needs a schema, so the registry is never asked.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let registry = format!("http://{}", silent.local_addr().unwrap());
    let dir = unpack("format-1/embedded.tar.gz");
    if cfg!(feature = "sql") {
        fs::create_dir(dir.path().join("archive")).unwrap();
    }
    let weir = open(&dir, &[("WEIR_SCHEMA_REGISTRY_URL", registry.as_str())]).await;
    // Some series appear with their first use.
    weir.call("POST", "/api/streams/events/events").body("{}").open().await;
    weir.call("GET", "/v2/events?since=0&until=now").open().await.all_events().await;
    assert_metrics(&weir, "always").await;
    if cfg!(feature = "sql") {
        weir.rows("SELECT n FROM events").await;
        assert_metrics(&weir, "sql").await;
    }
}

pub async fn assert_metrics(weir: &Weir, group: &str) {
    let metrics = read_json("format-1/metrics.json");
    for (name, metric) in metrics[group].as_object().unwrap() {
        let kind = metric["type"].as_str().unwrap();
        let series = if kind == "histogram" { format!("{name}_bucket") } else { name.clone() };
        let labels = metric["labels"].as_array().unwrap();
        let is_series = |line: &str| {
            let mut words = line.split(['{', ',', '=', ' ']);
            words.next() == Some(series.as_str())
                && labels.iter().all(|label| words.clone().any(|word| *label == word))
        };
        eventually(&format!("/metrics has {name} as {metric}"), async || {
            let text = weir.call("GET", "/metrics").open().await.text().await;
            text.contains(&format!("# TYPE {name} {kind}\n")) && text.lines().any(is_series)
        })
        .await;
    }
}
