"""One response of `/v2`, read as it arrives."""

from __future__ import annotations

import http.client
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from harness import PATIENCE

NDJSON = {"Accept": "application/x-ndjson"}
# What reading raises when weir aborts a response or dies.
CUT_OFF = (OSError, http.client.HTTPException)


@dataclass(frozen=True)
class Frame:
    """An SSE event, a line of NDJSON (a `message` without an id), a `comment` or a `heartbeat`."""

    kind: str
    data: Any = None
    id: str | None = None


class Response:
    """A `GET`, so SSE has control events unless the options turn them off."""

    def __init__(
        self,
        address: str,
        stream: str,
        options: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        query = {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in (options or {}).items()
        }
        connection = http.client.HTTPConnection(address, timeout=PATIENCE)
        connection.request("GET", f"/v2/{stream}?{urlencode(query)}", headers=dict(headers or {}))
        self._response = connection.getresponse()
        self.status = self._response.status
        self.frames = self._read_frames()

    def close(self) -> None:
        self._response.close()

    def text(self) -> str:
        return self._response.read().decode()

    def header(self, name: str) -> str | None:
        return self._response.getheader(name)

    def json_header(self, name: str) -> Any:
        return json.loads(self._response.getheader(name, "null"))

    def _read_lines(self) -> Iterator[str | None]:
        """Whole lines only, and `None` for NDJSON's heartbeat, which ends no line."""
        unfinished = b""
        while received := self._response.read1():
            *lines, unfinished = (unfinished + received).split(b"\n")
            yield from (line.decode() for line in lines)
            if unfinished.isspace():
                yield None

    def _read_frames(self) -> Iterator[Frame]:
        is_ndjson = "ndjson" in self._response.getheader("Content-Type", "")
        fields: dict[str, str] = {}
        for line in self._read_lines():
            if line is None or line == ":":
                yield Frame("heartbeat")
            elif is_ndjson:
                yield Frame("message", json.loads(line))
            elif line.startswith(": "):
                yield Frame("comment", line[2:])
            elif line:
                name, value = line.split(": ", 1)
                fields[name] = value
            else:
                yield Frame(fields["event"], json.loads(fields["data"]), fields["id"])
                fields = {}
