"""What was written, and what each client asked for and got."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

Event = dict[str, Any]
Cut = dict[int, int]
# A partition and an offset.
Place = tuple[int, int]

STREAM = "chaos"
# The stream whose log is truncated and recreated.
REWRITTEN = "rewritten"
FIRST_PARTITIONS = 4


def place_of(event: Event) -> Place:
    return event["event"]["partition"], event["event"]["offset"]


def name_of(place: Place) -> str:
    return f"partition {place[0]} offset {place[1]}"


def cut_after(places: list[Place]) -> Cut:
    return {partition: offset + 1 for partition, offset in sorted(places)}


@dataclass(frozen=True)
class Expiry:
    """Offsets whose deletion was asked for, and which no archive was known to hold by then."""

    partition: int
    offsets: range
    asked_at: float


@dataclass
class Ledger:
    """The truth, as the writers and the faults know it without asking weir."""

    # By id. A write that failed may be in the log all the same.
    sent: dict[str, Event] = field(default_factory=dict)
    acknowledged: dict[Place, Event] = field(default_factory=dict)
    expiries: list[Expiry] = field(default_factory=list)

    def end(self) -> Cut:
        return cut_after(list(self.acknowledged))


@dataclass(frozen=True)
class Loss:
    """Records that Kafka took back, with the `reason` and `from` of the gap that says so."""

    reason: str
    partition: int
    start: int | None
    ids: frozenset[str]
    caused_at: float


@dataclass
class RewrittenLog:
    """The truth about a topic whose offsets are used again."""

    records: dict[Place, Event] = field(default_factory=dict)
    # By id, those that were taken back included.
    written: dict[str, Event] = field(default_factory=dict)
    losses: list[Loss] = field(default_factory=list)

    def end(self, partition: int) -> int:
        return cut_after(list(self.records)).get(partition, 0)


@dataclass(frozen=True)
class Gap:
    partition: int
    reason: str
    start: int | None
    end: int
    reported_at: float
    # How many events the client had by then.
    events_before: int = 0

    @property
    def offsets(self) -> range:
        return range(self.start or 0, self.end)


@dataclass(frozen=True)
class Selection:
    """A client's options, and what the contract says that they select."""

    parts: tuple[int, ...] = ()
    colour: str | None = None
    fields: tuple[str, ...] = ()

    def options(self) -> dict[str, str]:
        options = {
            "parts": ",".join(map(str, self.parts)),
            "filters": f"colour={self.colour}" if self.colour else "",
            "fields": ",".join(self.fields),
        }
        return {name: value for name, value in options.items() if value}

    def wants(self, partition: int, event: Event) -> bool:
        is_original = partition < FIRST_PARTITIONS
        part = 10 * partition // FIRST_PARTITIONS if is_original else partition % 10
        return (not self.parts or part in self.parts) and self.colour in (None, event["colour"])

    def project(self, event: Event) -> Event:
        return {name: event[name] for name in self.fields or event}


@dataclass
class Transcript:
    """All that one client got, over all its connections."""

    name: str
    selection: Selection = Selection()
    events: list[Event] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    # The replica of each response that delivered events.
    sources: list[str] = field(default_factory=list)
    # Responses that weir ended or refused, or that died with it.
    interruptions: int = 0

    def add_gaps(self, reports: list[dict[str, Any]]) -> None:
        now = time.monotonic()
        self.gaps += [
            Gap(gap["partition"], gap["reason"], gap["from"], gap["to"], now, len(self.events))
            for gap in reports
        ]
