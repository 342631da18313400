"""A Kafka topic that remembers what was written to it."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from harness import PATIENCE, eventually

FIRST_DAY = datetime(2024, 3, 1, 12, tzinfo=UTC)
# Records carry old timestamps, and must outlast them on any cluster.
KEEP_FOREVER = {"retention.ms": "-1"}


class Record(NamedTuple):
    partition: int
    offset: int
    timestamp: datetime
    key: bytes | None
    value: bytes | None


class Topic:
    def __init__(self, brokers: str, admin: AdminClient, name: str, partitions: int) -> None:
        self.brokers, self.name, self.partitions = brokers, name, partitions
        self.records: list[Record] = []
        self.admin = admin
        self._producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})

    def write(
        self, values: Iterable[Any], day: int = 0, key: bytes | None = None, headers: Any = None
    ) -> None:
        """Partitions take turns. A value that is neither bytes nor `None` is written as JSON."""
        reports: list[tuple[KafkaError | None, Message]] = []
        for number, value in enumerate(values, len(self.records)):
            time = FIRST_DAY + timedelta(days=day, seconds=number)
            is_raw = value is None or isinstance(value, bytes)
            self._producer.produce(
                self.name,
                value if is_raw else json.dumps(value, ensure_ascii=False).encode(),
                key,
                partition=number % self.partitions,
                timestamp=int(time.timestamp()) * 1000,
                headers=headers,
                on_delivery=lambda error, message: reports.append((error, message)),
            )
        assert self._producer.flush(PATIENCE) == 0
        for error, message in reports:
            partition, offset = message.partition(), message.offset()
            assert error is None and partition is not None and offset is not None, error
            time = datetime.fromtimestamp(message.timestamp()[1] / 1000, UTC)
            self.records.append(Record(partition, offset, time, message.key(), message.value()))
        self.records.sort(key=lambda record: record[:2])

    def end(self) -> dict[str, int]:
        ends = {str(record.partition): record.offset + 1 for record in self.records}
        return {str(p): ends.get(str(p), 0) for p in range(self.partitions)}

    def delete_before(self, cut: Mapping[str, int]) -> None:
        places = [TopicPartition(self.name, int(p), offset) for p, offset in cut.items()]
        for deletion in self.admin.delete_records(places).values():
            deletion.result(PATIENCE)


def create_topic(
    brokers: str, name: str, partitions: int, config: Mapping[str, str] = KEEP_FOREVER
) -> Topic:
    admin = AdminClient({"bootstrap.servers": brokers})
    admin.create_topics([NewTopic(name, partitions, config=dict(config))])[name].result(PATIENCE)

    def has_leaders() -> bool:
        found = admin.list_topics(name, timeout=PATIENCE).topics[name].partitions
        return sum(partition.leader >= 0 for partition in found.values()) == partitions

    eventually("the topic has leaders", has_leaders)
    return Topic(brokers, admin, name, partitions)


@contextmanager
def new_topic(
    brokers: str, partitions: int, suffix: str = "", config: Mapping[str, str] = KEEP_FOREVER
) -> Iterator[Topic]:
    topic = create_topic(brokers, f"interop.{uuid.uuid4().hex}{suffix}", partitions, config)
    try:
        yield topic
    finally:
        for deletion in topic.admin.delete_topics(
            [topic.name, f"_weir.meta.{topic.name}"]
        ).values():
            try:
                deletion.result(PATIENCE)
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
