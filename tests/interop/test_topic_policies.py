"""Clusters whose policy refuses the metadata topic as weir would like to make it."""

import sys

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource, NewTopic
from harness import PATIENCE, ROOT, eventually
from maven import kafka_plugin
from topics import new_topic

sys.path.append(str(ROOT / "tests"))

from chaos.cluster import private_cluster

NOTE = "/api/streams/orders/metadata/note"
REASON = "names with a leading underscore belong to the platform team"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with private_cluster(
        1,
        KAFKA_CLASSPATH=kafka_plugin("ManagedPolicy", tmp_path_factory.mktemp("classes")),
        # Kafka's default, which a topic gets that may not set its own.
        KAFKA_PROPERTIES="create.topic.policy.class.name=ManagedPolicy\nmessage.max.bytes=1048588",
    ) as cluster:
        yield cluster


@pytest.fixture
def topic(cluster, rule):
    with new_topic(cluster.brokers, partitions=2, suffix=rule, config={}) as topic:
        topic.write({"id": n} for n in range(10))
        yield topic


@pytest.fixture
def start_replica(topic, start_weir, tmp_path):
    started = []

    def start(**variables):
        weir = start_weir(
            *("serve", "--data-dir", tmp_path / f"data-{len(started)}"),
            *("--brokers", topic.brokers, "--stream", f"orders={topic.name}"),
            WEIR_LIMITS_REQUEST="16 MiB",
            **variables,
        )
        started.append(weir)
        weir.wait_ready()
        return weir

    return start


def config_of(cluster, topic):
    (described,) = cluster.admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {name: entry.value for name, entry in described.result(PATIENCE).items()}


def assert_shared(start_replica, value, **variables):
    first = start_replica(**variables)
    first.json("PUT", NOTE, value)
    assert "kept locally" not in first.log.read_text()
    assert first.json("GET", "/api/streams/orders/stats")["records"] == 10
    first.kill()
    second = start_replica(**variables)
    assert second.json("GET", NOTE) == value
    return second


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("capped", {"max.message.bytes": "8388609"}),
        ("plain", {"cleanup.policy": "compact", "segment.ms": "3600000"}),
        ("_reserved", {}),
    ],
)
def test_the_policy_is_in_force(name, config, cluster):
    with pytest.raises(KafkaException) as refusal:
        cluster.admin.create_topics([NewTopic(name, 1, config=config)])[name].result(PATIENCE)
    assert refusal.value.args[0].code() == KafkaError.POLICY_VIOLATION


@pytest.mark.parametrize("rule", ["capped"])
def test_the_topic_stays_within_a_cap_of_8_mib(start_replica, cluster, topic):
    assert_shared(start_replica, "x" * 8_000_000)
    config = config_of(cluster, f"_weir.meta.{topic.name}")
    assert config["cleanup.policy"] == "compact" and config["segment.ms"] == "3600000"


@pytest.mark.parametrize("rule", ["plain"])
def test_compaction_alone_is_enough(start_replica, cluster, topic):
    weir = assert_shared(start_replica, "shared")
    assert config_of(cluster, f"_weir.meta.{topic.name}")["cleanup.policy"] == "compact"

    # The topic has the broker's limit, and a larger value must not break what follows.
    status, body = weir.answer("PUT", NOTE, "x" * 2_000_000)
    assert status == 413, body
    weir.json("PUT", NOTE, "later")
    assert start_replica().json("GET", NOTE) == "later"


@pytest.mark.parametrize("rule", ["reserved"])
def test_a_refused_name_is_explained_and_can_be_changed(start_replica, cluster, topic):
    weir = start_replica()
    weir.json("PUT", NOTE, "local")
    assert weir.json("GET", NOTE) == "local"
    assert len(weir.read("orders", since=0)) == 10
    eventually("weir warns", lambda: "kept locally" in weir.log.read_text())
    log = weir.log.read_text()
    assert REASON in log and "kafka.metadata_prefix" in log
    weir.kill()

    assert_shared(start_replica, "shared", WEIR_KAFKA_METADATA_PREFIX="weir.meta.")
    names = cluster.admin.list_topics(timeout=PATIENCE).topics
    assert {name for name in names if topic.name in name} == {topic.name, f"weir.meta.{topic.name}"}
