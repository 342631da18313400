use tempfile::TempDir;
use tokio::runtime::Handle;

use super::*;
use crate::config::Config;
use crate::event::RecordFilter;
use crate::log::embedded::EmbeddedLog;
use crate::log::{Epoch, Log, PartitionState, Purpose, Record};
use crate::sidecar::index::Definition;
use crate::sidecar::processor::Processor;
use crate::sidecar::store::{WriteBatch, processed_key};
use crate::topic::Pool;

const FIRST: Partition = Partition(0);
const SECOND: Partition = Partition(1);
const TALLY: Job = Job::Tally(None);

struct Fixture {
    context: Arc<SidecarContext>,
    _dir: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let config = Arc::new(Config { data_dir: dir.path().to_owned(), ..Config::default() });
        let log: Arc<dyn Log> = EmbeddedLog::open(dir.path()).unwrap();
        let pool = Pool::new("replay", log.clone(), Purpose::Replay, 1);
        Self { context: SidecarContext::new(config, log, Handle::current(), pool, None), _dir: dir }
    }

    /// As after a restart, before any job runs.
    fn open(&self) -> JobSet {
        let namespace = self.context.store.open_namespace("events", "", "identity").unwrap();
        let scanner = RecordScanner::new("events", RecordFilter::new(64, Vec::new()).unwrap());
        let lock = Arc::new(tokio::sync::Mutex::new(())).try_lock_owned().unwrap();
        JobSet::open(self.context.clone(), Arc::new(scanner), namespace, TopicId(1), lock).unwrap()
    }

    /// With 60 records of each partition committed in epoch 1.
    fn filled(&self) -> JobSet {
        let mut job_set = self.open();
        assert!(job_set.follow_epochs(&snapshot(1, 60), Some(&Cut::new())).unwrap());
        job_set.sync_jobs(&jobs(), true).unwrap();
        job_set.skip_expired(&snapshot(1, 60), &ArchiveState::Known(Arc::default()));
        feed(&mut job_set, FIRST, 0..60);
        feed(&mut job_set, SECOND, 0..60);
        job_set.commit_all().unwrap();
        job_set
    }
}

fn index() -> Job {
    Job::Index(Definition::new("n", None).unwrap())
}

fn jobs() -> [Job; 3] {
    [Job::Schema(0), TALLY, index()]
}

/// The first partition has this epoch and end. The second stays in epoch 1, and ends at 60.
fn snapshot(epoch: u32, end: u64) -> TopicSnapshot {
    let online = |end| PartitionState::Online(Offset(0)..Offset(end));
    TopicSnapshot {
        id: TopicId(1),
        first_partitions: 2,
        has_predecessor: false,
        partitions: [online(end), online(60)].into_iter().collect(),
        epochs: [(FIRST, Epoch(epoch)), (SECOND, Epoch(1))].into_iter().collect(),
    }
}

