"""Writes events straight to Kafka, and notes where each was acknowledged."""

from __future__ import annotations

import json
import random
import threading
from datetime import UTC, datetime
from functools import partial

from confluent_kafka import KafkaError, Message, Producer
from harness import PATIENCE

from .cluster import client_properties
from .history import STREAM, Event, Ledger

EVENTS_PER_SECOND = 60
ANY_PARTITION = -1


class Writer:
    def __init__(
        self, name: str, brokers: str, ledger: Ledger, seed: int = 0, topic: str = STREAM
    ) -> None:
        self._topic = topic
        self._name, self._ledger, self._count = name, ledger, 0
        self._random = random.Random(f"{seed} {name}")
        self._producer = Producer(
            {
                **client_properties(brokers),
                "enable.idempotence": True,
                "max.in.flight": 1,
                "message.timeout.ms": 0,
                "compression.type": "lz4",
            }
        )

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(1 / EVENTS_PER_SECOND):
            self.send()
        self.flush()

    def send(self, partition: int = ANY_PARTITION) -> None:
        self._count += 1
        now_ms = int(datetime.now(UTC).timestamp() * 1000)
        time = datetime.fromtimestamp(now_ms / 1000, UTC).isoformat(timespec="milliseconds")
        # Some events span several reads, so that a dying replica can cut one in two.
        repeats = 3000 if self._random.random() < 0.01 else self._random.randrange(10)
        event = {
            "id": f"{self._name}-{self._count}",
            "time": time.replace("+00:00", "Z"),
            "colour": self._random.choice(["red", "green", "blue"]),
            "text": 'a "wéir"\n\u2028' * repeats,
        }
        self._ledger.sent[event["id"]] = event
        self._producer.produce(
            self._topic,
            json.dumps(event, ensure_ascii=False).encode(),
            key=event["id"].encode(),
            partition=partition,
            timestamp=now_ms,
            on_delivery=partial(self._note, event),
        )
        self._producer.poll(0)

    def flush(self) -> None:
        unanswered = self._producer.flush(PATIENCE)
        assert unanswered == 0, f"Kafka never answered {unanswered} writes of {self._name}"

    def _note(self, event: Event, error: KafkaError | None, message: Message) -> None:
        partition, offset = message.partition(), message.offset()
        if error is None and partition is not None and offset is not None and offset >= 0:
            earlier = self._ledger.acknowledged.setdefault((partition, offset), event)
            assert earlier is event, f"Kafka acknowledged {partition}/{offset} twice"
