//! Joining a ring: at the start of a response, and again after the topic has changed.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Ending, Phase, Recheck, Subscription};
use crate::event::Projection;
use crate::feed::framer::Framer;
use crate::feed::gap::Reason;
use crate::feed::start::Start;
use crate::feed::topic::Sighting;
use crate::feed::view::{ViewKey, ViewSpec};
use crate::feed::{Chunk, Cursor, Feed, Format, Gap, Options, StartError};
use crate::log::{Cut, Offset};

pub struct Opened {
    pub subscription: Subscription,
    pub start: Cut,
    pub gaps: Vec<Gap>,
    /// What is sent before any event.
    pub preamble: Chunk,
}

impl Subscription {
    pub async fn open(feed: Arc<Feed>, options: Options) -> Result<Opened, StartError> {
        let Sighting { topic, ring } = feed.sight().await?;
        let start = Start::resolve(&feed, &topic, &options).await?;
        let until = match options.until {
            Some(until) => {
                Some(until.resolve(&feed, &topic, start.assignment, options.now_ms).await?)
            }
            None => None,
        };
        // A client that cannot be told on the way would be cut off at a hole in the archive, and
        // come back before it again and again.
        let has_control = options.control && options.format == Format::Sse;
        let holdings = feed.archive.as_ref().and_then(|archive| archive.known(topic.id));
        let holdings = holdings.filter(|_| options.strict || !has_control);
        let mut announced =
            holdings.map(|holdings| start.holes_ahead(&topic, &holdings)).unwrap_or_default();
        announced.retain(|hole| {
            until.as_ref().is_none_or(|until| hole.from < Some(until[hole.partition]))
        });
        let archived_to = start.archived_to(&topic);
        let Start { assignment, position, mut gaps } = start;
        gaps.extend(announced.iter().cloned());
        feed.metrics.gaps(&gaps);
        if options.strict && !gaps.is_empty() {
            return Err(StartError::Gaps(gaps));
        }

        let projection = Arc::new(Projection::new(&options.fields));
        let view = ring.view(
            &feed.stream,
            ViewKey { assignment, filter: options.filter, projection, format: options.format },
        );
        let framer = Framer {
            until,
            limit: options.limit.unwrap_or(u64::MAX),
            ..Framer::new(view.spec.clone(), position)
        };
        let mut subscription = Self {
            timer: Box::pin(tokio::time::sleep(feed.context.config.heartbeat.0)),
            feed,
            ring,
            view,
            framer,
            phase: Phase::Seeking,
            replay: None,
            is_strict: options.strict,
            has_control,
            has_warned: false,
            announced,
            archived_to,
            is_catching_up: false,
            opened: std::time::Instant::now(),
            last_output: Instant::now(),
        };
        let preamble = subscription.preamble(&gaps, options.cursor.as_ref());
        Ok(Opened { start: subscription.framer.cut(), subscription, gaps, preamble })
    }

    fn preamble(&mut self, gaps: &[Gap], cursor: Option<&Cursor>) -> Chunk {
        let mut chunk = Chunk::default();
        if !gaps.is_empty() {
            self.write_gap_comment(gaps, &mut chunk);
        }
        if self.has_control {
            let behind = self.records_behind();
            self.is_catching_up = behind > 0;
            self.before_gaps(gaps, cursor).control(
                "position",
                &format!("{{\"behind\":{behind}}}"),
                &mut chunk,
            );
            if !gaps.is_empty() {
                self.framer.control("gap", &Gap::to_json(gaps), &mut chunk);
            }
        }
        chunk
    }

    /// The position that was asked for. A client that is cut off between the first `id` and the
    /// `gap` event comes back with this, and hears of the gap after all.
    fn before_gaps(&self, gaps: &[Gap], cursor: Option<&Cursor>) -> Framer {
        let spec = &self.framer.spec;
        let mut asked = Framer::new(spec.clone(), self.framer.position.clone());
        for gap in gaps.iter().filter(|gap| gap.reason == Reason::Expired) {
            asked.position[gap.partition] = gap.from.unwrap_or(Offset(gap.to.0.saturating_sub(1)));
        }
        if let Some(cursor) = cursor {
            let mut scope = spec.scope;
            scope.topic = cursor.scope.topic;
            asked.spec = Arc::new(ViewSpec {
                key: spec.key.clone(),
                scope,
                partitions: spec.partitions.clone(),
            });
        }
        asked
    }

    /// Carries on in the topic's current ring, as a reconnect with the current cursor would.
    pub(super) fn rejoin(
        &mut self,
        (Sighting { topic, ring }, holdings): Recheck,
        chunk: &mut Chunk,
    ) -> Result<(), Ending> {
        self.phase = Phase::Seeking;
        let cursor =
            Cursor { scope: self.framer.spec.scope, cut: self.framer.cut(), is_end: false };
        let is_recreated = !topic.continues(cursor.scope.topic);
        let mut start = Start::from_cursor(&topic, cursor.scope.assignment.parts, cursor)
            .map_err(Ending::Failed)?;
        holdings.inspect(|holdings| start.reach_back(holdings));
        self.archived_to = start.archived_to(&topic);
        let Start { assignment, position, mut gaps } = start;
        self.announced.retain(|_| !is_recreated);
        gaps.retain(|gap| match gap.reason {
            Reason::Expired => {
                gap.from < Some(self.framer.stop(gap.partition))
                    && !self.announced.iter().any(|hole| hole.contains(gap))
            }
            // News only if this ring had the records, and the log has lost them since.
            Reason::Ahead => self
                .ring
                .head()
                .get(gap.partition)
                .is_some_and(|head| *head != Offset::MAX && Some(*head) > gap.from),
            Reason::Recreated => true,
        });
        self.feed.metrics.gaps(&gaps);
        // The cut at which a response ends means nothing in another topic.
        let may_go_on =
            self.has_control && !self.is_strict && !(is_recreated && self.framer.until.is_some());
        if !gaps.is_empty() && !may_go_on {
            return Err(Ending::Gap(gaps));
        }

        self.view =
            ring.view(&self.feed.stream, ViewKey { assignment, ..self.view.spec.key.clone() });
        self.ring = ring;
        let earlier = std::mem::replace(&mut self.framer.position, position);
        self.framer.spec = self.view.spec.clone();
        // Whatever expired beyond the end of this response is for the next one to report.
        for &partition in self.view.spec.partitions.iter().filter(|_| self.framer.until.is_some()) {
            let bound = self
                .framer
                .stop(partition)
                .max(earlier.get(partition).copied().unwrap_or_default());
            self.framer.position[partition] = self.framer.position[partition].min(bound);
        }
        if !gaps.is_empty() {
            self.framer.control("gap", &Gap::to_json(&gaps), chunk);
        }
        Ok(())
    }
}
