//! The embedded log on disk.

use std::path::Path;
use std::time::Duration;

use futures_util::future::join;
use weir::synthetic::Generator;

use crate::support::world::serve;
use crate::support::*;

#[tokio::test]
async fn every_acknowledged_record_survives_kill_9() {
    const BATCH: u64 = 20;
    let (mut world, mut random) =
        (World::new(Backend::Embedded, 4).await, fastrand::Rng::with_seed(1));
    let mut stored = 0;
    for _ in 0..6 {
        let url = format!("{}/api/streams/events/events", world.weir.url());
        let (acknowledged, delay) =
            (std::cell::Cell::new(stored), Duration::from_millis(random.u64(..300)));
        let write = async {
            let publish = |first| {
                Call::new("POST", url.clone()).body(numbered(first..first + BATCH, 9000)).try_send()
            };
            while publish(acknowledged.get()).await.is_ok_and(|reply| reply.status == 200) {
                acknowledged.set(acknowledged.get() + BATCH);
            }
        };
        let kill = async {
            eventually("a write is acknowledged", async || acknowledged.get() > stored).await;
            tokio::time::sleep(delay).await;
            world.weir.kill();
        };
        join(write, kill).await;

        world.restart().await;
        let mut numbers: Vec<_> = world
            .read(json!({"since": 0, "fields": ["n"]}))
            .await
            .iter()
            .map(|event| event["n"].as_u64().unwrap())
            .collect();
        numbers.sort_unstable();
        stored = numbers.len() as u64;
        assert!(
            [acknowledged.get(), acknowledged.get() + BATCH].contains(&stored),
            "a request is stored whole or not at all"
        );
        assert!(numbers.into_iter().eq(0..stored));
    }
}

#[tokio::test]
async fn definitions_and_deletions_survive_kill_9() {
    let mut world = World::new(Backend::Embedded, 2).await;
    world.publish("", numbered(0..10, 0)).await;
    world.expire(1, 5).await;
    world.grow(3).await;
    world.weir.call("PUT", "/api/streams/gone").open().await;
    world.weir.call("DELETE", "/api/streams/gone").open().await;
    let before = world.weir.call("GET", "/api/streams").open().await.json().await;
    assert_eq!((&before[0]["name"], &before[0]["partitions"]), (&json!("articles"), &json!(50)));
    assert_eq!(
        before[1],
        json!({"name": "events", "topic": "events", "partitions": 3, "start": {"0": 0, "1": 5, "2": 0}, "end": {"0": 5, "1": 5, "2": 0}, "clients": 0})
    );
    world.restart().await;
    assert_eq!(world.weir.call("GET", "/api/streams").open().await.json().await, before);
}

#[tokio::test]
async fn retention_drops_old_records_and_frees_their_disk() {
    let world = World::new(Backend::Embedded, 2).await;
    let mut generator = Generator::new(1);
    for _ in 0..16 {
        let articles: Vec<_> =
            (0..500).map(|_| generator.article(1_700_000_000_000).json).collect();
        world.publish("time_field=event.date_created", articles.join(&b'\n')).await;
    }
    world.publish("partition=0", "{}").await;
    let tables = world.dir.path().join("log/keyspaces");
    let full = folder_bytes(&tables);

    world.weir.call("PUT", "/api/streams/events").body(r#"{"retention": "48h"}"#).open().await;
    eventually("the disk is freed", async || folder_bytes(&tables) < full / 10).await;
    assert_eq!(sorted_places(&world.read(json!({"since": 0})).await), [(0, 4000)]);
}

fn folder_bytes(path: &Path) -> u64 {
    // Files come and go while they are counted.
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
    entries
        .map(|entry| folder_bytes(&entry.path()) + entry.metadata().map_or(0, |file| file.len()))
        .sum()
}

#[tokio::test]
async fn a_second_weir_on_the_same_data_says_so() {
    let world = World::new(Backend::Embedded, 1).await;
    let second = serve(world.dir.path(), None).output().unwrap();
    assert!(!second.status.success());
    assert!(String::from_utf8(second.stderr).unwrap().contains("another weir is using it"));
}
