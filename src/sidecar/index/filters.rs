//! Translates a `/v2` filter into a predicate on indexes.

use super::{Definition, Input, Key, KeyRange, Predicate, UNKNOWN};
use crate::event::{Filter, Op, Scalar};
use crate::sidecar::{Progress, Sidecar};

impl Progress {
    pub fn has_index_for(&self, filter: &Filter) -> bool {
        let is_indexed = |path| self.indexes.iter().any(|(index, _)| index.covers(path));
        let mut choices = filter.choices().iter();
        filter.required_comparisons().any(|(path, ..)| is_indexed(path))
            || choices.any(|branches| branches.iter().all(|branch| self.has_index_for(branch)))
    }
}

impl Sidecar {
    /// The predicate that the indexes can evaluate for a filter. Blocks.
    pub fn predicate_for(&self, progress: &Progress, filter: &Filter) -> Predicate {
        let comparisons = filter.required_comparisons().map(|(path, op, values)| {
            let indexes =
                progress.indexes.iter().map(|(index, _)| index).filter(|index| index.covers(path));
            match indexes.clone().find(|index| index.transformer.is_none()) {
                Some(index) => Predicate::or(values.iter().map(|value| Predicate::Keys {
                    index: index.id(),
                    ranges: matching_key_ranges(op, value),
                })),
                None => Predicate::and(
                    indexes.map(|index| self.transformed_predicate(index, op, &values)),
                ),
            }
        });
        let choices = filter.choices().iter().map(|branches| {
            Predicate::or(branches.iter().map(|branch| self.predicate_for(progress, branch)))
        });
        Predicate::and(comparisons.chain(choices))
    }

    /// Handles only equality with plain strings. Numbers, booleans and times have several
    /// spellings, which the transformer may map to different keys.
    fn transformed_predicate(&self, index: &Definition, op: Op, values: &[Scalar]) -> Predicate {
        let build = || {
            let inputs = values.iter().map(|value| {
                let is_plain = value.number().is_none()
                    && value.boolean().is_none()
                    && value.instant().is_none();
                (is_plain && op == Op::Eq)
                    .then(|| Input::Text(String::from_utf8_lossy(&value.text).into()))
            });
            let transformer = self.context.transformer.as_ref()?;
            let expression = index.transformer.as_ref()?;
            let keys = transformer.keys(expression, inputs.collect::<Option<_>>()?).ok()?;
            let terms = keys.into_iter().map(|key| {
                let ranges = vec![KeyRange::of(&key.filter(|key| key != UNKNOWN)?)];
                Some(Predicate::Keys { index: index.id(), ranges })
            });
            terms.collect::<Option<Vec<_>>>().map(Predicate::or)
        };
        build().unwrap_or(Predicate::All)
    }
}

/// The keys of every stored value that `Scalar::compare` can relate to this one.
fn matching_key_ranges(op: Op, wanted: &Scalar) -> Vec<KeyRange> {
    let as_text = Key::text(&wanted.text);
    let by_meaning = Key::of_number(wanted).or_else(|| wanted.boolean().map(Key::boolean));
    let keys = match wanted.instant().map(Key::instant) {
        _ if op == Op::Prefix => vec![as_text],
        Some(instant) if op == Op::Eq => vec![instant],
        Some(instant) => vec![as_text, instant],
        // Strings that spell a number have its key too, but those that spell a boolean do not.
        None if wanted.is_string || wanted.is_boolean() => {
            [as_text].into_iter().chain(by_meaning).collect()
        }
        None => by_meaning.into_iter().collect(),
    };
    keys.iter().map(|key| key.range(op)).collect()
}
