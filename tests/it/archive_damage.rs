//! A damaged data file is an error, and never a wrong answer.

use std::path::{Path, PathBuf};

use crate::support::*;

fn data_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(data_files(&path));
        } else if path.extension().is_some_and(|end| end == "parquet") {
            files.push(path);
        }
    }
    files
}

/// Whether the request fails. What it delivers must be right either way.
async fn is_refused(call: Call, expected: &[Value], context: &str) -> bool {
    // An abort may come before the headers have been read.
    let Ok(mut reply) = call.try_send().await else { return true };
    if reply.status != 200 {
        let status = reply.status;
        let text = reply.text().await;
        assert!(status == 503 && text.contains("checksum"), "{context}: {status} {text}");
        return true;
    }
    let mut delivered = Vec::new();
    while let Some(frame) = reply.frame().await {
        delivered.push(frame.data);
    }
    assert!(expected.starts_with(&delivered), "{context}: events were altered or left out");
    assert!(
        reply.was_aborted || delivered.len() == expected.len(),
        "{context}: a clean, early end"
    );
    reply.was_aborted
}

#[tokio::test]
async fn a_flipped_bit_never_alters_or_drops_an_event() {
    let mut world = Archived::new(Backend::Embedded, 1).await;
    let mut random = fastrand::Rng::with_seed(seed());
    let mut word = || std::iter::repeat_with(|| random.alphanumeric()).take(60).collect::<String>();
    let rows: Vec<_> = (0..400).map(|n| json!({"n": n, "word": word()})).collect();
    world.publish("", lines(rows.clone())).await;
    let events = world.read(json!({"since": 0})).await;
    assert_eq!(events.len(), rows.len());
    world.archive_and_expire().await;

    // Replay reads the values, and the query reads the typed columns.
    let refusals = async |world: &Archived, context: &str| {
        let replay = world.ndjson(json!({"since": 0, "until": "now"}));
        let sql = json!({"sql": "SELECT n, word FROM events ORDER BY n", "set": "COLD"});
        let query = world.weir.call("POST", "/api/query").body(sql.to_string());
        let query = query.header("accept", "application/x-ndjson");
        [is_refused(replay, &events, context).await, is_refused(query, &rows, context).await]
    };

    let files = data_files(world.folder.path());
    let path = files.iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    let sound = std::fs::read(path).unwrap();
    let size = sound.len();
    let footer_bytes = u32::from_le_bytes(sound[size - 8..size - 4].try_into().unwrap()) as usize;
    let footer = size - 8 - footer_bytes;
    // The magic numbers, the page index, the checksums, the footer and its length, and all between.
    let mut places = vec![0, footer - 200, footer - 1, footer, size - 8, size - 1];
    places.extend((0..4).map(|_| random.usize(footer..size)));
    places.extend((0..20).map(|part| random.usize(part * footer / 20..(part + 1) * footer / 20)));
    let mut detected = 0;
    for at in places {
        let bit = random.u32(..8);
        let mut damaged = sound.clone();
        damaged[at] ^= 1 << bit;
        std::fs::write(path, damaged).unwrap();
        // A new process has nothing of the file in its cache.
        world.restart().await;
        let context = format!("bit {bit} of byte {at} of {size}");
        let refused = refusals(&world, &context).await;
        // Every read needs the checksums and the footer.
        if at >= footer - 1 {
            assert_eq!(refused, [true, true], "{context}");
        }
        detected += usize::from(refused.contains(&true));
    }
    assert!(detected >= 25, "only {detected} of 30 flips were in bytes that were read");

    std::fs::write(path, sound).unwrap();
    assert_eq!(refusals(&world, "the restored file").await, [false, false]);
}
