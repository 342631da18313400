//! Finds the views that want each event of a batch. Views with an equality filter are looked up
//! by value, so an event costs the same with ten of them as with ten thousand.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use slab::Slab;

use super::batch::Batch;
use super::view::{BatchMatches, View};
use super::view_spec::ViewSpec;
use crate::event::{Filter, Path};

type ViewId = usize;

#[derive(Default)]
pub struct Matcher {
    views: Slab<(Weak<View>, Arc<ViewSpec>)>,
    by_value: HashMap<Path, HashMap<u64, Vec<ViewId>>>,
    /// These see every event.
    others: Vec<ViewId>,
}

impl Matcher {
    pub fn len(&self) -> usize {
        self.views.len()
    }

    pub fn add(&mut self, view: &Arc<View>) {
        let id = self.views.insert((Arc::downgrade(view), view.spec.clone()));
        // Of several equality filters, the one that the fewest other views share tells the most.
        let sharing_views = |(path, keys): &(&Path, Vec<u64>)| {
            let known = self.by_value.get(*path);
            keys.iter().filter_map(|key| known?.get(key)).map(Vec::len).sum::<usize>()
        };
        let Some((path, keys)) = view.spec.key.filter.required_keys().min_by_key(sharing_views)
        else {
            return self.others.push(id);
        };
        let by_key = self.by_value.entry(path.clone()).or_default();
        keys.into_iter().for_each(|key| by_key.entry(key).or_default().push(id));
    }

    /// Forgets the views that have no subscription left.
    pub fn sweep(&mut self) {
        let before = self.views.len();
        self.views.retain(|_, (view, _)| view.strong_count() > 0);
        if self.views.len() == before {
            return;
        }
        self.others.retain(|id| self.views.contains(*id));
        self.by_value.retain(|_, by_key| {
            by_key.retain(|_, ids| {
                ids.retain(|id| self.views.contains(*id));
                !ids.is_empty()
            });
            !by_key.is_empty()
        });
    }

    pub fn find_matches(&self, batch: &Arc<Batch>) -> Vec<(Arc<View>, Arc<BatchMatches>)> {
        let mut candidates: Vec<(ViewId, usize)> = Vec::new();
        for (path, by_key) in &self.by_value {
            for (index, (_, event)) in batch.events.iter().enumerate() {
                let ids = Filter::keys(event, path).filter_map(|key| by_key.get(&key)).flatten();
                candidates.extend(ids.map(|id| (*id, index)));
            }
        }
        candidates.sort_unstable();
        candidates.dedup();

        let keyed = candidates.chunk_by(|left, right| left.0 == right.0).filter_map(|group| {
            let (view, spec) = &self.views[group.first()?.0];
            let indexes = group.iter().map(|(_, index)| *index);
            Some((view.upgrade()?, BatchMatches::find(spec, batch, indexes)?))
        });
        let others = self.others.iter().filter_map(|id| {
            let (view, spec) = &self.views[*id];
            Some((view.upgrade()?, BatchMatches::find(spec, batch, 0..batch.events.len())?))
        });
        keyed.chain(others).collect()
    }
}
