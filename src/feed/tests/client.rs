//! A client that keeps a copy of the stream, and checks each event and gap that it is sent.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use crate::event::{Clause, Condition, Filter, Op, Path};
use crate::feed::parts::Assignment;
use crate::feed::{Chunk, Cursor, Format, Options, Parts, Subscription};
use crate::log::scripted::{Records, TOPIC};
use crate::log::{Cut, Offset, Partition};
use crate::streams::tests::clock::{PATIENCE, TICK, in_time};
use crate::streams::tests::replica::Replica;
use crate::topic::{Gap, GapReason};

pub const MAX_PARTITIONS: u32 = 8;

/// Starts at offset 0. With SSE it resumes by cursor, and with NDJSON by offsets and identity.
pub struct Client<'a> {
    pub parts: Parts,
    /// Asks for the ids that 3 divides.
    pub is_filtered: bool,
    pub copy: Records,
    /// All that it was told of.
    pub gaps: Vec<Gap>,
    pub connections: u32,
    replica: &'a Replica,
    format: Format,
    subscription: Option<Subscription>,
    /// The last SSE id, or the last identity.
    cursor: Option<Cursor>,
    offsets: Cut,
    /// The gaps for which the copy lacks records.
    holes: Vec<Gap>,
    last_failure: String,
}

impl<'a> Client<'a> {
    pub fn new(replica: &'a Replica, format: Format) -> Self {
        Self {
            parts: Parts::ALL,
            is_filtered: false,
            copy: Records::new(),
            gaps: Vec::new(),
            connections: 0,
            replica,
            format,
            subscription: None,
            cursor: None,
            offsets: (0..MAX_PARTITIONS).map(|number| (Partition(number), Offset(0))).collect(),
            holes: Vec::new(),
            last_failure: String::new(),
        }
    }

    pub fn disconnect(&mut self) {
        self.subscription = None;
    }

    /// Reads until the copy has just what the log has, apart from the gaps.
    pub async fn catch_up(&mut self) {
        self.read_until(|client| client.copy == client.expected()).await;
    }

