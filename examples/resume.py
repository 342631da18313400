#!/usr/bin/env python3
"""Prints a stream's events, one a line, and resumes without loss or repeat when cut off.

Usage: [WEIR_KEY=...] ./resume.py 'http://127.0.0.1:8080/v2/articles?fields=name'
"""

import http.client
import os
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterable, Iterator

# weir sends a heartbeat every 15 s, so this much silence means a dead connection.
SILENCE = 60


def frames(lines: Iterable[bytes]) -> Iterator[dict[bytes, bytes]]:
    """Parses Server-Sent Events. Only a blank line completes one, so none is cut short."""
    frame: dict[bytes, bytes] = {}
    for line in lines:
        if line != b"\n":
            name, _, value = line.rstrip(b"\n").partition(b": ")
            frame[name] = value
        elif b"id" in frame:
            yield frame
            frame = {}


def follow(url: str, key: str | None) -> Iterator[bytes]:
    """Yields each event's JSON, until the URL's `until` or `limit` if it has one."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    while True:
        try:
            request = urllib.request.Request(url, headers=headers)
            with urllib.request.urlopen(request, timeout=SILENCE) as response:
                for frame in frames(response):
                    match frame[b"event"]:
                        case b"message":
                            yield frame[b"data"]
                        case b"gap":
                            print("gap:", frame[b"data"].decode(), file=sys.stderr)
                        case b"end":
                            return
                    headers["Last-Event-ID"] = frame[b"id"].decode()
        except urllib.error.HTTPError as error:
            if error.code < 500 and error.code != 429:
                sys.exit(f"refused with {error.code}: {error.read().decode()}")
            print("reconnecting:", error, file=sys.stderr)
        except http.client.InvalidURL as error:
            sys.exit(str(error))
        except (OSError, http.client.HTTPException) as error:
            print("reconnecting:", error, file=sys.stderr)
        time.sleep(2)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for event in follow(sys.argv[1], os.environ.get("WEIR_KEY")):
        sys.stdout.buffer.write(event + b"\n")
        sys.stdout.buffer.flush()
