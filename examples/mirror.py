#!/usr/bin/env python3
"""Keeps the current articles in SQLite: first a snapshot, then every change. Kill it at any time.

Usage: [WEIR_KEY=...] ./mirror.py http://127.0.0.1:8080/v2/articles mirror.db [FILTER...]
"""

import http.client
import json
import os
import sqlite3
import sys
import time
import urllib.error
import urllib.request
from typing import Any

# A page that fails the filters keeps a row with no article, so that a stale edit cannot revive it.
SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS position (id PRIMARY KEY, cursor);
    CREATE TABLE IF NOT EXISTS pages (wiki, name, version, kafka_key, article, UNIQUE (wiki, name));
    CREATE INDEX IF NOT EXISTS by_kafka_key ON pages (kafka_key);
    CREATE VIEW IF NOT EXISTS articles AS SELECT * FROM pages WHERE article IS NOT NULL;
"""
UPSERT = """
    INSERT INTO pages VALUES (?, ?, ?, ?, ?) ON CONFLICT (wiki, name) DO UPDATE
    SET (version, kafka_key, article) = (excluded.version, excluded.kafka_key, excluded.article)
    WHERE (excluded.version < version) IS NOT TRUE
"""
OPTIONS = {
    "since": 0,
    "latest": True,
    "order": "time",  # A page's history may lie in several partitions.
    "include": ["key", "tombstones", "removals"],
    "strict": True,  # After a gap the mirror would be wrong.
    "control": True,
}


def apply(database: sqlite3.Connection, text: str) -> None:
    article: dict[str, Any] = json.loads(text)
    event, wiki = article["event"], article.get("is_part_of", {}).get("identifier")
    kind, kafka_key = event.get("type"), json.dumps(event["kafka_key"])
    if list(article) == ["event"] and kind == "delete" and event["kafka_key"] is not None:
        database.execute("DELETE FROM pages WHERE kafka_key = ?", [kafka_key])  # A tombstone.
    if wiki is None or article.get("name") is None or kind == "visibility-change":
        return
    key = [wiki, article["name"].replace("_", " ")]
    if kind == "delete" or event.get("is_delete"):
        database.execute("DELETE FROM pages WHERE wiki = ? AND name = ?", key)
    else:
        version = article.get("version", {}).get("identifier")
        stored = None if kind == "filtered-out" else text
        database.execute(UPSERT, [*key, version, kafka_key, stored])


def follow(url: str, database: sqlite3.Connection, filters: list[str]) -> None:
    """Applies one response. Exits at the URL's `until`, if it has one."""
    request = urllib.request.Request(url, json.dumps(OPTIONS | {"filters": filters}).encode())
    if key := os.environ.get("WEIR_KEY"):
        request.add_header("Authorization", f"Bearer {key}")
    for (cursor,) in database.execute("SELECT cursor FROM position"):
        request.add_header("Last-Event-ID", cursor)
    frame: dict[str, str] = {}
    with urllib.request.urlopen(request, timeout=60) as response:
        for line in response:
            if line != b"\n":
                name, _, value = line.decode(errors="replace").rstrip("\n").partition(": ")
                frame[name] = value
            elif frame.get("event") == "end":
                sys.exit()
            elif "id" in frame:
                with database:  # One transaction for the row and the position.
                    if frame["event"] == "message":
                        apply(database, frame["data"])
                    database.execute("REPLACE INTO position VALUES (1, ?)", [frame["id"]])
                frame = {}


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    mirror = sqlite3.connect(sys.argv[2])
    mirror.executescript(SCHEMA)
    while True:
        try:
            follow(sys.argv[1], mirror, sys.argv[3:])
        except urllib.error.HTTPError as error:
            if error.code < 500 and error.code != 429:
                sys.exit(f"refused with {error.code}: {error.read().decode()}")
            print("reconnecting:", error, file=sys.stderr)
        except (OSError, http.client.HTTPException) as error:
            print("reconnecting:", error, file=sys.stderr)
        time.sleep(2)
