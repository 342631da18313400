//! Keeps track of what each long response depends on, so that a reload can end those whose key,
//! grant or stream is gone.

use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;
use tokio_util::sync::CancellationToken;

use crate::access::{Access, Caller, Scope};
use crate::streams::Stream;

#[derive(Default)]
pub struct Leases(Mutex<Slab<(Needs, CancellationToken)>>);

/// What a response may go on under.
pub struct Needs {
    pub caller: Caller,
    pub scope: Scope,
    pub streams: Vec<Arc<Stream>>,
}

/// A response's entry, until it is dropped.
pub struct Lease {
    /// Cancelled when the response must end.
    pub ended: CancellationToken,
    leases: Arc<Leases>,
    key: usize,
}

impl Leases {
    /// Cancels `ended` if a later reload takes away what the response needs.
    pub fn add(self: &Arc<Self>, needs: Needs, ended: CancellationToken) -> Lease {
        let key = self.0.lock().insert((needs, ended.clone()));
        Lease { ended, leases: self.clone(), key }
    }

    /// Returns how many responses it has ended.
    pub fn end_outdated(&self, access: &Access) -> usize {
        let mut count = 0;
        for (_, (needs, ended)) in self.0.lock().iter() {
            if !ended.is_cancelled() && !needs.are_met(access) {
                ended.cancel();
                count += 1;
            }
        }
        count
    }
}

impl Needs {
    fn are_met(&self, access: &Access) -> bool {
        let Some(caller) = access.identify_again(&self.caller) else { return false };
        let is_readable =
            |stream: &Arc<Stream>| caller.can_access(&stream.name) && !stream.feed.is_shut_down();
        caller.scopes().contains(&self.scope) && self.streams.iter().all(is_readable)
    }
}

impl Lease {
    #[cfg(all(test, feature = "sql"))]
    pub fn endless() -> Self {
        Self { ended: CancellationToken::new(), leases: Arc::default(), key: 0 }
    }

    pub fn is_valid(&self, access: &Access) -> bool {
        self.leases.0.lock().get(self.key).is_some_and(|(needs, _)| needs.are_met(access))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A separate statement, so that the entry is dropped after the lock.
        let entry = self.leases.0.lock().try_remove(self.key);
        drop(entry);
    }
}
