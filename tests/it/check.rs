//! `weir serve --check`.

use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;

use crate::support::cluster::{self, Topic};
use crate::support::registry::Registry;
use crate::support::world::serve;
use crate::support::*;

/// Whether it passed, and all that it printed.
async fn check(mut command: Command) -> (bool, String) {
    let run = move || command.arg("--check").output().unwrap();
    let output = tokio::task::spawn_blocking(run).await.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn it_runs_beside_a_serving_weir_and_finds_what_would_stop_a_start() {
    let world = World::new(Backend::Embedded, 1).await;
    let with_config = |text: &str| {
        let file = world.dir.path().join("next.toml");
        std::fs::write(&file, text).unwrap();
        let mut command = serve(world.dir.path(), None);
        command.env("WEIR_CONFIG", file);
        command
    };
    assert_eq!(check(with_config("")).await, (true, "ok      config\n".to_owned()));
    for (text, cause) in [
        ("limits.nesting = 1", "limits.nesting"),
        ("log.level = 'loud'", "log.level"),
        ("tls.key = 'key.pem'", "tls.certificate"),
        ("metrics_listen = '9090'", "metrics_listen"),
        ("auth.keys.app = {}", "auth.keys.app"),
        ("streams.'a*'.filters = ['']", "streams.a*.filters"),
        #[cfg(feature = "sql")]
        ("streams.a.indexes = [{ field = 'n', transformer = 'nonsense(' }]", "streams.a.indexes"),
    ] {
        let (has_passed, output) = check(with_config(text)).await;
        assert!(!has_passed && output.contains(cause), "{output}");
    }
}

#[tokio::test]
async fn it_names_each_server_that_fails() {
    let (dir, registry) = (TempDir::new().unwrap(), Registry::start());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    registry.demand_token("right");
    let mut command = serve(dir.path(), None);
    command.args(["--brokers", &silent.local_addr().unwrap().to_string()]);
    command.env("WEIR_TIMEOUTS_LOOKUP", "2s").env("WEIR_SCHEMA_REGISTRY_URL", registry.url);
    #[cfg(feature = "sql")]
    command.env("WEIR_ARCHIVE", dir.path()).env("WEIR_ARCHIVE_CATALOG", "sqlite:///no/such/file");
    let (has_passed, output) = check(command).await;
    assert!(!has_passed && output.contains("FAILED  Kafka: "), "{output}");
    assert!(output.contains("FAILED  schema registry: it answered 401"), "{output}");
    assert_eq!(output.contains("FAILED  archive: cannot open the catalog"), cfg!(feature = "sql"));
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn it_reads_each_topic_and_leaves_nothing_behind() {
    let (dir, registry, topic) = (TempDir::new().unwrap(), Registry::start(), Topic::named());
    let data_dir = dir.path().join("data");
    let command = || {
        let mut command = serve(&data_dir, Some(&topic));
        command.env("WEIR_SCHEMA_REGISTRY_URL", registry.url);
        #[cfg(feature = "sql")]
        command.env("WEIR_ARCHIVE", dir.path().join("archive"));
        command
    };
    let (has_passed, output) = check(command()).await;
    assert!(!has_passed && output.contains(&format!("FAILED  topic {}", topic.name)), "{output}");

    topic.create(1).await;
    topic.produce(&cluster::client_config().create().unwrap(), 0, Some(b"{}")).await;
    let (has_passed, output) = check(command()).await;
    assert!(has_passed && output.contains("ok      schema registry"), "{output}");
    assert_eq!(output.contains("ok      archive"), cfg!(feature = "sql"));
    assert!(!data_dir.exists());
    assert_eq!(topic.companion_setting("cleanup.policy").await, None);
}
