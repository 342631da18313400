//! Finds the views that want each event of a batch, without trying them all.
//!
//! A view with an equality filter is looked up by value, and the terms that searches need are
//! looked for in one pass. Either gives candidates, whose whole filter is then tried.

use std::sync::{Arc, Weak};
use std::time::Instant;

use foldhash::HashMap;
use slab::Slab;

use super::batch::Batch;
use super::term_search::TermSearch;
use super::view::{BatchMatches, View};
use super::view_spec::{ViewKey, ViewSpec};
use crate::event::{DecodedPaths, Path, Term};

type ViewId = usize;

/// A cheap filter has at most this many tests.
const MAX_CHEAP_TESTS: usize = 8;
/// How many paths cheap views are looked up by.
const MAX_CHEAP_PATHS: usize = 32;
/// How many views without an equality test count as cheap, since each is tried on every event.
const MAX_CHEAP_OTHERS: usize = 16;
/// A view with more terms than this searches for them by itself.
const MAX_SHARED_TERMS: usize = 256;
/// After building the searches, it waits this many times as long before it does so again.
const REBUILD_PAUSE_FACTOR: u32 = 10;

#[derive(Default)]
pub struct Matcher {
    views: Slab<(Weak<View>, Arc<ViewSpec>)>,
    unfiltered: Vec<ViewId>,
    by_value: HashMap<Path, HashMap<u64, Vec<ViewId>>>,
    /// The views with a search term. `by_term` has most of them, and may name some that have left.
    searching: Vec<ViewId>,
    /// For a path, with its case folded or not.
    by_term: Vec<(Path, bool, TermSearch)>,
    has_new_terms: bool,
    next_rebuild: Option<Instant>,
    /// These are tried on every event.
    others: Vec<ViewId>,
    /// The views with a filter that want tombstones.
    with_tombstones: Vec<ViewId>,
}

impl Matcher {
    pub fn views(&self) -> impl Iterator<Item = Arc<View>> {
        self.views.iter().filter_map(|(_, (view, _))| view.upgrade())
    }

    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    /// Whether a view with this filter would add next to nothing to the cost of other views' events.
    pub fn is_cheap(&self, view: &ViewKey) -> bool {
        let filter = &view.filter;
        if filter.is_empty() {
            return true;
        }
        if filter.count_tests() > MAX_CHEAP_TESTS || filter.reads_whole_strings() {
            return false;
        }
        match self.best_keys(view) {
            Some((path, _)) => {
                self.by_value.len() < MAX_CHEAP_PATHS || self.by_value.contains_key(path)
            }
            None => self.others.len() < MAX_CHEAP_OTHERS,
        }
    }

    pub fn add(&mut self, view: &Arc<View>) {
        let id = self.views.insert((Arc::downgrade(view), view.spec.clone()));
        let key = &view.spec.key;
        if key.filter.is_empty() {
            return self.unfiltered.push(id);
        }
        if key.has_tombstones {
            self.with_tombstones.push(id);
        }
        if !search_terms(key).is_empty() {
            self.searching.push(id);
            self.others.push(id);
            self.has_new_terms = true;
        } else if let Some((path, keys)) = self.best_keys(key) {
            let by_key = self.by_value.entry(path.clone()).or_default();
            keys.into_iter().for_each(|key| by_key.entry(key).or_default().push(id));
        } else {
            self.others.push(id);
        }
    }

