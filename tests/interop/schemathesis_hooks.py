"""Steers the requests that schemathesis generates: to data that exists, and to an end."""

import zlib
from typing import Any

import schemathesis

STREAM = "articles"
# These would take away the events that the other operations need.
STAND_INS = {
    "DELETE /api/streams/{stream}": "dropped",
    "DELETE /api/streams/{stream}/events": "changed",
    "PUT /api/streams/{stream}": "changed",
}


def usually(name: object, generated: object) -> Any:
    """A random name is 404 and tests little else. One in four is kept, the same on every run."""
    return name if zlib.crc32(ascii(generated).encode()) % 4 else generated


@schemathesis.hook
def before_call(context: object, case: schemathesis.Case[Any], kwargs: object) -> None:
    path = case.path_parameters
    if "stream" in path:
        path["stream"] = usually(STREAM, path["stream"])
        if path["stream"] == STREAM:
            path["stream"] = STAND_INS.get(case.operation.label, STREAM)
    if "offset" in path:
        path["partition"], path["offset"] = (usually(0, path[p]) for p in ("partition", "offset"))
    if isinstance(case.body, dict) and isinstance(case.body.get("topic"), str):
        case.body["topic"] = usually(STREAM, case.body["topic"])
    if case.path == "/v2/{stream}":
        # A generated `until` in the body beats this one, and ends the response too.
        case.query["until"] = "now"
