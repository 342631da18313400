//! Finds the keys that a `/v2` filter can match.

use super::{Definition, Input, Key, KeyRange, Narrowing, UNKNOWN};
use crate::event::{Filter, Op, Scalar};
use crate::sidecar::{Progress, Sidecar};

impl Progress {
    pub fn may_narrow(&self, filter: &Filter) -> bool {
        filter
            .demands()
            .any(|(path, ..)| self.indexes.iter().any(|(index, _)| index.field == *path))
    }
}

impl Sidecar {
    /// Blocks.
    pub fn narrow(&self, progress: &Progress, filter: &Filter) -> Narrowing {
        Narrowing::and(filter.demands().map(|(path, op, values)| {
            let indexes = progress
                .indexes
                .iter()
                .map(|(index, _)| index)
                .filter(|index| index.field == *path);
            match indexes.min_by_key(|index| index.transformer.is_some()) {
                Some(index) if index.transformer.is_some() => {
                    self.through_transformer(index, op, &values)
                }
                Some(index) if op != Op::Contains => Narrowing::or(values.iter().map(|value| {
                    Narrowing::Keys { index: index.id(), ranges: spellings(op, value) }
                })),
                _ => Narrowing::All,
            }
        }))
    }

    /// Only for plain words, each of which has one spelling.
    fn through_transformer(&self, index: &Definition, op: Op, values: &[&Scalar]) -> Narrowing {
        let narrow = || {
            let inputs = values.iter().map(|value| {
                let is_plain = value.number().is_none()
                    && value.boolean().is_none()
                    && value.instant().is_none();
                (is_plain && op == Op::Eq)
                    .then(|| Input::Text(String::from_utf8_lossy(&value.text).into()))
            });
            let (transformer, expression) =
                (self.workshop.transformer.as_ref()?, index.transformer.as_ref()?);
            let keys = transformer.keys(expression, inputs.collect::<Option<_>>()?).ok()?;
            let terms = keys.into_iter().map(|key| {
                let ranges = vec![KeyRange::of(&key.filter(|key| key != UNKNOWN)?)];
                Some(Narrowing::Keys { index: index.id(), ranges })
            });
            terms.collect::<Option<Vec<_>>>().map(Narrowing::or)
        };
        narrow().unwrap_or(Narrowing::All)
    }
}

/// The keys of every stored value that `Scalar::compare` can relate to this one.
fn spellings(op: Op, wanted: &Scalar) -> Vec<KeyRange> {
    let as_text = Key::text(&wanted.text);
    let by_meaning =
        wanted.number().map(Key::number).or_else(|| wanted.boolean().map(Key::boolean));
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
