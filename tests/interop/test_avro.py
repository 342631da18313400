"""Topics written by Confluent's serialisers, with their schemas in a real registry."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

import pytest
from archives import (
    NO_HEARTBEAT,
    expire,
    lines_of,
    local_table,
    metric,
    places,
    query,
    replay,
    rows_of,
    subscribe,
    untagged,
    wait_archived,
)
from avro_samples import ARTICLE, EDITOR, TYPES, VERSION, article, optional, record
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from harness import eventually
from registry import Door, apicurio
from topics import new_topic

FAILURES = "weir_schema_registry_failures_total"


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with apicurio(tmp_path_factory.mktemp("registry")) as url:
        yield url


@pytest.fixture
def client(registry):
    with SchemaRegistryClient({"url": registry, "timeout": 120}) as client:
        yield client


@pytest.fixture
def door(registry):
    with Door(registry) as door:
        yield door


@pytest.fixture
def topic(brokers):
    with new_topic(brokers, partitions=2) as topic:
        yield topic


@pytest.fixture
def encode(client, topic):
    """Registers a schema as the topic's latest, and returns the values as Confluent writes them."""

    def encode(schema, values, references=()):
        if "$schema" in schema:
            serialise = JSONSerializer(json.dumps(schema), client)
        else:
            serialise = AvroSerializer(client, Schema(json.dumps(schema), "AVRO", list(references)))
        context = SerializationContext(topic.name, MessageField.VALUE)
        return [serialise(value, context) for value in values]

    return encode


@pytest.fixture
def serve(topic, door, start_weir, tmp_path):
    started = []

    def serve(stream, registry=door.url):
        weir = start_weir(
            *("serve", "--data-dir", tmp_path / f"data-{len(started)}"),
            *("--brokers", topic.brokers, "--stream", f"{stream}={topic.name}"),
            *("--archive", tmp_path / "archive", "--archive-interval", "200ms"),
            WEIR_SCHEMA_REGISTRY_URL=registry,
            WEIR_SCHEMA_REGISTRY_USERNAME=door.username,
            WEIR_SCHEMA_REGISTRY_PASSWORD=door.password,
            # No outage in these tests may outlast weir's patience.
            WEIR_TIMEOUTS_OUTAGE="10m",
            WEIR_SQL_TIMEOUT="10m",
            **NO_HEARTBEAT,
        )
        started.append(weir)
        eventually("weir is ready", lambda: weir.call("GET", "/readyz"))
        return weir

    yield serve
    for weir in started:
        assert door.password not in weir.log.read_text()


def test_each_avro_type_becomes_plain_json(serve, encode, topic):
    schema = record("Types", absent=optional("string"), **{name: kind for name, kind, *_ in TYPES})
    topic.write(encode(schema, [{name: written for name, _, written, _ in TYPES}]))

    (event,) = untagged(replay(serve("types"), "types", topic))
    assert event == {name: served for name, _, _, served in TYPES}
    assert list(event) == [name for name, *_ in TYPES]
    assert list(event["change"]) == ["_type", "id"]


def test_declared_types_hold_in_sql_but_not_in_the_archives_columns(serve, encode, topic, tmp_path):
    schema = record("Types", absent=optional("string"), **{name: kind for name, kind, *_ in TYPES})
    topic.write(encode(schema, [{name: written for name, _, written, _ in TYPES}]))
    weir = serve("types")
    wait_archived(weir, "types", topic)

    def answer(weir, which):
        return weir.call("POST", "/api/query", {"sql": "SELECT * FROM types", "set": which})

    hot = answer(weir, "HOT")
    assert b"1234567890123456789012345678901234.5678" in hot and b'"absent":null' in hot
    expire(weir, "types", topic)
    assert answer(serve("types"), "COLD") == hot

    (row,) = rows_of(local_table(tmp_path / "archive", "types"))
    assert (row["fortune"], row["day"]) == (1.2345678901234568e33, "1969-07-20")


