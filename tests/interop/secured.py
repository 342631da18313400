"""Checks that hold however weir logs in to Kafka."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from archives import lines_of, places, query, replay, subscribe
from confluent_kafka import Consumer, TopicPartition
from harness import PATIENCE, Weir, eventually
from topics import Topic


def write_config(folder: Path, brokers: str, topic: Topic, properties: Mapping[str, str]) -> Path:
    """Logs all it can, librdkafka's own tracing included, since that must hold no secret."""
    lines = "\n".join(f"{name} = {json.dumps(value)}" for name, value in properties.items())
    config = folder / "weir.toml"
    config.write_text(f"""
        brokers = "{brokers}"
        data_dir = "{folder / "data"}"
        heartbeat = "1h"
        log.level = "debug"
        kafka.allow_publish = true
        streams.orders.topic = "{topic.name}"

        [kafka.properties]
        debug = "security,conf,broker"
        {lines}
    """)
    return config


def assert_every_client_works(weir: Weir, topic: Topic) -> None:
    """Uses weir's live reader, replay readers, producers and admin client, on an empty topic."""
    topic.write({"id": n} for n in range(10))
    weir.wait_ready()
    with subscribe(weir, "orders", offsets=topic.end(), limit=10) as live:
        weir.publish("orders", [{"id": n} for n in range(10, 20)])
        assert len(places(lines_of(live.read()))) == 10
    assert len(places(replay(weir, "orders", topic))) == 20
    assert query(weir, "SELECT sum(id) AS total FROM orders") == [{"total": sum(range(20))}]

    weir.json("PUT", "/api/streams/orders/metadata/note", "shared")
    companion = read_all({"bootstrap.servers": topic.brokers}, f"_weir.meta.{topic.name}")
    assert any(b"shared" in value for value in companion)
    assert "kept locally" not in weir.log.read_text()


def read_all(properties: Mapping[str, Any], topic: str) -> list[bytes]:
    """The topic's values, as Confluent's own consumer gets them."""
    alone = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer({**properties, **alone})
    try:
        # A token callback runs only in a poll.
        consumer.poll(0.1)
        found = consumer.list_topics(topic, timeout=PATIENCE).topics[topic]
        assert found.error is None, found.error
        consumer.assign([TopicPartition(topic, partition, 0) for partition in found.partitions])
        values: list[bytes] = []
        unfinished = set(found.partitions)
        while unfinished:
            message = consumer.poll(PATIENCE)
            assert message is not None, "Kafka sends nothing"
            if error := message.error():
                assert error.name() == "_PARTITION_EOF", error
                unfinished.discard(message.partition())
            else:
                values.append(message.value() or b"")
        return values
    finally:
        consumer.close()


def refusals(weir: Weir, *causes: str) -> str:
    """Waits until each kind of request is a 503 that names the causes, and returns the bodies."""
    bodies = []
    requests: list[tuple[str, str, Any]] = [
        ("GET", "/readyz", None),
        ("GET", "/v2/orders?limit=0", None),
        ("POST", "/api/streams/orders/events", [{}]),
        ("POST", "/api/query", {"sql": "SELECT * FROM orders"}),
    ]
    for request in requests:

        def names_them(request: tuple[str, str, Any] = request) -> bool:
            status, body = weir.answer(*request)
            assert status == 503, body
            bodies.append(body)
            if all(cause in body for cause in causes):
                return True
            raise ConnectionError(body)

        # On a slow machine, the first look-up can time out before the login has failed.
        eventually(f"{request} names {causes}", names_them)
    return "\n".join(bodies)


def assert_hidden(weir: Weir, secrets: list[str], *texts: str) -> None:
    log = weir.log.read_text()
    assert "DEBUG" in log and "sasl.mechanism" in log, "the log does not show the configuration"
    for text in (log, weir.call("GET", "/metrics").decode(), *texts):
        assert not [secret for secret in secrets if secret in text]
