//! Damage, repair and reopening, on real files.

use std::fs;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::time::Instant;

use tempfile::TempDir;

use super::*;

const FIRST: Partition = Partition(0);

/// Without the upkeep thread, so that dropping it closes it at once.
fn open(dir: &TempDir) -> Result<EmbeddedLog, LogError> {
    EmbeddedLog::load(dir.path())
}

/// Each record has its number as value, and as stamp.
fn append(log: &EmbeddedLog, numbers: Range<u64>) -> Result<(), LogError> {
    let record = |number: u64| NewRecord::new(FIRST, number as i64, number.to_string().into());
    log.append("t", &numbers.map(record).collect::<Vec<_>>())
}

fn assert_has(log: &EmbeddedLog, offsets: Range<u64>) {
    let (mut reader, mut found) = (log.reader("t", Purpose::Replay).unwrap(), Vec::new());
    reader.assign(&[(FIRST, Offset(offsets.start))].into()).unwrap();
    let mut sink = |step: crate::log::Step| {
        found.push(String::from_utf8(step.record.unwrap().value.unwrap().to_vec()).unwrap());
        if step.next.0 == offsets.end { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    reader.poll(Duration::ZERO, &mut sink).unwrap();
    assert_eq!(found, offsets.map(|number| number.to_string()).collect::<Vec<_>>());
}

fn end(log: &EmbeddedLog) -> u64 {
    log.topic("t").unwrap().bounds(FIRST).unwrap().end.0
}

fn file(dir: &TempDir, name: &str) -> PathBuf {
    dir.path().join("log").join(name)
}

/// Offsets 0 to 49 in five batches, and where each of those is in the journal.
fn filled() -> (TempDir, Vec<Range<usize>>) {
    let dir = TempDir::new().unwrap();
    open(&dir).unwrap().put("t", &TopicSpec::default()).unwrap();
    // Reopening drops the journal's padding.
    let log = open(&dir).unwrap();
    for batch in 0..5 {
        append(&log, batch * 10..batch * 10 + 10).unwrap();
    }
    drop(log);
    let journal = journal::scan_all(&file(&dir, "")).unwrap().remove(0);
    assert!(journal.unreadable().is_empty());
    let batches = &journal.batches[journal.batches.len() - 5..];
    (
        dir,
        batches.iter().map(|batch| batch.bytes.start as usize..batch.bytes.end as usize).collect(),
    )
}

fn edit_journal(dir: &TempDir, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = fs::read(file(dir, "0.jnl")).unwrap();
    edit(&mut bytes);
    fs::write(file(dir, "0.jnl"), &bytes).unwrap();
    bytes
}

fn assert_refused(dir: &TempDir) {
    let before = fs::read(file(dir, "0.jnl")).ok();
    let error = open(dir).err().expect("the log opened").to_string();
    assert!(error.contains("weir repair"), "{error}");
    assert_eq!(fs::read(file(dir, "0.jnl")).ok(), before);
}

fn lost(log: &EmbeddedLog) -> Vec<(u64, u64)> {
    log.lost_offsets("t").iter().map(|(_, lost)| (lost.start.0, lost.end.0)).collect()
}

#[test]
fn a_cut_at_any_byte_is_refused() {
    let (dir, batches) = filled();
    for length in (batches[4].start - 20..batches[4].end).rev().chain([0]) {
        edit_journal(&dir, |bytes| bytes.truncate(length));
        assert_refused(&dir);
    }
}

#[test]
fn a_flip_in_any_byte_of_a_batch_is_refused_even_without_a_checkpoint() {
    let (dir, batches) = filled();
    fs::remove_file(file(&dir, "checkpoint")).unwrap();
    for at in batches[2].clone() {
        edit_journal(&dir, |bytes| bytes[at] ^= 0x40);
        assert_refused(&dir);
        edit_journal(&dir, |bytes| bytes[at] ^= 0x40);
    }
    assert_has(&open(&dir).unwrap(), 0..50);
}

#[test]
fn a_torn_write_that_was_not_acknowledged_is_dropped() {
    let (dir, batches) = filled();
    for length in [1, 13, 20, 200, batches[4].len() - 1] {
        edit_journal(&dir, |bytes| {
            bytes.extend_from_within(batches[4].start..batches[4].start + length);
            bytes.extend([0; 1000]);
        });
        let log = open(&dir).unwrap();
        assert_has(&log, 0..50);
        assert_eq!(end(&log), 50);
    }
}

#[test]
fn repair_keeps_the_batches_on_both_sides_of_the_damage() {
    let (dir, batches) = filled();
    let damaged = edit_journal(&dir, |bytes| bytes[batches[1].start] ^= 4);
    let report = repair(dir.path()).unwrap();
    assert_eq!(report.lost, [("t".to_owned(), FIRST, Offset(10)..Offset(20))]);
    assert_eq!(fs::read(report.backup.unwrap().join("0.jnl")).unwrap(), damaged);
    let again = repair(dir.path()).unwrap();
    assert!(again.damage.is_none() && again.lost.is_empty());

    let log = open(&dir).unwrap();
    assert_has(&log, 0..10);
    assert_has(&log, 20..50);
    assert_eq!((lost(&log), end(&log)), (vec![(10, 20)], 50));
    assert_eq!(log.offsets_at("t", &[(FIRST, 15)]).unwrap()[&FIRST], Offset(10));
    let mut reader = log.reader("t", Purpose::Replay).unwrap();
    reader.assign(&[(FIRST, Offset(10))].into()).unwrap();
    assert!(reader.poll(Duration::ZERO, &mut |_| ControlFlow::Continue(())).is_err());

    let database = log.store.database().unwrap();
    let keyspace = database.keyspace(log.topic("t").unwrap().definition().id).unwrap();
    let stored = keyspace.get(b"l\0\0\0\0\0\0\0\0\0\0\0\x0a").unwrap().unwrap();
    assert_eq!(&*stored, b"\0\0\0\0\0\0\0\x14");
}

#[test]
fn repair_restores_a_topic_and_its_end_when_the_journal_is_gone() {
    let (dir, _) = filled();
    fs::remove_file(file(&dir, "0.jnl")).unwrap();
    assert_refused(&dir);
    repair(dir.path()).unwrap();
    let log = open(&dir).unwrap();
    assert_eq!(lost(&log), [(0, 50)]);
    assert_eq!(log.offsets_at("t", &[(FIRST, 30)]).unwrap()[&FIRST], Offset(0));
    append(&log, 50..60).unwrap();
    assert_has(&log, 50..60);
}

#[test]
fn repair_does_not_bring_back_what_was_deleted() {
    let (dir, batches) = filled();
    open(&dir).unwrap().delete_before("t", &[(FIRST, Offset(25))].into()).unwrap();
    edit_journal(&dir, |bytes| bytes.truncate(batches[4].end));
    repair(dir.path()).unwrap();
    assert_eq!(open(&dir).unwrap().topic("t").unwrap().bounds(FIRST).unwrap().start, Offset(25));

    open(&dir).unwrap().delete("t").unwrap();
    edit_journal(&dir, |bytes| bytes.truncate(batches[4].end));
    repair(dir.path()).unwrap();
    assert!(open(&dir).unwrap().topics().unwrap().is_empty());
}

#[test]
fn without_a_checkpoint_repair_skips_all_that_the_lost_bytes_could_hold() {
    let (dir, batches) = filled();
    fs::remove_file(file(&dir, "checkpoint")).unwrap();
    edit_journal(&dir, |bytes| bytes[batches[4].start] ^= 4);
    assert_refused(&dir);
    repair(dir.path()).unwrap();
    let log = open(&dir).unwrap();
    assert!(end(&log) >= 50);
    assert_eq!(lost(&log), [(40, end(&log))]);
}

#[test]
fn an_interrupted_repair_must_be_finished_and_keeps_its_margin() {
    let (dir, _) = filled();
    fs::write(file(&dir, "repairing"), "1\n7").unwrap();
    assert_refused(&dir);
    repair(dir.path()).unwrap();
    assert_eq!(lost(&open(&dir).unwrap()), [(50, 57)]);
}

#[test]
fn a_reader_and_a_writer_go_on_after_a_reopening() {
    let (dir, _) = filled();
    let log = open(&dir).unwrap();
    let mut reader = log.reader("t", Purpose::Live).unwrap();
    reader.assign(&[(FIRST, Offset(50))].into()).unwrap();
    let error = log.store.fail(LogError::Unavailable("no space".to_owned()));
    assert_eq!((append(&log, 50..60), log.stall("t")), (Err(error.clone()), Some(error)));
    assert_has(&log, 0..50);

    let started = Instant::now();
    while log.stall("t").is_some() {
        assert!(started.elapsed() < Duration::from_secs(30), "{:?}", log.stall("t"));
        log.store.maintain();
    }
    append(&log, 50..60).unwrap();
    reader.poll(Duration::ZERO, &mut |_| ControlFlow::Continue(())).unwrap();
    assert_eq!(reader.position()[&FIRST], Offset(60));
    assert_has(&log, 0..60);
}