    /// Of several equality tests, the one that the fewest other views share tells the most.
    fn best_keys<'a>(&self, view: &'a ViewKey) -> Option<(&'a Path, Vec<u64>)> {
        let required = view.filter.required_keys().filter(|(path, _)| view.requires(path));
        required.min_by_key(|(path, keys)| {
            let known = self.by_value.get(*path);
            keys.iter().filter_map(|key| known?.get(key)).map(Vec::len).sum::<usize>()
        })
    }

    /// Forgets the views that have no subscription left.
    pub fn sweep(&mut self) {
        let before = self.views.len();
        self.views.retain(|_, (view, _)| view.strong_count() > 0);
        if self.views.len() == before {
            return;
        }
        let searching_before = self.searching.len();
        for ids in
            [&mut self.unfiltered, &mut self.searching, &mut self.others, &mut self.with_tombstones]
        {
            ids.retain(|id| self.views.contains(*id));
        }
        self.has_new_terms |= self.searching.len() < searching_before;
        self.by_value.retain(|_, by_key| {
            by_key.retain(|_, ids| {
                ids.retain(|id| self.views.contains(*id));
                !ids.is_empty()
            });
            !by_key.is_empty()
        });
    }

    pub fn find_matches(&mut self, batch: &Arc<Batch>) -> Vec<(Arc<View>, Arc<BatchMatches>)> {
        if self.has_new_terms && self.next_rebuild.is_none_or(|due| due <= Instant::now()) {
            self.rebuild_searches();
        }
        let unfiltered = self.unfiltered.iter().filter_map(|id| {
            let (view, spec) = &self.views[*id];
            Some((view.upgrade()?, BatchMatches::find(spec, batch)?))
        });
        let pairs = self.filtered_matches(batch);
        let filtered = pairs.chunk_by(|left, right| left.0 == right.0).filter_map(|group| {
            let view = self.views[group.first()?.0].0.upgrade()?;
            Some((view, BatchMatches::new(batch, group.iter().map(|(_, index)| *index).collect())))
        });
        unfiltered.chain(filtered).collect()
    }

    /// Each view with a filter, and the index of an event that it wants. Sorted.
    fn filtered_matches(&self, batch: &Batch) -> Vec<(ViewId, usize)> {
        let mut pairs = Vec::new();
        if self.views.len() == self.unfiltered.len() {
            return pairs;
        }
        let mut candidates: Vec<ViewId> = Vec::new();
        for (index, (step, event)) in batch.events.iter().enumerate() {
            let mut decoded = DecodedPaths::new(event);
            candidates.clone_from(if event.is_tombstone() {
                &self.with_tombstones
            } else {
                &self.others
            });
            for (path, by_key) in &self.by_value {
                let values = decoded.values(path, false).iter();
                candidates.extend(values.filter_map(|value| by_key.get(&value.key())).flatten());
            }
            for (path, is_folded, search) in &self.by_term {
                search.add_candidates(decoded.values(path, *is_folded), &mut candidates);
            }
            candidates.sort_unstable();
            candidates.dedup();
            for &id in &candidates {
                if let Some((_, spec)) = self.views.get(id)
                    // Ids are reused, so an outdated search may name another view.
                    && !spec.key.filter.is_empty()
                    && spec.key.assignment.contains(batch.moves[*step].0)
                    && spec.key.wants(event, || spec.key.filter.matches_decoded(&mut decoded))
                {
                    pairs.push((id, index));
                }
            }
        }
        pairs.sort_unstable();
        pairs
    }

    fn rebuild_searches(&mut self) {
        let started = Instant::now();
        let mut by_path: HashMap<_, Vec<(ViewId, &[u8])>> = HashMap::default();
        for &id in &self.searching {
            for Term { path, text, is_folded } in search_terms(&self.views[id].1.key) {
                by_path.entry((path, is_folded)).or_default().push((id, text));
            }
        }
        self.others.retain(|id| search_terms(&self.views[*id].1.key).is_empty());
        self.by_term.clear();
        for ((path, is_folded), terms) in by_path {
            match TermSearch::new(&terms) {
                Some(search) => self.by_term.push((path.clone(), is_folded, search)),
                None => self.others.extend(terms.iter().map(|(id, _)| id)),
            }
        }
        self.has_new_terms = false;
        self.next_rebuild = Some(Instant::now() + started.elapsed() * REBUILD_PAUSE_FACTOR);
    }
}

/// Terms of which every event that the view wants has one. Empty if it must be found another way.
fn search_terms(view: &ViewKey) -> Vec<Term<'_>> {
    let terms = view.filter.required_terms();
    let is_required = terms.iter().all(|term| view.requires(term.path));
    if is_required && terms.len() <= MAX_SHARED_TERMS { terms } else { Vec::new() }
}
