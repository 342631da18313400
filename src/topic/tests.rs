//! A topic's reader and its cache, on the scripted log.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use futures_util::future::join_all;

use super::{BlockCache, CacheUse, Pool, ReadOptions, Sink, Topic, TopicReader};
use crate::config::Config;
use crate::log::scripted::{ScriptedLog, TOPIC};
use crate::log::{LogError, Offset, Partition, Purpose, Step, TopicSnapshot};
use crate::streams::tests::clock::{eventually, in_time};
use crate::streams::tests::replica::{config, skipping};

const CACHE_BYTES: usize = 64 << 10;
const PARTITION: Partition = Partition(0);

/// A topic of one partition, with no feed or sidecar to add to the log's counts.
struct Fixture {
    reader: TopicReader,
    pool: Arc<Pool>,
    /// From the first lookup.
    snapshot: Arc<TopicSnapshot>,
}

struct Taken {
    offsets: Vec<u64>,
    next: Offset,
}

impl Sink for Taken {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        self.offsets.extend(step.record.map(|record| record.offset.0));
        self.next = step.next;
        ControlFlow::Continue(())
    }
}

impl Fixture {
    async fn start(log: &ScriptedLog, config: Config) -> Self {
        Self::with_cache(log, config, CACHE_BYTES).await
    }

    async fn with_cache(log: &ScriptedLog, config: Config, bytes: usize) -> Self {
        let log = Arc::new(log.clone());
        let topic = Topic::start(TOPIC, Arc::new(config), log.clone(), BlockCache::new(bytes));
        Self {
            snapshot: topic.refresh().await.unwrap(),
            reader: TopicReader { topic, archive: None },
            pool: Pool::new("test", log, Purpose::Replay, 4),
        }
    }

    /// The offsets of the records in a range of the first snapshot.
    async fn read(&self, offsets: Range<u64>, cache: CacheUse) -> Result<Vec<u64>, LogError> {
        let options = ReadOptions::new(&self.pool, cache);
        let mut taken = Taken { offsets: Vec::new(), next: Offset(offsets.start) };
        in_time("a read", async {
            while taken.next.0 < offsets.end {
                let ranges = [(PARTITION, taken.next..Offset(offsets.end))].into();
                let outcome;
                (taken, outcome) = self.reader.read(&self.snapshot, ranges, &options, taken).await;
                outcome?;
            }
            Ok(taken.offsets)
        })
        .await
    }

    async fn wait_for_tail(&self, offset: u64) {
        let head = || self.reader.topic.status().live.unwrap().tail.head_of(PARTITION);
        eventually("the tail", async || head() == Some(Offset(offset))).await;
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        self.reader.topic.shut_down();
    }
}

fn log_of(records: u64) -> ScriptedLog {
    let log = ScriptedLog::new(1);
    log.produce(0, records);
    log
}

#[tokio::test]
async fn a_range_may_start_and_end_at_offsets_without_records() {
    let log = log_of(0);
    let fixture = Fixture::start(&log, config()).await;
    for _ in 0..3 {
        log.produce(0, 2);
        log.write_marker(0);
    }
    fixture.wait_for_tail(9).await;
    for cache in [CacheUse::Bypass, CacheUse::Read] {
        assert_eq!(fixture.read(2..6, cache).await, Ok(vec![3, 4]));
        assert_eq!(fixture.read(7..9, cache).await, Ok(vec![7]));
    }
}

#[tokio::test]
async fn expired_offsets_are_out_of_range_even_while_they_are_cached() {
    let log = log_of(0);
    let fixture = Fixture::start(&log, config()).await;
    log.produce(0, 10);
    fixture.wait_for_tail(10).await;
    log.expire_before(0, 8);
    fixture.reader.topic.refresh().await.unwrap();

    let expired =
        LogError::OutOfRange { topic: TOPIC.to_owned(), partition: PARTITION, offset: Offset(7) };
    assert_eq!(fixture.read(7..10, CacheUse::Read).await, Err(expired));
    assert_eq!(fixture.read(8..10, CacheUse::Read).await, Ok(vec![8, 9]));
}

#[tokio::test]
async fn many_readers_learn_of_a_truncation_from_one_lookup() {
    let log = log_of(10);
    let fixture = Fixture::start(&log, config()).await;
    log.elect_unclean(0, 6);
    log.produce(0, 10);

    let truncated =
        LogError::Truncated { topic: TOPIC.to_owned(), to: [(PARTITION, Offset(6))].into() };
    for outcome in join_all((0..20).map(|_| fixture.read(0..10, CacheUse::ReadAndFill))).await {
        assert_eq!(outcome, Err(truncated.clone()));
    }
    assert_eq!(fixture.read(4..6, CacheUse::Bypass).await, Ok(vec![4, 5]));
    assert_eq!(log.epoch_lookups(), 1);
}

