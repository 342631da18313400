"""How schemas are found: by a header, past soft deletes, and with a bearer token."""

import json

import pytest
from archives import (
    NO_HEARTBEAT,
    NO_RING,
    expire,
    lines_of,
    query,
    replay,
    subscribe,
    untagged,
    wait_archived,
)
from avro_samples import EDITOR, VERSION, record
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from protobuf_samples import message
from registry import NewerRegistry
from topics import new_topic

AVRO = json.dumps(record("Approval", reviews="int", approval_id="int"))
JSON = json.dumps({"title": "Approval", "type": "object"})


@pytest.fixture
def registry():
    with NewerRegistry() as registry:
        yield registry


@pytest.fixture
def connect(registry):
    """Makes a client that has cached nothing."""
    bearer = {"token": registry.token, "logical.cluster": "lsrc-1", "identity.pool.id": "pool-1"}
    options = {f"bearer.auth.{name}": value for name, value in bearer.items()}
    options["bearer.auth.credentials.source"] = "STATIC_TOKEN"
    return lambda: SchemaRegistryClient({"url": registry.url, **options})


@pytest.fixture
def topic(brokers):
    with new_topic(brokers, partitions=2) as topic:
        yield topic


@pytest.fixture
def serve(topic, registry, start_weir, tmp_path):
    started = []

    def serve():
        registry.paths.clear()
        weir = start_weir(
            *("serve", "--data-dir", tmp_path / f"data-{len(started)}"),
            *("--brokers", topic.brokers, "--stream", f"orders={topic.name}"),
            *("--archive", tmp_path / "archive", "--archive-interval", "200ms"),
            WEIR_SCHEMA_REGISTRY_URL=registry.url,
            WEIR_SCHEMA_REGISTRY_TOKEN=registry.token,
            WEIR_LOG_LEVEL="debug",
            **NO_HEARTBEAT,
            **NO_RING,
        )
        started.append(weir)
        weir.wait_ready()
        return weir

    yield serve
    for weir in started:
        assert registry.token not in weir.log.read_text()


def id_in_header(payload, context, schema_id):
    """The other form that Confluent's deserialisers take."""
    context.headers.append(("__value_schema_id", schema_id.id_to_bytes()))
    return payload


@pytest.mark.parametrize("framing", [header_schema_id_serializer, id_in_header], ids=["guid", "id"])
@pytest.mark.parametrize("kind", ["avro", "protobuf", "json"])
def test_the_schema_is_named_in_a_header(kind, framing, serve, connect, registry, topic):
    options = {"schema.id.serializer": framing}
    events = [{"approval_id": number} for number in range(1, 7)]
    if kind == "avro":
        # A first field of 0 makes a bare payload look as if it were framed.
        values = events = [{"reviews": 0, "approval_id": 2**30 + n} for n in range(6)]
        write, read = AvroSerializer(connect(), AVRO, conf=options), AvroDeserializer(connect())
    elif kind == "json":
        values = events
        write = JSONSerializer(JSON, connect(), conf=options)
        read = JSONDeserializer(None, schema_registry_client=connect())
    else:
        # Its message indexes are in the header too.
        values = [message("Refund.Approval", **event) for event in events]
        write = ProtobufSerializer(type(values[0]), connect(), options)
        read = ProtobufDeserializer(type(values[0]))

    records = []
    for value in values:
        context = SerializationContext(topic.name, MessageField.VALUE, [("trace", b"1")])
        records.append((write(value, context), context.headers))
        assert read(records[-1][0], context) == value

    weir = serve()
    with subscribe(weir, "orders", limit=len(events)) as live:
        for payload, headers in records:
            topic.write([payload], headers=headers)
        assert untagged(lines_of(live.read())) == events
    assert untagged(replay(weir, "orders", topic)) == events
    total = [{"total": sum(event["approval_id"] for event in events)}]
    assert query(weir, "SELECT sum(approval_id) AS total FROM orders") == total
    assert len({path for path in registry.paths if path.startswith("/schemas/")}) <= 1

    # The archive keeps no headers, so it must have kept the decoded values.
    wait_archived(weir, "orders", topic)
    expire(weir, "orders", topic)
    assert untagged(replay(serve(), "orders", topic)) == events


def test_headers_and_prefixes_share_a_topic(serve, connect, topic):
    """As while producers move from the prefix to the header."""
    in_header = {"schema.id.serializer": header_schema_id_serializer}
    events = [{"reviews": 0, "approval_id": number} for number in range(3)]
    for event, options in zip(events, ({}, in_header, {}), strict=True):
        context = SerializationContext(topic.name, MessageField.VALUE, [("trace", b"1")])
        payload = AvroSerializer(connect(), AVRO, conf=options)(event, context)
        topic.write([payload], headers=context.headers)
    topic.write([b"\x00\x02"], headers=[("__value_schema_id", b"\x01" + b"unknown-guid-16b")])
    topic.write([{"plain": True}], headers=[("__key_schema_id", b"\x00\x00\x00\x00\x01")])

    assert untagged(replay(serve(), "orders", topic)) == [*events, {"plain": True}]


def test_a_reference_that_was_soft_deleted_is_still_found(serve, connect, registry, topic):
    client, context = connect(), SerializationContext(topic.name, MessageField.VALUE)
    client.register_schema("editor", Schema(json.dumps(EDITOR), "AVRO"))
    schema = Schema(json.dumps(VERSION), "AVRO", [SchemaReference("sample.Editor", "editor", 1)])
    event = {"identifier": 1, "editor": {"name": "né", "is_bot": True, "groups": []}}
    payload = AvroSerializer(client, schema)(event, context)
    client.delete_subject("editor")
    assert AvroDeserializer(connect())(payload, context) == event
    topic.write([payload])

    assert untagged(replay(serve(), "orders", topic)) == [event]
    assert set(registry.paths) == {
        f"/schemas/ids/2?subject={topic.name}-value",
        "/subjects/editor/versions/1?deleted=true",
    }
