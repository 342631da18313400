//! Consecutive records that one subscription replays, with the matching ones rendered.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::batch::scan_step;
use super::budget::Charge;
use super::chunk::{COPY_BELOW, Chunk};
use super::framer::Framer;
use super::metrics::FeedMetrics;
use super::view_spec::ViewSpec;
use crate::event::{Event, Line};
use crate::log::{Offset, Partition, Step};
use crate::sidecar::state::KeptOffsets;
use crate::topic::{ReadFor, RecordScanner, Sink};

pub struct Slice {
    spec: Arc<ViewSpec>,
    metrics: Arc<FeedMetrics>,
    scanner: Arc<RecordScanner>,
    moves: VecDeque<Move>,
    /// The short lines, one after another.
    text: Vec<u8>,
    records: u64,
    pub read_bytes: usize,
    /// What the slice will weigh once it is framed, apart from a large line.
    weight: usize,
    wanted_weight: usize,
    has_large_line: bool,
    /// The size of a large line that did not fit the budget, and before which the slice ends.
    pub refused_bytes: Option<usize>,
    charge: Charge,
    /// With `latest`, the events that are not superseded.
    pub kept: KeptOffsets,
    pub oversize: Oversize,
    /// The timestamp of the event that did not fit, and before which the slice ends.
    pub stopped_at_ms: Option<i64>,
}

/// Which events a slice takes even if they bring it over its wanted weight.
#[derive(Clone, Copy, PartialEq)]
pub enum Oversize {
    Any,
    First,
    None,
}

struct Move {
    partition: Partition,
    next: Offset,
    timestamp_ms: i64,
    line: Rendered,
}

enum Rendered {
    NoMatch,
    InText(Range<usize>),
    Apart(Line),
}

impl Slice {
    pub fn new(
        spec: Arc<ViewSpec>,
        metrics: Arc<FeedMetrics>,
        scanner: Arc<RecordScanner>,
        wanted_weight: usize,
        charge: Charge,
    ) -> Self {
        Self {
            spec,
            metrics,
            scanner,
            moves: VecDeque::new(),
            text: Vec::new(),
            records: 0,
            read_bytes: 0,
            weight: 0,
            wanted_weight,
            has_large_line: false,
            refused_bytes: None,
            charge,
            kept: KeptOffsets::default(),
            oversize: Oversize::Any,
            stopped_at_ms: None,
        }
    }

    /// Moves over offsets that have no match.
    pub fn pass(&mut self, partition: Partition, next: Offset) {
        match self.moves.back_mut() {
            Some(last) if last.partition == partition && matches!(last.line, Rendered::NoMatch) => {
                last.next = next
            }
            _ => self.push(Move { partition, next, timestamp_ms: 0, line: Rendered::NoMatch }),
        }
    }

    /// Call it when the reading has ended.
    pub fn finish(&mut self) {
        self.metrics.replayed_records.increment(self.records);
        self.charge.resize(self.weight);
    }

    pub fn is_full(&self) -> bool {
        self.weight >= self.wanted_weight || self.has_large_line
    }

    pub fn last_partition(&self) -> Option<Partition> {
        self.moves.back().map(|last| last.partition)
    }

    /// Returns what is left if the framer fills up, as it does under a rate limit.
    pub fn frame(mut self, framer: &mut Framer, chunk: &mut Chunk) -> Option<Self> {
        if framer.room() >= self.moves.len() as u64 {
            chunk.text().reserve(self.text.len());
        }
        while !framer.is_full() && !self.is_empty() {
            self.frame_next(framer, chunk);
        }
        if !self.is_empty() {
            return Some(self);
        }
        self.close(chunk);
        None
    }

    pub fn is_empty(&self) -> bool {
        self.moves.is_empty()
    }

    /// The timestamp of the next event. `None` if offsets without a match come first.
    pub fn next_timestamp_ms(&self) -> Option<i64> {
        let next = self.moves.front()?;
        if matches!(next.line, Rendered::NoMatch) { None } else { Some(next.timestamp_ms) }
    }

    /// Frames one event, or moves over offsets that have no match.
    #[inline]
    pub fn frame_next(&mut self, framer: &mut Framer, chunk: &mut Chunk) {
        let Some(Move { partition, next, line, .. }) = self.moves.pop_front() else { return };
        if !framer.advance(partition, next) {
            return;
        }
        match line {
            Rendered::NoMatch => {}
            Rendered::InText(range) => {
                framer.event(chunk, |chunk| chunk.text().extend_from_slice(&self.text[range]))
            }
            Rendered::Apart(line) => framer.event(chunk, |chunk| chunk.push_line(&line)),
        }
    }

    /// Its memory counts until the chunk with its last event has been written.
    pub fn close(self, chunk: &mut Chunk) {
        chunk.add_charge(self.charge);
    }

    fn push(&mut self, next: Move) {
        self.weight += size_of::<Move>();
        self.moves.push_back(next);
    }

    fn is_superseded(&self, step: &Step) -> bool {
        step.record.is_some_and(|record| !self.kept.contains(step.partition, record.offset))
    }

    fn add(&mut self, step: &Step, event: Option<&Event>) -> ControlFlow<()> {
        let view = &self.spec.key;
        match event.filter(|event| view.wants(event, || view.filter.matches(event))) {
            Some(event) => {
                let timestamp_ms = step.record.map_or(0, |record| record.timestamp_ms);
                let Some(line) = self.render(step, event) else {
                    self.stopped_at_ms = Some(timestamp_ms);
                    return ControlFlow::Break(());
                };
                if self.oversize == Oversize::First {
                    self.oversize = Oversize::None;
                }
                self.weight += self.spec.frame_overhead();
                self.push(Move { partition: step.partition, next: step.next, timestamp_ms, line });
            }
            None => self.pass(step.partition, step.next),
        }
        self.records += u64::from(step.record.is_some());
        self.read_bytes += step.value_bytes();
        if self.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// `None` if the line must wait for memory.
    fn render(&mut self, step: &Step, event: &Event) -> Option<Rendered> {
        if step.value_bytes() < COPY_BELOW {
            let start = self.text.len();
            self.spec.key.write_line(event, &mut self.text);
            self.weight += self.text.len() - start;
            return Some(Rendered::InText(start..self.text.len()));
        }
        let line = self.spec.key.line(event);
        if self.oversize == Oversize::None && self.weight + line.held_bytes() > self.wanted_weight {
            return None;
        }
        if !line.is_large() {
            self.weight += line.held_bytes();
        } else if self.charge.try_hold(&line) {
            self.has_large_line = true;
        } else {
            self.refused_bytes = Some(line.held_bytes());
            return None;
        }
        Some(Rendered::Apart(line))
    }
}

impl Sink for Slice {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        if self.is_superseded(&step) {
            return self.add(&step, None);
        }
        let event = scan_step(step, ReadFor::Replay, &self.scanner, &self.metrics);
        self.add(&step, event.as_ref())
    }

    fn take_event(&mut self, step: Step, event: &Event<'static>) -> ControlFlow<()> {
        // A hidden event goes the usual way, which counts it.
        if self.scanner.filter.matches(event) && !self.is_superseded(&step) {
            self.add(&step, Some(event))
        } else {
            self.take(step)
        }
    }
}
