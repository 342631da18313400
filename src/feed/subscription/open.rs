//! The start of a response.

use std::sync::Arc;

use serde_json::json;
use tokio::time::Instant;

use super::bounds::Bounds;
use super::{Phase, Subscription};
use crate::config::Size;
use crate::event::time;
use crate::feed::chunk::Chunk;
use crate::feed::cursor::Cursor;
use crate::feed::framer::{Framer, comment};
use crate::feed::parts::Assignment;
use crate::feed::start::{Options, Start, StartError};
use crate::feed::stream_feed::Feed;
use crate::feed::view_spec::{Format, ViewKey};
use crate::log::{Cut, Offset};
use crate::topic::{Gap, GapReason};

pub struct Opened {
    pub subscription: Subscription,
    pub start: Cut,
    /// The cursor of the start, if the client asked for it with `identity`.
    pub identity: Option<String>,
    pub gaps: Vec<Gap>,
    /// If a limit ended the search for `last`, the time after which no event is missing.
    pub looked_back_to: Option<String>,
    /// What is sent before any event.
    pub preamble: Chunk,
}

impl Subscription {
    pub async fn open(feed: Arc<Feed>, options: Options) -> Result<Opened, StartError> {
        let mut start = Start::resolve(&feed, &options).await?;
        let key = view_key(&feed, &options, start.assignment).await?;
        let Bounds { until, backlog, looked_back_to_ms } =
            Bounds::resolve(&feed, &options, &key, &mut start).await?;
        // A client without control events cannot be told of a gap on the way. It would be cut off
        // there, and come back before it again and again. So it is told now.
        let has_control = options.control && options.format == Format::Sse;
        let mut announced = Vec::new();
        if options.strict || !has_control {
            announced = feed.reader.gaps_ahead(&start.live.snapshot, &start.position.offsets);
        }
        if let Some(until) = &until {
            announced.retain(|gap| gap.from < Some(until[gap.partition]));
        }
        let gaps = [&start.gaps[..], &announced].concat();
        feed.metrics.gaps(&gaps);
        if options.strict && !gaps.is_empty() {
            return Err(StartError::Gaps(gaps));
        }

        let ring = feed.ring_of(&start.live);
        let view = ring.subscribe(&feed.stream, key, feed.context.config.cursor_format);
        let mut framer = Framer::new(view.0.spec.clone(), start.positions(&start.position.offsets));
        framer.until = until;
        framer.limit = options.limit.unwrap_or(u64::MAX);
        framer.set_epochs(start.position.epochs.clone());
        let identity = options.wants_identity.then(|| {
            let mut text = Vec::new();
            framer.write_cursor(false, &mut text);
            String::from_utf8_lossy(&text).into_owned()
        });
        let mut subscription = Self {
            timer: Box::pin(tokio::time::sleep(feed.context.config.heartbeat.0)),
            feed,
            ring,
            view,
            framer,
            phase: Phase::Seeking,
            replay: None,
            reserved: None,
            bytes_since_id: 0,
            is_strict: options.strict,
            has_control,
            wants_identity: options.wants_identity,
            has_warned_of_undecodable: false,
            has_warned_of_unreadable: false,
            announced,
            ring_floor: start.ring_floor(),
            backlog,
            is_catching_up: false,
            opened: std::time::Instant::now(),
            last_output: Instant::now(),
        };
        let looked_back_to = looked_back_to_ms.map(time::format_millis);
        let preamble =
            subscription.preamble(&gaps, options.cursor.as_ref(), looked_back_to.as_deref());
        let start = start.position.offsets;
        Ok(Opened { start, subscription, identity, gaps, looked_back_to, preamble })
    }

    fn preamble(
        &mut self,
        gaps: &[Gap],
        cursor: Option<&Cursor>,
        looked_back_to: Option<&str>,
    ) -> Chunk {
        let mut chunk = Chunk::default();
        if !gaps.is_empty() {
            self.write_gap_comment(gaps, &mut chunk);
        }
        if let Some(time) = looked_back_to
            && self.is_sse()
        {
            let warning = format!("warning: last looked back only to {time} (limits.lookback)");
            comment(&warning, &mut chunk);
        }
        if self.has_control {
            let behind = self.records_behind();
            self.is_catching_up = behind > 0;
            let mut data = json!({"behind": behind});
            if let Some(time) = looked_back_to {
                data["looked_back_to"] = time.into();
            }
            self.position_before(gaps, cursor).control("position", &data.to_string(), &mut chunk);
            if !gaps.is_empty() {
                self.framer.control("gap", &Gap::to_json(gaps), &mut chunk);
            }
        }
        chunk
    }

    /// The position that was asked for. A client that is cut off between the first `id` and the
    /// `gap` event comes back with this, and hears of the gaps after all.
    fn position_before(&self, gaps: &[Gap], cursor: Option<&Cursor>) -> Framer {
        let mut asked = Framer::new(self.framer.spec.clone(), self.framer.position.clone());
        let mut scope = asked.spec.scope;
        let mut epochs = self.framer.epochs().clone();
        // In reverse, so that a partition's first gap decides.
        for gap in gaps.iter().rev() {
            match (gap.reason, cursor) {
                (GapReason::Expired | GapReason::Skipped, _) => {
                    let last_lost = Offset(gap.to.0.saturating_sub(1));
                    asked.position[gap.partition] = gap.from.unwrap_or(last_lost);
                }
                (GapReason::Truncated, Some(cursor)) => {
                    asked.position[gap.partition] = gap.to;
                    epochs.set(gap.partition, cursor.epochs.get(gap.partition));
                }
                (GapReason::Recreated, Some(cursor)) => scope.topic = cursor.scope.topic,
                _ => {}
            }
        }
        asked.write_ids_for(scope, epochs);
        asked
    }
}

/// Checks that the stream can give what the options ask for.
async fn view_key(
    feed: &Feed,
    options: &Options,
    assignment: Assignment,
) -> Result<ViewKey, StartError> {
    let filters = &feed.context.large_filters;
    let filter = filters.admit(options.filter.clone());
    let filter = filter.ok_or(StartError::FiltersFull(Size(filters.limit_bytes)))?;
    let include = options.include;
    if include.tombstones {
        feed.sidecar.scanner.check_shows_tombstones()?;
    }
    let mut removals = None;
    if include.removals {
        removals = Some(feed.sidecar.require_state_key(&feed.stream, "removals").await?);
    }
    Ok(ViewKey {
        assignment,
        filter,
        has_tombstones: include.tombstones,
        removals,
        projection: Arc::new(include.projection(&options.fields)),
        format: options.format,
        is_compact: options.compact && options.format == Format::Sse,
        is_compressed: options.compress,
    })
}
