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
}

struct Move {
    partition: Partition,
    next: Offset,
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
        }
    }

    /// Moves over offsets that have no match.
    pub fn pass(&mut self, partition: Partition, next: Offset) {
        match self.moves.back_mut() {
            Some(last) if last.partition == partition && matches!(last.line, Rendered::NoMatch) => {
                last.next = next
            }
            _ => self.push(partition, next, Rendered::NoMatch),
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
        while !framer.is_full()
            && let Some(Move { partition, next, line }) = self.moves.pop_front()
        {
            if !framer.advance(partition, next) {
                continue;
            }
            match line {
                Rendered::NoMatch => {}
                Rendered::InText(range) => {
                    framer.event(chunk, |chunk| chunk.text().extend_from_slice(&self.text[range]))
                }
                Rendered::Apart(line) => framer.event(chunk, |chunk| chunk.push_line(&line)),
            }
        }
        if !self.moves.is_empty() {
            return Some(self);
        }
        chunk.add_charge(self.charge);
        None
    }

    fn push(&mut self, partition: Partition, next: Offset, line: Rendered) {
        self.weight += size_of::<Move>();
        self.moves.push_back(Move { partition, next, line });
    }

    fn add(&mut self, step: &Step, event: Option<&Event>) -> ControlFlow<()> {
        match event.filter(|event| self.spec.key.filter.matches(event)) {
            Some(event) => {
                let line = self.render(step, event)?;
                self.weight += self.spec.frame_overhead();
                self.push(step.partition, step.next, line);
            }
            None => self.pass(step.partition, step.next),
        }
        self.records += u64::from(step.record.is_some());
        self.read_bytes += step.value_bytes();
        if self.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Breaks if the line must wait for memory.
    fn render(&mut self, step: &Step, event: &Event) -> ControlFlow<(), Rendered> {
        let projection = &self.spec.key.projection;
        if step.value_bytes() < COPY_BELOW {
            let start = self.text.len();
            projection.write_line(event, &mut self.text);
            self.weight += self.text.len() - start;
            return ControlFlow::Continue(Rendered::InText(start..self.text.len()));
        }
        let line = projection.spliced_line(event);
        if !line.is_large() {
            self.weight += line.held_bytes();
        } else if self.charge.try_hold(&line) {
            self.has_large_line = true;
        } else {
            self.refused_bytes = Some(line.held_bytes());
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(Rendered::Apart(line))
    }
}

impl Sink for Slice {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        let event = scan_step(step, ReadFor::Replay, &self.scanner, &self.metrics);
        self.add(&step, event.as_ref())
    }

    fn take_event(&mut self, step: Step, event: &Event<'static>) -> ControlFlow<()> {
        // A hidden event goes the usual way, which counts it.
        if self.scanner.filter.matches(event) {
            self.add(&step, Some(event))
        } else {
            self.take(step)
        }
    }
}
