"""What a run with `--archive` asks weir about the archive."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from harness import Weir, eventually

from .history import STREAM, Cut, Transcript
from .wire import Response


def await_cut(replicas: Sequence[Weir], cut: Cut) -> None:
    def has_reached(replica: Weir) -> bool:
        [entry] = [e for e in replica.json("GET", "/api/streams") if e["name"] == STREAM]
        end = entry.get("archive", {}).get("end", {})
        return all(end.get(str(partition), 0) >= offset for partition, offset in cut.items())

    eventually(f"the archive reaches {cut}", lambda: all(map(has_reached, replicas)))


def replay(replica: Weir, end: Cut) -> Transcript:
    """Reads the whole stream from offset 0. Its gaps are the archive's recorded holes."""

    def attempt() -> Transcript | None:
        transcript = Transcript("replay")
        options = {"offsets": dict.fromkeys(end, 0), "until": "now"}
        with closing(Response(replica.address, STREAM, options)) as response:
            for frame in response.frames:
                if frame.kind == "message":
                    transcript.events.append(frame.data)
                elif frame.kind == "gap":
                    transcript.add_gaps(frame.data)
                elif frame.kind == "end":
                    return transcript
        return None

    transcript: Transcript = eventually("the stream is replayed from offset 0", attempt)
    return transcript
