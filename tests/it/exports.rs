//! Batches and snapshots.

use std::io::Read;

use flate2::read::GzDecoder;
use md5::{Digest, Md5};
use tempfile::TempDir;

use crate::support::client::Reply;
use crate::support::cluster::Topic;
use crate::support::process::weir_command;
use crate::support::world::serve;
use crate::support::*;

on_both_logs!(
    ten_ranges_from_two_replicas_have_the_stated_md5,
    a_snapshot_has_the_current_articles_and_the_stream_goes_on_from_its_offsets,
    a_batch_is_what_latest_gives_for_its_hour,
);

/// The last snapshot is then that of 2024-10-04, until 2052.
const CONFIG: &str = "export = { snapshot_every = \"10000d\", chunk = \"20KB\" }\n";
const SNAPSHOT: &str = "/v2/snapshots/enwiki_namespace_0";
const HOUR: &str = "/v2/batches/2024-01-02/05";

struct Replica {
    weir: Weir,
    dir: TempDir,
}

impl Replica {
    async fn start(topic: Option<&Topic>, dir: TempDir, config: &str) -> Self {
        let file = dir.path().join("weir.toml");
        std::fs::write(&file, config).unwrap();
        let mut command = serve(dir.path(), None);
        if let Some(topic) = topic {
            let stream = format!("articles={}", topic.name);
            command.args(["--brokers", &cluster::brokers(), "--stream", &stream]);
            command.env("WEIR_KAFKA_ALLOW_PUBLISH", "true").env("WEIR_TIMEOUTS_LOOKUP", "30s");
        }
        let weir = Weir::spawn(command.env("WEIR_CONFIG", file));
        weir.until_ready().await;
        Self { weir, dir }
    }

    async fn publish(&self, articles: impl IntoIterator<Item = Value>) {
        let path = "/api/streams/articles/events?key_field=name&time_field=date_modified";
        self.weir.call("POST", path).body(lines(articles)).open().await;
    }

    async fn stream(&self, options: Value) -> Vec<Value> {
        let call = self.weir.call("POST", "/v2/articles").body(options.to_string());
        let mut events = call.open().await.all_events().await;
        events.sort_by_key(place);
        events
    }

    async fn download(&self, path: &str) -> Vec<u8> {
        bytes(self.weir.call("GET", &format!("{path}/download")).open().await).await
    }
}

fn article(wiki: &str, page: u64, time: &str, version: u64, kind: &str) -> Value {
    let mut random = fastrand::Rng::with_seed(page + version);
    json!({
        "name": format!("Page {page}"), "date_modified": time, "version": {"identifier": version},
        "is_part_of": {"identifier": wiki}, "in_language": {"identifier": &wiki[..2]},
        "namespace": {"identifier": if page % 10 == 9 { 14 } else { 0 }},
        "abstract": (0..500).map(|_| random.alphabetic()).collect::<String>(),
        "event": {"type": kind},
    })
}

/// A hundred pages in two wikis, with edits and deletes around the hour and after the snapshot.
async fn filled(backend: Backend) -> (Replica, Option<Topic>) {
    let topic = (backend == Backend::Kafka).then(Topic::named);
    if let Some(topic) = &topic {
        topic.create(3).await;
    }
    let replica = Replica::start(topic.as_ref(), TempDir::new().unwrap(), CONFIG).await;
    for (pages, time, version, kind) in [
        (0..100, "2024-01-02T04:59:59.999Z", 1, "update"),
        (0..60, "2024-01-02T05:00:00Z", 2, "update"),
        (0..20, "2024-01-02T05:30:00Z", 3, "update"),
        (50..70, "2024-01-02T05:59:59.999Z", 3, "delete"),
        (0..10, "2024-01-02T06:00:00Z", 4, "update"),
        (5..15, "2025-01-01T00:00:00Z", 5, "update"),
    ] {
        let both = |page| ["enwiki", "dewiki"].map(|wiki| article(wiki, page, time, version, kind));
        replica.publish(pages.flat_map(both)).await;
    }
    (replica, topic)
}

async fn bytes(mut reply: Reply) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some(chunk) = reply.chunk().await {
        bytes.extend(chunk);
    }
    assert_eq!(reply.header("content-length"), bytes.len().to_string());
    bytes
}

fn md5(bytes: &[u8]) -> String {
    format!("{:x}", Md5::digest(bytes))
}

