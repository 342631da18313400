//! The embedded log, local metadata, the archive, and what clients keep.

use super::answers::{assert_events, check};
use super::fixture::{open, read_json, read_ndjson, unpack};
use crate::support::process::weir_command;
use crate::support::*;

const EMBEDDED: &str = "format-1/embedded.tar.gz";

#[tokio::test]
async fn a_data_directory_gives_the_same_answers_and_takes_new_events() {
    // An upgrade finds the release's summaries and indexes. A restored backup has none.
    for keeps_derived in [true, false] {
        let dir = unpack(EMBEDDED);
        if !keeps_derived {
            std::fs::remove_dir_all(dir.path().join("data/derived")).unwrap();
        }
        let weir = open(&dir, &[]).await;
        check(&weir, "format-1/answers/entries.json").await;
        check(&weir, "format-1/answers/log.json").await;
    }
}

#[tokio::test]
async fn a_stream_keeps_its_retention_of_48_hours() {
    let dir = unpack(EMBEDDED);
    let weir = open(&dir, &[]).await;
    let events = lines([json!({"at": "-49h"}), json!({"at": "-47h"})]);
    weir.call("POST", "/api/streams/recent/events?time_field=at").body(events).open().await;
    eventually("only the older event has expired", async || {
        let stats = weir.get("/api/streams/recent/stats").await;
        stats["from"] == json!({"0": 1}) && stats["to"] == json!({"0": 2})
    })
    .await;
}

#[tokio::test]
async fn cursors_and_page_tokens_go_on_where_they_were() {
    let dir = unpack(EMBEDDED);
    let weir = open(&dir, &[]).await;
    // A page may be short while the summaries lag.
    weir.about("stats").await;
    check(&weir, "format-1/answers/positions.json").await;
}

#[tokio::test]
async fn tail_resumes_from_its_checkpoints() {
    let dir = unpack(EMBEDDED);
    let weir = open(&dir, &[]).await;
    let (folder, runs) = (dir.path().join("tail"), read_json("format-1/answers/tail.json"));
    for name in ["killed", "ended"] {
        let output = weir_command()
            .args(["tail", "--url", &weir.url()])
            .args(runs[name]["arguments"].as_str().unwrap().split(' '))
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
        let events = read_ndjson(&folder.join(format!("{name}.ndjson")));
        assert_events(events, &runs[name]["events"], name);
    }
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn an_archive_gives_the_same_answers_and_takes_new_rows() {
    let dir = unpack("format-1/archive.tar.gz");
    let weir = open(&dir, &[]).await;
    weir.until_archived().await;
    // The last of these requests publishes an event.
    check(&weir, "format-1/answers/archive.json").await;
    eventually("the new event is archived", async || {
        let entry = weir.entry().await;
        entry["archive"]["end"] == entry["end"]
    })
    .await;
    check(&weir, "format-1/answers/archive-appended.json").await;
}

#[tokio::test]
async fn a_repaired_log_still_reports_its_lost_offsets() {
    let dir = unpack("format-2/repaired.tar.gz");
    if cfg!(not(feature = "sql")) {
        std::fs::remove_dir_all(dir.path().join("archive")).unwrap();
    }
    let weir = open(&dir, &[]).await;
    check(&weir, "format-2/answers/repaired.json").await;
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn an_archive_still_hides_the_rows_that_an_unclean_election_removed() {
    let dir = unpack("format-2/truncated.tar.gz");
    let weir = open(&dir, &[]).await;
    check(&weir, "format-2/answers/truncated.json").await;
}

#[tokio::test]
async fn a_released_log_takes_headers_and_tombstones_and_keeps_its_records() {
    let dir = unpack(EMBEDDED);
    let mut weir = open(&dir, &[]).await;
    let all = "/v2/events?since=0&until=now&include=key,headers,tombstones";
    let read = async |weir: &Weir| {
        let mut events = weir.call("GET", all).open().await.all_events().await;
        events.sort_by_key(place);
        events
    };
    let before = read(&weir).await;
    let publish = weir.call("POST", "/api/streams/events/events?key=k&tombstone&partition=0");
    publish.header("weir-header-why", "test").open().await;
    weir.kill();

    let (added, kept): (Vec<_>, Vec<_>) = read(&open(&dir, &[]).await)
        .await
        .into_iter()
        .partition(|it| it["event"]["kafka_key"] == "k");
    assert!(!before.is_empty() && kept == before);
    let tombstone = json!({"type": "delete", "kafka_key": "k", "kafka_headers": {"why": "test"}});
    assert_eq!(added.iter().map(untagged).collect::<Vec<_>>(), [json!({"event": tombstone})]);
}

#[tokio::test]
async fn whole_records_a_key_and_a_snapshots_pins_are_kept() {
    for keeps_derived in [true, false] {
        let dir = unpack("format-3/records.tar.gz");
        if !keeps_derived {
            std::fs::remove_dir_all(dir.path().join("data/derived")).unwrap();
        }
        if cfg!(not(feature = "sql")) {
            std::fs::remove_dir_all(dir.path().join("archive")).unwrap();
        }
        let weir =
            open(&dir, &[("WEIR_EXPORT_SNAPSHOT_EVERY", "10000d"), ("WEIR_EXPORT_CHUNK", "1KiB")])
                .await;
        check(&weir, "format-3/answers/records.json").await;
    }
}
