"""Compares what clients got with what was acknowledged. Each finding is one line of text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from .history import Cut, Event, Gap, Ledger, Place, Transcript, cut_after, name_of, place_of


def check_client(ledger: Ledger, transcript: Transcript) -> list[str]:
    places = [place_of(event) for event in transcript.events]
    findings = [
        *(f"lost {name_of(place)}" for place in _missing(ledger, transcript)),
        *_check_order(places),
        *(finding for event in transcript.events for finding in _check(ledger, transcript, event)),
        *_check_gaps(ledger, transcript.gaps),
    ]
    return [f"{transcript.name}: {finding}" for finding in findings]


def check_archive(
    ledger: Ledger, rows: Sequence[tuple[Place, str]], holes: Sequence[Gap], sql_set: str = "COLD"
) -> list[str]:
    """`rows` has the place and the id of each row of the set; `holes` is what weir admits to."""
    counts = Counter(place for place, _ in rows)
    findings = list(_check_gaps(ledger, holes))
    for place in ledger.acknowledged:
        if place not in counts and not _is_covered(place, holes):
            findings.append(f"lost {name_of(place)}")
    for place, count in counts.items():
        if count > 1:
            findings.append(f"repeated {name_of(place)}")
        if _is_covered(place, holes):
            findings.append(f"a hole is reported over {name_of(place)}, which is there")
    for place, event_id in rows:
        written = _written_at(ledger, place, event_id)
        if written is None or written["id"] != event_id:
            findings.append(f"altered {name_of(place)}")
    return [f"{sql_set}: {finding}" for finding in findings]


def has_caught_up(ledger: Ledger, transcript: Transcript) -> bool:
    """Whether nothing more is due. What the client has passed over will not come any more."""
    reached = cut_after([place_of(event) for event in list(transcript.events)])
    return all(offset < reached.get(p, 0) for p, offset in _missing(ledger, transcript))


def _missing(ledger: Ledger, transcript: Transcript) -> list[Place]:
    """What the client should have, and has neither got nor been told is gone."""
    got, gaps = {place_of(event) for event in list(transcript.events)}, list(transcript.gaps)
    return sorted(
        place
        for place, event in ledger.acknowledged.items()
        if place not in got
        and transcript.selection.wants(place[0], event)
        and not _is_covered(place, gaps)
    )


def _check_order(places: Sequence[Place]) -> Iterator[str]:
    seen: set[Place] = set()
    highest: Cut = {}
    for place in places:
        partition, offset = place
        if place in seen:
            yield f"repeated {name_of(place)}"
        elif offset < highest.get(partition, 0):
            yield f"reordered {name_of(place)}, which came after offset {highest[partition]}"
        seen.add(place)
        highest[partition] = max(offset, highest.get(partition, 0))


def _check(ledger: Ledger, transcript: Transcript, event: Event) -> Iterator[str]:
    place = place_of(event)
    written = _written_at(ledger, place, event.get("id", ""))
    if written is None:
        yield f"invented {name_of(place)}"
    elif not transcript.selection.wants(place[0], written):
        yield f"did not ask for {name_of(place)}"
    else:
        tags = {"partition": place[0], "offset": place[1], "date_published": written["time"]}
        expected = {**transcript.selection.project(written), "event": tags}
        if list(event.items()) != list(expected.items()):
            yield f"altered {name_of(place)}"


def _check_gaps(ledger: Ledger, gaps: Sequence[Gap]) -> Iterator[str]:
    for gap in gaps:
        expired = [
            expiry.offsets
            for expiry in ledger.expiries
            if expiry.partition == gap.partition and expiry.asked_at <= gap.reported_at
        ]
        is_gone = all(any(offset in offsets for offsets in expired) for offset in gap.offsets)
        if gap.reason != "expired" or not is_gone:
            yield (
                f"false gap in partition {gap.partition}: {gap.reason} from {gap.start} "
                f"to {gap.end}, when {expired or 'nothing'} had expired"
            )


def _written_at(ledger: Ledger, place: Place, event_id: str) -> Event | None:
    """An offset that was never acknowledged may hold any event that was sent."""
    return ledger.acknowledged.get(place) or ledger.sent.get(event_id)


def _is_covered(place: Place, gaps: Sequence[Gap]) -> bool:
    return any(
        gap.reason == "expired" and gap.partition == place[0] and place[1] in gap.offsets
        for gap in gaps
    )
