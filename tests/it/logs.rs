//! What both logs must do behind the one trait.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use weir::config::Config;
use weir::log::embedded::EmbeddedLog;
use weir::log::kafka::KafkaLog;
use weir::log::{
    Cut, Log, LogError, NewRecord, Offset, Partition, PartitionState, Purpose, Reader, TopicSpec,
};

use crate::support::cluster::{Topic, brokers};
use crate::support::{Backend, PATIENCE};

on_both_logs!(
    records_come_back_byte_for_byte_from_any_offset,
    time_look_ups_agree_with_a_scan_before_and_after_deletion,
    a_reader_outside_the_log_fails_instead_of_jumping,
);

struct Fixture {
    log: Arc<dyn Log>,
    name: String,
    topic: Option<Topic>,
    _dir: TempDir,
}

impl Fixture {
    async fn new(backend: Backend) -> Self {
        let dir = TempDir::new().unwrap();
        if backend == Backend::Embedded {
            let log = EmbeddedLog::open(dir.path()).unwrap();
            log.admin()
                .unwrap()
                .put("topic", &TopicSpec { partitions: Some(2), retention: None })
                .unwrap();
            return Self { log, name: "topic".to_owned(), topic: None, _dir: dir };
        }
        let topic = Topic::named();
        topic.create(2).await;
        let mut config =
            Config { brokers: brokers(), data_dir: dir.path().to_owned(), ..Config::default() };
        (config.kafka.allow_publish, config.timeouts.lookup.0) = (true, PATIENCE);
        Self {
            log: KafkaLog::open(&config).unwrap(),
            name: topic.name.clone(),
            topic: Some(topic),
            _dir: dir,
        }
    }

    fn append(&self, partition: u32, records: impl IntoIterator<Item = (i64, Vec<u8>)>) {
        let record = |(timestamp_ms, value): (i64, Vec<u8>)| NewRecord {
            key: Some(b"key".to_vec()),
            ..NewRecord::new(Partition(partition), timestamp_ms, value.into())
        };
        self.log.append(&self.name, &records.into_iter().map(record).collect::<Vec<_>>()).unwrap();
    }

    async fn delete_before(&self, offset: u64) {
        match &self.topic {
            Some(topic) => topic.delete_before(0, offset).await,
            None => self.log.admin().unwrap().delete_before(&self.name, &cut(0, offset)).unwrap(),
        }
    }
}

fn cut(partition: u32, offset: u64) -> Cut {
    [(Partition(partition), Offset(offset))].into()
}

fn read(reader: &mut dyn Reader, count: usize) -> Result<Vec<(u64, i64, Vec<u8>)>, LogError> {
    let (mut records, deadline) = (Vec::new(), Instant::now() + PATIENCE);
    while records.len() < count {
        assert!(Instant::now() < deadline, "only {} records came", records.len());
        reader.poll(Duration::from_millis(100), &mut |step| {
            records.extend(step.record.map(|record| {
                (record.offset.0, record.timestamp_ms, record.value.unwrap().to_vec())
            }));
            if records.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
    }
    Ok(records)
}

async fn records_come_back_byte_for_byte_from_any_offset(backend: Backend) {
    let (fixture, mut random) = (Fixture::new(backend).await, fastrand::Rng::with_seed(1));
    let sizes = [0, 1, 5000, 20 << 20].into_iter().chain([300; 200]);
    let records: Vec<_> = (0..)
        .zip(sizes)
        .map(|(n, size)| {
            (n, 1000 + n as i64, (0..size).map(|_| random.u8(..)).collect::<Vec<u8>>())
        })
        .collect();
    fixture.append(1, records.iter().map(|(_, stamp, value)| (*stamp, value.clone())));
    let state = fixture.log.describe(&fixture.name).unwrap();
    assert_eq!(
        state.partitions.values(),
        [
            PartitionState::Online(Offset(0)..Offset(0)),
            PartitionState::Online(Offset(0)..Offset(204))
        ]
    );
    assert_eq!(
        fixture.log.describe("no-such-topic").unwrap_err(),
        LogError::Missing("no-such-topic".to_owned())
    );

    let mut reader = fixture.log.reader(&fixture.name, Purpose::Replay).unwrap();
    for from in [0].into_iter().chain((0..40).map(|_| random.usize(4..199))) {
        reader.assign(&cut(1, from as u64)).unwrap();
        assert!(read(&mut *reader, 5).unwrap() == records[from..from + 5], "from {from}");
        assert_eq!(*reader.position(), cut(1, from as u64 + 5));
    }
}

async fn time_look_ups_agree_with_a_scan_before_and_after_deletion(backend: Backend) {
    let (fixture, mut random) = (Fixture::new(backend).await, fastrand::Rng::with_seed(2));
    let stamps: Vec<i64> = (0..120).map(|n| 1000 + 5 * n + random.i64(0..90)).collect();
    stamps.iter().for_each(|stamp| fixture.append(0, [(*stamp, b"{}".to_vec())]));
    for start in [0, 37, 90] {
        fixture.delete_before(start as u64).await;
        // Long enough for the embedded log to take the records off the disk, too.
        tokio::time::sleep(Duration::from_millis(if start == 90 { 1500 } else { 0 })).await;
        for time in (990..1720).step_by(7) {
            let expected = (start..stamps.len())
                .find(|&offset| stamps[offset] >= time)
                .map(|offset| cut(0, offset as u64));
            let found = fixture
                .log
                .offsets_at(&fixture.name, &[(Partition(0), time), (Partition(1), time)])
                .unwrap();
            assert_eq!(found, expected.unwrap_or_default(), "time {time}, start {start}");
        }
    }
}

async fn a_reader_outside_the_log_fails_instead_of_jumping(backend: Backend) {
    let fixture = Fixture::new(backend).await;
    fixture.append(0, (1..=10).map(|stamp| (stamp, b"{}".to_vec())));
    fixture.delete_before(5).await;
    for offset in [4, 11] {
        let mut reader = fixture.log.reader(&fixture.name, Purpose::Replay).unwrap();
        reader.assign(&cut(0, offset)).unwrap();
        let expected = LogError::OutOfRange {
            topic: fixture.name.clone(),
            partition: Partition(0),
            offset: Offset(offset),
        };
        assert_eq!(read(&mut *reader, 1), Err(expected));
    }
}
