"""Short runs of scripts/chaos, and proof that its checker notices each kind of wrong."""

import re
import subprocess
import sys

import pytest
from harness import ROOT

sys.path.append(str(ROOT / "tests"))

from chaos.checker import check_archive, check_client
from chaos.history import Expiry, Gap, Ledger, Loss, RewrittenLog, Selection, Transcript
from chaos.rewrite_checker import check_copy, check_rows
from chaos.vacuity import check_coverage, check_rewrite_coverage

TIME = "2026-01-02T03:04:05.678Z"
EXPIRED_AT = 100.0


def chaos(*arguments):
    command = [ROOT / "scripts/chaos", "--seconds", "1", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    return done.returncode, done.stdout


def test_a_planted_loss_is_all_that_a_run_finds(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    status, output = chaos("--seed", "1", "--plant-loss")
    [planted] = re.findall(r"planted the loss of (partition \d+ offset \d+)", output)
    assert re.findall("FINDING (.*)", output) == [f"sse: lost {planted}"]
    assert status == 1


def test_a_run_with_an_archive_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    status, output = chaos("--seed", "2", "--archive")
    assert re.search(r"^COLD: [1-9]\d* rows", output, re.MULTILINE)
    assert re.search(r"^faults: .* topic recreated, \d+ unclean election$", output, re.MULTILINE)
    assert (status, output.splitlines()[-1]) == (0, "passed")


def written(offset):
    return {"id": f"a-{offset}", "time": TIME, "colour": "red" if offset % 2 else "blue"}


def delivered(offset, **changes):
    tags = {"partition": 0, "offset": offset, "date_published": TIME}
    return {**written(offset), **changes, "event": tags}


def gap(start, end, reason="expired", partition=0, reported_at=EXPIRED_AT + 1):
    return Gap(partition, reason, start, end, reported_at)


@pytest.fixture
def ledger():
    """Offsets 0 to 3 of partition 0, of which 0 and 1 have expired."""
    return Ledger(
        sent={written(offset)["id"]: written(offset) for offset in range(5)},
        acknowledged={(0, offset): written(offset) for offset in range(4)},
        expiries=[Expiry(0, range(2), EXPIRED_AT)],
    )


def assert_findings(findings, name, expected):
    assert len(findings) == len(expected), findings
    for finding, start in zip(findings, expected, strict=True):
        assert finding.startswith(f"{name}: {start}")


@pytest.mark.parametrize(
    ("offsets", "gaps", "expected"),
    [
        ([0, 1, 2, 3], [], []),
        ([2, 3], [gap(0, 2)], []),
        ([2, 3], [gap(None, 2)], []),
        # Offset 4 was sent and never acknowledged.
        ([0, 1, 2, 3, 4], [], []),
        ([0, 1, 2, 3, 5], [], ["invented partition 0 offset 5"]),
        ([0, 1, 3], [], ["lost partition 0 offset 2"]),
        ([0, 1, 2], [], ["lost partition 0 offset 3"]),
        ([1, 2, 3], [], ["lost partition 0 offset 0"]),
        ([2, 3], [gap(1, 2)], ["lost partition 0 offset 0"]),
        ([0, 1, 2, 2, 3], [], ["repeated partition 0 offset 2"]),
        ([0, 2, 1, 3], [], ["reordered partition 0 offset 1"]),
        ([3], [gap(0, 3)], ["false gap"]),
        ([2, 3], [gap(0, 2, reported_at=EXPIRED_AT - 1)], ["false gap"]),
        ([1, 2, 3], [gap(0, 1, partition=1)], ["lost partition 0 offset 0", "false gap"]),
        ([1, 2, 3], [gap(0, 1, "ahead")], ["lost partition 0 offset 0", "false gap"]),
    ],
)
def test_the_checker_judges_offsets_and_gaps(ledger, offsets, gaps, expected):
    transcript = Transcript("client", events=[delivered(offset) for offset in offsets], gaps=gaps)
    assert_findings(check_client(ledger, transcript), "client", expected)


@pytest.mark.parametrize(
    ("selection", "events", "expected"),
    [
        (Selection(colour="red"), [delivered(1), delivered(3)], []),
        (Selection(colour="red"), [delivered(1)], ["lost partition 0 offset 3"]),
        (Selection(colour="red"), [delivered(1), delivered(2), delivered(3)], ["did not ask"]),
        (Selection(colour="red"), [delivered(1), delivered(3, id="a-1")], ["altered"]),
        (Selection(colour="red", fields=("id",)), [delivered(1), delivered(3)], ["altered"] * 2),
        (Selection(parts=(1,)), [delivered(0)], ["did not ask for partition 0 offset 0"]),
    ],
)
def test_the_checker_judges_content(ledger, selection, events, expected):
    findings = check_client(ledger, Transcript("client", selection, events))
    assert_findings(findings, "client", expected)


@pytest.mark.parametrize(
    ("offsets", "holes", "expected"),
    [
        ([2, 3], [gap(0, 2)], []),
        ([1, 2, 3], [], ["lost partition 0 offset 0"]),
        ([0, 1, 2, 3, 3], [], ["repeated partition 0 offset 3"]),
        ([0, 1, 2], [gap(3, 4)], ["false gap"]),
        ([1, 2, 3], [gap(0, 2)], ["a hole is reported over partition 0 offset 1"]),
    ],
)
def test_the_checker_judges_the_archive(ledger, offsets, holes, expected):
    rows = [((0, offset), written(offset)["id"]) for offset in offsets]
    assert_findings(check_archive(ledger, rows, holes), "COLD", expected)


def test_a_run_in_which_nothing_happened_is_vacuous():
    idle = [Transcript("client")]
    expected = [
        "only 0 of 0 writes",
        "client never resumed",
        "no client moved",
        "no client was interrupted",
        "no client got an event from an added partition",
        "client never met a gap",
    ]
    assert_findings(check_coverage(Ledger(), idle, idle, has_archive=False), "vacuous", expected)


def rewritten_log(reason):
    """Offsets 0 to 2 held a-0 to a-2. Now 1 to 3, or after a recreation all, hold b-N."""
    first = 1 if reason == "truncated" else 0
    old = [written(offset) for offset in range(3)]
    new = [{**written(offset), "id": f"b-{offset}"} for offset in range(first, 4)]
    lost = frozenset(event["id"] for event in old[first:])
    return RewrittenLog(
        records={(0, offset): event for offset, event in enumerate(old[:first] + new)},
        written={event["id"]: event for event in old + new},
        losses=[Loss(reason, 0, first or None, lost, 0)],
    )


def transcript_of(steps):
    """Each step is an event's id, or a gap as REASON:FROM:TO."""
    transcript = Transcript("client")
    for step in steps.split():
        if ":" in step:
            reason, start, end = step.split(":")
            start = int(start) if start else None
            transcript.add_gaps([{"partition": 0, "reason": reason, "from": start, "to": int(end)}])
        else:
            transcript.events.append(delivered(int(step[2:]), id=step))
    return transcript


@pytest.mark.parametrize(
    ("reason", "steps", "expected"),
    [
        ("truncated", "a-0 a-1 a-2 truncated:1:3 b-1 b-2 b-3", []),
        ("truncated", "a-0 b-1 b-2 b-3", []),
        # A client without control events is told again if it leaves before the next event.
        ("truncated", "a-0 a-1 truncated:1:2 truncated:1:2 b-1 b-2 b-3", []),
        ("truncated", "a-0 a-1 b-2 b-3", ["has a-1"]),
        ("truncated", "a-0 a-1 b-1 b-2 b-3", ["went back", "has a-1"]),
        ("truncated", "a-0 a-1 truncated:1:2 b-2 b-3", ["lost partition 0 offset 1"]),
        ("truncated", "a-0 a-1 truncated:1:2 a-1 b-2 b-3", ["has a-1"]),
        ("truncated", "a-0 a-1 truncated:0:2 a-0 b-1 b-2 b-3", ["false gap"]),
        ("truncated", "a-0 a-1 truncated:1:3 b-1 b-2 b-3", ["false gap"]),
        ("truncated", "a-0 b-1 truncated:1:2 b-1 b-2 b-3", ["false gap"]),
        ("truncated", "a-0 a-1 ahead:1:2 b-1 b-2 b-3", ["false gap"]),
        ("truncated", "a-0 b-1 b-2 c-3", ["invented", "has c-3"]),
        ("recreated", "a-0 a-1 recreated::0 b-0 b-1 b-2 b-3", []),
        ("recreated", "a-0 b-1 b-2 b-3", ["has a-0"]),
        ("recreated", "a-0 b-1 recreated::0 b-0 b-1 b-2 b-3", ["false gap"]),
    ],
)
def test_the_checker_judges_clients_of_a_rewritten_log(reason, steps, expected):
    assert_findings(check_copy(rewritten_log(reason), transcript_of(steps)), "client", expected)


@pytest.mark.parametrize(
    ("ids", "may_lag", "expected"),
    [
        ("a-0 b-1 b-2 b-3", False, []),
        ("a-0 b-1 b-2", False, ["lost partition 0 offset 3"]),
        ("a-0 b-1 b-2", True, []),
        ("a-0 b-2", True, ["lost partition 0 offset 1"]),
        ("a-0 a-1", True, ["has a-1 at partition 0 offset 1, which the log has not"]),
        ("a-0 b-1 b-1", True, ["repeated partition 0 offset 1"]),
    ],
)
def test_the_checker_judges_queries_of_a_rewritten_log(ids, may_lag, expected):
    rows = [((0, int(event_id[2:])), event_id) for event_id in ids.split()]
    assert check_rows(rewritten_log("truncated").records, rows, may_lag=may_lag) == expected


def test_a_loss_that_no_client_or_query_met_is_vacuous():
    transcripts = [transcript_of("a-0 b-1"), transcript_of("a-0 a-1")]
    expected = [
        "client had no record that was then truncated",
        "client met 0 truncated gaps in 1 losses",
        "the log was never recreated",
        *["client had no record that was then recreated"] * 2,
        "no MERGED query",
        "no indexed query",
        "no COLD query",
    ]
    findings = check_rewrite_coverage(rewritten_log("truncated"), transcripts, {"HOT": 1}, True)
    assert_findings(findings, "vacuous", expected)
