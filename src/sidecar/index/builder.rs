//! The processor that builds an index.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::runs::{Entries, Runs};
use super::{Definition, Input, Key, Transformer, UNKNOWN};
use crate::event::{Number, Scalar};
use crate::log::{Offset, Partition};
use crate::sidecar::processor::{Processor, ScannedRecord};
use crate::sidecar::store::{StoreSnapshot, WriteBatch};
use crate::sidecar::{ProcessedRanges, Progress, SidecarContext, StoreError, summary};

/// An event with more values at the path is indexed as [`UNKNOWN`].
const MAX_VALUES: usize = 10_000;
/// A transformer is not called for this long after a failure, so that it delays no other job.
const FAILURE_BACKOFF: Duration = Duration::from_secs(60);

pub struct Builder {
    id: u64,
    /// `None` for the index of similar events.
    definition: Option<Definition>,
    transform_batch: Option<TransformBatch>,
    entries: Entries,
    runs: Runs,
}

/// Values that wait for the transformer, which is called once for each commit.
struct TransformBatch {
    transformer: Arc<dyn Transformer>,
    expression: String,
    inputs: Vec<Input>,
    positions: Vec<(Partition, Offset)>,
    bytes: usize,
    last_failure: Option<Instant>,
}

impl Builder {
    pub fn for_similar_events(id: u64, stored: &StoreSnapshot) -> Result<Self, StoreError> {
        let runs = Runs::load(id, stored)?;
        Ok(Self { id, definition: None, transform_batch: None, entries: Entries::default(), runs })
    }

    /// `None` if the index needs a transformer and there is none.
    pub fn for_field(
        index: &Definition,
        context: &SidecarContext,
        stored: &StoreSnapshot,
    ) -> Result<Option<Self>, StoreError> {
        let transform_batch = match (&index.transformer, &context.transformer) {
            (None, _) => None,
            (Some(_), None) => return Ok(None),
            (Some(expression), Some(transformer)) => Some(TransformBatch {
                transformer: transformer.clone(),
                expression: expression.clone(),
                inputs: Vec::new(),
                positions: Vec::new(),
                bytes: 0,
                last_failure: None,
            }),
        };
        let definition = Some(index.clone());
        Ok(Some(Self {
            definition,
            transform_batch,
            ..Self::for_similar_events(index.id(), stored)?
        }))
    }
}

impl Processor for Builder {
    fn process(&mut self, item: &ScannedRecord) {
        let partition = item.partition;
        let offset = item.record.offset;
        let mut add = |key: &[u8]| self.entries.add(key, partition, offset);
        let Some(index) = &self.definition else {
            let features = item.leaves().map(summary::features).unwrap_or_default();
            for (hash, _) in &features {
                add(&hash.to_be_bytes());
            }
            return;
        };
        let is_in_envelope = index.is_on_key() || index.field.is_in_envelope();
        let tombstone = if is_in_envelope { item.tombstone } else { None };
        let Some(event) = item.event.or(tombstone) else { return };
        let values = index.values(event);
        self.runs.is_multi_valued |= values.len() > 1;
        match &mut self.transform_batch {
            _ if values.len() > MAX_VALUES => add(UNKNOWN),
            Some(transform_batch) => {
                values.iter().for_each(|value| transform_batch.add(value, (partition, offset)))
            }
            None => {
                values.iter().for_each(|value| Key::all_of(value, |key| add(&key.into_bytes())))
            }
        }
    }

    fn pending_bytes(&self) -> usize {
        self.entries.memory_bytes()
            + self.transform_batch.as_ref().map_or(0, |pending| pending.bytes)
    }

    fn commit(
        &mut self,
        _: &ProcessedRanges,
        to: &ProcessedRanges,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        let mut entries = std::mem::take(&mut self.entries);
        if let Some(transform_batch) = &mut self.transform_batch {
            transform_batch.finish(&mut entries);
        }
        self.runs.commit(self.id, entries, to, writes)
    }

    fn report_progress(&self, progress: &mut Progress) {
        progress.indexes.extend(self.definition.clone().map(|index| (index, self.runs.bytes())));
    }
}

impl TransformBatch {
    /// Adds an integer as both a bigint and a double, because its column's type may still widen.
    fn add(&mut self, value: &Scalar, position: (Partition, Offset)) {
        let inputs = match value.boolean() {
            _ if value.is_string => {
                [Some(Input::Text(String::from_utf8_lossy(&value.text).into())), None]
            }
            Some(flag) => [Some(Input::Boolean(flag)), None],
            None => {
                let number = Number::read(&value.text);
                [number.to_i64().map(Input::BigInt), Some(Input::Double(number.to_f64()))]
            }
        };
        for input in inputs.into_iter().flatten() {
            self.bytes += 2 * size_of::<Input>() + value.text.len();
            self.inputs.push(input);
            self.positions.push(position);
        }
    }

    fn finish(&mut self, entries: &mut Entries) {
        let inputs = std::mem::take(&mut self.inputs);
        let positions = std::mem::take(&mut self.positions);
        self.bytes = 0;
        let is_backing_off = self.last_failure.is_some_and(|when| when.elapsed() < FAILURE_BACKOFF);
        let mut keys = Vec::new();
        if !is_backing_off && !inputs.is_empty() {
            match self.transformer.keys(&self.expression, inputs) {
                Ok(transformed) => keys = transformed,
                Err(error) => {
                    tracing::warn!(transformer = self.expression, %error, "the transformer failed; queries will read these records");
                    self.last_failure = Some(Instant::now());
                }
            }
        }
        // An input without a result is indexed as unknown.
        let mut keys = keys.into_iter();
        for (partition, offset) in positions {
            if let Some(key) = keys.next().unwrap_or_else(|| Some(UNKNOWN.to_vec())) {
                entries.add(&key, partition, offset);
            }
        }
    }
}
