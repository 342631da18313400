//! Turns a stream's records into events. Every route reads through it, so that no record that
//! cannot be decoded goes uncounted.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use metrics::{Counter, counter};
use parking_lot::Mutex;

use crate::event::{Event, RecordFilter};
use crate::labels;
use crate::log::{DecodeError, DecodeErrorKind, LogError, Offset, Partition, Record, Undecoded};

pub struct RecordScanner {
    pub filter: RecordFilter,
    stream: String,
    label: String,
    logged_kinds: Mutex<HashSet<DecodeErrorKind>>,
    last_undecodable: Mutex<Option<UndecodableRecord>>,
    /// Spares the lock, since subscriptions ask for every batch.
    has_undecodable: AtomicBool,
}

/// What a record is read for.
#[derive(Clone, Copy)]
pub enum ReadFor {
    Live,
    Replay,
    Query,
    Lookup,
    Sidecar,
    Archive,
}

/// Why a record is no event.
pub enum Skip {
    Tombstone,
    /// By the standing filter, or as an internal message. It counts as no record at all.
    Hidden,
    Undecodable(DecodeError),
}

#[derive(Clone)]
pub struct UndecodableRecord {
    pub partition: Partition,
    pub offset: Offset,
    pub error: DecodeError,
}

impl RecordScanner {
    pub fn new(stream: &str, filter: RecordFilter) -> Self {
        let scanner = Self {
            filter,
            stream: stream.to_owned(),
            label: labels::STREAMS.of(stream),
            logged_kinds: Mutex::default(),
            last_undecodable: Mutex::default(),
            has_undecodable: AtomicBool::new(false),
        };
        // A series that starts at zero lets `increase()` see the first fault. The sidecar reads
        // every record, so its series are enough for an alert.
        for kind in DecodeErrorKind::ALL {
            scanner.counter(ReadFor::Sidecar, kind).increment(0);
        }
        scanner
    }

    /// Events that go to clients get their partition, offset and timestamp as tags.
    #[inline]
    pub fn scan<'a>(
        &self,
        purpose: ReadFor,
        partition: Partition,
        record: &Record<'a>,
    ) -> Result<Event<'a>, Skip> {
        let event = self.scan_unfiltered(purpose, partition, record)?;
        if self.filter.matches(&event) { Ok(event) } else { Err(Skip::Hidden) }
    }

    /// Without the standing filter, which does not apply to what is archived.
    #[inline]
    pub fn scan_unfiltered<'a>(
        &self,
        purpose: ReadFor,
        partition: Partition,
        record: &Record<'a>,
    ) -> Result<Event<'a>, Skip> {
        if record.value.is_none() {
            return Err(Skip::Tombstone);
        }
        let error = match record.undecoded {
            Some(Undecoded::Hidden) => return Err(Skip::Hidden),
            Some(Undecoded::Failed(error)) => error.clone(),
            None => match record.scan(purpose.tagged(partition), self.filter.max_depth) {
                Ok(event) => return Ok(event),
                Err(error) => error.into(),
            },
        };
        let offset = record.offset;
        self.report(purpose, UndecodableRecord { partition, offset, error: error.clone() });
        Err(Skip::Undecodable(error))
    }

    /// What stands for a record without a value, unless the standing filter hides it.
    pub fn tombstone<'a>(
        &self,
        purpose: ReadFor,
        partition: Partition,
        record: &Record<'a>,
    ) -> Option<Event<'a>> {
        let tombstone = record.scan(purpose.tagged(partition), self.filter.max_depth).ok()?;
        self.filter.matches(&tombstone).then_some(tombstone)
    }

    /// A client that asks for tombstones must not be left to think that there are none.
    pub fn check_shows_tombstones(&self) -> Result<(), LogError> {
        if !self.filter.hides_all_tombstones() {
            return Ok(());
        }
        Err(LogError::Refused(
            "tombstones: this stream's standing filter picks records by their value, so it hides every tombstone; its operator can admit them with { any = [FILTER, \"event.type=delete\"] }"
                .to_owned(),
        ))
    }

    /// The last that any reader has met since weir started.
    pub fn last_undecodable(&self) -> Option<UndecodableRecord> {
        if !self.has_undecodable.load(Ordering::Acquire) {
            return None;
        }
        self.last_undecodable.lock().clone()
    }

    #[cold]
    fn report(&self, purpose: ReadFor, record: UndecodableRecord) {
        let kind = record.error.kind;
        self.counter(purpose, kind).increment(1);
        if self.logged_kinds.lock().insert(kind) {
            tracing::warn!(
                stream = self.stream,
                partition = record.partition.0,
                offset = record.offset.0,
                kind = kind.label(),
                cause = %record.error,
                "a record cannot be decoded and is skipped; further ones of its kind are only counted"
            );
        }
        *self.last_undecodable.lock() = Some(record);
        self.has_undecodable.store(true, Ordering::Release);
    }

    fn counter(&self, purpose: ReadFor, kind: DecodeErrorKind) -> Counter {
        counter!(
            "weir_records_undecodable_total",
            "stream" => self.label.clone(), "reader" => purpose.label(), "kind" => kind.label()
        )
    }
}

impl ReadFor {
    /// The partition, if events that are read for this get tags.
    fn tagged(self, partition: Partition) -> Option<Partition> {
        matches!(self, Self::Live | Self::Replay).then_some(partition)
    }

    fn label(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Replay => "replay",
            Self::Query => "query",
            Self::Lookup => "lookup",
            Self::Sidecar => "sidecar",
            Self::Archive => "archive",
        }
    }
}

impl fmt::Display for UndecodableRecord {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { partition, offset, error } = self;
        write!(
            formatter,
            "records that cannot be decoded are skipped, such as offset {offset} of partition {partition}: {error}"
        )
    }
}
