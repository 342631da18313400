//! What `weir tail` prints on standard error: gaps, errors, and on a terminal its rate and lag.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar};
use serde_json::Value;

use super::message::{Frame, FrameKind};
use crate::cli::print_stderr;

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Status {
    line: ProgressBar,
    events: u64,
    /// Each connection's lag: the last value from the server, minus the events received since.
    behind: BTreeMap<usize, u64>,
    /// The "ahead" gaps that were already reported.
    ahead: BTreeSet<String>,
    has_warned: bool,
    /// When the line was last drawn.
    shown_at: Instant,
    /// The value of `events` at that time.
    shown_events: u64,
}

impl Status {
    /// Hides the status line if events go to the terminal too, since they would interleave.
    pub fn new(output_is_terminal: bool) -> Self {
        let line =
            if output_is_terminal { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        Self {
            line,
            events: 0,
            behind: BTreeMap::new(),
            ahead: BTreeSet::new(),
            has_warned: false,
            shown_at: Instant::now(),
            shown_events: 0,
        }
    }

    pub fn observe(&mut self, connection: usize, frame: &Frame) {
        let data = || serde_json::from_slice::<Value>(&frame.data).unwrap_or_default();
        let behind = self.behind.entry(connection).or_default();
        match frame.kind {
            FrameKind::Message => {
                self.events += 1;
                *behind = behind.saturating_sub(1);
            }
            FrameKind::Position => *behind = data()["behind"].as_u64().unwrap_or_default(),
            FrameKind::End => *behind = 0,
            FrameKind::Gap => {
                for gap in data().as_array().into_iter().flatten() {
                    // The server repeats this kind to every connection.
                    if gap["reason"] != "ahead"
                        || self.ahead.insert(format!("{} {}", gap["partition"], gap["to"]))
                    {
                        self.print(&describe(gap));
                    }
                }
            }
            FrameKind::Other => {}
        }
    }

    pub fn warn_once(&mut self, text: &str) {
        if !self.has_warned {
            self.has_warned = true;
            self.print(text);
        }
    }

    pub fn print(&self, text: &str) {
        self.line.suspend(|| print_stderr(format_args!("{text}")));
    }

    pub fn show(&mut self) {
        let elapsed = self.shown_at.elapsed();
        if elapsed >= INTERVAL {
            let new_events = self.events - self.shown_events;
            let rate = (new_events as f64 / elapsed.as_secs_f64()).round() as u64;
            let lag = match self.behind.values().sum() {
                0 => "caught up".to_owned(),
                behind => format!("about {} behind", HumanCount(behind)),
            };
            self.line.set_message(format!(
                "{} events, {} a second, {lag}",
                HumanCount(self.events),
                HumanCount(rate)
            ));
            self.line.tick();
            self.shown_at = Instant::now();
            self.shown_events = self.events;
        }
    }

    pub fn finish(&self) {
        self.line.finish_and_clear();
    }
}

fn describe(gap: &Value) -> String {
    let partition = &gap["partition"];
    let from = &gap["from"];
    let to = &gap["to"];
    match gap["reason"].as_str().unwrap_or_default() {
        "expired" if from.is_null() => {
            format!("gap: in partition {partition}, records before offset {to} have expired")
        }
        "expired" => format!(
            "gap: in partition {partition}, records from offset {from} to before {to} have expired"
        ),
        "recreated" => format!(
            "gap: the topic was recreated; partition {partition} starts again at offset {to}"
        ),
        "truncated" => format!(
            "gap: in partition {partition}, Kafka lost the records from offset {from} to before {to}; those already written stay, and their offsets will come again with new events"
        ),
        "skipped" => format!(
            "gap: in partition {partition}, unreadable records from offset {from} to before {to} are skipped"
        ),
        "ahead" => format!(
            "gap: partition {partition} ends at offset {from}, and is quiet until it reaches {to}"
        ),
        _ => format!("gap: {gap}"),
    }
}