def test_each_record_is_read_with_the_schema_that_wrote_it(serve, encode, topic):
    first = record("Order", id="int", note=optional("string"))
    second = record("Order", coupon=optional("string"), id="long")
    events = [{"id": 1, "note": "old"}, {"coupon": "NEW", "id": 2**40}, {"id": 3}]
    weir = serve("orders")
    with subscribe(weir, "orders", limit=3) as live:
        for schema, event in zip((first, second, first), events, strict=True):
            topic.write(encode(schema, [event]))
        assert untagged(lines_of(live.read())) == events

    wait_archived(weir, "orders", topic)
    for which in ("HOT", "COLD"):
        assert query(weir, "SELECT id, note, coupon FROM orders ORDER BY id", which) == [
            {"id": 1, "note": "old", "coupon": None},
            {"id": 3, "note": None, "coupon": None},
            {"id": 2**40, "note": None, "coupon": "NEW"},
        ]


def test_json_schema_avro_and_plain_json_share_a_topic(serve, encode, topic, client):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "O", "type": "object"}
    framed = {"id": 1, "customer": {"name": "né"}, "note": None}
    topic.write(encode(schema, [framed]))
    # A subject holds one kind of schema.
    avro = AvroSerializer(client, json.dumps(record("Order", id="int")))
    elsewhere = SerializationContext(f"{topic.name}-avro", MessageField.VALUE)
    topic.write([avro({"id": 2}, elsewhere), {"id": 3}])

    weir = serve("orders")
    assert untagged(replay(weir, "orders", topic)) == [framed, {"id": 2}, {"id": 3}]
    assert query(weir, "SELECT sum(id) AS total FROM orders") == [{"total": 6}]


def test_every_route_works_on_articles_with_references(serve, encode, topic, client, tmp_path):
    references = []
    for schema in (EDITOR, VERSION):
        subject = f"{topic.name}-{schema['name']}"
        client.register_schema(subject, Schema(json.dumps(schema), "AVRO", references))
        references = [SchemaReference(f"sample.{schema['name']}", subject, 1)]
    topic.write(encode(ARTICLE, map(article, range(60)), references))
    weir = serve("articles")

    german = [{"field": "in_language.identifier", "value": "de"}]
    lines = replay(weir, "articles", topic, filters=german, fields=["name", "version.editor.name"])
    assert untagged(lines) == [
        {"name": f"Article {n}", "version": {"editor": {"name": f"editor-{n % 5}"}}}
        for n in range(1, 60, 3)
    ]
    late = [{"field": "date_modified", "op": "gte", "value": "2024-03-01T01:58:00+01:00"}]
    lines = replay(weir, "articles", topic, filters=late, fields=["identifier"])
    assert untagged(lines) == [{"identifier": 58}, {"identifier": 59}]

    tags = {"partition": 1, "offset": 3, "date_published": "2024-03-01T12:00:07.000Z"}
    served = {"date_modified": "2024-03-01T00:07:00Z", "event": {"type": "update", **tags}}
    assert weir.json("GET", "/api/streams/articles/events/1/3")["event"] == article(7) | served

    def sources():
        found = weir.json("GET", "/api/streams/articles/sources")["sources"]
        return {source["source"]: source["records"] for source in found}

    eventually("all are counted", lambda: sources() == {"enwiki": 20, "dewiki": 20, "ruwiki": 20})

    weir.call("PUT", "/api/index", {"topic": "articles", "field": "name", "wait": 100})
    point = "SELECT version.identifier FROM articles WHERE name = 'Article 7'"
    assert query(weir, point) == [{"identifier": 1007}]
    assert metric(weir, "weir_query_records_planned_total") == 1

    wait_archived(weir, "articles", topic)
    rows = rows_of(local_table(tmp_path / "archive", "articles"))
    assert [(row["identifier"], row["version"]["editor"]["name"]) for row in rows] == [
        (n, f"editor-{n % 5}") for n in (*range(0, 60, 2), *range(1, 60, 2))
    ]
    lines = replay(weir, "articles", topic)
    expire(weir, "articles", topic)
    fresh = serve("articles")
    assert replay(fresh, "articles", topic) == lines
    assert query(fresh, point, "COLD") == [{"identifier": 1007}]


