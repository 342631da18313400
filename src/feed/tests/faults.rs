//! What clients see of each fault of the log, one fault at a time.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;

use super::client::Client;
use crate::feed::Format;
use crate::log::scripted::ScriptedLog;
use crate::log::{Offset, Partition};
use crate::sidecar::Job;
use crate::streams::tests::clock::{NEVER, eventually, in_time, speed_up};
use crate::streams::tests::replica::{Replica, config, skipping};
use crate::topic::{Gap, GapReason};

/// Two partitions of ten records.
async fn start() -> (ScriptedLog, Replica) {
    speed_up();
    let log = ScriptedLog::new(2);
    log.produce(0, 10);
    log.produce(1, 10);
    let replica = Replica::start(&log, config()).await;
    (log, replica)
}

/// Clients that have caught up: one of each format that stays connected, then one that has left.
async fn clients(replica: &Replica) -> [Client<'_>; 4] {
    let formats = [Format::Sse, Format::Ndjson, Format::Sse, Format::Ndjson];
    let mut clients = formats.map(|format| Client::new(replica, format));
    assert_catch_up(&mut clients, &[]).await;
    clients[2..].iter_mut().for_each(Client::disconnect);
    clients
}

/// Each client ends with the log's records, and has been told of just these gaps.
async fn assert_catch_up(clients: &mut [Client<'_>], gaps: &[Gap]) {
    join_all(clients.iter_mut().map(Client::catch_up)).await;
    for (number, client) in clients.iter().enumerate() {
        assert_eq!(client.gaps, gaps, "client {number}");
    }
}

async fn read_until_each_has(clients: &mut [Client<'_>], count: usize) {
    let has_count = |client: &Client| client.copy.len() == count;
    join_all(clients.iter_mut().map(|client| client.read_until(has_count))).await;
}

fn gap(reason: GapReason, offsets: Range<u64>) -> Gap {
    Gap::new(Partition(0), reason, Offset(offsets.start)..Offset(offsets.end))
}

#[tokio::test]
async fn records_that_expire_during_an_outage_are_a_gap() {
    let (log, replica) = start().await;
    let mut clients = clients(&replica).await;
    log.set_down(true);
    log.produce(0, 10);
    log.expire_before(0, 15);
    eventually("a failed lookup", async || replica.stream.topic.health().is_err()).await;
    log.set_down(false);
    assert_catch_up(&mut clients, &[gap(GapReason::Expired, 10..15)]).await;
    assert_eq!(clients[0].connections, 1);
}

#[tokio::test]
async fn a_truncation_is_a_gap_whether_the_log_is_now_shorter_as_long_or_longer() {
    let (log, replica) = start().await;
    let mut clients = clients(&replica).await;
    let mut gaps = Vec::new();
    for (cut, added) in [(6, 2), (5, 3), (4, 20)] {
        gaps.push(gap(GapReason::Truncated, cut..log.offsets(0).end));
        log.elect_unclean(0, cut);
        log.produce(0, added);
        assert_catch_up(&mut clients, &gaps).await;
        clients[2..].iter_mut().for_each(Client::disconnect);
    }
    assert_eq!(clients[0].connections, 1);
}

#[tokio::test]
async fn a_client_that_missed_two_truncations_goes_back_to_the_lower() {
    let (log, replica) = start().await;
    let mut clients = clients(&replica).await;
    for cut in [3, 7] {
        log.elect_unclean(0, cut);
        log.produce(0, 10);
    }
    assert_catch_up(&mut clients, &[gap(GapReason::Truncated, 3..10)]).await;
}

#[tokio::test]
async fn a_clean_election_is_no_gap() {
    let (log, replica) = start().await;
    let mut clients = clients(&replica).await;
    log.elect(0);
    log.produce(0, 5);
    assert_catch_up(&mut clients, &[]).await;
    assert_eq!(clients[0].connections, 1);
    assert_eq!(clients[1].connections, 2, "an identity lasts for one leader epoch");
}

#[tokio::test]
async fn a_transaction_marker_from_a_new_leader_is_no_gap() {
    let (log, replica) = start().await;
    let mut clients = clients(&replica).await;
    log.elect(0);
    log.write_marker(0);
    // Blocks the runtime, so that the tail meets the marker before a lookup finds the election.
    std::thread::sleep(Duration::from_millis(50));
    log.produce(0, 1);
    assert_catch_up(&mut clients, &[]).await;
}

#[tokio::test]
async fn a_recreated_topic_is_a_gap_in_each_partition() {
    let (log, replica) = start().await;
    let mut clients = clients(&replica).await;
    log.recreate(3);
    for partition in 0..3 {
        log.produce(partition, 15);
    }
    let gaps =
        [0, 1, 2].map(|number| Gap::before(Partition(number), GapReason::Recreated, Offset(0)));
    assert_catch_up(&mut clients, &gaps).await;
}

#[tokio::test]
async fn an_added_partition_is_read_from_its_start() {
    let (log, replica) = start().await;
    let mut clients = clients(&replica).await;
    log.add_partition();
    log.produce(2, 5);
    assert_catch_up(&mut clients, &[]).await;
}

#[tokio::test]
async fn a_partition_without_a_leader_holds_up_no_other_and_is_checked_when_it_is_back() {
    let (log, replica) = start().await;
    let mut clients = clients(&replica).await;
    log.lose_leader(0);
    log.produce(1, 5);
    read_until_each_has(&mut clients, 25).await;

    log.elect_unclean(0, 8);
    log.produce(0, 5);
    assert_catch_up(&mut clients, &[gap(GapReason::Truncated, 8..10)]).await;
}

#[tokio::test]
async fn an_unreadable_batch_holds_up_its_partition_until_it_is_repaired() {
    let (log, replica) = start().await;
    let mut clients = clients(&replica).await;
    log.set_down(true);
    log.produce(0, 10);
    log.set_damaged(0, 14..16);
    log.produce(1, 5);
    log.set_down(false);
    read_until_each_has(&mut clients, 29).await;
    assert!(clients.iter().all(|client| client.copy.contains_key(&(1, 14))));

    log.set_damaged(0, 0..0);
    assert_catch_up(&mut clients, &[]).await;
}

#[tokio::test]
async fn a_skipped_batch_is_a_gap_in_replay_and_live() {
    speed_up();
    let log = ScriptedLog::new(1);
    log.produce(0, 10);
    log.set_damaged(0, 4..6);
    let replica = Replica::start(&log, skipping(skipping(config(), 0, 4..6), 0, 14..16)).await;
    let mut clients = [Format::Sse, Format::Ndjson].map(|format| Client::new(&replica, format));
    read_until_each_has(&mut clients, 8).await;

    log.set_down(true);
    log.produce(0, 10);
    log.set_damaged(0, 14..16);
    log.set_down(false);
    let gaps = [4..6, 14..16].map(|offsets| gap(GapReason::Skipped, offsets));
    assert_catch_up(&mut clients, &gaps).await;
}

#[tokio::test]
async fn many_replaying_clients_cause_few_fetches() {
    let log = ScriptedLog::new(1);
    log.produce(0, 100);
    let replica = Replica::start(&log, config()).await;
    let snapshot = replica.refresh().await;
    in_time("the sidecar", replica.stream.sidecar.wait_for_job(&Job::Schema(0), &snapshot, NEVER))
        .await;
    let sent = log.records_sent();

    let mut clients: Vec<_> = (0..50).map(|_| Client::new(&replica, Format::Sse)).collect();
    assert_catch_up(&mut clients, &[]).await;
    assert!(log.records_sent() - sent <= 300, "{} records were sent", log.records_sent() - sent);
}
