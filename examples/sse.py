#!/usr/bin/env python3
"""Prints a stream's events with an ordinary SSE library, and resumes when it is cut off.

Usage: pip install httpx-sse httpx; [WEIR_KEY=...] ./sse.py 'http://127.0.0.1:8080/v2/articles'
"""

import os
import sys
import time

import httpx
from httpx_sse import connect_sse

if len(sys.argv) != 2:
    sys.exit(__doc__)
key = os.environ.get("WEIR_KEY")
# weir sends a heartbeat every 15 s, so a minute of silence means a dead connection.
client = httpx.Client(headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=60)
while True:
    try:
        with connect_sse(client, "GET", sys.argv[1]) as source:
            status = source.response.status_code
            if 400 <= status < 500 and status != 429:
                sys.exit(f"refused with {status}: {source.response.read().decode()}")
            source.response.raise_for_status()
            for event in source.iter_sse():
                # Only "message" is the stream's own. The others carry a position too.
                if event.event == "message" and event.data:
                    print(event.data, flush=True)
                elif event.event == "gap":
                    print("gap:", event.data, file=sys.stderr)
                elif event.event == "end":
                    sys.exit()
                if event.id:
                    client.headers["Last-Event-ID"] = event.id
    except (httpx.TransportError, httpx.HTTPStatusError) as error:
        print("reconnecting:", error, file=sys.stderr)
    time.sleep(2)
