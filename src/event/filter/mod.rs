//! Decides whether an event matches a request's `filters`.

mod clause;
mod search;
mod test;
mod value_set;
mod values;

use std::collections::BTreeMap;

pub use self::clause::{Clause, Condition, FilterError, Op};
use self::test::{Test, TestKind};
pub use self::values::DecodedPaths;
use self::values::PathValues;
use super::tagged::{is_about_record, is_changed_by_tagging};
use super::{Event, Path, Scalar};

/// A longer list gives no [`Filter::required_keys`], since an index of it would be larger than itself.
const MAX_KEYS: usize = 256;

/// Tests that must all pass. Filters are equal when their clauses are, in any order.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Filter {
    /// Grouped by path, so that a value is found and decoded once.
    tests: Vec<(Path, Vec<Test>)>,
    /// Of each list, one must match too.
    choices: Vec<Vec<Filter>>,
}

/// A text that a string at a path may contain.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    pub path: &'a Path,
    pub text: &'a [u8],
    /// Whether to look for it in the string with its case folded.
    pub is_folded: bool,
}

impl Filter {
    /// All the clauses must hold, but several `eq` conditions on one path mean any of them.
    pub fn new(clauses: Vec<Clause>) -> Result<Self, FilterError> {
        let mut equalities: BTreeMap<Path, Vec<Clause>> = BTreeMap::new();
        let mut all = Vec::new();
        for clause in clauses {
            match &clause {
                Clause::Condition(condition) if condition.op == Op::Eq => {
                    equalities.entry(condition.path.clone()).or_default().push(clause)
                }
                _ => all.push(clause),
            }
        }
        all.extend(equalities.into_values().map(Clause::Any));
        Self::all_of(all)
    }

    fn all_of(clauses: Vec<Clause>) -> Result<Self, FilterError> {
        let mut filter = Self::default();
        filter.add_all(clauses)?;
        Ok(filter)
    }

    fn add_all(&mut self, mut clauses: Vec<Clause>) -> Result<(), FilterError> {
        clauses.sort();
        clauses.dedup();
        for clause in clauses {
            match clause {
                Clause::Condition(condition) => {
                    let test = Test::new(&condition)?;
                    match self.tests.binary_search_by(|(path, _)| path.cmp(&condition.path)) {
                        Ok(index) => self.tests[index].1.push(test),
                        Err(index) => self.tests.insert(index, (condition.path, vec![test])),
                    }
                }
                Clause::All(clauses) => self.add_all(clauses)?,
                Clause::Any(clauses) => match join_lists(clauses) {
                    single if single.len() == 1 => self.add_all(single)?,
                    several => {
                        let branches = several.into_iter().map(|branch| Self::all_of(vec![branch]));
                        self.choices.push(branches.collect::<Result<_, _>>()?);
                    }
                },
            }
        }
        Ok(())
    }

    pub fn matches(&self, event: &Event) -> bool {
        // Branches often test the same path.
        if !self.choices.is_empty() {
            return self.matches_decoded(&mut DecodedPaths::new(event));
        }
        self.tests.iter().all(|(path, tests)| {
            let found = PathValues::at(path, event);
            tests.iter().all(|test| test.passes(&found))
        })
    }

