//! The archiver follows the log through each of its faults, as scans of `COLD` and `MERGED` show.

use super::table_scan::{TableScan, records_where, select_all};
use crate::log::scripted::{Records, ScriptedLog};
use crate::log::{Epoch, Offset, Partition};
use crate::sidecar::Job;
use crate::sql::Set;
use crate::sql::protocol::ScanMode;
use crate::streams::tests::clock::{NEVER, eventually, in_time};
use crate::streams::tests::replica::{Replica, config, skipping};

fn two_partitions_of_ten() -> ScriptedLog {
    let log = ScriptedLog::new(2);
    log.produce(0, 10);
    log.produce(1, 10);
    log
}

/// Two partitions of ten records, all archived.
async fn start() -> (ScriptedLog, Replica) {
    let log = two_partitions_of_ten();
    let replica = Replica::with_archive(&log, config()).await;
    wait_until_archived(&replica, &log.records()).await;
    (log, replica)
}

/// Until then, a scan of the archive may fail or lack rows, but must have no other row.
async fn wait_until_archived(replica: &Replica, expected: &Records) {
    eventually("the archive", async || match select_all(replica, Set::Cold).await {
        Ok(rows) => {
            assert!(rows.iter().all(|(place, id)| expected.get(place) == Some(id)), "{rows:?}");
            rows == *expected
        }
        Err(error) => {
            println!("{error}");
            false
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_archive_keeps_what_expires_and_passes_what_expired_unread() {
    let (log, replica) = start().await;
    log.set_down(true);
    log.produce(0, 10);
    log.expire_before(0, 15);
    log.set_down(false);

    let kept = records_where(&replica, |_, offset| !(10..15).contains(&offset));
    wait_until_archived(&replica, &kept).await;
    assert_eq!(select_all(&replica, Set::Merged).await.unwrap(), kept);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_archive_replaces_truncated_records() {
    let (log, replica) = start().await;
    log.elect_unclean(0, 6);
    log.produce(0, 4);
    assert_eq!(select_all(&replica, Set::Merged).await.unwrap(), log.records());
    wait_until_archived(&replica, &log.records()).await;

    log.expire_before(0, 10);
    assert_eq!(select_all(&replica, Set::Merged).await.unwrap(), log.records());

    // Kafka forgets where an expired epoch ended, so the table must know.
    let snapshot = replica.refresh().await;
    let archived = replica.stream.reader.archived(&snapshot).await.unwrap().unwrap();
    assert_eq!(archived.epoch_end(Partition(0), Epoch(0)), Offset(6));
    assert_eq!(archived.epoch_end(Partition(0), Epoch(1)), Offset::MAX);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_recreated_topic_gets_an_archive_of_its_own() {
    let (log, replica) = start().await;
    log.recreate(2);
    log.produce(0, 4);
    log.produce(1, 15);
    wait_until_archived(&replica, &log.records()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_partition_without_a_leader_holds_up_no_other() {
    let (log, replica) = start().await;
    log.lose_leader(0);
    log.produce(0, 5);
    log.produce(1, 5);
    let online = records_where(&replica, |partition, offset| partition == 1 || offset < 10);
    wait_until_archived(&replica, &online).await;

    log.elect(0);
    wait_until_archived(&replica, &log.records()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_unreadable_batch_holds_up_only_its_partition() {
    let log = two_partitions_of_ten();
    log.set_damaged(0, 4..6);
    let replica = Replica::with_archive(&log, config()).await;
    let before_it = records_where(&replica, |partition, offset| partition == 1 || offset < 4);
    wait_until_archived(&replica, &before_it).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_archiver_passes_a_skipped_batch() {
    let log = two_partitions_of_ten();
    log.set_damaged(0, 4..6);
    let replica = Replica::with_archive(&log, skipping(config(), 0, 4..6)).await;
    let readable =
        records_where(&replica, |partition, offset| partition == 1 || !(4..6).contains(&offset));
    wait_until_archived(&replica, &readable).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_log_sends_a_new_record_once_for_sidecar_archiver_and_following_scan() {
    let (log, replica) = start().await;
    let wait_for_sidecar = async || {
        let snapshot = replica.refresh().await;
        let sidecar = &replica.stream.sidecar;
        in_time("the sidecar", sidecar.wait_for_job(&Job::Schema(0), &snapshot, NEVER)).await;
    };
    let mut scan = TableScan::plan(&replica, Set::Hot, ScanMode::Following).await.unwrap();
    scan.take(20).await.unwrap();
    wait_for_sidecar().await;
    let sent = log.records_sent();

    for round in 1..=3 {
        log.produce(0, 50);
        log.produce(1, 50);
        assert_eq!(scan.take(100).await.unwrap().len(), 100);
        wait_for_sidecar().await;
        wait_until_archived(&replica, &log.records()).await;
        assert_eq!(log.records_sent() - sent, round * 100);
    }
}
