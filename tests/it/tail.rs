//! `weir tail`.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::process::weir_command;
use crate::support::*;

on_both_logs!(killed_at_any_moment_it_leaves_each_event_in_the_file_once);

const RESUMING: &str = "resuming from the checkpoint, not from --since 0\n";

fn tail(world: &World, arguments: &str) -> Command {
    let mut command = weir_command();
    command
        .args(["tail", "--stream", "events", "--url", &world.weir.url()])
        .args(arguments.split_whitespace())
        .current_dir(world.dir.path());
    command
}

/// The exit status, the events' numbers, and what was said.
fn run(command: &mut Command) -> (i32, Vec<u64>, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        numbers(&output.stdout),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn numbers(ndjson: &[u8]) -> Vec<u64> {
    let events = ndjson.lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let mut numbers: Vec<_> = events.map(|event| event["n"].as_u64().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

/// Fails unless the whole file is gzip.
fn gzipped_numbers(file: &Path) -> Vec<u64> {
    let mut text = Vec::new();
    let mut decoder = flate2::read::MultiGzDecoder::new(std::fs::File::open(file).unwrap());
    decoder.read_to_end(&mut text).unwrap();
    numbers(&text)
}

/// Runs a command that must fail with all these pieces in its message.
fn expect_refusal(world: &World, arguments: &str, pieces: &[&str]) {
    let (status, events, said) = run(&mut tail(world, arguments));
    assert!(status != 0 && events.is_empty(), "{arguments}: {said}");
    assert!(pieces.iter().all(|piece| said.contains(piece)), "{arguments}: {said}");
}

async fn killed_at_any_moment_it_leaves_each_event_in_the_file_once(backend: Backend) {
    let mut world = World::new(backend, 12).await;
    let mut random = fastrand::Rng::with_seed(seed());
    let (file, options) =
        (world.dir.path().join("out.ndjson"), "--since 0 --checkpoint at.json --output out.ndjson");
    let (mut total, mut cuts) = (0, 0);
    for round in 0.. {
        world.publish("", numbered(total..total + 1000, 500)).await;
        let length = || file.metadata().map_or(0, |file| file.len());
        let before = length();
        let mut child =
            tail(&world, &format!("{options} --parallel {}", random.u8(1..=10))).spawn().unwrap();
        // At the very start, in the middle of writing, or some time after a checkpoint.
        match round % 3 {
            0 => tokio::time::sleep(Duration::from_millis(random.u64(0..60))).await,
            1 => eventually("it writes", async || length() != before).await,
            _ => tokio::time::sleep(Duration::from_millis(random.u64(900..1400))).await,
        }
        world.publish("", numbered(total + 1000..total + 1500, 500)).await;
        total += 1500;
        child.kill().unwrap();
        child.wait().unwrap();
        let saved = std::fs::read(world.dir.path().join("at.json"))
            .ok()
            .map(|json| serde_json::from_slice::<Value>(&json).unwrap());
        cuts += u32::from(
            saved.is_some_and(|saved| saved["output"]["bytes"].as_u64().unwrap() < length()),
        );
        match round {
            5 => world.grow_and_wait(15).await,
            9 => world.restart().await,
            15.. if cuts >= 3 => break,
            _ => assert!(round < 60, "no kill came between a write and its checkpoint"),
        }
    }
    assert_eq!(run(&mut tail(&world, &format!("{options} --until now --strict"))).0, 0);
    assert!(numbers(&std::fs::read(file).unwrap()) == (0..total).collect::<Vec<_>>());
}

#[tokio::test]
async fn it_lives_through_a_restart_and_a_freeze_of_the_server() {
    let mut world = World::with(Backend::Embedded, 3, &[("WEIR_HEARTBEAT", "200ms")]).await;
    let options = "--parallel 3 --checkpoint at.json -o out.ndjson --idle-timeout 1s --limit 30";
    let mut child = tail(&world, options).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines();
    eventually("it has a start", async || world.dir.path().join("at.json").exists()).await;
    let (_, _, refusal) = run(&mut tail(&world, options));
    assert!(refusal.contains("another weir tail"), "{refusal}");

    world.publish("", numbered(0..10, 0)).await;
    world.weir.signal("-STOP");
    assert!(said.next().unwrap().unwrap().contains("trying again"));
    world.weir.kill();
    let mut again = weir_command();
    world.weir = Weir::spawn(
        again.args(["serve", "--listen", &world.weir.address, "--data-dir"]).arg(world.dir.path()),
    );
    world.publish("", numbered(10..30, 0)).await;
    eventually("it has ended", async || child.try_wait().unwrap().is_some()).await;
    assert!(child.wait().unwrap().success());
    assert_eq!(
        numbers(&std::fs::read(world.dir.path().join("out.ndjson")).unwrap()),
        (0..30).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn it_takes_the_request_options_and_names_mistakes() {
    let world = World::new(Backend::Embedded, 2).await;
    world.publish("", numbered(0..10, 3)).await;
    for (options, wanted) in [
        ("--since -1h --until now --parts 5,6 --filter n>=5", vec![5, 7, 9]),
        (r#"--offsets {"0":4} --until now --compress"#, vec![8]),
        (
            r#"--since {"1":0} --filter {"field":"n","value":[1,2,3]} --until now --parallel 10"#,
            vec![1, 3],
        ),
        ("--since 0 --parts 0 --limit 2 --checkpoint at.json", vec![0, 2]),
        ("--parts 0 --limit 2 --checkpoint at.json", vec![4, 6]),
    ] {
        assert_eq!(run(&mut tail(&world, options)), (0, wanted, String::new()), "{options}");
    }
    let output = tail(&world, "--since 0 --limit 1 --fields n").output().unwrap();
    assert!(!String::from_utf8(output.stdout).unwrap().contains("pad"));

    std::fs::write(world.dir.path().join("junk"), "{\"n\": 1}").unwrap();
    for (options, cause) in [
        ("--since soon", "since"),
        ("--parallel 11", "1..=10"),
        ("--checkpoint at.json", "--parts 0"),
        ("--checkpoint junk", "damaged"),
        ("--checkpoint same --output ./same", "same file"),
        ("--output missing/out", "missing/out"),
    ] {
        let (status, _, said) = run(&mut tail(&world, options));
        assert!(status != 0 && said.contains(cause), "{options}: {said}");
    }
}

#[tokio::test]
async fn a_gap_is_reported_and_fails_a_strict_run() {
    let world = World::new(Backend::Embedded, 1).await;
    world.publish("", numbered(0..10, 0)).await;
    assert_eq!(run(&mut tail(&world, "--since 0 --limit 2 --checkpoint at.json")).1, [0, 1]);
    world.expire(0, 8).await;
    let (status, events, said) =
        run(&mut tail(&world, "--checkpoint at.json --until now --strict"));
    assert!(status == 1 && events.is_empty() && said.contains("expired"), "{said}");
    let gap = "gap: in partition 0, records from offset 2 to before 8 have expired\n";
    assert_eq!(
        run(&mut tail(&world, "--checkpoint at.json --until now")),
        (0, vec![8, 9], gap.to_owned())
    );
    assert_eq!(
        run(&mut tail(&world, r#"--offsets {"0":2} --until now --parallel 4"#)),
        (0, vec![8, 9], gap.to_owned())
    );
}

#[tokio::test]
async fn a_recreated_topic_is_reported_and_read_from_its_start() {
    let world = World::new(Backend::Embedded, 1).await;
    world.publish("", numbered(0..2, 0)).await;
    let options = "--since 0 --until now --checkpoint at.json";
    assert_eq!(run(&mut tail(&world, options)).1, [0, 1]);
    world.recreate(1).await;
    world.publish("", numbered(10..14, 0)).await;
    let (status, events, said) = run(&mut tail(&world, &format!("{options} --strict")));
    assert!(status == 1 && events.is_empty() && said.contains("recreated"), "{said}");
    let gap = "gap: the topic was recreated; partition 0 starts again at offset 0\n";
    assert_eq!(
        run(&mut tail(&world, options)),
        (0, vec![10, 11, 12, 13], format!("{RESUMING}{gap}"))
    );
}

#[tokio::test]
async fn a_file_that_it_did_not_write_is_never_cut() {
    let world = World::new(Backend::Embedded, 1).await;
    world.publish("", numbered(0..5, 0)).await;
    let (file, options) =
        (world.dir.path().join("out"), "--since 0 --checkpoint at.json --output out --limit 9");
    let checkpoint =
        || std::fs::read_to_string(world.dir.path().join("at.json")).unwrap_or_default();
    let mut child = tail(&world, options).spawn().unwrap();
    eventually("all is saved", async || checkpoint().contains("\"events\": 5")).await;
    child.kill().unwrap();
    child.wait().unwrap();

    let (own, other) = (std::fs::read(&file).unwrap(), "something else\n".repeat(100));
    std::fs::write(&file, &other).unwrap();
    let (status, _, said) = run(&mut tail(&world, options));
    assert!(status == 1 && said.contains("not the file that it wrote"), "{said}");
    assert_eq!(std::fs::read_to_string(&file).unwrap(), other);

    // After a run that ended in good order, the file may be rotated.
    std::fs::write(&file, own).unwrap();
    assert_eq!(run(&mut tail(&world, &format!("{options} --until now"))).0, 0);
    std::fs::remove_file(&file).unwrap();
    world.publish("", numbered(5..7, 0)).await;
    assert_eq!(run(&mut tail(&world, &format!("{options} --until now"))).0, 0);
    assert_eq!(numbers(&std::fs::read(&file).unwrap()), [5, 6]);
}

#[tokio::test]
async fn a_closed_pipe_ends_it_quietly() {
    let world = World::new(Backend::Embedded, 1).await;
    world.publish("", numbered(0..2000, 1000)).await;
    let mut child =
        tail(&world, "--since 0").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[test]
fn every_command_has_examples_and_completions() {
    let text = |arguments: &[&str]| {
        String::from_utf8(weir_command().args(arguments).output().unwrap().stdout).unwrap()
    };
    let completions = ["bash", "zsh", "fish"].map(|shell| text(&["completions", shell]));
    for command in ["demo", "serve", "publish", "tail", "query", "repair", "completions"] {
        assert!(text(&[command, "--help"]).contains("Examples:\n  "), "{command}");
        assert!(
            completions
                .iter()
                .all(|script| script.contains(command) && !script.contains("sql-worker"))
        );
    }
}

#[tokio::test]
async fn a_new_filter_is_checked_although_there_is_a_checkpoint() {
    let world = World::new(Backend::Embedded, 1).await;
    let articles = |options: &str| {
        let mut command = weir_command();
        command.args([
            "tail",
            "--url",
            &world.weir.url(),
            "--until",
            "now",
            "--checkpoint",
            "at.json",
        ]);
        run(command.args(options.split_whitespace()).current_dir(world.dir.path()))
    };
    assert_eq!(articles("").0, 0);
    world
        .weir
        .call("POST", "/api/streams/articles/events")
        .body(r#"{"name": "a", "n": 1}"#)
        .open()
        .await;
    #[cfg(feature = "sql")]
    world.weir.rows("SELECT n FROM articles").await;
    let (status, _, said) = articles("--filter nmae=a");
    assert!(status == 1 && said.contains("nmae"), "{said}");
    assert_eq!(articles("--filter name=a").1, [1]);
}

#[tokio::test]
async fn it_takes_the_options_for_state_and_order_and_values_from_a_file() {
    let world = World::configured(Backend::Embedded, 3, r#"key = ["name"]"#).await;
    let names = ["Otter", "Sea otter", "Stoat", "Otter", "@bob"];
    let event = |(n, name)| json!({"n": n, "name": name, "at": 1_700_000_000_000u64 + n});
    world.publish("key_field=name&time_field=at", lines((0..).zip(names).map(event))).await;
    // As Notepad saves it.
    std::fs::write(world.dir.path().join("titles.txt"), "\u{FEFF}Otter\r\n\r\nSea otter \r\n")
        .unwrap();
    for (arguments, wanted) in [
        ("--since 0 --latest --parallel 3", vec![1, 2, 3, 4]),
        ("--last 2 --include key", vec![3, 4]),
        ("--since 0 --order time --limit 2", vec![0, 1]),
        ("--since 0 --filter name=@titles.txt", vec![0, 1, 3]),
        ("--since 0 --filter name!=@titles.txt", vec![2, 4]),
        ("--since 0 --filter name=@bob", vec![4]),
    ] {
        let (status, numbers, said) = run(&mut tail(&world, &format!("{arguments} --until now")));
        assert_eq!((status, numbers), (0, wanted), "{arguments}: {said}");
    }
    for (arguments, cause) in [
        ("--filter name=@missing.txt", "cannot read missing.txt"),
        ("--last 1 --parallel 2", "--parallel"),
    ] {
        let (status, _, said) = run(&mut tail(&world, arguments));
        assert!(status != 0 && said.contains(cause), "{arguments}: {said}");
    }
}

#[tokio::test]
async fn a_resume_says_that_its_start_does_not_apply() {
    let world = World::new(Backend::Embedded, 1).await;
    world.publish("", numbered(0..6, 0)).await;
    let options = "--since 0 --limit 2 --checkpoint at.json";
    assert_eq!(run(&mut tail(&world, options)), (0, vec![0, 1], String::new()));
    assert_eq!(run(&mut tail(&world, options)), (0, vec![2, 3], RESUMING.to_owned()));
    let (status, events, said) =
        run(&mut tail(&world, "--since -1h --limit 2 --checkpoint at.json"));
    assert_eq!((status, events), (0, vec![4, 5]));
    assert!(said.contains("not from --since -1h"), "{said}");
}

#[tokio::test]
async fn a_repeated_export_must_say_whether_to_overwrite_or_to_append() {
    let world = World::new(Backend::Embedded, 1).await;
    world.publish("", numbered(0..2, 0)).await;
    let written = || numbers(&std::fs::read(world.dir.path().join("out")).unwrap());
    let export = "--since 0 --until now -o out";
    assert_eq!(run(&mut tail(&world, export)).0, 0);
    world.publish("", numbered(2..3, 0)).await;
    expect_refusal(&world, export, &["first event already", "--overwrite", "--append"]);
    expect_refusal(&world, &format!("{export} --overwrite --checkpoint at.json"), &["both files"]);
    expect_refusal(&world, &format!("{export} --overwrite --append"), &["--append"]);
    expect_refusal(&world, "--since -1h --until -2h -o out --overwrite", &["after until, by 1h"]);
    // A live start cannot repeat anything.
    assert_eq!(run(&mut tail(&world, "--limit 0 -o out")), (0, vec![], String::new()));
    assert_eq!(written(), [0, 1]);
    // Nor does the next range.
    assert_eq!(run(&mut tail(&world, "--last 1 --limit 1 -o out")), (0, vec![], String::new()));
    assert_eq!(written(), [0, 1, 2]);

    assert_eq!(run(&mut tail(&world, &format!("{export} --overwrite"))).0, 0);
    assert_eq!(written(), [0, 1, 2]);
    assert_eq!(run(&mut tail(&world, &format!("{export} --append"))).0, 0);
    assert_eq!(written(), [0, 0, 1, 1, 2, 2]);

    let mut follower = tail(&world, "--since 0 -o out").stderr(Stdio::piped()).spawn().unwrap();
    let said = BufReader::new(follower.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    follower.kill().unwrap();
    follower.wait().unwrap();
    assert!(said.starts_with("warning: out is not empty"), "{said}");
}

#[tokio::test]
async fn a_name_in_gz_gets_gzip_and_other_packings_are_refused() {
    let world = World::new(Backend::Embedded, 1).await;
    let file = world.dir.path().join("out.gz");
    let export = "--since 0 --until now -o out.gz --append";
    assert_eq!(run(&mut tail(&world, export)).0, 0);
    assert!(file.metadata().unwrap().len() > 0 && gzipped_numbers(&file).is_empty());
    // Enough for several members.
    world.publish("", numbered(0..3000, 1000)).await;
    assert_eq!(run(&mut tail(&world, export)).0, 0);
    assert!(gzipped_numbers(&file) == (0..3000).collect::<Vec<_>>());

    let whole = std::fs::read(&file).unwrap();
    for (content, cause) in [(&whole[..whole.len() - 20], "damaged"), (&b"{}\n"[..], "not gzip")] {
        std::fs::write(&file, content).unwrap();
        expect_refusal(&world, export, &[cause]);
        assert!(std::fs::read(&file).unwrap() == content);
    }
    for suffix in [".zst", ".XZ", ".tar.gz"] {
        let cause = format!("cannot write {} files", suffix.to_lowercase());
        expect_refusal(&world, &format!("--limit 0 -o other{suffix}"), &[cause.as_str()]);
        assert!(!world.dir.path().join(format!("other{suffix}")).exists());
    }
}

#[tokio::test]
async fn gzip_is_whole_again_after_a_kill_in_the_middle_of_a_member() {
    let world = World::new(Backend::Embedded, 2).await;
    let file = world.dir.path().join("out.gz");
    let options = "--since 0 --checkpoint at.json -o out.gz --limit 100";
    let checkpoint =
        || std::fs::read_to_string(world.dir.path().join("at.json")).unwrap_or_default();
    world.publish("", numbered(0..5, 0)).await;
    let mut child = tail(&world, options).spawn().unwrap();
    eventually("all is saved", async || checkpoint().contains("\"events\": 5")).await;
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(gzipped_numbers(&file), [0, 1, 2, 3, 4]);

    let whole = std::fs::read(&file).unwrap();
    let mut appender = std::fs::File::options().append(true).open(&file).unwrap();
    appender.write_all(&whole[..20]).unwrap();
    world.publish("", numbered(5..8, 0)).await;
    assert_eq!(run(&mut tail(&world, &format!("{options} --until now"))).0, 0);
    assert_eq!(gzipped_numbers(&file), (0..8).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_filter_keeps_all_the_digits_of_a_number() {
    let world = World::new(Backend::Embedded, 1).await;
    let id = |last_digit: u64| format!("12345678901234567890123456789{last_digit}");
    let events: Vec<_> = (0..3).map(|n| format!(r#"{{"n":{n},"id":{}}}"#, id(n))).collect();
    world.publish("", events.join("\n")).await;
    let filter = format!(r#"{{"field":"id","value":{}}}"#, id(1));
    let options = format!("--since 0 --until now --checkpoint at.json --filter {filter}");
    assert_eq!(run(&mut tail(&world, &options)), (0, vec![1], String::new()));
    let saved = std::fs::read_to_string(world.dir.path().join("at.json")).unwrap();
    assert!(!saved.contains("u0000"), "{saved}");
}
