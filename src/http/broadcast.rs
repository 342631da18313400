//! Writes a view's new events to its caught-up clients from one loop.
//!
//! At a low rate, waking each client's task for each event costs a good part of the write itself.
//! So a response that is caught up lends its socket to a group, and sleeps. It is woken to go on by
//! itself if its socket is full, or if there is more than a little to send.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::http1_sink::encode_chunk;
use super::socket::Socket;
use crate::feed::{FeedMetrics, SharedPosition, SharedRead, SharedReader};

/// Each group has a task, so a larger crowd is written to from several threads.
const MAX_MEMBERS: usize = 1024;
/// With more to send, a wake-up hardly counts, and the responses' own tasks use all cores.
const MAX_BYTES: usize = 64 << 10;
/// Other tasks get a turn after this many writes.
const WRITES_PER_TURN: usize = 128;

/// The groups of all views.
#[derive(Default)]
pub struct Broadcasts(Mutex<HashMap<usize, Vec<Arc<Group>>>>);

struct Group {
    inbox: Mutex<Inbox>,
    size: AtomicUsize,
    emptied: Notify,
}

struct Inbox {
    joining: Vec<Arc<Member>>,
    /// The matches before this batch have been written, or are being written.
    min_seq: u64,
    is_closed: bool,
}

struct Member {
    state: Mutex<MemberState>,
    released: Notify,
}

struct MemberState {
    /// `None` once the response goes on by itself.
    socket: Option<Arc<Socket>>,
    /// The number of the next batch that it needs.
    seq: u64,
    sent: Sent,
}

/// What a group has sent for a response.
#[derive(Default)]
pub struct Sent {
    pub events: u64,
    /// The position after the last of them, and when that was sent.
    pub last: Option<(Arc<SharedPosition>, Instant)>,
    /// The end of the last HTTP chunk, if the socket did not take all of it.
    pub unwritten: Bytes,
}

/// A response's place in a group. Once it is dropped, the group no longer touches the socket.
pub struct Membership {
    member: Arc<Member>,
    group: Arc<Group>,
}

/// One HTTP chunk for all members.
struct Message {
    bytes: Bytes,
    events: u64,
    batches: RangeInclusive<u64>,
    end: Arc<SharedPosition>,
    sent_at: Instant,
}

impl Broadcasts {
    /// `None` if the view's groups are further on than the reader.
    pub fn join(
        self: &Arc<Self>,
        reader: SharedReader,
        socket: Arc<Socket>,
        metrics: &Arc<FeedMetrics>,
    ) -> Option<Membership> {
        let state = MemberState { socket: Some(socket), seq: reader.seq, sent: Sent::default() };
        let member = Arc::new(Member { state: Mutex::new(state), released: Notify::new() });
        let mut views = self.0.lock();
        let groups = views.entry(reader.view_id()).or_default();
        for group in groups.iter() {
            let mut inbox = group.inbox.lock();
            if inbox.is_closed || group.size.load(Ordering::Relaxed) >= MAX_MEMBERS {
                continue;
            }
            if reader.seq < inbox.min_seq {
                return None;
            }
            inbox.joining.push(member.clone());
            group.size.fetch_add(1, Ordering::Relaxed);
            return Some(Membership { member, group: group.clone() });
        }
        let inbox = Inbox { joining: vec![member.clone()], min_seq: reader.seq, is_closed: false };
        let group = Arc::new(Group {
            inbox: Mutex::new(inbox),
            size: AtomicUsize::new(1),
            emptied: Notify::new(),
        });
        groups.push(group.clone());
        tokio::spawn(self.clone().serve(group.clone(), reader, metrics.clone()));
        Some(Membership { member, group })
    }

    async fn serve(
        self: Arc<Self>,
        group: Arc<Group>,
        mut reader: SharedReader,
        metrics: Arc<FeedMetrics>,
    ) {
        let members = group.run(&mut reader, &metrics).await;
        let joining = {
            let mut inbox = group.inbox.lock();
            inbox.is_closed = true;
            std::mem::take(&mut inbox.joining)
        };
        for member in members.iter().chain(&joining) {
            member.released.notify_one();
        }
        let mut views = self.0.lock();
        let groups = views.entry(reader.view_id()).or_default();
        groups.retain(|other| !Arc::ptr_eq(other, &group));
        if groups.is_empty() {
            views.remove(&reader.view_id());
        }
    }
}

impl Group {
    /// Returns the members that are left when it cannot go on.
    async fn run(&self, reader: &mut SharedReader, metrics: &FeedMetrics) -> Vec<Arc<Member>> {
        let signals = reader.clone();
        let mut members = Vec::new();
        while self.size.load(Ordering::Relaxed) > 0 {
            let changed = signals.changed();
            match reader.read(MAX_BYTES) {
                SharedRead::Unsuitable => break,
                SharedRead::Nothing => {}
                SharedRead::Frames { chunk, batches, end } => {
                    {
                        let mut inbox = self.inbox.lock();
                        inbox.min_seq = batches.end() + 1;
                        members.append(&mut inbox.joining);
                    }
                    let bytes = encode_chunk(&chunk);
                    let message = Message {
                        bytes,
                        events: chunk.events,
                        batches,
                        end,
                        sent_at: Instant::now(),
                    };
                    let mut staying = Vec::with_capacity(members.len());
                    for turn in members.chunks(WRITES_PER_TURN) {
                        let mut deliveries = 0;
                        for member in turn {
                            if member.deliver(&message, &mut deliveries) {
                                staying.push(member.clone());
                            }
                        }
                        metrics.count_sent(&chunk, deliveries);
                        tokio::task::yield_now().await;
                    }
                    members = staying;
                }
            }
            tokio::select! {
                () = changed => {}
                () = self.emptied.notified() => {}
            }
        }
        members
    }
}

impl Member {
    /// Returns whether it stays in the group.
    fn deliver(&self, message: &Message, deliveries: &mut u64) -> bool {
        let mut state = self.state.lock();
        let Some(socket) = &state.socket else { return false };
        if state.seq > *message.batches.end() {
            return true;
        }
        if state.seq <= *message.batches.start() {
            let written = socket.try_send(&message.bytes);
            *deliveries += 1;
            state.seq = message.end.seq;
            state.sent.events += message.events;
            state.sent.last = Some((message.end.clone(), message.sent_at));
            if written.bytes == message.bytes.len() && written.is_flushed {
                return true;
            }
            state.sent.unwritten = message.bytes.slice(written.bytes..);
        }
        state.socket = None;
        self.released.notify_one();
        false
    }
}

impl Membership {
    /// Completes when the response must go on by itself.
    pub async fn released(&self) {
        self.member.released.notified().await;
    }

    pub fn leave(self) -> Sent {
        let mut state = self.member.state.lock();
        state.socket = None;
        std::mem::take(&mut state.sent)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.member.state.lock().socket = None;
        if self.group.size.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.group.emptied.notify_one();
        }
    }
}
