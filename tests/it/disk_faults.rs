//! The embedded log with damaged files, or with a disk that refuses writes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::process::weir_command;
use crate::support::world::serve;
use crate::support::*;

/// 1,000 events in ten requests.
async fn filled() -> World {
    let world = World::new(Backend::Embedded, 1).await;
    for request in 0..10 {
        world.publish("", numbered(request * 100..request * 100 + 100, 0)).await;
    }
    world
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            all.extend(files(&path));
        } else {
            all.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    all
}

/// `edit` gets the journal, and where the request with the events 100 to 199 starts in it.
fn damage(world: &World, edit: impl FnOnce(&mut Vec<u8>, usize)) {
    let path = world.dir.path().join("log/0.jnl");
    let mut bytes = fs::read(&path).unwrap();
    let event = memchr::memmem::find(&bytes, br#"{"n":100,"#).unwrap();
    let batch = memchr::memmem::rfind(&bytes[..event], b"FJL\x03").unwrap() + 4;
    edit(&mut bytes, batch);
    fs::write(path, bytes).unwrap();
}

/// Returns what `weir repair` printed.
async fn refuse_and_repair(world: &mut World) -> String {
    let data_dir = world.dir.path();
    let before = files(&data_dir.join("log"));
    let mut child = serve(data_dir, None).stderr(std::process::Stdio::piped()).spawn().unwrap();
    let deadline = std::time::Instant::now() + PATIENCE;
    while child.try_wait().unwrap().is_none() && std::time::Instant::now() < deadline {
        tokio::time::sleep(std::time::Duration::from_millis(25)).await;
    }
    child.kill().unwrap();
    let refused = child.wait_with_output().unwrap();
    let message = String::from_utf8(refused.stderr).unwrap();
    assert_eq!(refused.status.code(), Some(1), "{message}");
    assert!(message.contains("0.jnl") && message.contains("weir repair --data-dir"), "{message}");
    assert!(files(&data_dir.join("log")) == before, "the refusal changed files");

    let repair = weir_command().args(["repair", "--data-dir"]).arg(data_dir).output().unwrap();
    assert!(repair.status.success(), "{repair:?}");
    let printed = String::from_utf8(repair.stdout).unwrap();
    let backup = printed.lines().find_map(|line| line.split_once(" are in ")).unwrap().1;
    let copy = fs::read(Path::new(backup).join("0.jnl")).unwrap();
    assert!(copy == before[&data_dir.join("log/0.jnl")], "the copy differs");
    world.restart().await;
    printed
}

/// Each event's number must be its offset.
fn offsets(events: &[Value]) -> Vec<u64> {
    assert!(events.iter().all(|event| event["n"] == place(event).1));
    events.iter().map(|event| place(event).1).collect()
}

#[tokio::test]
async fn a_journal_cut_short_is_refused_and_its_offsets_are_not_used_again() {
    for is_clean_stop in [true, false] {
        let mut world = filled().await;
        if is_clean_stop {
            assert!(world.weir.terminate().await.success());
        }
        world.weir.kill();
        damage(&world, |bytes, batch| bytes.truncate(batch + 50));
        let printed = refuse_and_repair(&mut world).await;
        assert!(printed.contains("offsets 100 to 999 of partition 0 of \"events\""), "{printed}");

        world.publish("", numbered(1000..1001, 0)).await;
        assert_eq!(offsets(&world.read(json!({"offsets": {"0": 1000}})).await), [1000]);
    }
}

#[tokio::test]
async fn a_flipped_bit_loses_one_request_and_clients_get_a_gap() {
    let mut world = filled().await;
    assert!(world.weir.terminate().await.success());
    damage(&world, |bytes, batch| bytes[batch] ^= 4);
    refuse_and_repair(&mut world).await;

    let mut reply = world.browser(r#"offsets={"0":0}"#).open().await;
    let (mut events, mut gaps) = (Vec::new(), Vec::new());
    while events.len() < 900 {
        let frame = reply.frame().await.expect("the response ended");
        if frame.name == "gap" {
            gaps.push(frame.data);
        } else if frame.data["n"].is_u64() {
            events.push(frame.data);
        }
    }
    assert!(offsets(&events).into_iter().eq((0..100).chain(200..1000)));
    assert_eq!(gaps, [json!([{"partition": 0, "reason": "skipped", "from": 100, "to": 200}])]);
}

#[tokio::test]
async fn a_torn_write_after_kill_9_needs_no_repair() {
    let mut world = filled().await;
    world.weir.kill();
    damage(&world, |bytes, batch| {
        bytes.truncate(memchr::memmem::rfind(bytes, b"FJL\x03").unwrap() + 4);
        bytes.extend_from_within(batch..batch + 500);
    });
    world.restart().await;
    world.publish("", numbered(1000..1001, 0)).await;
    assert!(offsets(&world.read(json!({"since": 0})).await).into_iter().eq(0..1001));
}

#[tokio::test]
async fn repair_leaves_a_running_weir_alone() {
    let world = filled().await;
    let output =
        weir_command().args(["repair", "--data-dir"]).arg(world.dir.path()).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8(output.stderr).unwrap().contains("another weir is using it"));
}

#[cfg(target_os = "linux")]
mod limits {
    use rlimit::Resource;

    use super::*;

    /// Sets a soft limit of the running weir, and returns the one that it had.
    fn limit(weir: &Weir, resource: Resource, value: u64) -> u64 {
        let (pid, mut soft, mut hard) = (weir.child.id() as i32, 0, 0);
        rlimit::prlimit(pid, resource, None, Some((&mut soft, &mut hard))).unwrap();
        rlimit::prlimit(pid, resource, Some((value, hard)), None).unwrap();
        soft
    }

    async fn assert_recovers(world: &mut World, acknowledged: u64) {
        let publish = world.weir.url() + "/api/streams/events/events";
        eventually("a write is taken", async || {
            let event = numbered(acknowledged..acknowledged + 1, 0);
            Call::new("POST", publish.clone()).body(event).send().await.status == 200
        })
        .await;
        world.weir.until_ready().await;
        for _ in 0..2 {
            let events = world.read(json!({"since": 0, "fields": ["n", "event"]})).await;
            assert!(offsets(&events).into_iter().eq(0..=acknowledged));
            world.restart().await;
        }
    }

    /// A limit on the size of files fails writes as a full disk does, and needs no privileges.
    #[tokio::test]
    async fn refused_writes_show_in_readiness_until_the_disk_takes_them_again() {
        let mut world = filled().await;
        world.weir.kill();
        let weir = serve(world.dir.path(), None);
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", r#"trap '' XFSZ; exec "$@""#, "sh"]).env_clear();
        world.weir = Weir::spawn(shell.arg(weir.get_program()).args(weir.get_args()));
        world.weir.until_ready().await;

        let before = limit(&world.weir, Resource::FSIZE, 1);
        let publish = world.weir.call("POST", "/api/streams/events/events");
        publish.body(r#"{"n": -1}"#).expect_error(503, &["File too large"]).await;
        eventually("readiness has the cause", async || {
            let reply = world.weir.call("GET", "/readyz").send().await;
            reply.status == 503 && reply.text().await.contains("File too large")
        })
        .await;
        eventually("the log is down", async || {
            world.weir.metric(&["weir_log_up", "events"]).await == 0.0
        })
        .await;
        assert_eq!(world.read(json!({"since": 0})).await.len(), 1000);

        limit(&world.weir, Resource::FSIZE, before);
        assert_recovers(&mut world, 1000).await;
    }

    #[tokio::test]
    async fn the_log_recovers_from_running_out_of_descriptors() {
        let mut world = World::new(Backend::Embedded, 1).await;
        // One kept connection, since weir will accept no other.
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let url = world.weir.url() + "/api/streams/events/events";
        let publish = async |first: u64| {
            let request = client.post(&url).body(numbered(first..first + 10, 100_000));
            let response = request.timeout(PATIENCE).send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        };
        assert_eq!(publish(0).await.0, 200);

        // The flush after 16 MiB needs a new file.
        let before = limit(&world.weir, Resource::NOFILE, 3);
        let mut acknowledged = 10;
        loop {
            let (status, body) = publish(acknowledged).await;
            if status != 200 {
                assert!(status == 503 && body.contains("disk failed"), "{body}");
                break;
            }
            acknowledged += 10;
            assert!(acknowledged < 1000, "no write failed");
        }
        limit(&world.weir, Resource::NOFILE, before);
        assert_recovers(&mut world, acknowledged).await;
    }
}
