"""Checks clients and queries of a log that is truncated and recreated. Each finding is one line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from .history import Event, Gap, Place, RewrittenLog, Transcript, name_of, place_of


def check_copy(log: RewrittenLog, transcript: Transcript) -> list[str]:
    """A client that drops just what each gap takes back must be left with a copy of the log."""
    # Events first: the client is still running, and a gap is noted before the events after it.
    events = list(transcript.events)
    gaps = list(transcript.gaps)
    copy: dict[int, list[Event]] = {}
    findings: list[str] = []
    for index in range(len(events) + 1):
        for gap in gaps:
            if gap.events_before == index:
                findings += _apply_gap(log, transcript, gap, copy.setdefault(gap.partition, []))
        if index < len(events):
            event = events[index]
            findings += _apply_event(log, event, copy.setdefault(place_of(event)[0], []))
    held = [(place_of(event), event.get("id", "")) for kept in copy.values() for event in kept]
    wanted = {
        place: event
        for place, event in log.records.items()
        if transcript.selection.wants(place[0], event)
    }
    findings += check_rows(wanted, held)
    return [f"{transcript.name}: {finding}" for finding in findings]


def check_rows(
    wanted: Mapping[Place, Event], rows: Sequence[tuple[Place, str]], *, may_lag: bool = False
) -> list[str]:
    """`rows` has places and ids. With `may_lag`, each partition may lack its last records."""
    counts = Counter(place for place, _ in rows)
    findings = [f"repeated {name_of(place)}" for place, count in counts.items() if count > 1]
    for place, event_id in rows:
        if place not in wanted or wanted[place]["id"] != event_id:
            findings.append(f"has {event_id} at {name_of(place)}, which the log has not")
    for partition, offset in sorted(wanted.keys() - counts.keys()):
        is_passed = any(p == partition and later > offset for p, later in counts)
        if is_passed or not may_lag:
            findings.append(f"lost {name_of((partition, offset))}")
    return findings


def _apply_event(log: RewrittenLog, event: Event, kept: list[Event]) -> Iterator[str]:
    place = place_of(event)
    if kept and place <= place_of(kept[-1]):
        yield f"went back to {name_of(place)} without a gap"
        return
    kept.append(event)
    written = log.written.get(event.get("id", ""))
    if written is None:
        yield f"invented {name_of(place)}"
        return
    tags = {"partition": place[0], "offset": place[1], "date_published": written["time"]}
    if list(event.items()) != [*written.items(), ("event", tags)]:
        yield f"altered {name_of(place)}"


def _apply_gap(
    log: RewrittenLog, transcript: Transcript, gap: Gap, kept: list[Event]
) -> Iterator[str]:
    dropped = [event for event in kept if place_of(event)[1] >= (gap.start or 0)]
    del kept[len(kept) - len(dropped) :]
    is_true = any(
        (gap.reason, gap.partition, gap.start) == (loss.reason, loss.partition, loss.start)
        and loss.caused_at <= gap.reported_at
        and all(event.get("id") in loss.ids for event in dropped)
        for loss in log.losses
    )
    if gap.reason == "recreated":
        is_true = is_true and gap.end == 0
    elif dropped and transcript.selection.colour is None:
        # A filtered client may stand anywhere after its last event.
        is_true = is_true and gap.end == place_of(dropped[-1])[1] + 1
    if not is_true:
        yield f"false gap in partition {gap.partition}: {gap.reason} from {gap.start} to {gap.end}"