    /// As [`Self::matches`], for an event that other filters are tried on too.
    pub fn matches_decoded<'a>(&'a self, decoded: &mut DecodedPaths<'a>) -> bool {
        self.matches_where(decoded, &|_| true)
    }

    /// Tests of the value do not hold a tombstone back.
    pub fn matches_tombstone(&self, tombstone: &Event) -> bool {
        self.matches_where(&mut DecodedPaths::new(tombstone), &is_about_record)
    }

    /// Whether the event matches if tests on the paths that do not count are taken to pass.
    pub fn matches_where<'a>(
        &'a self,
        decoded: &mut DecodedPaths<'a>,
        counts: &impl Fn(&Path) -> bool,
    ) -> bool {
        let mut counted = self.tests.iter().filter(|(path, _)| counts(path));
        let passes_tests = counted.all(|(path, tests)| {
            let found = decoded.at(path);
            tests.iter().all(|test| test.passes(found))
        });
        passes_tests
            && self
                .choices
                .iter()
                .all(|branches| branches.iter().any(|branch| branch.matches_where(decoded, counts)))
    }

    pub fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.choices.is_empty()
    }

    /// About what it holds on the heap.
    pub fn size_bytes(&self) -> usize {
        let of_name = |name: &String| size_of::<String>() + name.len();
        let names = self.paths().flat_map(Path::segments).map(of_name);
        let tests = self.nested_tests().map(|(_, test)| size_of::<Test>() + test.size_bytes());
        names.chain(tests).sum()
    }

    pub fn count_tests(&self) -> usize {
        self.nested_tests().count()
    }

    /// Whether a test takes time in proportion to the length of a string.
    pub fn reads_whole_strings(&self) -> bool {
        self.nested_tests().any(|(_, test)| {
            test.is_folded
                || matches!(&test.kind, TestKind::Search(search) if search.op != Op::Prefix)
        })
    }

    /// Terms of which every matching event has at least one. Empty if there are none.
    pub fn required_terms(&self) -> Vec<Term<'_>> {
        let of_tests = self.own_tests().map(|(path, test)| {
            let TestKind::Search(search) = &test.kind else { return Vec::new() };
            let is_folded = test.is_folded;
            search.terms().iter().map(|text| Term { path, text, is_folded }).collect()
        });
        let of_choices = self.choices.iter().map(|branches| {
            let terms: Vec<_> = branches.iter().map(Self::required_terms).collect();
            if terms.iter().any(Vec::is_empty) { Vec::new() } else { terms.concat() }
        });
        // The longest terms are likely to be the rarest.
        let shortest = |terms: &Vec<Term>| terms.iter().map(|term| term.text.len()).min();
        of_tests.chain(of_choices).max_by_key(shortest).unwrap_or_default()
    }

    /// The tests that every matching event passes.
    fn own_tests(&self) -> impl Iterator<Item = (&Path, &Test)> {
        self.tests.iter().flat_map(|(path, tests)| tests.iter().map(move |test| (path, test)))
    }

    fn nested_tests(&self) -> Box<dyn Iterator<Item = (&Path, &Test)> + Send + '_> {
        Box::new(self.own_tests().chain(self.choices.iter().flatten().flat_map(Self::nested_tests)))
    }

    /// The path of each test.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.nested_tests().map(|(path, _)| path)
    }

    /// The path of each test that looks at a value, and not only at whether there is one.
    pub fn compared_paths(&self) -> impl Iterator<Item = &Path> {
        let tests = self.nested_tests();
        tests.filter(|(_, test)| !matches!(test.kind, TestKind::Exists(_))).map(|(path, _)| path)
    }

    /// The paths that have an equality test, each with the keys of the accepted values. Every
    /// matching event has one of those among its [`Filter::keys`] for that path.
    pub fn required_keys(&self) -> impl Iterator<Item = (&Path, Vec<u64>)> {
        self.own_tests().filter_map(|(path, test)| {
            let set = test.required_values().filter(|set| set.count() <= MAX_KEYS)?;
            Some((path, set.values().map(|value| value.key()).collect()))
        })
    }

    /// The comparisons that every matching event satisfies, for index lookups: a value at the path
    /// compares by the op to one of the listed values. Omits tests that an absent value can pass,
    /// and tests on tags.
    pub fn required_comparisons(&self) -> impl Iterator<Item = (&Path, Op, Vec<Scalar<'_>>)> {
        let tests = self.own_tests().filter(|(path, _)| !is_changed_by_tagging(path));
        tests.filter_map(|(path, test)| match &test.kind {
            TestKind::Compare(op, wanted) => Some((path, *op, vec![wanted.0.clone()])),
            TestKind::Search(search) if search.op == Op::Prefix && !test.is_folded => {
                Some((path, Op::Prefix, search.texts.iter().cloned().map(Scalar::string).collect()))
            }
            _ => Some((path, Op::Eq, test.required_values()?.values().collect())),
        })
    }

    /// Lists of filters. Every matching event matches one of each list.
    pub fn choices(&self) -> &[Vec<Self>] {
        &self.choices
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

/// Makes one condition with a list out of alternatives that differ only in their values.
fn join_lists(mut alternatives: Vec<Clause>) -> Vec<Clause> {
    alternatives.sort();
    alternatives.dedup_by(|next, last| {
        let (Clause::Condition(next), Clause::Condition(last)) = (next, last) else { return false };
        let is_joinable = matches!(last.op, Op::Eq | Op::Prefix | Op::Contains)
            && (&next.path, next.op, next.ignores_case) == (&last.path, last.op, last.ignores_case)
            // A condition without a value must still get its error.
            && !last.values.is_empty();
        if is_joinable {
            last.values.append(&mut next.values);
        }
        is_joinable
    });
    alternatives
}
