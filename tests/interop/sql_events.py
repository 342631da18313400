"""Seeded events in the shapes of Debezium, CloudEvents, ECS, OpenTelemetry and GitHub.

Each stream has three batches. The first is tidy, and odd values come in the later ones.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from random import Random
from typing import Any

BATCHES = 3
BATCH = 80
PARTITIONS = 3
START = datetime(2023, 7, 29, tzinfo=UTC)
NEVER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
PEOPLE = ["ada", "Bo", "chloé", "Дмитрий", "李雷", "o'neil", "zoe_9", "Émile"]
ZONES = [UTC, UTC, *(timezone(timedelta(hours=hours)) for hours in (2, -8, 5.5, 14))]

Event = dict[str, Any]


@dataclass(frozen=True)
class Value:
    """A value in a column that weir keeps as text: what is sent, and what its author meant."""

    sent: Any
    meant: Any

    @property
    def spelled(self) -> str:
        if isinstance(self.sent, str):
            return self.sent
        return json.dumps(self.sent, separators=(",", ":"))


def view(value: Any, aspect: str) -> Any:
    """The event with each `Value` as it is `sent`, `meant` or `spelled`."""
    if isinstance(value, Value):
        return getattr(value, aspect)
    if isinstance(value, dict):
        return {name: view(member, aspect) for name, member in value.items()}
    if isinstance(value, list):
        return [view(element, aspect) for element in value]
    return value


class Dice(Random):
    """Makes the values of one event after another."""

    n = 0

    def chance(self, share: float) -> bool:
        return self.random() < share

    def is_odd(self, batch: int = 1) -> bool:
        """True for a third of the values from this batch on."""
        return self.n >= batch * BATCH and self.chance(1 / 3)

    def maybe(self, value: Any) -> Any:
        return None if self.chance(0.2) else value

    def instant(self) -> datetime:
        """Grows with each event, over three and a third days."""
        fraction = self.choice([0, 500, self.randrange(1000)])
        return START + timedelta(
            seconds=self.n * 1200 + self.randrange(1200), milliseconds=fraction
        )

    def time(self, instant: datetime) -> Value:
        local = instant.astimezone(self.choice(ZONES) if self.n >= BATCH else UTC)
        digits = f"{local.microsecond:06}".rstrip("0")
        if self.n >= BATCH:
            digits = digits.ljust(self.choice([0, 3, 6, 9]), "0")
        zone = local.isoformat()[-6:].replace("+00:00", self.choice(["Z", "Z", "+00:00"]))
        return Value(f"{local:%Y-%m-%dT%H:%M:%S}{'.' if digits else ''}{digits}{zone}", instant)

    def quoted(self, number: float, batch: int = 1) -> Value:
        return Value(str(number) if self.is_odd(batch) else number, number)

    def person(self, **members: Any) -> Value:
        """An object, or a string in its place."""
        return Value("anonymous", None) if self.is_odd() else Value(members, members)

    def words(self, *choices: str) -> Value:
        """A list, or a lone string in its place."""
        if self.is_odd(batch=2):
            word = self.choice(choices)
            return Value(word, [word])
        words = self.sample(choices, self.randrange(4))
        return Value(words, words)


def since_epoch(instant: datetime, unit: str) -> int:
    return (instant - EPOCH) // timedelta(**{unit: 1})


def debezium(dice: Dice, at: datetime) -> Event:
    def row(key: int) -> Event:
        cents = dice.choice([0.25, 0.5]) if dice.is_odd(batch=2) else 0
        return {
            "id": key,
            "customer": dice.maybe(dice.choice(PEOPLE)),
            "status": dice.choice(["new", "paid", "shipped", "void"]),
            "total": dice.quoted(dice.choice([9, 12, 100, dice.randrange(-20, 1500)]) + cents),
            "quantity": dice.quoted(dice.randrange(1, 13), batch=2),
            "weight": dice.randrange(30) + (0.5 if dice.is_odd() else 0),
            "discount": dice.maybe(dice.randrange(5)),
            "zip": dice.choice(["01067", "10115", "9000", "75001"]),
            "gift": dice.maybe(dice.chance(0.3)),
            "note": None,
        }

    is_snapshot = dice.chance(0.3)
    op, key = dice.choice("ccuuud"), dice.randrange(1, 41)
    before = None if op == "c" else row(key)
    after = None if op == "d" else before if before and dice.chance(0.3) else row(key)
    return {
        "before": before,
        "after": after,
        "source": {
            "db": "shop",
            "table": dice.choice(["orders", "orders_eu"]),
            "snapshot": Value(
                str(is_snapshot).lower() if dice.is_odd() else is_snapshot, is_snapshot
            ),
            "lsn": 2**53 + dice.n,
            "ts_ns": since_epoch(at, "microseconds") * 1000 + dice.randrange(1000),
        },
        "op": op,
        "ts": dice.time(at),
        "ts_ms": since_epoch(at, "milliseconds"),
        "transaction": None,
    }


def cloud_event(dice: Dice, at: datetime) -> Event:
    due = START + timedelta(days=dice.randrange(5), hours=dice.choice([0, 12]))
    local = at + timedelta(hours=dice.randrange(48))
    detail = {
        "plan": dice.choice(["free", "pro"]),
        "seats": [dice.randrange(9), 1],
        "geo": {"z": 3},
    }
    return {
        "specversion": "1.0",
        "id": f"ce-{dice.n:04}",
        "type": "com.example." + dice.choice(["booked", "moved", "cancelled"]),
        "source": dice.choice(["/eu/web", "/eu/app", "/us/web"]),
        "subject": dice.maybe(dice.choice(PEOPLE)),
        "time": dice.time(at),
        "due": dice.maybe(dice.time(due)),
        "expires": Value("9999-12-31T23:59:59Z", NEVER) if dice.is_odd() else dice.time(local),
        "seen": Value(local.replace(tzinfo=None).isoformat(" "), local),
        "paid": Value("", None) if dice.is_odd(batch=2) else dice.time(local),
        "day": Value(due.date().isoformat(), due.date()),
        "offset": dice.randrange(10),
        "order": dice.randrange(1, 61),
        "end": dice.randrange(4),
        "data": {
            "user": {"name": dice.choice(PEOPLE), "group": dice.randrange(3)},
            "amount": dice.randrange(-200, 2000) / 4,
            "delta": dice.choice([-1.5, -0.25, -0.0, 0.0, 0.25, 2.0]),
            "items": [
                {"sku": dice.choice("abcde"), "count": dice.randrange(1, 5)}
                for _ in range(dice.randrange(4))
            ],
        },
        "detail": dice.maybe(json.dumps(detail, separators=(",", ":"))),
    }


def ecs_log(dice: Dice, at: datetime) -> Event:
    size = dice.choice([0, 512, dice.randrange(20_000)])
    message = dice.choice(["GET ok", " slow query ", "100% full", "größe 😀", "a_b\\c", "", "=1+1"])
    event = {
        "@timestamp": dice.time(at),
        "log.level": dice.choice(["info", "info", "warn", "error", "ERROR"]),
        "message": message,
        "event": {"sequence": dice.n, "duration": dice.randrange(10**9)},
        "host": {"name": f"web-{dice.randrange(5)}", "os.family": dice.choice(["debian", "bsd"])},
        "url": {"path": dice.choice(["/", "/api/orders/7", "/api/users/42", "/static/app.js"])},
        "http": {
            "status": dice.quoted(dice.choice([200, 200, 301, 404, 500, 99])),
            "bytes": Value("n/a", None) if dice.is_odd(batch=2) else dice.quoted(size),
        },
        "user": dice.person(name=dice.choice(PEOPLE), id=dice.randrange(1, 15)),
        "tags": dice.words("prod", "canary", "eu", "größe"),
    }
    if dice.is_odd(batch=2):
        event["error"] = {"code": dice.randrange(3), "type": dice.choice(["Timeout", "Reset"])}
    return event


def span(dice: Dice, at: datetime) -> Event:
    start = since_epoch(at, "microseconds") * 1000 + dice.randrange(1000)
    digest = dice.choice([dice.n, 2**64 - 1 - dice.n]) if dice.is_odd() else dice.n
    took = dice.randrange(1, 5000)
    return {
        "trace_id": f"{dice.n // 4:032x}",
        "span_id": 2**63 - 1 - dice.n,
        "parent_id": 2**63 - 1 - dice.n + dice.randint(1, dice.n % 4) if dice.n % 4 else None,
        "name": dice.choice(["GET /", "SELECT", "publish", "render"]),
        "kind": dice.randrange(1, 4),
        "start": dice.time(at),
        "end": dice.time(at + timedelta(milliseconds=took)),
        "start_ns": start,
        # OTLP's JSON quotes 64-bit integers.
        "end_ns": dice.quoted(start + took * 10**6),
        "resource": {"service.name": dice.choice(["cart", "auth", "search"])},
        "attributes": [
            {"key": key, "value": {"int": dice.maybe(dice.randrange(6))}}
            for key in dice.sample(["retries", "rows", "shard"], dice.randrange(4))
        ],
        "buckets": dice.maybe([dice.randrange(8) for _ in range(dice.randrange(5))]),
        "bounds": [dice.quoted(dice.randrange(200)) for _ in range(dice.randrange(3))],
        "digest": Value(digest, Decimal(digest)),
        "retries": dice.maybe(dice.randrange(8)),
        "sampled": dice.maybe(dice.chance(0.7)),
        "status": dice.maybe({"code": dice.randrange(3), "message": dice.maybe("failed")}),
    }


def github_event(dice: Dice, at: datetime) -> Event:
    kind = dice.choice(["PushEvent", "IssuesEvent", "WatchEvent"])
    payload: Event = {"action": "started"}
    if kind == "PushEvent":
        commits = [
            {"sha": f"{dice.getrandbits(32):08x}", "author": {"name": dice.choice(PEOPLE)}}
            for _ in range(dice.randrange(4))
        ]
        payload = {"size": len(commits), "ref": "refs/heads/main", "commits": commits}
    elif kind == "IssuesEvent":
        issue = {
            "number": dice.randrange(1, 30),
            "user": {"login": dice.choice(PEOPLE)},
            "labels": dice.sample(["bug", "docs", "help wanted"], dice.randrange(3)),
            "closed_at": dice.maybe(dice.time(at + timedelta(hours=dice.randrange(1, 90)))),
            "reactions": {"+1": dice.randrange(5), "-1": dice.randrange(2)},
        }
        payload = {"action": dice.choice(["opened", "closed"]), "issue": issue}
    event = {
        "id": str(9_999_999_900 + dice.n),
        "type": kind,
        "actor": {"id": dice.randrange(1, 21), "login": dice.choice(PEOPLE)},
        "repo": {"name": dice.choice(["acme/api", "acme/web", "Zed/zed", "ada/notes"])},
        "payload": payload,
        "public": dice.chance(0.8),
        "created_at": dice.time(at),
    }
    if dice.chance(0.4):
        event["org"] = {"login": dice.choice(["acme", "Zed"])}
    return event


@dataclass(frozen=True)
class Stream:
    name: str
    make: Callable[[Dice, datetime], Event]
    time_field: str

    def events(self, seed: int) -> list[Event]:
        """Event `n` belongs at offset `n // PARTITIONS` of partition `n % PARTITIONS`."""
        dice, events = Dice(f"{seed} {self.name}"), []
        for dice.n in range(BATCHES * BATCH):
            events.append(self.make(dice, dice.instant()))
        return events


STREAMS = [
    Stream("changes", debezium, "ts"),
    Stream("bookings", cloud_event, "time"),
    Stream("logs", ecs_log, "@timestamp"),
    Stream("spans", span, "start"),
    Stream("github", github_event, "created_at"),
]