def test_a_broken_record_is_skipped_and_counted(serve, encode, topic, tmp_path):
    orders = [{"id": n, "note": "a note"} for n in range(4)]
    good = encode(record("Order", id="int", note="string"), orders)
    header, unknown_schema = good[0][:5], b"\x00\x7f\xff\xff\xff" + good[0][5:]
    broken = [good[0][:-3], header[:3], header + b"\xff" * 12, unknown_schema]
    topic.write([*good[:2], *broken, *good[2:]])

    weir = serve("orders")
    assert untagged(replay(weir, "orders", topic)) == orders
    assert metric(weir, "weir_records_skipped_total") >= len(broken)
    assert metric(weir, FAILURES) == 0
    assert query(weir, "SELECT id, note FROM orders ORDER BY id") == orders
    eventually(
        "the totals count them",
        lambda: weir.json("GET", "/api/streams/orders/stats")["opaque"] == len(broken),
    )
    wait_archived(weir, "orders", topic)
    rows = rows_of(local_table(tmp_path / "archive", "orders"))
    assert {row["kafka_value"] for row in rows if not row["weir_is_event"]} == set(broken)


def test_records_archived_without_a_registry_are_decoded_later(serve, encode, topic):
    orders = [{"id": n} for n in range(4)]
    topic.write(encode(record("Order", id="int"), orders))
    unaware = serve("orders", registry="")
    wait_archived(unaware, "orders", topic)
    assert replay(unaware, "orders", topic) == {}
    unaware.kill()

    weir = serve("orders")
    assert query(weir, "SELECT id FROM orders ORDER BY id", "MERGED") == orders
    expire(weir, "orders", topic)
    assert untagged(replay(serve("orders"), "orders", topic)) == orders


@pytest.mark.parametrize("outage", ["hang up", 503, 401])
def test_a_registry_that_is_down_delays_events(outage, serve, encode, topic, door, tmp_path):
    weir, orders = serve("orders"), [{"id": n} for n in range(12)]
    known = encode(record("Order", id="int"), orders)
    unknown = encode(record("Order", id="long"), orders)
    topic.write(known[:4])
    wait_archived(weir, "orders", topic)

    def until_answered(request):
        def attempt():
            try:
                return [request()]
            except HTTPError as error:
                assert error.code == 503, error.read()
                return None

        return eventually("weir answers", attempt)[0]

    door.outage = outage
    with subscribe(weir, "orders", limit=8) as live, ThreadPoolExecutor() as background:
        topic.write([*unknown[4:8], *known[8:]])
        requests = [
            lambda: untagged(lines_of(live.read())),
            lambda: untagged(replay(weir, "orders", topic)),
            lambda: query(weir, "SELECT id FROM orders ORDER BY id"),
        ]
        answers = [background.submit(until_answered, request) for request in requests]
        eventually("weir has asked again and again", lambda: metric(weir, FAILURES) >= 5)
        assert not any(answer.done() for answer in answers)
        eventually("weir is not ready", lambda: weir.answer("GET", "/readyz")[0] == 503)
        assert "registry" in weir.answer("GET", "/readyz")[1]
        assert len(rows_of(local_table(tmp_path / "archive", "orders"))) == 4
        door.outage = None
        assert [answer.result() for answer in answers] == [orders[4:], orders, orders]

    weir.wait_ready()
    wait_archived(weir, "orders", topic)
    rows = rows_of(local_table(tmp_path / "archive", "orders"))
    assert sorted(row["id"] for row in rows) == list(range(12))
    assert places(replay(weir, "orders", topic)) == [written[:2] for written in topic.records]
    assert metric(weir, "weir_records_skipped_total") == 0
