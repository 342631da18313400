"""The faults that take back records: unclean elections and recreations.

They have a topic of their own, which is still between their steps. So after each step, every
client's copy and every query's rows must equal the log.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from harness import Weir, eventually

from . import queries
from .clients import Client
from .history import REWRITTEN
from .rewrite_checker import check_copy, check_rows
from .rewritten_topic import RewrittenTopic

# The replicas that are down during each fault of a kind, in turn.
ABSENT_REPLICAS = [(0,), (0, 1), (), (1,)]
COLOUR = "red"


@dataclass
class Rewrites:
    topic: RewrittenTopic
    replicas: Sequence[Weir]
    clients: Sequence[Client]
    absentees: Sequence[Client]
    has_archive: bool
    # Held by any fault that stops replicas or needs them all.
    replica_lock: threading.Lock = field(default_factory=threading.Lock)
    findings: list[str] = field(default_factory=list)
    # Checked answers by set, and under "indexed" those that an index narrowed.
    answers: Counter[str] = field(default_factory=Counter)
    _elections: int = 0
    _recreations: int = 0

    def elect_uncleanly(self) -> str:
        """Cuts 50 records that everyone has seen, and writes 80 in their place."""
        with self.replica_lock:
            self.topic.await_in_sync()
            self.topic.write({0: 10, 1: 10})
            cut_at = self.topic.stop_follower()
            self.topic.write({0: 50, 1: 10})
            self.check("before the election")
            with self._absences(self._elections) as running:
                self.topic.elect_follower(cut_at)
                self._check_queries("while the log is short", running)
                self.topic.write({0: 80, 1: 10})
                self._check_queries("once the log has regrown", running)
            self.check("after the election")
            self.topic.start_old_leader()
        self._elections += 1
        return f"cut {cut_at + 50} to {cut_at}, with {len(running)} replicas up"

    def recreate(self) -> str:
        """The new topic grows past the old one's end, so that old offsets look valid."""
        with self.replica_lock:
            self.topic.await_in_sync()
            self.topic.write({0: 20, 1: 20})
            self.check("before the recreation")
            longer = {partition: self.topic.log.end(partition) + 10 for partition in (0, 1)}
            with self._absences(self._recreations) as running:
                self.topic.recreate()
                self.topic.write(longer)
                self._check_queries("once the new topic is written", running)
            self.check("after the recreation")
        self._recreations += 1
        return f"regrown to {longer}, with {len(running)} replicas up"

    def check(self, when: str) -> None:
        """Returns once clients, indexes and the archive have all of the log, or with findings."""
        self._check_queries(when, self.replicas)
        # What is wrong stays wrong, and waiting for it again would only delay the report.
        if self.findings:
            return
        with suppress(AssertionError):
            eventually("the clients have caught up", lambda: not self._check_clients())
        self.findings += [f"{when}: {finding}" for finding in self._check_clients()]
        for replica in self.replicas:
            queries.await_index(replica, REWRITTEN)
            if self.has_archive:
                self._await_archive(when, replica)
        self._check_queries(f"{when}, caught up", self.replicas)

    def _check_clients(self) -> list[str]:
        log = self.topic.log
        return [found for client in self.clients for found in check_copy(log, client.transcript)]

    def _await_archive(self, when: str, replica: Weir) -> None:
        def is_settled() -> bool:
            count = self._check_query(when, replica, "COLD", None)
            return bool(self.findings) or count == len(self.topic.log.records)

        eventually(f"{when}: the archive has all of the log", is_settled)

    def _check_queries(self, when: str, replicas: Sequence[Weir]) -> None:
        for replica in replicas:
            for sql_set in ("HOT", "MERGED"):
                for colour in (None, COLOUR):
                    self._check_query(when, replica, sql_set, colour)
            if self.has_archive:
                self._check_query(when, replica, "COLD", None)

    def _check_query(self, when: str, replica: Weir, sql_set: str, colour: str | None) -> int:
        """Returns the number of rows."""
        records = self.topic.log.records
        wanted = {place: e for place, e in records.items() if colour in (None, e["colour"])}
        answer = queries.select(replica, REWRITTEN, sql_set, colour)
        name = f"{when}: {sql_set} ({colour or 'all'}) on {replica.log.stem}"
        found = check_rows(wanted, answer.rows, may_lag=sql_set == "COLD")
        self.findings += [f"{name}: {finding}" for finding in found]
        if self.topic.log.losses:
            self.answers[sql_set] += 1
            if colour and answer.planned < len(records):
                self.answers["indexed"] += 1
        return len(answer.rows)

    @contextmanager
    def _absences(self, turn: int) -> Iterator[list[Weir]]:
        """Sends away the absentees and this turn's replicas, and yields the other replicas."""
        absent = [self.replicas[n] for n in ABSENT_REPLICAS[turn % len(ABSENT_REPLICAS)]]
        with ExitStack() as absences:
            for client in self.absentees:
                absences.enter_context(client.away())
            for replica in absent:
                replica.kill()
            yield [replica for replica in self.replicas if replica not in absent]
            for replica in absent:
                replica.start()
                replica.wait_ready()
