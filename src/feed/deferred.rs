//! Matches the costly views after the ring has taken a batch, on another thread, so that they delay
//! only each other. If this falls behind the whole ring, their subscriptions replay.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::matcher::Matcher;
use super::ring::Ring;
use super::view::View;

pub struct DeferredMatcher {
    ring: Arc<Ring>,
    runtime: Handle,
    inbox: Mutex<Inbox>,
    /// Only the thread that is at work takes this lock.
    matcher: Mutex<Matcher>,
}

#[derive(Default)]
struct Inbox {
    new_views: Vec<Arc<View>>,
    has_views: bool,
    has_work: bool,
    wants_sweep: bool,
    is_running: bool,
}

impl DeferredMatcher {
    /// Needs a Tokio runtime.
    pub fn new(ring: Arc<Ring>) -> Arc<Self> {
        Arc::new(Self {
            ring,
            runtime: Handle::current(),
            inbox: Mutex::default(),
            matcher: Mutex::default(),
        })
    }

    /// It is taken up at the next [`Self::wake`].
    pub fn add(&self, view: Arc<View>) {
        let mut inbox = self.inbox.lock();
        inbox.new_views.push(view);
        inbox.has_views = true;
    }

    /// Call it after each batch.
    pub fn wake(self: &Arc<Self>, wants_sweep: bool) {
        let mut inbox = self.inbox.lock();
        if !inbox.has_views {
            return;
        }
        inbox.has_work = true;
        inbox.wants_sweep |= wants_sweep;
        if !std::mem::replace(&mut inbox.is_running, true) {
            let own = self.clone();
            self.runtime.spawn_blocking(move || own.run());
        }
    }

    fn run(&self) {
        let mut matcher = self.matcher.lock();
        loop {
            let (new_views, wants_sweep) = {
                let mut inbox = self.inbox.lock();
                if !std::mem::take(&mut inbox.has_work) {
                    inbox.is_running = false;
                    inbox.has_views = !matcher.is_empty();
                    inbox.has_views |= !inbox.new_views.is_empty();
                    return;
                }
                (std::mem::take(&mut inbox.new_views), std::mem::take(&mut inbox.wants_sweep))
            };
            if wants_sweep {
                matcher.sweep();
            }
            if matcher.is_empty() {
                self.ring.skip_deferred_to_head();
            }
            for view in new_views {
                matcher.add(&view);
                self.ring.defer(&view);
            }
            if let Some(batch) = self.ring.next_deferred(matcher.views()) {
                let matches = matcher.find_matches(&batch);
                self.ring.push_deferred(&batch, matches);
                self.inbox.lock().has_work = true;
            }
        }
    }
}
