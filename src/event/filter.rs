//! Decides whether an event matches a request's `filters`.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use super::scalar::Scalar;
use super::tagged::{is_changed_by_tagging, last_value_of};
use super::value_set::ValueSet;
use super::{Event, Path, time, walk};

/// A longer list gives no [`Filter::required_keys`], since an index of it would be larger than itself.
const MAX_KEYS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Op {
    Eq,
    Ne,
    Lt,
    Lte,
    Gt,
    Gte,
    Prefix,
    Contains,
    Exists,
}

impl FromStr for Op {
    type Err = FilterError;

    fn from_str(name: &str) -> Result<Self, FilterError> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "eq" => Self::Eq,
            "ne" => Self::Ne,
            "lt" => Self::Lt,
            "lte" => Self::Lte,
            "gt" => Self::Gt,
            "gte" => Self::Gte,
            "prefix" => Self::Prefix,
            "contains" => Self::Contains,
            "exists" => Self::Exists,
            _ => return Err(FilterError::UnknownOp(name.to_owned())),
        })
    }
}

/// One filter as a request gives it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Condition {
    pub path: Path,
    pub op: Op,
    /// The JSON of the value, or of each value in a list.
    pub values: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error("\"{0}\" is not an op; use eq, ne, lt, lte, gt, gte, prefix, contains or exists")]
    UnknownOp(String),
    #[error("the filter on \"{0}\" {1}")]
    BadValue(Path, &'static str),
}

/// All of a request's conditions. Filters are equal when their conditions are, in any order.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Filter {
    /// Grouped by path, so that a value is found and decoded once.
    tests: Vec<(Path, Vec<Test>)>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Test {
    AnyOf(ValueSet),
    NoneOf(ValueSet),
    Compare(Op, Operand),
    Exists(bool),
}

/// Equal when it is spelled the same.
#[derive(Debug)]
struct Operand(Scalar<'static>);

/// An event that many filters are tried on. Each path is found and decoded once for all of them.
pub struct DecodedPaths<'a> {
    event: &'a Event<'a>,
    found: foldhash::HashMap<&'a Path, PathValues<'a>>,
}

/// The values at one path in one event.
#[derive(Default)]
struct PathValues<'a> {
    scalars: Vec<Scalar<'a>>,
    is_present: bool,
    /// An object that could have the field lacks it, or has null there.
    is_missing: bool,
}

impl Filter {
    pub fn new(mut conditions: Vec<Condition>) -> Result<Self, FilterError> {
        conditions.sort();
        conditions.dedup();
        let mut by_path: BTreeMap<&Path, (Vec<_>, Vec<Test>)> = BTreeMap::new();
        for condition in &conditions {
            let bad = |problem| FilterError::BadValue(condition.path.clone(), problem);
            let values = condition
                .values
                .iter()
                .map(|json| Some((json.as_str(), Scalar::read(json.as_bytes())?)));
            let values: Vec<(&str, Scalar)> = values.collect::<Option<_>>().ok_or_else(|| {
                bad("needs a string, a number or a boolean as its value; to test for null, use the op exists")
            })?;
            let (any_of, tests) = by_path.entry(&condition.path).or_default();
            match (condition.op, values.as_slice()) {
                (Op::Exists, []) => tests.push(Test::Exists(true)),
                (Op::Exists, [(_, flag)]) if matches!(&*flag.text, b"true" | b"false") => {
                    tests.push(Test::Exists(!flag.is_false()));
                }
                (Op::Exists, _) => {
                    return Err(bad("takes true, false or no value with the op exists"));
                }
                (_, []) => {
                    return Err(bad("needs a value; to test for presence, use the op exists"));
                }
                (Op::Eq, _) => any_of.extend(values),
                (Op::Ne, _) => tests.push(Test::NoneOf(ValueSet::new(&values))),
                (_, [(_, value)]) if value.is_boolean() => {
                    return Err(bad("can compare a boolean with eq or ne only"));
                }
                (Op::Lt | Op::Lte | Op::Gt | Op::Gte, [(_, value)])
                    if time::is_span_ago(&value.text) =>
                {
                    return Err(bad(
                        "cannot take a span such as -1h; give an RFC 3339 time, or use since",
                    ));
                }
                (op, [(_, value)]) => {
                    tests.push(Test::Compare(op, Operand(value.clone().into_owned())))
                }
                (_, _) => return Err(bad("can take a list with eq or ne only")),
            }
        }
        let tests = by_path.into_iter().map(|(path, (any_of, mut tests))| {
            if !any_of.is_empty() {
                tests.insert(0, Test::AnyOf(ValueSet::new(&any_of)));
            }
            (path.clone(), tests)
        });
        Ok(Self { tests: tests.collect() })
    }

    pub fn matches(&self, event: &Event) -> bool {
        self.tests.iter().all(|(path, tests)| {
            let found = PathValues::at(path, event);
            tests.iter().all(|test| test.matches(&found))
        })
    }

    pub fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    /// About what it holds on the heap.
    pub fn size_bytes(&self) -> usize {
        let of_test = |test: &Test| match test {
            Test::AnyOf(set) | Test::NoneOf(set) => set.size_bytes(),
            Test::Compare(_, wanted) => wanted.0.text.len(),
            Test::Exists(_) => 0,
        };
        let of_name = |name: &String| size_of::<String>() + name.len();
        let names = self.paths().flat_map(Path::segments).map(of_name);
        names.chain(self.all_tests().map(|(_, test)| size_of::<Test>() + of_test(test))).sum()
    }

