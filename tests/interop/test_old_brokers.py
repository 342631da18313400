"""Kafka from before topic ids, its upgrade, and the first tiered storage."""

import base64
import random
import sys
from contextlib import ExitStack, closing

import pytest
from archives import (
    NO_HEARTBEAT,
    NO_RING,
    listed,
    local_table,
    places,
    query,
    records_of,
    replay,
    wait_archived,
)
from confluent_kafka import TopicCollection
from harness import PATIENCE, ROOT, eventually, free_port
from maven import compile_java, from_maven
from old_brokers import Broker, ZooKeeper, jars_of
from pyiceberg.catalog import load_catalog
from secured import read_all
from topics import KEEP_FOREVER, create_topic

sys.path.append(str(ROOT / "tests"))

from chaos.cluster import insist
from chaos.wire import Response

pytestmark = pytest.mark.old_brokers

WITHOUT_IDS = "2.7.2"
# It has topic ids and ZooKeeper, and gives up a remote read when the fetch's wait is over.
WITH_IDS = "3.7.2"


@pytest.fixture
def run_broker(tmp_path):
    """Each broker replaces the one before it, on the same data and port."""
    port = free_port()
    with ExitStack() as servers:
        zookeeper, earlier = ZooKeeper(tmp_path / "zookeeper", jars_of(WITH_IDS)), []
        servers.callback(zookeeper.stop)
        zookeeper.start()

        def run(classpath, properties=None):
            if earlier:
                earlier.pop().stop()
            broker = Broker(tmp_path / "broker", port, zookeeper, classpath, properties or {})
            earlier.append(broker)
            servers.callback(broker.stop)
            broker.start()
            return broker.address

        yield run


@pytest.fixture
def serve(run_broker, start_weir, tmp_path):
    def serve(topic, *arguments):
        weir = start_weir(
            *("serve", "--data-dir", tmp_path / "data", *arguments),
            *("--brokers", topic.brokers, "--stream", f"orders={topic.name}"),
            **NO_HEARTBEAT,
            **NO_RING,
        )
        weir.wait_ready()
        return weir

    return serve


def has_id(topic):
    def describe():
        described = topic.admin.describe_topics(TopicCollection([topic.name]))
        return described[topic.name].result(PATIENCE)

    return insist("the topic is described", describe).topic_id.get_most_significant_bits() != 0


def write_orders(topic, count):
    topic.write([{"id": n} for n in range(len(topic.records), len(topic.records) + count)])


def resume(weir, **options):
    """The ids up to now, the reasons of the gaps at the start, and the last cursor."""
    with closing(Response(weir.address, "orders", {"until": "now", **options})) as response:
        frames = [frame for frame in response.frames if frame.id]
        assert frames and frames[-1].kind == "end", frames
        gaps = {gap["reason"] for gap in response.json_header("Weir-Gaps") or []}
    ids = sorted(frame.data["id"] for frame in frames if frame.kind == "message")
    return ids, gaps, frames[-1].id


def tables_in(archive):
    with load_catalog("weir", type="sql", uri=f"sqlite:///{archive}/catalog.db") as catalog:
        return [name for _, name in catalog.list_tables("weir")]


def recreate(topic):
    topic.admin.delete_topics([topic.name])[topic.name].result(PATIENCE)
    return insist("the topic is made anew", lambda: create_topic(topic.brokers, topic.name, 2))


def test_a_broker_without_topic_ids_is_warned_of(run_broker, serve):
    topic = create_topic(run_broker(jars_of(WITHOUT_IDS)), "orders", 2)
    write_orders(topic, 10)
    weir = serve(topic)
    assert resume(weir, since=0)[0] == list(range(10))
    assert query(weir, "SELECT count(*) AS n FROM orders") == [{"n": 10}]

    (warning,) = [line for line in weir.log.read_text().splitlines() if "topic ids" in line]
    assert "WARN" in warning and "2.8" in warning


