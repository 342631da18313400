//! `weir publish` and `weir demo`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use flate2::write::GzEncoder;
use tempfile::TempDir;

use crate::support::process::weir_command;
use crate::support::*;

fn publish_command(world: &World) -> Command {
    let mut command = weir_command();
    command
        .args(["publish", "--stream", "events", "--url", &world.weir.url()])
        .current_dir(world.dir.path());
    command
}

/// Whether it succeeded, and what it said.
fn publish(world: &World, content: &[u8], flags: &[&str]) -> (bool, String) {
    std::fs::write(world.dir.path().join("input"), content).unwrap();
    let output = publish_command(world).args(flags).arg("input").output().unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, *content).unwrap();
    }
    archive.into_inner().unwrap()
}

#[tokio::test]
async fn publish_reads_every_kind_of_file_alike() {
    let world = World::new(Backend::Embedded, 1).await;
    let events = json!([{"name": "Hörnchen", "at": 10}, {"name": "ü".repeat(3_000_000), "at": 20}]);
    let (first, second) = (format!("{}\n", events[0]), format!("{}\n", events[1]));
    let lines = format!("{first}{second}");
    let files = [
        lines.clone().into_bytes(),
        format!("\u{feff}{}", lines.replace('\n', "\r\n\r\n")).into_bytes(),
        format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        events.to_string().into_bytes(),
        format!("{events:#}").into_bytes(),
        format!("{:#}\n{:#}", events[0], events[1]).into_bytes(),
        [gzip(first.as_bytes()), gzip(second.as_bytes())].concat(),
        gzip(&tar(&[
            ("._a_0.ndjson", b"\0\x05"),
            ("a_0.ndjson", first.as_bytes()),
            ("a_1.ndjson", second.as_bytes()),
        ])),
    ];
    for (index, file) in files.iter().enumerate() {
        assert_eq!(
            publish(&world, file, &["--time-field", "at"]),
            (true, "published 2 events to events\n".to_owned()),
            "file {index}"
        );
        let stored = world.read(json!({"offsets": {"0": 2 * index}})).await;
        assert!(
            stored.len() == 2
                && stored[0]["name"] == events[0]["name"]
                && stored[1]["name"] == events[1]["name"],
            "file {index}"
        );
        assert_eq!(stored[1]["event"]["date_published"], "1970-01-01T00:00:20.000Z");
    }
}

#[tokio::test]
async fn publish_names_the_line_at_fault_and_says_how_far_it_got() {
    let world = World::with(
        Backend::Embedded,
        1,
        &[("WEIR_LIMITS_RECORD", "1 KiB"), ("WEIR_LIMITS_PUBLISH", "8 KiB")],
    )
    .await;
    let good = numbered(0..100, 500);
    let packed = gzip(good.as_bytes());
    let failures: [(&[u8], &[&str], &[&str]); 5] = [
        (
            &gzip(&tar(&[("a.ndjson", format!("{good}{{oops}}").as_bytes())])),
            &[],
            &["nothing was published", "input: a.ndjson: line 101"],
        ),
        (&packed[..packed.len() - 4], &[], &["nothing was published", "cannot read input"]),
        (good.as_bytes(), &["--key-field", "id"], &["nothing was published", "line 1", "\"id\""]),
        (b"{\"name\": \"H\xF6rnchen\"}", &[], &["nothing was published", "UTF-8"]),
        (
            &format!("\n{good}{}", numbered(0..1, 2000)).into_bytes(),
            &[],
            &["after publishing 100 events", "input: line 102", "1 KiB"],
        ),
    ];
    for (content, flags, pieces) in failures {
        let (succeeded, said) = publish(&world, content, flags);
        assert!(
            !succeeded && pieces.iter().all(|piece| said.contains(piece)),
            "{said} lacks {pieces:?}"
        );
    }
    assert!(
        world
            .read(json!({"since": 0}))
            .await
            .iter()
            .map(|event| event["n"].as_u64().unwrap())
            .eq(0..100)
    );
}

#[tokio::test]
async fn publish_sends_standard_input_as_it_arrives() {
    let world = World::new(Backend::Embedded, 1).await;
    let mut live = world.ndjson(json!({})).open().await;
    let mut child = publish_command(&world)
        .arg("-")
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    for n in 0..2 {
        child.stdin.as_ref().unwrap().write_all(numbered(n..n + 1, 0).as_bytes()).unwrap();
        assert_eq!(live.events(1).await[0]["n"], n);
    }
    assert!(child.wait().unwrap().success());
}

#[tokio::test]
async fn the_demos_commands_work_when_pasted() {
    let temporary = TempDir::new().unwrap();
    let mut weir = Weir::spawn(
        weir_command()
            .args(["demo", "--listen", "127.0.0.1:0"])
            .env("TMPDIR", temporary.path())
            .stdout(Stdio::piped()),
    );
    let printed = BufReader::new(weir.child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let (mut says_synthetic, mut outputs) = (false, Vec::new());
    for line in printed {
        says_synthetic |= line.contains("synthetic");
        if line.starts_with("  curl") {
            let command = line
                .replacen("curl", "curl --fail --max-time 60 --noproxy '*'", 1)
                // This one would go on for ever.
                .replace("&latest", "&latest&until=now");
            let output = Command::new("sh").args(["-c", &command]).output().unwrap();
            assert!(output.status.success(), "{line}");
            outputs.push(String::from_utf8(output.stdout).unwrap());
        }
        if line.ends_with("/api/streams") {
            break;
        }
    }
    assert!(says_synthetic);
    for (output, expected) in outputs.iter().zip([
        "{\"events\":5}",
        "\"editor\"",
        "\"type\":\"delete\"",
        "dewiki_namespace_0_0.ndjson",
        "\"offset\":10",
        "{\"accepted\":1}",
        #[cfg(feature = "sql")]
        "\"language\":\"en\"",
        #[cfg(feature = "sql")]
        "\"Age\":42",
        #[cfg(feature = "sql")]
        "kafka_offset >= 3000 AND kafka_offset < 4000",
        "\"source\":\"enwiki\"",
        "\"partitions\":50",
    ]) {
        assert!(output.contains(expected), "{output} lacks {expected}");
    }

    let old = weir
        .call("GET", "/v2/articles?since=-4h&until=-2h&fields=name")
        .open()
        .await
        .all_events()
        .await;
    assert!(old.len() > 400, "only {} articles are over two hours old", old.len());
    assert!(weir.terminate().await.success());
    assert_eq!(
        std::fs::read_dir(temporary.path()).unwrap().count(),
        0,
        "the demo left its data behind"
    );
}

#[tokio::test]
async fn publish_takes_no_event_for_a_tar_file_by_its_text() {
    let world = World::new(Backend::Embedded, 1).await;
    let event = json!({"a": format!("{}mustard  seed", "x".repeat(250))});
    assert_eq!(event.to_string().find("ustar"), Some(257));
    let (has_succeeded, output) = publish(&world, event.to_string().as_bytes(), &[]);
    assert!(has_succeeded, "{output}");
    assert_eq!(untagged(&world.read(json!({"since": 0})).await[0]), event);
}
