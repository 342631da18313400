"""The faults. Each one heals before it returns, and makes sure that it has had an effect."""

from __future__ import annotations

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from harness import Weir, eventually

from . import archive
from .clients import Client
from .cluster import Cluster
from .history import FIRST_PARTITIONS, STREAM, Cut, Expiry, Ledger
from .rewrites import Rewrites

# NDJSON clients learn of gaps from a header that lists ten.
MOST_PARTITIONS = 10

Fault = Callable[[random.Random], str | None]


@dataclass
class Faults:
    """A fault returns what it struck, or `None` if it could do nothing."""

    cluster: Cluster
    replicas: Sequence[Weir]
    ledger: Ledger
    absentees: Sequence[Client]
    has_archive: bool
    rewrites: Rewrites
    counts: Counter[str] = field(default_factory=Counter)
    partitions: int = FIRST_PARTITIONS
    began: float = field(default_factory=time.monotonic)

    def lanes(self) -> list[dict[str, Fault]]:
        """Lanes run side by side. Brokers fail in one lane, so the main topic loses nothing."""
        return [
            {
                "broker killed": self._kill_broker,
                "broker frozen": self._freeze_broker,
                "broker restarted": self._restart_broker,
                "unclean election": self._elect_uncleanly,
                "topic recreated": lambda _: self.rewrites.recreate(),
            },
            {
                "partition added": self._add_partition,
                "records expired": self._expire_records,
                "replicas killed": self._kill_replicas,
            },
        ]

    def run(self, lane: dict[str, Fault], seed: int, stop: threading.Event) -> None:
        """Goes through the lane's faults again and again, in a new order each time."""
        dice = random.Random(f"{seed} {list(lane)}")
        while True:
            for kind in dice.sample(list(lane), len(lane)):
                if stop.wait(dice.uniform(0.5, 3)):
                    return
                start = time.monotonic() - self.began
                if target := lane[kind](dice):
                    self.counts[kind] += 1
                    end = time.monotonic() - self.began
                    print(f"{start:4.0f} to {end:4.0f} s  {kind}: {target}", flush=True)

    def have_all_happened(self) -> bool:
        return all(self.counts[kind] for lane in self.lanes() for kind in lane)

    def _kill_broker(self, dice: random.Random) -> str:
        return self._take_broker_down(self._pick_leader(dice), self.cluster.kill)

    def _restart_broker(self, dice: random.Random) -> str:
        return self._take_broker_down(self._pick_leader(dice), self.cluster.stop)

    def _take_broker_down(self, node: int, end: Callable[[int], None]) -> str:
        end(node)
        self._await_failover(node)
        self.cluster.start(node)
        return f"node {node}"

    def _freeze_broker(self, dice: random.Random) -> str:
        node = self._pick_leader(dice)
        # It wakes up believing that it still leads.
        with self.cluster.frozen(node):
            self._await_failover(node)
        return f"node {node}"

    def _elect_uncleanly(self, _: random.Random) -> str:
        # Two brokers will be down for a moment, so the third must have all of the main topic.
        self.cluster.await_in_sync(STREAM)
        return self.rewrites.elect_uncleanly()

    def _pick_leader(self, dice: random.Random) -> int:
        partitions = self.cluster.await_in_sync(STREAM)
        return int(dice.choice(sorted({partition.leader for partition in partitions})))

    def _await_failover(self, node: int) -> None:
        self.cluster.await_partitions(
            STREAM, f"have left node {node}", lambda p: p.leader > 0 and p.leader != node
        )
        self._await_writes()

    def _add_partition(self, _: random.Random) -> str | None:
        if self.partitions == MOST_PARTITIONS:
            return None
        self.cluster.grow(STREAM, self.partitions + 1)
        self.partitions += 1
        self._await_writes()
        return f"now {self.partitions}"

    def _expire_records(self, dice: random.Random) -> str:
        """Deletes records that the absentees have not read, as retention would."""
        with ExitStack() as absences:
            for client in self.absentees:
                absences.enter_context(client.away())
            cut = self._await_writes(20)
            archived: Cut = {}
            if self.has_archive:
                archived = dict(cut)
                archive.await_cut(self.replicas, archived)
            # One partition is emptied, to overtake the archiver and clients that are reading.
            emptied = dice.randrange(self.partitions)
            cut[emptied] = self.ledger.end()[emptied]
            self.ledger.expiries += [
                Expiry(partition, range(archived.get(partition, 0), end), time.monotonic())
                for partition, end in cut.items()
            ]
            self.cluster.delete_before(STREAM, cut)
        return f"before {cut}"

    def _kill_replicas(self, dice: random.Random) -> str:
        """Each in turn, so that even the steady clients have to move."""
        with self.rewrites.replica_lock:
            for replica in dice.sample(self.replicas, len(self.replicas)):
                replica.kill()
                time.sleep(dice.uniform(0.5, 2))
                replica.start()
                replica.wait_ready()
                self._await_writes(10)
        return "one after the other"

    def _await_writes(self, count: int = 1) -> Cut:
        """Returns the log's end once each partition has acknowledged so many more events."""
        before, partitions = self.ledger.end(), range(self.partitions)

        def grown_end() -> Cut:
            end = self.ledger.end()
            return end if all(end.get(p, 0) >= before.get(p, 0) + count for p in partitions) else {}

        return dict(eventually("each partition takes writes", grown_end))