/// The names of a file's members, and all their events.
fn unpack(file: &[u8]) -> (Vec<String>, Vec<Value>) {
    let (mut names, mut text) = (Vec::new(), String::new());
    for member in tar::Archive::new(GzDecoder::new(file)).entries().unwrap() {
        let mut member = member.unwrap();
        assert!(member.size() <= 20_000);
        names.push(member.path().unwrap().display().to_string());
        member.read_to_string(&mut text).unwrap();
    }
    (names, text.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

on_other_transports!(ten_ranges_from_two_replicas_have_the_stated_md5(Backend::Embedded),);

async fn ten_ranges_from_two_replicas_have_the_stated_md5(backend: Backend) {
    let (mut first, topic) = filled(backend).await;
    let metadata = first.weir.call("POST", SNAPSHOT).open().await.json().await;
    let path = format!("{SNAPSHOT}/download");
    let head = first.weir.call("HEAD", &path).open().await;
    let size: usize = head.header("content-length").parse().unwrap();
    assert_eq!(head.header("etag"), metadata["version"].to_string());
    assert_eq!(head.header("last-modified"), "Fri, 04 Oct 2024 00:00:00 GMT");
    assert_eq!(head.header("accept-ranges"), "bytes");
    assert_eq!(metadata["size"], json!({"value": size as f64 / 1e6, "unit_text": "MB"}));

    // A late event with an old timestamp must not change the file.
    first
        .publish((200..260).map(|n| article("enwiki", n, "2024-02-01T00:00:00Z", 1, "update")))
        .await;
    let second = match &topic {
        Some(topic) => Some(Replica::start(Some(topic), TempDir::new().unwrap(), CONFIG).await),
        None => {
            // The embedded log has one replica, which comes back without its files and its state.
            first.weir.kill();
            for folder in ["exports", "derived"] {
                std::fs::remove_dir_all(first.dir.path().join(folder)).unwrap();
            }
            first = Replica::start(None, first.dir, CONFIG).await;
            None
        }
    };
    let replicas = [&first, second.as_ref().unwrap_or(&first)];
    let step = size.div_ceil(10);
    let ranges = (0..10).map(async |n| {
        // As Wikimedia's Go client does, the last range asks for one byte too many.
        let range = format!("bytes={}-{}", n * step, ((n + 1) * step - 1).min(size));
        let reply = replicas[n % 2].weir.call("GET", &path).header("range", &range).send().await;
        assert_eq!(reply.status, 206);
        bytes(reply).await
    });
    let file = futures_util::future::join_all(ranges).await.concat();
    assert_eq!((md5(&file), file.len()), (metadata["version"].as_str().unwrap().to_owned(), size));
    assert_eq!(replicas[1].weir.get(SNAPSHOT).await, metadata);

    let ranged = |range: &str| first.weir.call("GET", &path).header("range", range);
    ranged(&format!("bytes={size}-")).expect_code(416, "bad_range").await;
    assert_eq!(
        ranged("bytes=0-9").header("if-range", head.header("etag")).send().await.status,
        206
    );
    assert_eq!(bytes(ranged("bytes=0-9").header("if-range", "\"old\"").open().await).await, file);
}

async fn a_snapshot_has_the_current_articles_and_the_stream_goes_on_from_its_offsets(
    backend: Backend,
) {
    let (replica, _topic) = filled(backend).await;
    let listing = replica.weir.get("/v2/snapshots?fields=identifier").await;
    let all =
        ["dewiki_namespace_0", "dewiki_namespace_14", "enwiki_namespace_0", "enwiki_namespace_14"];
    assert_eq!(column(&listing), all);
    let filter = json!({"filters": [{"field": "namespace.identifier", "value": 14}]});
    let call = replica.weir.call("POST", "/v2/snapshots").body(filter.to_string());
    let found = call.header("accept", "application/x-ndjson").open().await.all_events().await;
    assert_eq!(column(&found.into()), [all[1], all[3]]);
    assert!(!replica.dir.path().join("exports").exists(), "a listing built a file");

    let metadata = replica.weir.get(SNAPSHOT).await;
    assert_eq!(metadata["date_modified"], "2024-10-04T00:00:00Z");
    assert_eq!(metadata["in_language"], json!({"identifier": "en"}));
    let file = replica.download(SNAPSHOT).await;
    let (names, events) = unpack(&file);
    let filters = ["is_part_of.identifier=enwiki", "namespace.identifier=0", "event.type=update"];
    let options = json!({"since": 0, "until": "2024-10-04", "latest": true, "filters": filters});
    assert_eq!((events.len(), &events), (72, &replica.stream(options).await));
    let later = json!({"offsets": metadata["offsets"], "until": "now", "filters": filters});
    let later = replica.stream(later).await;
    assert!(later.len() == 9 && later.iter().all(|event| event["version"]["identifier"] == 5));

    let chunks = metadata["chunks"].as_array().unwrap();
    assert!(chunks.len() > 2);
    assert_eq!(&column(&replica.weir.get(&format!("{SNAPSHOT}/chunks")).await), chunks);
    let mut of_chunks = Vec::new();
    for (number, name) in chunks.iter().map(|name| name.as_str().unwrap()).enumerate() {
        assert_eq!(name, format!("enwiki_namespace_0_chunk_{number}"));
        assert_eq!(names[number], format!("enwiki_namespace_0_{number}.ndjson"));
        let chunk = replica.download(&format!("{SNAPSHOT}/chunks/{number}")).await;
        assert_eq!(
            replica.weir.get(&format!("{SNAPSHOT}/chunks/{name}")).await["version"],
            md5(&chunk)
        );
        of_chunks.extend(unpack(&chunk).1);
    }
    assert_eq!(of_chunks, events);
    for missing in ["/v2/snapshots/frwiki_namespace_0", &format!("{SNAPSHOT}/chunks/99/download")] {
        replica.weir.call("GET", missing).expect_error(404, &["has no"]).await;
    }

    let copy = World::new(Backend::Embedded, 1).await;
    let saved = copy.dir.path().join("enwiki_namespace_0.tar.gz");
    std::fs::write(&saved, file).unwrap();
    let mut publish = weir_command();
    publish.args(["publish", "--stream", "events", "--url", &copy.weir.url()]).arg(saved);
    assert!(publish.output().unwrap().status.success());
    let copied = copy.read(json!({"since": 0})).await;
    assert!(copied.iter().map(untagged).eq(events.iter().map(untagged)));
}

async fn a_batch_is_what_latest_gives_for_its_hour(backend: Backend) {
    let (replica, _topic) = filled(backend).await;
    assert_eq!(replica.weir.get(HOUR).await.as_array().unwrap().len(), 4);
    let path = format!("{HOUR}/dewiki_namespace_0");
    let file = replica.download(&path).await;
    assert_eq!(replica.weir.get(&path).await["version"], md5(&file));
    let options = json!({
        "since": "2024-01-02T05:00:00Z", "until": "2024-01-02T06:00:00Z", "latest": true,
        "filters": ["is_part_of.identifier=dewiki", "namespace.identifier=0"],
    });
    let events = unpack(&file).1;
    assert_eq!((events.len(), events), (63, replica.stream(options).await));

    assert_eq!(replica.weir.get("/v2/batches/2024-01-02/09").await, json!([]));
    let get = |hour: &str| replica.weir.call("GET", &format!("/v2/batches/{hour}"));
    get("2999-01-01/00").expect_error(404, &["not over"]).await;
    get("2024-01-02/03").expect_error(404, &["not kept"]).await;
    get("2024-01-02/24").expect_error(422, &["not an hour"]).await;
}

#[tokio::test]
async fn an_hour_that_has_partly_expired_is_not_served() {
    let (replica, _) = filled(Backend::Embedded).await;
    replica.download(&format!("{HOUR}/enwiki_namespace_0")).await;
    let before = replica.weir.get("/api/streams/articles/cut?time=2024-01-02T05:15:00Z").await;
    let delete = replica.weir.call("DELETE", "/api/streams/articles/events");
    delete.body(json!({"before": before["cut"]}).to_string()).open().await;
    for path in [HOUR, &format!("{HOUR}/enwiki_namespace_0/download")] {
        replica.weir.call("GET", path).expect_error(404, &["not kept"]).await;
    }
}

#[tokio::test]
async fn the_cache_of_files_is_bounded() {
    let (mut replica, _) = filled(Backend::Embedded).await;
    replica.weir.kill();
    let config = CONFIG.replace(" }", ", cache = \"40KB\" }");
    let replica = Replica::start(None, replica.dir, &config).await;
    let first = replica.download(SNAPSHOT).await;
    replica.download("/v2/snapshots/dewiki_namespace_0").await;
    assert_eq!(replica.dir.path().join("exports").read_dir().unwrap().count(), 1);
    assert_eq!(replica.download(SNAPSHOT).await, first);
}

#[tokio::test]
async fn streams_named_like_the_routes_keep_theirs() {
    let world = World::new(Backend::Embedded, 1).await;
    for name in ["batches", "snapshots"] {
        world.weir.call("PUT", &format!("/api/streams/{name}")).open().await;
        world.weir.call("POST", &format!("/api/streams/{name}/events")).body("{}").open().await;
        let reply = world.weir.call("GET", &format!("/v2/{name}?since=0&until=now")).open().await;
        assert_eq!(reply.all_events().await.len(), 1);
    }
}

#[tokio::test]
async fn chunks_from_before_and_after_an_expiry_miss_no_article_that_is_kept() {
    let replica = Replica::start(None, TempDir::new().unwrap(), CONFIG).await;
    let pages = (0..90).map(|n| article("enwiki", 10 * n, "2024-01-02T00:00:00Z", 1, "update"));
    let publish = "/api/streams/articles/events?partition=0&time_field=date_modified";
    replica.weir.call("POST", publish).body(lines(pages)).open().await;
    let chunks = replica.weir.get(&format!("{SNAPSHOT}/chunks")).await.as_array().unwrap().len();
    let mut events = Vec::new();
    for chunk in 0..chunks {
        events.extend(unpack(&replica.download(&format!("{SNAPSHOT}/chunks/{chunk}")).await).1);
        let delete = replica.weir.call("DELETE", "/api/streams/articles/events");
        delete.body(r#"{"before": {"0": 10}}"#).open().await;
    }
    assert!(chunks > 2 && events.iter().map(place).eq((0..90).map(|offset| (0, offset))));
}