fn feed(job_set: &mut JobSet, partition: Partition, offsets: std::ops::Range<u64>) {
    job_set.position = [(partition, Offset(offsets.start))].into();
    for offset in offsets.map(Offset) {
        let record = Some(Record::new(offset, 1, None, Some(br#"{"n":1}"#)));
        assert!(job_set.process(Step { partition, next: offset.next(), record }).is_continue());
    }
}

/// How far each job's stored results go in the first partition.
fn stored_ends(job_set: &JobSet) -> [u64; 3] {
    jobs().map(|job| {
        let processed = job_set.namespace.read().processed(job.id()).unwrap();
        processed.get(FIRST).map_or(0, |range| range.end.0)
    })
}

#[tokio::test]
async fn a_clean_election_keeps_the_results_and_a_truncation_is_found_after_a_restart() {
    let fixture = Fixture::new();
    let mut job_set = fixture.filled();
    let (before, after) = (snapshot(1, 60), snapshot(2, 60));
    assert!(!job_set.progress(&before, None).has_reached(&TALLY, &after));
    assert!(job_set.follow_epochs(&after, Some(&[(FIRST, Offset(60))].into())).unwrap());
    assert!(job_set.progress(&after, None).has_reached(&TALLY, &after));

    let mut job_set = fixture.open();
    assert_eq!(job_set.epochs, after.epochs);
    assert!(!job_set.follow_epochs(&snapshot(3, 90), Some(&[(FIRST, Offset(59))].into())).unwrap());
    assert_eq!(fixture.open().epochs, after.epochs);
}

#[tokio::test]
async fn a_request_from_before_a_truncation_does_not_wait_for_the_lost_offsets() {
    let fixture = Fixture::new();
    let progress = fixture.filled().progress(&snapshot(1, 60), None);
    assert!(progress.has_reached(&TALLY, &snapshot(0, 90)));
    assert!(!progress.has_reached(&TALLY, &snapshot(1, 90)));
}

#[tokio::test]
async fn a_partition_that_cannot_be_checked_counts_as_not_processed() {
    let fixture = Fixture::new();
    let mut job_set = fixture.filled();
    let mut offline = snapshot(2, 60);
    offline.partitions[FIRST] = PartitionState::Offline { last_known: Some(Offset(0)..Offset(60)) };
    for (topic, ends) in [(offline, Some(Cut::new())), (snapshot(2, 60), None)] {
        assert!(job_set.follow_epochs(&topic, ends.as_ref()).unwrap());
        assert_eq!(job_set.epochs.get(FIRST), Some(Epoch(1)));
        let progress = job_set.progress(&topic, None);
        assert!(progress.applies_to(&topic));
        assert_eq!(progress.lag(&TALLY, &topic), 60);
        let processed = progress.read().processed(TALLY.id()).unwrap();
        assert_eq!(processed.values(), [Offset(0)..Offset(0), Offset(0)..Offset(60)]);
    }
}

struct Panicking;

impl Processor for Panicking {
    fn process(&mut self, _: &ScannedRecord) {
        panic!("a bug in one job");
    }

    fn pending_bytes(&self) -> usize {
        0
    }

    fn commit(
        &mut self,
        _: &ProcessedRanges,
        _: &ProcessedRanges,
        _: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        Ok(())
    }
}

#[tokio::test]
async fn a_panic_discards_one_job_and_the_others_go_on() {
    let fixture = Fixture::new();
    let mut job_set = fixture.filled();
    job_set.jobs[0].processor = Box::new(Panicking);
    feed(&mut job_set, FIRST, 60..70);
    job_set.commit_all().unwrap();
    assert_eq!(stored_ends(&job_set), [60, 70, 70]);

    job_set.sync_jobs(&jobs(), true).unwrap();
    assert_eq!(stored_ends(&job_set), [0, 70, 70]);
    let unread = job_set.unread_by_lead(&[(FIRST, Offset(80))].into(), &|_, _| true);
    assert_eq!(unread, [(FIRST, Offset(70)..Offset(80))].into());

    job_set.jobs[0].resume_at = Some(Instant::now());
    job_set.sync_jobs(&jobs(), true).unwrap();
    feed(&mut job_set, FIRST, 0..80);
    job_set.commit_all().unwrap();
    assert_eq!(stored_ends(&job_set), [80, 80, 80]);
    assert_eq!(job_set.progress(&snapshot(1, 80), None).discovered.records, 80);
}

#[tokio::test]
async fn an_invalid_value_discards_one_job() {
    let fixture = Fixture::new();
    let mut writes = fixture.filled().namespace.write();
    writes.put(processed_key(index().id()), &[0xff]);
    writes.commit().unwrap();
    let mut job_set = fixture.open();
    job_set.sync_jobs(&jobs(), true).unwrap();
    assert_eq!(stored_ends(&job_set), [60, 60, 0]);

    job_set.progress(&snapshot(1, 60), None).namespace.report_damaged(&[TALLY.id()]);
    job_set.sync_jobs(&jobs(), true).unwrap();
    assert_eq!(stored_ends(&job_set), [60, 0, 0]);
}

#[tokio::test]
async fn a_backlog_leaves_out_what_cannot_be_read_and_passes_skipped_offsets() {
    let fixture = Fixture::new();
    let mut job_set = fixture.filled();
    job_set.sync_jobs(&[Job::Schema(0), TALLY, Job::Profile], true).unwrap();
    job_set.skip_expired(&snapshot(1, 60), &ArchiveState::Known(Arc::default()));
    let backlog = job_set.backlog(&|partition, _| partition != FIRST);
    assert_eq!(backlog, [(SECOND, Offset(0)..Offset(60))].into());

    job_set.position = [(FIRST, Offset(60))].into();
    let skipped = Step { partition: FIRST, next: Offset(100_000), record: None };
    assert!(job_set.process(skipped).is_continue());
    feed(&mut job_set, FIRST, 100_000..100_001);
    job_set.commit_all().unwrap();
    let topic = snapshot(1, 100_001);
    let progress = job_set.progress(&topic, None);
    assert!(progress.has_reached(&TALLY, &topic));
    assert_eq!(progress.discovered.records, 121);
}
