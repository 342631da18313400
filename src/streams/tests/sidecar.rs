//! An index follows the log through each of its faults.

use super::clock::{NEVER, eventually, in_time, speed_up};
use super::replica::{Replica, config, skipping};
use crate::config::{Config, IndexConfig};
use crate::event::Op;
use crate::log::scripted::{ScriptedLog, TOPIC};
use crate::log::{Offset, Partition};
use crate::sidecar::Job;
use crate::sidecar::index::{Definition, Key, Predicate};

fn index() -> Job {
    Job::Index(Definition::new("id", None).unwrap())
}

fn two_partitions_of_ten() -> ScriptedLog {
    let log = ScriptedLog::new(2);
    log.produce(0, 10);
    log.produce(1, 10);
    log
}

async fn start(log: &ScriptedLog, mut config: Config) -> Replica {
    speed_up();
    let index = IndexConfig { field: "id".to_owned(), transformer: None };
    config.streams.get_mut().get_mut(TOPIC).unwrap().indexes.push(index);
    Replica::start(log, config).await
}

/// Waits for the index, which must then find the log's record at this place and nothing else.
async fn assert_indexed(replica: &Replica, partition: u32, offset: u64) {
    let (sidecar, job) = (&replica.stream.sidecar, index());
    let snapshot = replica.refresh().await;
    let progress =
        in_time("the index", sidecar.wait_for_job(&job, &snapshot, NEVER)).await.unwrap();

    let id = replica.log.records()[&(partition, offset)];
    let ranges = vec![Key::number(id as f64).range(Op::Eq)];
    let predicate = Predicate::Keys { index: job.id(), ranges };
    let mut found = Vec::new();
    for (partition, candidates) in sidecar.select(&progress, &predicate, &snapshot.ranges(), 1000) {
        let ranges = candidates.spans.ranges().iter();
        found.extend(ranges.map(|range| (partition.0, range.start.0..range.end.0)));
    }
    assert_eq!(found, [(partition, offset..offset + 1)]);
}

#[tokio::test]
async fn the_index_goes_on_after_records_expired_unread() {
    let log = two_partitions_of_ten();
    let replica = start(&log, config()).await;
    assert_indexed(&replica, 0, 9).await;

    log.set_down(true);
    log.produce(0, 10);
    log.expire_before(0, 15);
    log.set_down(false);
    assert_indexed(&replica, 0, 15).await;
}

#[tokio::test]
async fn the_index_has_the_records_that_took_truncated_offsets() {
    let log = two_partitions_of_ten();
    let replica = start(&log, config()).await;
    assert_indexed(&replica, 0, 9).await;

    // The end offset is the same as before, so only the epoch shows the truncation.
    log.set_down(true);
    log.elect_unclean(0, 6);
    log.produce(0, 4);
    log.set_down(false);
    for (partition, offset) in [(0, 6), (0, 9), (0, 5), (1, 9)] {
        assert_indexed(&replica, partition, offset).await;
    }
}

#[tokio::test]
async fn a_clean_election_makes_the_sidecar_read_nothing_again() {
    let log = two_partitions_of_ten();
    let replica = start(&log, config()).await;
    assert_indexed(&replica, 0, 9).await;
    let sent = log.records_sent();

    log.elect(0);
    log.produce(0, 1);
    assert_indexed(&replica, 0, 10).await;
    // The old tail, the new tail and the sidecar may each fetch the new record.
    assert!(log.records_sent() - sent < 10, "{} records were sent", log.records_sent() - sent);
}

#[tokio::test]
async fn the_index_starts_again_in_a_recreated_topic() {
    let log = two_partitions_of_ten();
    let replica = start(&log, config()).await;
    assert_indexed(&replica, 0, 9).await;

    log.recreate(3);
    log.produce(0, 10);
    log.produce(2, 1);
    assert_indexed(&replica, 0, 3).await;
    assert_indexed(&replica, 2, 0).await;
}

#[tokio::test]
async fn a_partition_without_a_leader_holds_up_no_other() {
    let log = two_partitions_of_ten();
    let replica = start(&log, config()).await;
    assert_indexed(&replica, 0, 9).await;

    log.lose_leader(0);
    log.produce(0, 5);
    log.produce(1, 5);
    assert_indexed(&replica, 1, 14).await;
    log.elect(0);
    assert_indexed(&replica, 0, 10).await;
}

#[tokio::test]
async fn an_unreadable_batch_stops_its_partition_until_it_is_repaired() {
    let log = two_partitions_of_ten();
    log.set_damaged(0, 4..6);
    let replica = start(&log, config()).await;
    let snapshot = replica.refresh().await;
    eventually("the index to reach the batch", async || {
        replica.stream.sidecar.progress(&snapshot).is_some_and(|progress| {
            [0, 1].map(|number| progress.reached(&index(), Partition(number)))
                == [Offset(4), Offset(10)]
        })
    })
    .await;

    log.set_damaged(0, 0..0);
    assert_indexed(&replica, 0, 4).await;
}

#[tokio::test]
async fn the_index_passes_a_skipped_batch() {
    let log = two_partitions_of_ten();
    log.set_damaged(0, 4..6);
    let replica = start(&log, skipping(config(), 0, 4..6)).await;
    assert_indexed(&replica, 0, 3).await;
    assert_indexed(&replica, 0, 6).await;
}
