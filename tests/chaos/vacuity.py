"""Finds the ways in which a run could pass without having tested anything."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from .history import FIRST_PARTITIONS, Ledger, RewrittenLog, Transcript, place_of


def check_coverage(
    ledger: Ledger,
    transcripts: Sequence[Transcript],
    absentees: Sequence[Transcript],
    has_archive: bool,
) -> list[str]:
    return [f"vacuous: {lack}" for lack in _lacks(ledger, transcripts, absentees, has_archive)]


def check_rewrite_coverage(
    log: RewrittenLog,
    transcripts: Sequence[Transcript],
    answers: Mapping[str, int],
    has_archive: bool,
) -> list[str]:
    """`answers` counts the queries that were checked after a loss."""
    lacks = []
    for reason in ("truncated", "recreated"):
        losses = [loss for loss in log.losses if loss.reason == reason]
        if not losses:
            lacks.append(f"the log was never {reason}")
        for transcript in transcripts:
            ids = {event.get("id") for event in transcript.events}
            seen = sum(1 for loss in losses if loss.ids & ids)
            told = sum(1 for gap in transcript.gaps if gap.reason == reason)
            if seen == 0:
                lacks.append(f"{transcript.name} had no record that was then {reason}")
            elif told < seen:
                lacks.append(f"{transcript.name} met {told} {reason} gaps in {seen} losses")
    for kind in ["HOT", "MERGED", "indexed", *(["COLD"] if has_archive else [])]:
        if not answers.get(kind):
            lacks.append(f"no {kind} query was checked after a loss")
    return [f"vacuous: {lack}" for lack in lacks]


def _lacks(
    ledger: Ledger,
    transcripts: Sequence[Transcript],
    absentees: Sequence[Transcript],
    has_archive: bool,
) -> Iterator[str]:
    if len(ledger.acknowledged) <= 0.9 * len(ledger.sent):
        yield f"only {len(ledger.acknowledged)} of {len(ledger.sent)} writes were acknowledged"
    for transcript in transcripts:
        if len(transcript.sources) < 2:
            yield f"{transcript.name} never resumed"
    if all(len(set(transcript.sources)) < 2 for transcript in transcripts):
        yield "no client moved between replicas"
    if not any(transcript.interruptions for transcript in transcripts):
        yield "no client was interrupted"
    partitions = {place_of(event)[0] for transcript in transcripts for event in transcript.events}
    if max(partitions, default=0) < FIRST_PARTITIONS:
        yield "no client got an event from an added partition"
    # With an archive, the checker demands the records in place of a gap.
    for absentee in absentees:
        if not has_archive and not absentee.gaps:
            yield f"{absentee.name} never met a gap"
