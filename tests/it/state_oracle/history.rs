//! Publishes a seeded history of a few pages, and remembers it.

use fastrand::Rng;

use super::plain::{KeyedBy, Written};
use crate::support::*;

pub const FIRST_MS: i64 = 1_700_000_000_000;
pub const NAMES: u64 = 25;

pub struct History {
    pub random: Rng,
    pub keyed_by: KeyedBy,
    pub records: Vec<Written>,
    pub clock_ms: i64,
    /// Whether keys move between partitions, and some updates have no version.
    pub is_wild: bool,
    /// Whether timestamps go back within a partition.
    pub is_skewed: bool,
    ends: Vec<u64>,
}

impl History {
    pub fn new(keyed_by: KeyedBy, partitions: usize) -> Self {
        Self {
            random: Rng::with_seed(seed()),
            keyed_by,
            records: Vec::new(),
            clock_ms: FIRST_MS,
            is_wild: true,
            is_skewed: false,
            ends: vec![0; partitions],
        }
    }

    /// The stream's settings, as lines of config.
    pub fn settings(&self) -> String {
        let key = match self.keyed_by {
            KeyedBy::Paths => r#"["is_part_of.identifier", "name"]"#,
            KeyedBy::Kafka => r#""kafka""#,
        };
        format!("key = {key}\nversion = \"version.identifier\"\ndeleted = \"event.type=delete\"\n")
    }

    pub async fn publish(&mut self, world: &World, count: usize) {
        let mut added: Vec<Written> = (0..count).map(|_| self.next_record()).collect();
        self.records.extend(added.clone());
        // Partition by partition, so that they do not arrive in log order.
        added.sort_by_key(|record| record.place);
        let route = |record: &Written| (record.place.0, record.value.is_none());
        for run in added.chunk_by(|left, right| route(left) == route(right)) {
            let (partition, is_tombstone) = route(&run[0]);
            let query =
                format!("partition={partition}&key_field=k&time_field=at&tombstone={is_tombstone}");
            let event = |record: &Written| {
                let for_tombstone = json!({"k": record.kafka_key, "at": record.timestamp_ms});
                record.value.clone().unwrap_or(for_tombstone)
            };
            world.publish(&query, lines(run.iter().map(event))).await;
        }
    }

    pub fn some_time(&mut self) -> i64 {
        self.random.i64(FIRST_MS..=self.clock_ms)
    }

    fn next_record(&mut self) -> Written {
        let random = &mut self.random;
        let (wiki, page) = (random.choice(["aawiki", "bbwiki"]).unwrap(), random.u64(..NAMES));
        let moves = self.is_wild && page % 3 == 0 && random.u8(..3) == 0;
        let partition = (page + if moves { random.u64(1..9) } else { 0 }) % self.ends.len() as u64;
        let offset = self.ends[partition as usize];
        self.ends[partition as usize] += 1;
        // Mostly ties, which the partition's number settles.
        self.clock_ms += if random.u8(..8) == 0 { 1000 } else { 0 };
        let skew_ms = if self.is_skewed { 1000 * random.i64(0..8) } else { 0 };
        let (timestamp_ms, kafka_key) = (self.clock_ms - skew_ms, format!("/{wiki}/Page/{page}"));
        let mut value = json!({
            "is_part_of": {"identifier": wiki}, "name": format!("Page/{page}"),
            // Often lower than the page's last, or equal to it.
            "version": {"identifier": self.records.len() as u64 / 40 + random.u64(..4)},
            "category": random.u8(..3), "k": kafka_key, "at": timestamp_ms,
            "event": {"type": "update"},
        });
        match random.u8(..20) {
            0 => value = Value::Null,
            1 | 2 => value["event"]["type"] = json!("delete"),
            3 => value["event"]["type"] = json!("visibility-change"),
            4 => value["name"] = Value::Null,
            5 if self.is_wild => value["version"] = json!({}),
            _ => {}
        }
        let value = Some(value).filter(|value| !value.is_null());
        Written { place: (partition, offset), timestamp_ms, kafka_key, value }
    }
}
