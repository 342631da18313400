//! One condition, compiled to a test of the values at its path.

use std::hash::{Hash, Hasher};

use serde_json::Value;

use super::clause::{Condition, FilterError, Op};
use super::search::{Search, fold_case};
use super::value_set::ValueSet;
use super::values::PathValues;
use crate::event::{Scalar, time};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Test {
    pub kind: TestKind,
    /// Whether its own texts have their case folded, and so must the event's.
    pub is_folded: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum TestKind {
    AnyOf(ValueSet),
    NoneOf(ValueSet),
    Compare(Op, Operand),
    Search(Box<Search>),
    Exists(bool),
}

/// Equal when it is spelled the same.
#[derive(Debug)]
pub struct Operand(pub Scalar<'static>);

impl Test {
    pub fn new(condition: &Condition) -> Result<Self, FilterError> {
        let is_folded = condition.ignores_case && condition.op != Op::Matches;
        let kind = TestKind::new(condition, is_folded)
            .map_err(|problem| FilterError::BadValue(condition.path.clone(), problem))?;
        Ok(Self { kind, is_folded })
    }

    pub fn passes(&self, found: &PathValues) -> bool {
        let mut values = found.values(self.is_folded).iter();
        let mut has_any_of = |set: &ValueSet| {
            (set.has_false && found.is_missing) || values.any(|value| set.contains(value))
        };
        match &self.kind {
            TestKind::AnyOf(set) => has_any_of(set),
            TestKind::NoneOf(set) => !has_any_of(set),
            TestKind::Compare(op, wanted) => values.any(|value| is_ordered(value, *op, &wanted.0)),
            TestKind::Search(search) => {
                values.any(|value| value.is_string && search.is_found_in(&value.text))
            }
            TestKind::Exists(wanted) => found.is_present == *wanted,
        }
    }

    /// The values of which every passing event has one, as they are spelled.
    pub fn required_values(&self) -> Option<&ValueSet> {
        match &self.kind {
            TestKind::AnyOf(set) if !set.has_false && !self.is_folded => Some(set),
            _ => None,
        }
    }

    /// About what it holds on the heap.
    pub fn size_bytes(&self) -> usize {
        match &self.kind {
            TestKind::AnyOf(set) | TestKind::NoneOf(set) => set.size_bytes(),
            TestKind::Compare(_, wanted) => wanted.0.text.len(),
            TestKind::Search(search) => search.size_bytes(),
            TestKind::Exists(_) => 0,
        }
    }
}

impl TestKind {
    fn new(condition: &Condition, is_folded: bool) -> Result<Self, String> {
        let values = condition.values.iter().map(|json| Scalar::read(json.as_bytes()));
        let values: Vec<Scalar> = values.collect::<Option<_>>().ok_or(
            "needs a string, a number or a boolean as its value; to test for null, use the op exists",
        )?;
        let op = condition.op;
        let is_search = matches!(op, Op::Prefix | Op::Contains | Op::Matches);
        let is_equality = matches!(op, Op::Eq | Op::Ne);
        let problem = match (op, values.as_slice()) {
            _ if condition.ignores_case && !is_search && !is_equality => {
                "can take ignore_case with eq, ne, prefix, contains or matches only"
            }
            (Op::Exists, []) => return Ok(Self::Exists(true)),
            (Op::Exists, [flag]) if flag.boolean().is_some() => {
                return Ok(Self::Exists(!flag.is_false()));
            }
            (Op::Exists, _) => "takes true, false or no value with the op exists",
            (_, []) => "needs a value; to test for presence, use the op exists",
            (Op::Eq, _) => return Ok(Self::AnyOf(value_set(condition, is_folded))),
            (Op::Ne, _) => return Ok(Self::NoneOf(value_set(condition, is_folded))),
            _ if values.iter().any(Scalar::is_boolean) => {
                "can compare a boolean with eq or ne only"
            }
            _ if is_search => {
                let text = |value: &Scalar| {
                    if is_folded { fold_case(&value.text) } else { value.text.to_vec() }
                };
                let search =
                    Search::new(op, values.iter().map(text).collect(), condition.ignores_case);
                return Ok(Self::Search(Box::new(search?)));
            }
            (_, [value]) if time::is_span_ago(&value.text) => {
                "cannot take a span such as -1h; give an RFC 3339 time, or use since"
            }
            (_, [value]) => {
                return Ok(Self::Compare(
                    op,
                    Operand(value.clone().into_owned().with_loose_time()),
                ));
            }
            _ => "can take a list with eq, ne, prefix, contains or matches only",
        };
        Err(problem.to_owned())
    }
}

fn value_set(condition: &Condition, is_folded: bool) -> ValueSet {
    if !is_folded {
        return ValueSet::new(condition.values.iter().map(String::as_str));
    }
    let fold = |json: &String| match Scalar::read(json.as_bytes()) {
        Some(value) if value.is_string => {
            Value::from(String::from_utf8_lossy(&fold_case(&value.text))).to_string()
        }
        _ => json.clone(),
    };
    let folded: Vec<String> = condition.values.iter().map(fold).collect();
    ValueSet::new(folded.iter().map(String::as_str))
}

fn is_ordered(value: &Scalar, op: Op, wanted: &Scalar) -> bool {
    let by_time = wanted.instant().and_then(|wanted| Some(value.time()?.cmp(&wanted)));
    by_time.or_else(|| value.compare(wanted)).is_some_and(|order| match op {
        Op::Lt => order.is_lt(),
        Op::Lte => order.is_le(),
        Op::Gt => order.is_gt(),
        _ => order.is_ge(),
    })
}

impl PartialEq for Operand {
    fn eq(&self, other: &Self) -> bool {
        self.0.text == other.0.text && self.0.is_string == other.0.is_string
    }
}

impl Eq for Operand {}

impl Hash for Operand {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.text.hash(state);
    }
}