#[tokio::test]
async fn offsets_of_an_earlier_topic_are_not_read_from_its_successor() {
    let log = log_of(10);
    let fixture = Fixture::start(&log, config()).await;
    log.recreate(1);
    log.produce(0, 10);
    assert_eq!(fixture.read(0..10, CacheUse::Read).await, Err(LogError::Changed(TOPIC.to_owned())));
}

#[tokio::test]
async fn an_unreadable_batch_is_reported_with_its_exact_offsets() {
    let log = log_of(100);
    log.set_damaged(0, 40..63);
    let fixture = Fixture::start(&log, config()).await;
    match fixture.read(0..100, CacheUse::Read).await {
        Err(LogError::Unreadable(range)) => assert_eq!(range.offsets, Offset(40)..Offset(63)),
        other => panic!("{other:?}"),
    }
    assert_eq!(fixture.read(38..40, CacheUse::Read).await, Ok(vec![38, 39]));
    assert_eq!(fixture.read(63..65, CacheUse::Read).await, Ok(vec![63, 64]));
}

#[tokio::test]
async fn a_skipped_batch_reads_as_offsets_without_records() {
    let log = log_of(10);
    log.set_damaged(0, 2..8);
    let fixture = Fixture::start(&log, skipping(config(), 0, 2..8)).await;
    assert_eq!(fixture.read(0..10, CacheUse::Read).await, Ok(vec![0, 1, 8, 9]));
    assert_eq!(fixture.reader.topic.faults.unreadable(), []);
}

#[tokio::test]
async fn many_readers_of_one_range_cause_one_fetch() {
    let log = log_of(20);
    let fixture = Fixture::start(&log, config()).await;
    for outcome in join_all((0..50).map(|_| fixture.read(0..20, CacheUse::ReadAndFill))).await {
        assert_eq!(outcome, Ok((0..20).collect()));
    }
    assert_eq!(log.records_sent(), 20);
}

#[tokio::test]
async fn readers_that_arrive_further_and_further_back_share_a_second_fetch() {
    let log = log_of(1000);
    let fixture = Fixture::with_cache(&log, config(), 64 << 20).await;
    let starts = || (50..100).rev().map(|tens| 10 * tens);
    let reads = starts().map(|start| fixture.read(start..1000, CacheUse::ReadAndFill));
    for (outcome, start) in join_all(reads).await.into_iter().zip(starts()) {
        assert_eq!(outcome, Ok((start..1000).collect()));
    }
    assert!(log.records_sent() < 1000, "{}", log.records_sent());
}

#[tokio::test]
async fn a_crowd_reads_exactly_its_ranges_through_a_cache_that_is_too_small() {
    let log = log_of(0);
    for _ in 0..200 {
        log.produce(0, 9);
        log.write_marker(0);
    }
    let fixture = Fixture::start(&log, config()).await;
    let mut random = fastrand::Rng::with_seed(1);
    let ranges: Vec<_> = (0..40).map(|_| random.u64(..1000)..random.u64(1000..=2000)).collect();
    let reads = ranges.iter().map(|range| fixture.read(range.clone(), CacheUse::ReadAndFill));
    for (outcome, range) in join_all(reads).await.into_iter().zip(ranges) {
        assert_eq!(outcome, Ok(range.filter(|offset| offset % 10 != 9).collect()));
    }
}

#[tokio::test]
async fn a_long_scan_does_not_evict_the_tails_blocks() {
    let log = log_of(5000);
    let fixture = Fixture::start(&log, config()).await;
    log.produce(0, 20);
    fixture.wait_for_tail(5020).await;

    for start in (0..5000).step_by(50) {
        fixture.read(start..start + 50, CacheUse::ReadAndFill).await.unwrap();
    }
    let fetched_for = async |offsets: Range<u64>| {
        let before = log.records_sent();
        assert_eq!(fixture.read(offsets.clone(), CacheUse::Read).await, Ok(offsets.collect()));
        log.records_sent() - before
    };
    assert_eq!(fetched_for(4950..5000).await, 0, "the scan has filled the cache");
    assert_eq!(fetched_for(0..50).await, 50, "the scan is larger than the cache");
    assert_eq!(fetched_for(5000..5020).await, 0);
}