    pub fn count_tests(&self) -> usize {
        self.all_tests().count()
    }

    /// The texts that every matching event contains, each in a string at its path.
    pub fn required_terms(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.all_tests().filter_map(|(path, test)| match test {
            Test::Compare(Op::Contains, wanted) => Some((path, &*wanted.0.text)),
            _ => None,
        })
    }

    fn all_tests(&self) -> impl Iterator<Item = (&Path, &Test)> {
        self.tests.iter().flat_map(|(path, tests)| tests.iter().map(move |test| (path, test)))
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.tests.iter().map(|(path, _)| path)
    }

    /// The paths that have an equality test, each with the keys of the accepted values. Every
    /// matching event has one of those among its [`Filter::keys`] for that path.
    pub fn required_keys(&self) -> impl Iterator<Item = (&Path, Vec<u64>)> {
        self.tests.iter().filter_map(|(path, tests)| match tests.first()? {
            Test::AnyOf(set) if !set.has_false && set.count() <= MAX_KEYS => {
                Some((path, set.values().map(|value| value.key()).collect()))
            }
            _ => None,
        })
    }

    /// The comparisons that every matching event satisfies, for index lookups: a value at the path
    /// compares by the op to one of the listed values. Omits tests that an absent value can pass,
    /// and tests on tags.
    pub fn required_comparisons(&self) -> impl Iterator<Item = (&Path, Op, Vec<Scalar<'_>>)> {
        let tests = self.all_tests().filter(|(path, _)| !is_changed_by_tagging(path));
        tests.filter_map(|(path, test)| match test {
            Test::AnyOf(set) if !set.has_false => Some((path, Op::Eq, set.values().collect())),
            Test::Compare(op, wanted) => Some((path, *op, vec![wanted.0.clone()])),
            _ => None,
        })
    }

    /// An event's strings, numbers and booleans at a path, which may lead through arrays.
    pub fn values<'a>(event: &'a Event, path: &Path) -> Vec<Scalar<'a>> {
        PathValues::at(path, event).scalars
    }

    /// The keys of an event's values at a path.
    pub fn keys(event: &Event, path: &Path) -> impl Iterator<Item = u64> {
        Self::values(event, path).into_iter().map(|scalar| scalar.key())
    }
}

impl<'a> DecodedPaths<'a> {
    pub fn new(event: &'a Event<'a>) -> Self {
        Self { event, found: foldhash::HashMap::default() }
    }

    /// As [`Filter::values`].
    pub fn values(&mut self, path: &'a Path) -> &[Scalar<'a>] {
        &self.at(path).scalars
    }

    /// As [`Filter::matches`].
    pub fn matches(&mut self, filter: &'a Filter) -> bool {
        filter.tests.iter().all(|(path, tests)| {
            let found = self.at(path);
            tests.iter().all(|test| test.matches(found))
        })
    }

    fn at(&mut self, path: &'a Path) -> &PathValues<'a> {
        self.found.entry(path).or_insert_with(|| PathValues::at(path, self.event))
    }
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

impl Test {
    fn matches(&self, found: &PathValues) -> bool {
        match self {
            Self::AnyOf(set) => found.has_any_of(set),
            Self::NoneOf(set) => !found.has_any_of(set),
            Self::Compare(op, wanted) => {
                found.scalars.iter().any(|value| satisfies(value, *op, &wanted.0))
            }
            Self::Exists(wanted) => found.is_present == *wanted,
        }
    }
}

fn satisfies(value: &Scalar, op: Op, wanted: &Scalar) -> bool {
    match op {
        Op::Prefix => value.is_string && value.text.starts_with(&wanted.text),
        Op::Contains => {
            value.is_string && memchr::memmem::find(&value.text, &wanted.text).is_some()
        }
        _ => value.compare(wanted).is_some_and(|order| match op {
            Op::Lt => order.is_lt(),
            Op::Lte => order.is_le(),
            Op::Gt => order.is_gt(),
            Op::Gte => order.is_ge(),
            _ => order.is_eq(),
        }),
    }
}

impl<'a> PathValues<'a> {
    fn at(path: &Path, event: &'a Event) -> Self {
        let mut found = Self::default();
        if let Some((first, rest)) = path.segments().split_first() {
            found.add_member(event.member(first), rest);
        }
        found
    }

    fn has_any_of(&self, set: &ValueSet) -> bool {
        (set.has_false && self.is_missing) || self.scalars.iter().any(|value| set.contains(value))
    }

    fn add_member(&mut self, member: Option<&'a [u8]>, rest: &[String]) {
        match member.filter(|value| *value != b"null") {
            Some(value) => {
                self.is_present |= rest.is_empty();
                self.add_value(value, rest);
            }
            None => self.is_missing |= rest.is_empty(),
        }
    }

    fn add_value(&mut self, value: &'a [u8], path: &[String]) {
        match (value.first(), path.split_first()) {
            (Some(b'['), _) => {
                walk::elements(value).for_each(|element| self.add_value(element, path))
            }
            (Some(b'{'), Some((name, rest))) => self.add_member(last_value_of(value, name), rest),
            (_, None) => self.scalars.extend(Scalar::read(value)),
            (_, Some(_)) => {}
        }
    }
}