    pub async fn read_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        let started = Instant::now();
        while !is_done(self) {
            if started.elapsed() > PATIENCE {
                let without = |records: &Records, other: &Records| -> Records {
                    let mut records = records.clone();
                    records.retain(|place, id| other.get(place) != Some(id));
                    records
                };
                let expected = self.expected();
                panic!(
                    "{} lacks {:?}, and wrongly has {:?}",
                    self.describe(),
                    without(&expected, &self.copy),
                    without(&self.copy, &expected)
                );
            }
            self.receive(u64::MAX, usize::MAX).await;
        }
    }

    /// Connects, or waits a moment for one chunk. If that has more than `max_frames`, the connection
    /// breaks after those.
    pub async fn receive(&mut self, max_events: u64, max_frames: usize) {
        let Some(subscription) = &mut self.subscription else {
            return self.connect(max_frames).await;
        };
        let Ok(output) = tokio::time::timeout(TICK, subscription.next(max_events)).await else {
            return;
        };
        assert!(output.chunk.events <= max_events, "{}", self.describe());
        self.take_chunk(&output.chunk, max_frames);
        if let Some(ending) = output.ending {
            self.last_failure = format!("{ending:?}");
            self.disconnect();
        }
    }

    async fn connect(&mut self, max_frames: usize) {
        let mut options = Options {
            parts: self.parts,
            format: self.format,
            control: true,
            offsets: self.offsets.clone(),
            cursor: self.cursor.clone(),
            ..Options::default()
        };
        if self.format == Format::Ndjson {
            options.wants_identity = true;
            options.cursor = options.cursor.map(|identity| identity.with_offsets(&self.offsets));
        }
        if self.is_filtered {
            let path = Path::parse("rest").unwrap();
            let condition = Clause::Condition(Condition::new(path, Op::Eq, vec!["0".to_owned()]));
            options.filter = Arc::new(Filter::new(vec![condition]).unwrap());
        }
        let open = Subscription::open(self.replica.stream.feed.clone(), options);
        let opened = match in_time("a response", open).await {
            Ok(opened) => opened,
            Err(error) => {
                self.last_failure = error.to_string();
                return tokio::time::sleep(TICK).await;
            }
        };
        self.connections += 1;
        self.subscription = Some(opened.subscription);
        if let Some(identity) = opened.identity {
            self.take_cursor(&identity, opened.gaps);
            self.offsets = opened.start;
        }
        self.take_chunk(&opened.preamble, max_frames);
    }

    fn take_chunk(&mut self, chunk: &Chunk, max_frames: usize) {
        let text = String::from_utf8(chunk.pieces().collect::<Vec<_>>().concat()).unwrap();
        let frame_end = if self.format == Format::Sse { "\n\n" } else { "\n" };
        for (count, frame) in text.split_inclusive(frame_end).enumerate() {
            if count == max_frames {
                return self.disconnect();
            }
            if self.format == Format::Sse {
                self.take_sse_frame(frame);
            } else if !frame.trim().is_empty() {
                self.take_event(frame);
            }
        }
    }

    fn take_sse_frame(&mut self, frame: &str) {
        let field = |name: &str| frame.lines().find_map(|line| line.strip_prefix(name));
        let Some(name) = field("event: ") else { return };
        let data = field("data: ").unwrap();
        let mut gaps = Vec::new();
        if name == "message" {
            self.take_event(data);
        } else if name == "gap" {
            gaps.extend(serde_json::from_str::<Vec<Value>>(data).unwrap().iter().map(parse_gap));
        }
        self.take_cursor(field("id: ").unwrap(), gaps);
    }

    fn take_event(&mut self, line: &str) {
        let event: Value = serde_json::from_str(line).unwrap();
        let partition = event["event"]["partition"].as_u64().unwrap() as u32;
        let offset = event["event"]["offset"].as_u64().unwrap();
        let id = event["id"].as_u64().unwrap();
        let later = self.copy.range((partition, offset)..(partition + 1, 0)).next();
        assert!(later.is_none(), "{} got {line} after {later:?}", self.describe());
        assert!(!self.is_in_hole(partition, offset), "{} got {line}", self.describe());
        assert!(!self.is_filtered || id.is_multiple_of(3), "{} got {line}", self.describe());
        self.copy.insert((partition, offset), id);
        self.offsets.insert(Partition(partition), Offset(offset).next());
    }

    /// Takes a cursor, and the gaps that came with it.
    fn take_cursor(&mut self, text: &str, gaps: Vec<Gap>) {
        let cursor = Cursor::parse(text, TOPIC, self.parts).unwrap();
        let topic = cursor.scope.topic;
        let is_new_topic = self.cursor.replace(cursor).is_some_and(|old| old.scope.topic != topic);
        let is_recreated = gaps.iter().any(|gap| gap.reason == GapReason::Recreated);
        assert_eq!(is_recreated, is_new_topic, "{} got {gaps:?}", self.describe());
        if is_recreated {
            self.copy.clear();
            self.holes.clear();
        }
        for gap in gaps {
            // The log has no history of earlier topics to check a gap against.
            if topic == self.replica.log.topic_id() {
                assert!(self.has_happened(&gap), "{} got the false {gap:?}", self.describe());
            }
            if gap.reason == GapReason::Truncated {
                self.copy.retain(|&(partition, offset), _| {
                    partition != gap.partition.0 || Some(Offset(offset)) < gap.from
                });
            } else {
                self.holes.push(gap.clone());
            }
            self.gaps.push(gap);
        }
    }

    fn has_happened(&self, gap: &Gap) -> bool {
        let log = &self.replica.log;
        let (partition, from) = (gap.partition.0, gap.from.unwrap_or_default().0);
        let mut held = self.copy.range((partition, from)..(partition + 1, 0));
        match gap.reason {
            GapReason::Recreated => gap.to.0 <= log.offsets(partition).start,
            GapReason::Expired => {
                from < gap.to.0 && gap.to.0 <= log.offsets(partition).start && held.next().is_none()
            }
            GapReason::Truncated => {
                let records = log.records();
                log.was_truncated_at(partition, from)
                    && held
                        .all(|(place, id)| *id != records.get(place).copied().unwrap_or(u64::MAX))
            }
            GapReason::Skipped => {
                let faults = &self.replica.stream.topic.faults;
                let offsets = Offset(from)..gap.to;
                faults.first_skipped(gap.partition, &offsets) == Some(offsets)
            }
            // This client never names an offset that the log has not had.
            GapReason::Ahead => false,
        }
    }

    fn is_in_hole(&self, partition: u32, offset: u64) -> bool {
        self.holes.iter().any(|gap| {
            gap.partition.0 == partition
                && (gap.from.unwrap_or_default()..gap.to).contains(&Offset(offset))
        })
    }

    fn expected(&self) -> Records {
        let log = &self.replica.log;
        let assignment = Assignment { parts: self.parts, first_partitions: log.first_partitions() };
        let mut records = log.records();
        records.retain(|&(partition, offset), id| {
            assignment.contains(Partition(partition))
                && (!self.is_filtered || id.is_multiple_of(3))
                && !self.is_in_hole(partition, offset)
        });
        records
    }

    fn describe(&self) -> String {
        format!(
            "the {:?} client (parts {:?}, filtered: {}, gaps: {}, last failure: {})",
            self.format,
            self.parts.list(),
            self.is_filtered,
            Gap::to_json(&self.gaps),
            self.last_failure
        )
    }
}

fn parse_gap(gap: &Value) -> Gap {
    let is_named = |reason: &GapReason| gap["reason"] == <&str>::from(*reason);
    Gap {
        partition: Partition(gap["partition"].as_u64().unwrap() as u32),
        reason: GapReason::ALL.into_iter().find(is_named).unwrap(),
        from: gap["from"].as_u64().map(Offset),
        to: Offset(gap["to"].as_u64().unwrap()),
    }
}
