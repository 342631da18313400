//! A scan of the log gives the right rows or an error, whatever happens to the log meanwhile.

use super::table_scan::{TableScan, records_where, select_all};
use crate::config::Config;
use crate::log::scripted::{Records, ScriptedLog, TOPIC};
use crate::log::{LogError, Offset, Partition};
use crate::sql::protocol::ScanMode;
use crate::sql::{Set, SqlError};
use crate::streams::tests::clock::speed_up;
use crate::streams::tests::replica::{Replica, config, skipping};

/// Two partitions of ten records.
async fn start() -> (ScriptedLog, Replica) {
    speed_up();
    let log = ScriptedLog::new(2);
    log.produce(0, 10);
    log.produce(1, 10);
    let replica = Replica::start(&log, config()).await;
    (log, replica)
}

/// One partition of ten records, of which 4 and 5 are unreadable.
async fn start_damaged(config: Config) -> Replica {
    speed_up();
    let log = ScriptedLog::new(1);
    log.produce(0, 10);
    log.set_damaged(0, 4..6);
    Replica::start(&log, config).await
}

async fn plan(replica: &Replica) -> TableScan {
    TableScan::plan(replica, Set::Hot, ScanMode::Ordered).await.unwrap()
}

/// A following scan that has caught up.
async fn follow(replica: &Replica) -> TableScan {
    let mut scan = TableScan::plan(replica, Set::Hot, ScanMode::Following).await.unwrap();
    assert_eq!(scan.take(20).await.unwrap(), replica.log.records());
    scan
}

fn log_error(outcome: Result<Records, SqlError>) -> LogError {
    match outcome {
        Err(SqlError::Log(error)) => error,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_scan_leaves_out_what_expires_before_it_is_read() {
    let (log, replica) = start().await;
    let scan = plan(&replica).await;
    log.expire_before(0, 7);
    let retained = records_where(&replica, |partition, offset| partition == 1 || offset >= 7);
    assert_eq!(scan.finish().await.unwrap(), retained);
}

#[tokio::test]
async fn a_scan_outlasts_a_clean_election() {
    let (log, replica) = start().await;
    let scan = plan(&replica).await;
    let planned = log.records();
    log.elect(0);
    log.produce(0, 5);
    replica.refresh().await;
    assert_eq!(scan.finish().await.unwrap(), planned);
}

#[tokio::test]
async fn a_truncation_fails_a_scan_and_the_next_has_the_new_records() {
    let (log, replica) = start().await;
    let scan = plan(&replica).await;
    log.elect_unclean(0, 6);
    log.produce(0, 4);
    let to = [(Partition(0), Offset(6))].into();
    assert_eq!(log_error(scan.finish().await), LogError::Truncated { topic: TOPIC.to_owned(), to });
    assert_eq!(select_all(&replica, Set::Hot).await.unwrap(), log.records());
}

#[tokio::test]
async fn a_recreation_fails_a_scan_and_the_next_has_the_new_records() {
    let (log, replica) = start().await;
    let scan = plan(&replica).await;
    log.recreate(2);
    log.produce(0, 10);
    log.produce(1, 10);
    assert_eq!(log_error(scan.finish().await), LogError::Changed(TOPIC.to_owned()));
    assert_eq!(select_all(&replica, Set::Hot).await.unwrap(), log.records());
}

#[tokio::test]
async fn no_scan_starts_while_a_partition_has_no_leader() {
    let (log, replica) = start().await;
    log.lose_leader(1);
    assert_eq!(log_error(select_all(&replica, Set::Hot).await), LogError::no_leader(Partition(1)));
    log.elect(1);
    assert_eq!(select_all(&replica, Set::Hot).await.unwrap(), log.records());
}

#[tokio::test]
async fn an_unreadable_batch_fails_a_scan() {
    let replica = start_damaged(config()).await;
    match log_error(select_all(&replica, Set::Hot).await) {
        LogError::Unreadable(range) => assert_eq!(range.offsets, Offset(4)..Offset(6)),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_scan_leaves_out_a_skipped_batch() {
    let replica = start_damaged(skipping(config(), 0, 4..6)).await;
    let readable = records_where(&replica, |_, offset| !(4..6).contains(&offset));
    assert_eq!(select_all(&replica, Set::Hot).await.unwrap(), readable);
}

#[tokio::test]
async fn a_following_scan_fails_rather_than_pass_expired_records() {
    let (log, replica) = start().await;
    let mut scan = follow(&replica).await;
    log.set_down(true);
    log.produce(0, 10);
    log.expire_before(0, 15);
    log.set_down(false);
    assert_eq!(
        log_error(scan.take(1).await),
        LogError::OutOfRange {
            topic: TOPIC.to_owned(),
            partition: Partition(0),
            offset: Offset(10)
        }
    );
}

#[tokio::test]
async fn a_following_scan_goes_back_to_a_truncation() {
    let (log, replica) = start().await;
    let mut scan = follow(&replica).await;
    log.elect_unclean(0, 6);
    log.produce(0, 6);
    let new = records_where(&replica, |partition, offset| partition == 0 && offset >= 6);
    assert_eq!(scan.take(6).await.unwrap(), new);
}

#[tokio::test]
async fn a_recreation_fails_a_following_scan() {
    let (log, replica) = start().await;
    let mut scan = follow(&replica).await;
    log.recreate(2);
    log.produce(0, 15);
    assert_eq!(log_error(scan.take(1).await), LogError::Changed(TOPIC.to_owned()));
}

#[tokio::test]
async fn a_following_scan_outlasts_a_lost_leader_and_reads_an_added_partition() {
    let (log, replica) = start().await;
    let mut scan = follow(&replica).await;
    let from = |wanted, start| {
        records_where(&replica, |partition, offset| partition == wanted && offset >= start)
    };
    log.lose_leader(0);
    replica.refresh().await;
    log.produce(0, 5);
    log.produce(1, 5);
    assert_eq!(scan.take(5).await.unwrap(), from(1, 10));

    log.elect(0);
    assert_eq!(scan.take(5).await.unwrap(), from(0, 10));

    log.add_partition();
    log.produce(2, 5);
    assert_eq!(scan.take(5).await.unwrap(), from(2, 0));
}
