//! `examples/mirror.py`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::plain::{self, KeyedBy, places};
use crate::support::*;

fn mirror(world: &World, query: &str, database: &Path) -> Command {
    let mut command = Command::new("python3");
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/mirror.py"));
    command.arg(format!("{}/v2/events?{query}", world.weir.url())).arg(database);
    command.arg("category!=0").env("no_proxy", "127.0.0.1").env_remove("WEIR_KEY");
    command
}

fn articles_in(database: &Path) -> Vec<Value> {
    let program = "import sqlite3, sys
for (text,) in sqlite3.connect(sys.argv[1]).execute('SELECT article FROM articles'): print(text)";
    let output = Command::new("python3").args(["-c", program]).arg(database).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub async fn the_example_mirror_ends_equal_to_the_fold_however_it_is_killed(backend: Backend) {
    let (mut world, mut history) = super::start(backend, KeyedBy::Paths).await;
    history.is_wild = false;
    history.publish(&world, 1000).await;
    let folder = tempfile::TempDir::new().unwrap();
    let database = folder.path().join("mirror.db");
    let written_at = || folder.path().join("mirror.db-wal").metadata().and_then(|it| it.modified());
    for round in 0..12 {
        let before = written_at().ok();
        let mut child = mirror(&world, "", &database).spawn().unwrap();
        eventually("the mirror writes", async || written_at().ok() != before).await;
        // In the snapshot, or while it follows.
        let pause =
            Duration::from_millis(history.random.u64(..if round % 2 == 0 { 20 } else { 400 }));
        let kill = async {
            tokio::time::sleep(pause).await;
            assert_eq!(child.try_wait().unwrap(), None, "the mirror has given up");
            child.kill().unwrap();
            child.wait().unwrap();
        };
        tokio::join!(history.publish(&world, 200), kill);
        if round == 5 {
            world.fail_over().await;
        }
    }
    assert!(!articles_in(&database).is_empty(), "the killed runs stored nothing");

    assert!(mirror(&world, "until=now", &database).status().unwrap().success());
    let mut current = plain::fold(&history.records, history.keyed_by);
    current.retain(|record| record.value.as_ref().unwrap()["category"] != 0);
    assert_eq!(sorted_places(&articles_in(&database)), places(current));
}
