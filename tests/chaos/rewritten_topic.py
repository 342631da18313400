"""A topic that loses records to unclean elections and to being recreated. It needs no weir."""

from __future__ import annotations

import time
from collections.abc import Mapping

from .cluster import Cluster
from .history import REWRITTEN, Ledger, Loss, RewrittenLog
from .writer import Writer

LEADER = 1
FOLLOWER = 2
# Only partition 0 is ever cut. Partition 1 has a replica that stays up, and must get no gap.
ASSIGNMENT = [[LEADER, FOLLOWER], [3, LEADER]]
CONFIG = {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}


class RewrittenTopic:
    """It is written only on request, so `log` is exactly what Kafka holds between two calls."""

    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.log = RewrittenLog()
        self._cluster = cluster
        self._seed = seed
        self._batches = 0
        cluster.create_topic(REWRITTEN, ASSIGNMENT, CONFIG)

    def write(self, counts: Mapping[int, int]) -> None:
        """Appends so many records to each partition, and checks the offsets that Kafka gives."""
        self._batches += 1
        ledger = Ledger()
        # A new producer, since an idempotent one fails when its records are taken back.
        writer = Writer(f"r{self._batches}", self._cluster.brokers, ledger, self._seed, REWRITTEN)
        expected = []
        for partition, count in sorted(counts.items()):
            end = self.log.end(partition)
            expected += [(partition, end + n) for n in range(count)]
            for _ in range(count):
                writer.send(partition)
        writer.flush()
        places = sorted(ledger.acknowledged)
        assert places == expected, f"Kafka wrote {places} in place of {expected}"
        self.log.written.update(ledger.sent)
        self.log.records.update(ledger.acknowledged)

    def await_in_sync(self) -> None:
        self._cluster.await_in_sync(REWRITTEN)

    def stop_follower(self) -> int:
        """Returns the offset from which partition 0 will be on one broker alone."""
        self._cluster.stop(FOLLOWER)
        self._cluster.await_partitions(
            REWRITTEN, "have lost a replica", lambda p: p.leader > 0 and FOLLOWER not in p.isrs
        )
        return self.log.end(0)

    def elect_follower(self, cut_at: int) -> None:
        """The leader stops first, or the follower would catch up."""
        self._lose("truncated", 0, cut_at)
        self._cluster.stop(LEADER)
        self._cluster.start(FOLLOWER)
        self._cluster.await_partitions(
            REWRITTEN, "have a new leader", lambda p: p.id != 0 or p.leader == FOLLOWER
        )

    def start_old_leader(self) -> None:
        self._cluster.start(LEADER)
        self.await_in_sync()

    def recreate(self) -> None:
        for partition in range(len(ASSIGNMENT)):
            self._lose("recreated", partition, None)
        self._cluster.delete_topic(REWRITTEN)
        self._cluster.create_topic(REWRITTEN, ASSIGNMENT, CONFIG)
        self.await_in_sync()

    def _lose(self, reason: str, partition: int, start: int | None) -> None:
        offsets = range(start or 0, self.log.end(partition))
        ids = frozenset(self.log.records.pop((partition, offset))["id"] for offset in offsets)
        self.log.losses.append(Loss(reason, partition, start, ids, time.monotonic()))
