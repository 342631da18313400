"""A private Kafka cluster whose nodes can be killed, frozen and restarted."""

from __future__ import annotations

import logging
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, PartitionMetadata  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewPartitions, NewTopic
from harness import CACHE, ROOT, eventually

# A dead broker loses its partitions after 4 s rather than 9.
QUICK_FAILOVER = "broker.session.timeout.ms=4000\nbroker.heartbeat.interval.ms=500"
# A request may have gone to a frozen broker, so it is soon given up and made again.
REQUEST_SECONDS = 3


def client_properties(brokers: str) -> dict[str, Any]:
    """For a Kafka client that expects brokers to fail, and does not log each time."""
    quiet = logging.getLogger("librdkafka")
    quiet.disabled = True
    return {
        "bootstrap.servers": brokers,
        "logger": quiet,
        "socket.timeout.ms": 5000,
        "reconnect.backoff.max.ms": 500,
        "topic.metadata.refresh.interval.ms": 1000,
        "metadata.max.age.ms": 60_000,
    }


def insist(what: str, request: Callable[[], Any], *, done_if: int | None = None) -> Any:
    """Repeats a request to Kafka until its result is true, or it fails with the code `done_if`."""

    def attempt() -> Any:
        try:
            return request()
        except KafkaException as error:
            if error.args[0].code() == done_if:
                return True
            raise ConnectionError(str(error)) from error

    return eventually(what, attempt)


def _await_all(futures: Mapping[Any, Any]) -> bool:
    for future in futures.values():
        future.result()
    return True


class Cluster:
    def __init__(self, nodes: int, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self.brokers = self.run("up", "--nodes", str(nodes))
        self.admin = AdminClient(client_properties(self.brokers))

    def run(self, *arguments: str) -> str:
        return _run_script(arguments, self._variables)

    def kill(self, node: int) -> None:
        os.kill(int(self.run("pid", str(node))), signal.SIGKILL)
        # Waits until the process is gone, or `start` might find it still running.
        self.stop(node)

    def stop(self, node: int) -> None:
        self.run("stop-node", str(node))

    def start(self, node: int) -> None:
        self.run("start-node", str(node))

    @contextmanager
    def frozen(self, node: int) -> Iterator[None]:
        """The node answers nothing, while its sockets stay open."""
        pid = int(self.run("pid", str(node)))
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def create_topic(
        self, topic: str, replicas: Sequence[Sequence[int]], config: Mapping[str, str] | None = None
    ) -> None:
        """`replicas` lists each partition's nodes, its leader first."""
        assignment = [list(nodes) for nodes in replicas]
        new = NewTopic(
            topic, len(replicas), replica_assignment=assignment, config={**(config or {})}
        )
        insist(
            f"{topic} is created",
            lambda: _await_all(self.admin.create_topics([new], request_timeout=REQUEST_SECONDS)),
            done_if=KafkaError.TOPIC_ALREADY_EXISTS,
        )
        self.await_partitions(topic, "have leaders", lambda partition: partition.leader > 0)

    def delete_topic(self, topic: str) -> None:
        insist(
            f"{topic} is deleted",
            lambda: _await_all(self.admin.delete_topics([topic], request_timeout=REQUEST_SECONDS)),
            done_if=KafkaError.UNKNOWN_TOPIC_OR_PART,
        )

    def grow(self, topic: str, count: int) -> None:
        new = [NewPartitions(topic, count)]
        insist(
            f"{topic} has {count} partitions",
            lambda: _await_all(self.admin.create_partitions(new, request_timeout=REQUEST_SECONDS)),
            done_if=KafkaError.INVALID_PARTITIONS,
        )

    def delete_before(self, topic: str, cut: Mapping[int, int]) -> None:
        places = [TopicPartition(topic, partition, offset) for partition, offset in cut.items()]
        insist(
            f"the records before {cut} are deleted",
            lambda: _await_all(self.admin.delete_records(places, request_timeout=REQUEST_SECONDS)),
        )

    def await_in_sync(self, topic: str) -> list[PartitionMetadata]:
        return self.await_partitions(
            topic, "are in sync", lambda p: p.leader > 0 and len(p.isrs) == len(p.replicas)
        )

    def await_partitions(
        self, topic: str, what: str, holds: Callable[[PartitionMetadata], bool]
    ) -> list[PartitionMetadata]:
        """Returns the topic's partitions once the condition holds for all of them."""

        def probe() -> list[PartitionMetadata]:
            metadata = self.admin.list_topics(topic, timeout=REQUEST_SECONDS)
            partitions = list(metadata.topics[topic].partitions.values())
            return partitions if all(map(holds, partitions)) else []

        return list(insist(f"the partitions of {topic} {what}", probe))


def _run_script(arguments: Sequence[str], variables: Mapping[str, str]) -> str:
    done = subprocess.run(
        [ROOT / "scripts/kafka", *arguments], env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, f"scripts/kafka {' '.join(arguments)}: {done.stderr}"
    return done.stdout.strip()


@contextmanager
def private_cluster(nodes: int, **variables: str) -> Iterator[Cluster]:
    """The variables are those of `scripts/kafka`."""
    (CACHE / "clusters").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="private.", dir=CACHE / "clusters") as state:
        variables = {
            **os.environ,
            "KAFKA_STATE_DIR": state,
            "KAFKA_PROPERTIES": QUICK_FAILOVER,
            # These nodes are short-lived and often restarted: the optimising compiler only costs.
            "JDK_JAVA_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
            **variables,
        }
        try:
            yield Cluster(nodes, variables)
        finally:
            _run_script(["down"], variables)
