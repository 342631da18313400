"""Clients that resume as docs/streaming.md tells them to, on another replica each time."""

from __future__ import annotations

import json
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from harness import eventually

from .history import STREAM, Cut, Selection, Transcript, place_of
from .wire import CUT_OFF, NDJSON, Frame, Response

PAUSE_SECONDS = 0.3


class Client(ABC):
    """A restless one keeps hanging up. Any other stays for as long as weir lets it."""

    def __init__(
        self, name: str, selection: Selection | None, stream: str, is_restless: bool
    ) -> None:
        self._stream = stream
        self.transcript = Transcript(name, selection or Selection())
        self._is_restless = is_restless
        self._is_called_away = False
        self._has_left = threading.Event()

    @abstractmethod
    def connect(self, address: str) -> Response: ...

    @abstractmethod
    def take(self, frame: Frame) -> None: ...

    def run(self, addresses: Sequence[str], seed: int, stop: threading.Event) -> None:
        dice = random.Random(f"{seed} {self.transcript.name}")
        turn = dice.randrange(len(addresses))
        while not stop.wait(dice.uniform(0, PAUSE_SECONDS)):
            if self._is_called_away:
                self._has_left.set()
                continue
            turn += 1
            # From one frame to a few hundred, so that it leaves during replay and when live.
            frames = int(2 ** dice.uniform(0, 10)) if self._is_restless else None
            self._visit(addresses[turn % len(addresses)], frames, stop)

    @contextmanager
    def away(self) -> Iterator[None]:
        self._has_left.clear()
        self._is_called_away = True
        try:
            eventually(f"{self.transcript.name} has left", self._has_left.is_set)
            yield
        finally:
            self._is_called_away = False

    def _visit(self, address: str, frames: int | None, stop: threading.Event) -> None:
        events_before = len(self.transcript.events)
        try:
            with closing(self.connect(address)) as response:
                if response.status != 503:
                    assert response.status == 200, f"{self.transcript.name}: {response.text()}"
                    for count, frame in enumerate(response.frames, 1):
                        self.take(frame)
                        if count == frames or self._is_called_away or stop.is_set():
                            return
        except CUT_OFF:
            pass
        finally:
            if len(self.transcript.events) > events_before:
                self.transcript.sources.append(address)
        self.transcript.interruptions += 1


class CursorClient(Client):
    """SSE. With control events it knows only what a browser would: no headers, no comments."""

    def __init__(
        self,
        name: str,
        selection: Selection | None = None,
        *,
        is_restless: bool = False,
        has_control: bool = True,
        stream: str = STREAM,
    ) -> None:
        super().__init__(name, selection, stream, is_restless)
        self._has_control = has_control
        self._cursor: str | None = None

    def connect(self, address: str) -> Response:
        options = {**self.transcript.selection.options(), "since": 0, "control": self._has_control}
        headers = {"Last-Event-ID": self._cursor} if self._cursor else {}
        return Response(address, self._stream, options, headers)

    def take(self, frame: Frame) -> None:
        self._cursor = frame.id or self._cursor
        if frame.kind == "message":
            self.transcript.events.append(frame.data)
        elif frame.kind == "gap":
            self.transcript.add_gaps(frame.data)
        elif frame.kind == "comment" and frame.data.startswith("gap ") and not self._has_control:
            self.transcript.add_gaps(json.loads(frame.data[4:]))


class LossyClient(CursorClient):
    """Drops one event, as if weir had passed over it."""

    has_dropped = False

    def take(self, frame: Frame) -> None:
        if frame.kind == "message" and len(self.transcript.events) >= 100 and not self.has_dropped:
            self.has_dropped = True
            partition, offset = place_of(frame.data)
            print(f"planted the loss of partition {partition} offset {offset}", flush=True)
            frame = Frame("dropped", id=frame.id)
        super().take(frame)


class OffsetsClient(Client):
    """NDJSON. Only with `identity` can it tell that the log was truncated or recreated."""

    def __init__(
        self,
        name: str,
        selection: Selection | None = None,
        *,
        is_restless: bool = False,
        has_identity: bool = False,
        stream: str = STREAM,
    ) -> None:
        super().__init__(name, selection, stream, is_restless)
        self._identity = "any" if has_identity else None
        self._began_ms = int(time.time() * 1000)
        self._cut: Cut = {}

    def connect(self, address: str) -> Response:
        options = {
            **self.transcript.selection.options(),
            "offsets": self._cut,
            "since": self._began_ms,
        }
        if self._identity:
            options["identity"] = self._identity
        response = Response(address, self._stream, options, NDJSON)
        if response.status != 200:
            return response
        if self._identity:
            self._identity = response.header("Weir-Identity")
            assert self._identity, f"{self.transcript.name}: the response has no Weir-Identity"
            self._cut = {}
        start = response.json_header("Weir-Start-Offsets")
        self._cut.update({int(partition): offset for partition, offset in start.items()})
        self.transcript.add_gaps(response.json_header("Weir-Gaps") or [])
        return response

    def take(self, frame: Frame) -> None:
        if frame.kind == "message":
            self.transcript.events.append(frame.data)
            partition, offset = place_of(frame.data)
            self._cut[partition] = offset + 1