@pytest.mark.parametrize("weir_is", ["running", "stopped"])
def test_gaining_an_id_is_no_recreation(weir_is, run_broker, serve, tmp_path):
    archive = tmp_path / "archive"
    topic = create_topic(run_broker(jars_of(WITHOUT_IDS)), "orders", 2)
    write_orders(topic, 10)
    weir = serve(topic, "--archive", archive, "--archive-interval", "200ms")
    _, _, old_cursor = resume(weir, since=0)
    wait_archived(weir, "orders", topic)
    table = local_table(archive, "orders").metadata.table_uuid

    # As Kafka's guide has it: first the code, then the protocol.
    for protocol in ("2.7", "3.7"):
        if weir_is == "stopped":
            weir.kill()
        run_broker(jars_of(WITH_IDS), {"inter.broker.protocol.version": protocol})
        write_orders(topic, 10)
        assert has_id(topic) == (protocol == "3.7")
        if weir_is == "stopped":
            weir.start()
        weir.wait_ready()
        wait_archived(weir, "orders", topic)
        ids, gaps, new_cursor = resume(weir, cursor=old_cursor)
        assert (ids, gaps) == (list(range(10, len(topic.records))), set())
        assert tables_in(archive) == ["orders"]
        assert local_table(archive, "orders").metadata.table_uuid == table
        assert records_of(local_table(archive, "orders")) == topic.records

    # The new topic is longer than the old, so that only its id tells them apart.
    if weir_is == "stopped":
        weir.kill()
    topic = recreate(topic)
    write_orders(topic, 40)
    if weir_is == "stopped":
        weir.start()
    eventually("weir sees the new topic", lambda: listed(weir, "orders").get("end") == topic.end())
    wait_archived(weir, "orders", topic)
    for cursor in (new_cursor, old_cursor):
        assert resume(weir, cursor=cursor)[:2] == (list(range(40)), {"recreated"})
    assert len(tables_in(archive)) == 2
    assert records_of(local_table(archive, "orders")) == topic.records


def test_replay_reaches_what_is_only_in_remote_storage(run_broker, serve, tmp_path):
    storage = from_maven(f"org.apache.kafka:kafka-storage:{WITH_IDS}:jar:test")
    jars = f"{jars_of(WITH_IDS)}:{storage}"
    classes = compile_java("SlowTieredStorage", jars, tmp_path / "classes")
    tiering = {
        "remote.log.storage.system.enable": True,
        "remote.log.storage.manager.class.name": "SlowTieredStorage",
        "remote.log.metadata.manager.listener.name": "PLAINTEXT",
        "remote.log.manager.task.interval.ms": 500,
        "rsm.config.dir": tmp_path / "remote",
        "rlmm.config.remote.log.metadata.topic.replication.factor": 1,
        "rlmm.config.remote.log.metadata.topic.num.partitions": 1,
        "log.retention.check.interval.ms": 500,
    }
    tiered = {
        "remote.storage.enable": "true",
        "segment.bytes": "1048576",
        "local.retention.ms": "1",
    }
    topic = create_topic(
        run_broker(f"{jars}:{classes}", tiering), "orders", 2, KEEP_FOREVER | tiered
    )
    padding = base64.b64encode(random.randbytes(7500)).decode()
    for _ in range(12):
        topic.write([{"id": len(topic.records) + n, "padding": padding} for n in range(50)])

    def is_remote(partition):
        segments = (tmp_path / f"broker/data/orders-{partition}").glob("*.log")
        return min((int(segment.stem) for segment in segments), default=0) >= 150

    eventually("the first half is gone from the broker", lambda: is_remote(0) and is_remote(1))
    assert len(read_all({"bootstrap.servers": topic.brokers}, topic.name)) == 600

    weir = serve(topic)
    lines = replay(weir, "orders", topic, fields=["id"])
    assert places(lines) == [record[:2] for record in topic.records]
    assert query(weir, "SELECT sum(id) AS total FROM orders") == [{"total": sum(range(600))}]
    assert weir.json("GET", "/api/streams/orders/events/1/3?fields=id")["event"]["id"] == 7
