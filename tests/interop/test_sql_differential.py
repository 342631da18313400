"""weir's SQL gives DuckDB's rows on every set, with and without indexes.

The queries are in `sql_queries/`. `WEIR_TEST_SEED` picks other events.
"""

import json
import os
import urllib.error
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from http.client import HTTPException

import duckdb
import pytest
from archives import NO_RING, listed
from harness import PATIENCE, ROOT, eventually
from sql_events import BATCH, BATCHES, PARTITIONS, STREAMS, view
from sql_queries import Reference, fault, read_queries

SEED = int(os.environ.get("WEIR_TEST_SEED", "1"))
QUERIES = read_queries()
INDEXES = {
    "changes": ["op", "after.id", "after.total", "after.weight", "after.zip", "source.lsn"],
    "bookings": ["id", "time", "due", "expires", "seen", "order", "data.delta", "data.user.name"],
    "logs": ["@timestamp", "log.level", "http.status", "http.bytes", "user.name", "tags"],
    "spans": ["span_id", "start_ns", "end_ns", "buckets", "retries", "resource.service.name"],
    "github": ["id", "public", "payload.issue.user.login", "payload.issue.labels"],
}
TRANSFORMERS = [
    ("changes", "after.customer", "upper($field)"),
    ("bookings", "data.amount", "round($field / 100)"),
    ("logs", "url.path", "split_part($field, '/', 3)"),
    ("github", "repo.name", "lower($field)"),
    ("github", "created_at", "CAST($field AS DATE)"),
]


def cut(events):
    """Each partition's next offset after so many events."""
    return {str(p): len(range(p, events, PARTITIONS)) for p in range(PARTITIONS)}


def publish(weir, batch):
    for stream in STREAMS:
        events = view(stream.events(SEED), "sent")
        for partition in range(PARTITIONS):
            first, end = (cut(n * BATCH)[str(partition)] for n in (batch, batch + 1))
            options = f"partition={partition}&time_field={stream.time_field}"
            weir.publish(stream.name, events[partition::PARTITIONS][first:end], options)


def archive_ends(weir):
    return [listed(weir, stream.name).get("archive", {}).get("end") for stream in STREAMS]


def wait_archived(weir, batches):
    ends = [cut(batches * BATCH)] * len(STREAMS)
    eventually(f"{batches} batches are archived", lambda: archive_ends(weir) == ends)


def build_indexes(weir):
    plain = [(stream, field, None) for stream, fields in INDEXES.items() for field in fields]
    for stream, field, transformer in plain + TRANSFORMERS:
        index = {"topic": stream, "field": field, "wait": 100}
        if transformer:
            index["transformerFunction"] = transformer
        assert weir.json("PUT", "/api/index", index)["record_lag"] == 0, index


def ask(weir, query, which, index):
    """The status, the body, and how many records weir set out to read."""
    body = {"sql": query.sql, "set": which, "index": index}
    if query.params is not None:
        body["params"] = query.params
    request = urllib.request.Request(f"{weir.url}/api/query", json.dumps(body).encode())
    try:
        with urllib.request.urlopen(request, timeout=PATIENCE) as response:
            return 200, response.read(), int(response.headers.get("Weir-Records-Planned", 0))
    except urllib.error.HTTPError as error:
        return error.code, error.read(), 0
    except (HTTPException, ConnectionError):
        return 0, b'{"message": "the body was aborted"}', 0


@pytest.fixture(scope="module")
def expected():
    """DuckDB's rows for each query that weir must not refuse."""
    reference, rows, failures = Reference(SEED), {}, []
    for query in QUERIES:
        try:
            rows[query] = None if "refused" in query.notes else reference.rows(query)
        except duckdb.Error as error:
            failures.append(f"{query.place}: {error}")
    if failures:
        pytest.fail("\n".join(["DuckDB refuses:", *failures]), pytrace=False)
    return rows


def test_each_query_gives_duckdbs_rows(start_weir, tmp_path, expected):
    faults = defaultdict(lambda: defaultdict(list))

    def serve(interval):
        archive = ["--archive", tmp_path / "archive", "--archive-interval", interval]
        weir = start_weir("serve", "--data-dir", tmp_path / "data", *archive, **NO_RING)
        weir.wait_ready()
        return weir

    @cache
    def judge(query, status, body):
        return fault(query, status, json.loads(body), expected[query])

    def compare(weir, which):
        def answers(query):
            return {index: ask(weir, query, which, index) for index in (True, False)}

        build_indexes(weir)
        with ThreadPoolExecutor(2) as pool:
            for query, by_index in zip(QUERIES, pool.map(answers, QUERIES), strict=True):
                for index, (status, body, _) in by_index.items():
                    if found := judge(query, status, body):
                        faults[query][found].append(which + "+index" * index)
                (status, _, narrow), (_, _, wide) = by_index.values()
                if "narrowed" in query.notes and status == 200 and narrow >= wide:
                    faults[query]["no index narrowed the plan"].append(which)

    weir = serve("200ms")
    for stream in STREAMS:
        weir.call("PUT", f"/api/streams/{stream.name}", {"partitions": PARTITIONS})
    for batch in range(BATCHES - 1):
        publish(weir, batch)
        wait_archived(weir, batch + 1)
        # The indexes are older than the odd values.
        build_indexes(weir)
    weir.kill()

    weir = serve("1h")
    wait_archived(weir, BATCHES - 1)
    publish(weir, BATCHES - 1)
    compare(weir, "HOT")

    # Only the archive has the first events, only the log has the last, and both have some.
    start = cut(BATCH + BATCH // 2)
    for stream in STREAMS:
        weir.call("DELETE", f"/api/streams/{stream.name}/events", {"before": start})
        assert listed(weir, stream.name)["start"] == start
    compare(weir, "MERGED")
    assert archive_ends(weir) == [cut((BATCHES - 1) * BATCH)] * len(STREAMS)
    weir.kill()

    weir = serve("200ms")
    wait_archived(weir, BATCHES)
    compare(weir, "COLD")

    if faults:
        report = [f"{len(faults)} of {len(QUERIES)} queries fail with WEIR_TEST_SEED={SEED}:"]
        for query in filter(faults.__contains__, QUERIES):
            report.append(f"{query.place} {query.sql}")
            for found, runs in faults[query].items():
                report.append(f"    {'always' if len(runs) == 6 else ' '.join(runs)}: {found}")
        pytest.fail("\n".join(report), pytrace=False)


def test_most_queries_have_rows_to_compare(expected):
    empty = [query.place for query, rows in expected.items() if rows == []]
    assert len(empty) < len(QUERIES) / 20, empty


def test_each_difference_of_dialect_is_documented():
    for query in QUERIES:
        if "duckdb" in query.notes:
            assert {"dialect", "or refused"} & set(query.notes), query.place
    page = " ".join((ROOT / "docs/migrating.md").read_text().lower().split())
    phrases = {query.notes["dialect"] for query in QUERIES if "dialect" in query.notes}
    missing = sorted(phrase for phrase in phrases if phrase.lower() not in page)
    assert not missing, f"docs/migrating.md does not say {missing}"
