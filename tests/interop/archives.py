"""An archive as PyIceberg reads it, and as weir reports and replays it."""

from __future__ import annotations

import json
import re
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from http.client import HTTPResponse
from pathlib import Path
from typing import Any

from harness import PATIENCE, Weir, eventually
from pyiceberg.catalog import load_catalog
from pyiceberg.table import Table
from topics import Record, Topic

RECORD_COLUMNS = ("kafka_partition", "kafka_offset", "kafka_timestamp", "kafka_key", "kafka_value")
# Otherwise a replay may come from weir's memory of recent events, and not from the archive.
NO_RING = {"WEIR_MEMORY_RING": "1 KiB"}
# Otherwise a read that waits in vain never times out.
NO_HEARTBEAT = {"WEIR_HEARTBEAT": "1h"}
NDJSON = {"Accept": "application/x-ndjson"}


def load_table(stream: str, uri: str, properties: Mapping[str, str] | None = None) -> Table:
    with load_catalog("weir", type="sql", uri=uri, **(properties or {})) as catalog:
        return catalog.load_table(f"weir.{stream}")


def local_table(archive: Path, stream: str) -> Table:
    return load_table(stream, f"sqlite:///{archive}/catalog.db")


def rows_of(table: Table, **scan: Any) -> list[dict[str, Any]]:
    order = [("kafka_partition", "ascending"), ("kafka_offset", "ascending")]
    return list(table.scan(**scan).to_arrow().sort_by(order).to_pylist())


def records_of(table: Table) -> list[Record]:
    return [Record(*(row[column] for column in RECORD_COLUMNS)) for row in rows_of(table)]


def listed(weir: Weir, stream: str) -> dict[str, Any]:
    entries: list[dict[str, Any]] = weir.json("GET", "/api/streams")
    return next(entry for entry in entries if entry["name"] == stream)


def wait_archived(weir: Weir, stream: str, topic: Topic) -> None:
    def has_all() -> bool:
        end = listed(weir, stream).get("archive", {}).get("end", {})
        return all(end.get(partition, 0) == offset for partition, offset in topic.end().items())

    eventually(f"the archive reaches {topic.end()}", has_all)


def expire(weir: Weir, stream: str, topic: Topic) -> None:
    """Deletes every record from Kafka, and waits until weir has noticed."""
    topic.delete_before(topic.end())
    eventually("the log is empty", lambda: listed(weir, stream)["start"] == topic.end())


def metric(weir: Weir, name: str) -> float:
    """The sum of all samples of that name, whatever their labels."""
    samples = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", weir.call("GET", "/metrics").decode(), re.M)
    return sum(map(float, samples))


def query(weir: Weir, sql: str, which: str = "HOT") -> Any:
    return weir.json("POST", "/api/query", {"sql": sql, "set": which})


@contextmanager
def subscribe(weir: Weir, stream: str, **options: Any) -> Iterator[HTTPResponse]:
    request = urllib.request.Request(
        f"{weir.url}/v2/{stream}", json.dumps(options).encode(), NDJSON
    )
    with urllib.request.urlopen(request, timeout=PATIENCE) as response:
        yield response


def lines_of(body: bytes) -> dict[int, list[bytes]]:
    """Each partition's lines, since only their order is fixed."""
    lines: dict[int, list[bytes]] = {}
    for padded in body.split(b"\n"):
        if line := padded.lstrip(b" "):
            lines.setdefault(json.loads(line)["event"]["partition"], []).append(line)
    return lines


def replay(weir: Weir, stream: str, topic: Topic, **options: Any) -> dict[int, list[bytes]]:
    """Everything from offset 0 up to now, which must come without a gap."""
    offsets = dict.fromkeys(topic.end(), 0)
    with subscribe(weir, stream, offsets=offsets, until="now", **options) as response:
        assert "Weir-Gaps" not in response.headers, response.headers["Weir-Gaps"]
        return lines_of(response.read())


def places(lines: Mapping[int, list[bytes]]) -> list[tuple[int, int]]:
    return [(p, json.loads(line)["event"]["offset"]) for p in sorted(lines) for line in lines[p]]


def untagged(lines: Mapping[int, list[bytes]], number: Any = Decimal) -> list[dict[str, Any]]:
    """The events in the order written, by default with exact numbers."""
    events = [json.loads(line, parse_float=number) for part in lines.values() for line in part]
    events.sort(key=lambda event: event["event"]["date_published"])
    return [{name: value for name, value in event.items() if name != "event"} for event in events]
