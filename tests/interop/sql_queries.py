"""Reads the queries in `sql_queries/`, and judges weir's answers by DuckDB's.

A query ends with `;`. These notes may follow it, each on a line that starts with `-->`:

    spelled           DuckDB's tables hold times and mixed values as text, and not as meant.
    narrowed          An index must spare weir some records.
    params: JSON      The query's parameters.
    duckdb: SQL       DuckDB runs this text instead. It needs `dialect` or `or refused`.
    dialect: PHRASE   The difference is one that docs/migrating.md names with this phrase.
    refused: PATTERN  weir must answer 422, with a message that matches in any case.
    or refused        weir may answer 422 instead of the rows.

A note before the first query of a file holds for all of them.
"""

from __future__ import annotations

import json
import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pyarrow  # type: ignore[import-untyped]
from sql_events import PARTITIONS, STREAMS, view

NOTES = {"spelled", "narrowed", "params", "duckdb", "dialect", "refused", "or refused"}
INTERNALS = re.compile(r"Internal error|bug in DataFusion|panicked|ValueWithSpan")

Rows = list[list[Any]]


@dataclass(frozen=True, eq=False)
class Query:
    place: str
    sql: str
    notes: dict[str, str]

    @property
    def params(self) -> Any:
        return json.loads(self.notes.get("params", "null"))

    @property
    def is_ordered(self) -> bool:
        outer, removed = self.sql, 1
        while removed:
            outer, removed = re.subn(r"\([^()]*\)", "", outer)
        return "ORDER BY" in outer


def read_queries() -> list[Query]:
    queries: list[Query] = []
    for path in sorted(Path(__file__).with_suffix("").glob("*.sql")):
        notes: dict[str, str] = {}
        shared, lines = notes, []
        for number, line in enumerate(map(str.strip, path.read_text().splitlines()), 1):
            if line.startswith("-->"):
                name, _, value = line.removeprefix("--> ").partition(": ")
                assert name in NOTES, f"{path.name}:{number}"
                notes[name] = value
            elif line and not line.startswith("--"):
                lines.append(line)
                if line.endswith(";"):
                    notes, place = dict(shared), f"{path.name}:{number + 1 - len(lines)}"
                    queries.append(Query(place, " ".join(lines)[:-1], notes))
                    lines = []
        assert not lines, f"{path.name} ends within a query"
    return queries


class Reference:
    """DuckDB, with tables that are typed by the Python values and not by weir."""

    def __init__(self, seed: int) -> None:
        self.db = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        self.db.execute("SET TimeZone = 'UTC'; CREATE SCHEMA meant; CREATE SCHEMA spelled")
        for stream in STREAMS:
            events = [
                event
                | {"kafka_partition": n % PARTITIONS, "kafka_offset": n // PARTITIONS}
                | {"kafka_timestamp": event[stream.time_field].meant, "kafka_key": None}
                for n, event in enumerate(stream.events(seed))
            ]
            for aspect in ("meant", "spelled"):
                table = pyarrow.Table.from_struct_array(pyarrow.array(view(events, aspect)))
                self.db.from_arrow(table).create(f"{aspect}.{stream.name}")

    def rows(self, query: Query) -> Rows:
        self.db.execute("USE spelled" if "spelled" in query.notes else "USE meant")
        result = self.db.sql(query.notes.get("duckdb", query.sql), params=query.params)
        columns = [column.to_pylist() for column in result.to_arrow_table().columns]
        return [list(row) for row in zip(*columns, strict=True)]


def plain(value: Any, has_times: bool) -> Any:
    """A value of either engine, in a form in which they can be compared."""
    if isinstance(value, dict):
        return {name: plain(member, has_times) for name, member in sorted(value.items())}
    if isinstance(value, list):
        return [plain(element, has_times) for element in value]
    if has_times and isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d[T ]\d\d", value):
        value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return (value.astimezone(UTC) if value.tzinfo else value).replace(tzinfo=None).isoformat()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal | float):
        return int(value) if value == int(value) else float(value)
    return value


def holds_time(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(holds_time, value.values() if isinstance(value, dict) else value))
    return isinstance(value, datetime)


def is_same(got: Any, right: Any) -> bool:
    """Fractions may differ in their last digits. All else must be equal, and of one type."""
    if {type(got), type(right)} in ({float}, {int, float}):
        return math.isclose(got, right, rel_tol=1e-9, abs_tol=1e-9)
    if isinstance(got, list) and isinstance(right, list):
        return len(got) == len(right) and all(map(is_same, got, right))
    return type(got) is type(right) and got == right


def difference(got: Rows, right: Rows, is_ordered: bool) -> str | None:
    """Where DuckDB has a timestamp, weir may spell that instant in any way."""
    times = {n for row in right for n, value in enumerate(row) if holds_time(value)}
    got, right = (
        [[plain(value, n in times) for n, value in enumerate(row)] for row in rows]
        for rows in (got, right)
    )
    if not is_ordered:
        for rows in (got, right):
            rows.sort(key=lambda row: [rough(value) for value in row])
    counts = f"{len(got)} rows, not {len(right)}; " if len(got) != len(right) else ""
    for n in range(max(len(got), len(right))):
        if not is_same(got[n : n + 1], right[n : n + 1]):
            ours, theirs = (str(rows[n])[:150] if rows[n:] else "none" for rows in (got, right))
            return f"{counts}row {n + 1} is {ours}, not {theirs}"
    return None


def rough(value: Any) -> tuple[float, str]:
    """A key that sorts nearly equal fractions alike."""
    if isinstance(value, float):
        value = round(value, 6)
    return (value, "") if isinstance(value, int | float) else (math.inf, repr(value))


def fault(query: Query, status: int, body: Any, right: Rows | None) -> str | None:
    """What is wrong with weir's answer, if anything."""
    if status == 200:
        if right is None:
            return f"not refused: {str(body)[:150]}"
        return difference([list(row.values()) for row in body], right, query.is_ordered)
    message = body["message"]
    cause = query.notes.get("refused", "" if "or refused" in query.notes else None)
    if status != 422 or cause is None or INTERNALS.search(message):
        return f"{status} {message[:250]!r}"
    if not re.search(cause, message, re.I | re.S):
        return f"{message[:250]!r} lacks /{cause}/"
    return None
