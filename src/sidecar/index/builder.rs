//! The follower that keeps an index up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::runs::{Entries, Runs};
use super::{Definition, Input, Key, Transformer, UNKNOWN};
use crate::event::{Filter, Number, Scalar};
use crate::log::{Offset, Partition};
use crate::sidecar::job::{Follower, Item};
use crate::sidecar::store::{Damage, Reading, Writes};
use crate::sidecar::{Cover, Progress, Workshop, summary};

/// An event with more values at the path is a candidate for everything.
const MAX_VALUES: usize = 10_000;
/// A transformer that has failed is left alone this long, so that it holds up no other job.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(60);

pub struct Builder {
    id: u64,
    /// `None` for the index of similar events.
    definition: Option<Definition>,
    transforming: Option<Transforming>,
    entries: Entries,
    runs: Runs,
}

struct Transforming {
    transformer: Arc<dyn Transformer>,
    expression: String,
    inputs: Vec<Input>,
    places: Vec<(Partition, Offset)>,
    bytes: usize,
    last_failure: Option<Instant>,
}

impl Builder {
    pub fn of_features(id: u64, stored: &Reading) -> Result<Self, Damage> {
        let runs = Runs::load(id, stored)?;
        Ok(Self { id, definition: None, transforming: None, entries: Entries::default(), runs })
    }

    /// `None` if the index needs a transformer and there is none.
    pub fn of_field(
        index: &Definition,
        workshop: &Workshop,
        stored: &Reading,
    ) -> Result<Option<Self>, Damage> {
        let transforming = match (&index.transformer, &workshop.transformer) {
            (None, _) => None,
            (Some(_), None) => return Ok(None),
            (Some(expression), Some(transformer)) => Some(Transforming {
                transformer: transformer.clone(),
                expression: expression.clone(),
                inputs: Vec::new(),
                places: Vec::new(),
                bytes: 0,
                last_failure: None,
            }),
        };
        let definition = Some(index.clone());
        Ok(Some(Self { definition, transforming, ..Self::of_features(index.id(), stored)? }))
    }
}

impl Follower for Builder {
    fn take(&mut self, item: &Item) {
        let (partition, offset) = (item.partition, item.record.offset);
        let mut add = |key: &[u8]| self.entries.add(key, partition, offset);
        let Some(event) = item.event else { return };
        let Some(index) = &self.definition else {
            let features = item.leaves().map(summary::features).unwrap_or_default();
            return features.iter().for_each(|(hash, _)| add(&hash.to_be_bytes()));
        };
        let values = Filter::values(event, &index.field);
        self.runs.is_multi_valued |= values.len() > 1;
        match &mut self.transforming {
            _ if values.len() > MAX_VALUES => add(UNKNOWN),
            Some(transforming) => {
                values.iter().for_each(|value| transforming.add(value, (partition, offset)))
            }
            None => {
                values.iter().for_each(|value| Key::all_of(value, |key| add(&key.into_bytes())))
            }
        }
    }

    fn pending_bytes(&self) -> usize {
        self.entries.weight() + self.transforming.as_ref().map_or(0, |pending| pending.bytes)
    }

    fn commit(&mut self, _: &Cover, to: &Cover, writes: &mut Writes) -> Result<(), Damage> {
        let mut entries = std::mem::take(&mut self.entries);
        if let Some(transforming) = &mut self.transforming {
            transforming.finish(&mut entries);
        }
        self.runs.commit(self.id, entries, to, writes)
    }

    fn show(&self, progress: &mut Progress) {
        progress.indexes.extend(self.definition.clone().map(|index| (index, self.runs.bytes())));
    }
}

impl Transforming {
    /// An integer goes in as both types of number, since its column may yet widen.
    fn add(&mut self, value: &Scalar, place: (Partition, Offset)) {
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
            self.places.push(place);
        }
    }

    fn finish(&mut self, entries: &mut Entries) {
        let (inputs, places) = (std::mem::take(&mut self.inputs), std::mem::take(&mut self.places));
        self.bytes = 0;
        let is_resting = self.last_failure.is_some_and(|when| when.elapsed() < REST_AFTER_FAILURE);
        let keys = (!is_resting && !inputs.is_empty())
            .then(|| self.transformer.keys(&self.expression, inputs));
        if let Some(Err(error)) = &keys {
            tracing::warn!(transformer = self.expression, %error, "the transformer failed; queries will read these records");
            self.last_failure = Some(Instant::now());
        }
        let mut keys = keys.and_then(Result::ok).unwrap_or_default().into_iter();
        for (partition, offset) in places {
            if let Some(key) = keys.next().unwrap_or_else(|| Some(UNKNOWN.to_vec())) {
                entries.add(&key, partition, offset);
            }
        }
    }
}
