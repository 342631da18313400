"""The console on real Kafka: whole records, Avro, and a topic or an archive that is away."""

import json
import re
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from console_page import wait_for_summaries
from harness import PATIENCE, eventually
from playwright.sync_api import expect
from registry import NewerRegistry
from topics import create_topic, new_topic

pytest_plugins = ["console_page"]


@pytest.fixture
def topic(brokers):
    with new_topic(brokers, partitions=1) as topic:
        yield topic


@pytest.fixture
def serve(topic, start_weir, tmp_path):
    def serve(*arguments, **variables):
        log = ["--brokers", topic.brokers, "--stream", f"orders={topic.name}"]
        weir = start_weir("serve", "--data-dir", tmp_path / "data", *log, *arguments, **variables)
        weir.wait_ready()
        wait_for_summaries(weir, "orders")
        return weir

    return serve


def test_keys_headers_tombstones_and_records_that_are_no_events(console, topic, serve):
    framed = b"\x00\x00\x00\x00\x07\x02"
    topic.write([b"a,b,c"])
    topic.write([{"name": "Tea", "n": n} for n in range(30)], key=b"k1", headers={"shop": "north"})
    topic.write([framed], key=b"\xff", headers={"trace": b"\xfe"})
    topic.write([None], key=b"k1")
    console.open(serve().url, "orders/stream")
    expect(console.titles.first).to_have_text("Tombstone")
    expect(console.page.locator(".event .key").first).to_have_text("k1")
    console.titles.nth(1).click()
    expect(console.panel("Key")).to_contain_text("k1")
    expect(console.panel("Headers")).to_contain_text('shop: "north"')
    console.field("Tombstones").uncheck()
    expect(console.tally).to_have_text("30 events")
    console.add_filter("event.kafka_headers.shop", "=", "south")
    expect(console.page.locator(".placeholder")).to_contain_text("No match yet")

    expect(console.alert).to_contain_text("Not every record is listed")
    console.page.get_by_role("link", name="Show the record").click()
    expect(console.panel("Value")).to_contain_text("It is no event")
    console.field("Offset").fill("32")
    console.button("Go").click()
    kinds = console.page.locator(".records .badge")
    expect(kinds).to_have_text(["Tombstone", "No event", *["Event"] * 18])
    console.button("Previous non-event").click()
    expect(console.panel("Value")).to_contain_text(re.compile("schema_registry.url.*00 07 02"))
    expect(console.panel("Key")).to_contain_text("0xff")
    expect(console.panel("Headers")).to_contain_text("0xfe")
    assert console.downloaded_by("Download the value")[1].read_bytes() == framed
    console.button("Previous non-event").click()
    expect(console.panel("Value")).to_contain_text("a,b,c")
    console.button("Previous non-event").click()
    expect(console.main).to_contain_text("All earlier records in this partition's log are events")

    console.go_to("SQL")
    console.field("Tombstones").check()
    console.run_query("SELECT count(*) FROM orders")
    expect(console.cells).to_have_text(["31"])
    expect(console.alert).to_contain_text("2 records cannot be decoded")


def test_avro_keys_and_values(console, topic, serve):
    def record(name, /, **fields):
        members = [{"name": field, "type": kind} for field, kind in fields.items()]
        return {"type": "record", "name": name, "fields": members}

    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    price = record("Price", amount=money, tags={"type": "map", "values": "string"}, unit="string")
    with NewerRegistry() as registry:
        login = {
            "bearer.auth.credentials.source": "STATIC_TOKEN",
            "bearer.auth.token": registry.token,
            "bearer.auth.logical.cluster": "cluster",
            "bearer.auth.identity.pool.id": "pool",
        }
        with SchemaRegistryClient({"url": registry.url, **login}) as client:
            key = AvroSerializer(client, json.dumps(record("Key", id="long")))
            value = AvroSerializer(client, json.dumps(record("Order", name="string", price=price)))
            for number, name in [(1, "Tea"), (2, "Jam"), (1, "Green tea")]:
                order = {
                    "name": name,
                    "price": {"amount": Decimal("0.10"), "tags": {}, "unit": "€"},
                }
                topic.write(
                    [value(order, SerializationContext(topic.name, MessageField.VALUE))],
                    key=key({"id": number}, SerializationContext(topic.name, MessageField.KEY)),
                )
        weir = serve(
            WEIR_SCHEMA_REGISTRY_URL=registry.url, WEIR_SCHEMA_REGISTRY_TOKEN=registry.token
        )
        weir.call("PUT", "/api/streams/orders", {"key": "kafka"})

        console.open(weir.url, "orders/stream?search=TEA")
        expect(console.titles).to_have_text(["Green tea", "Tea"])
        expect(console.page.locator(".event .key")).to_have_text(['{"id":1}'] * 2)
        console.open(weir.url, "orders/stream?latest")
        expect(console.titles).to_have_text(["Green tea", "Jam"])
        console.titles.first.click()
        expect(console.panel("Key")).to_contain_text("id: 1")
        console.inspector.get_by_role("link", name="offset 2").click()
        expect(console.panel("Value")).to_contain_text('name: "Green tea"')

        console.go_to("SQL")
        schema = console.page.get_by_role("complementary", name="Schema")
        schema.get_by_title("price", exact=True).click()
        members = schema.locator("details details").get_by_role("button")
        expect(members).to_have_text(["amountdecimal(9,2)", "tagsmap", "unitstring"])
        console.field("Query").fill("SELECT sum(")
        members.first.click()
        console.page.keyboard.type(") FROM orders")
        console.button("Run").click()
        expect(console.cells).to_have_text(["0.30"])


def test_a_deleted_topic_is_said_to_be_away_and_its_archive_answers(
    console, topic, serve, tmp_path
):
    console.allow_failures("503", "net::")
    topic.write([{"name": "Old"}])
    archive = ["--archive", tmp_path / "archive", "--archive-interval", "200ms"]
    weir = serve(*archive, WEIR_TIMEOUTS_OUTAGE="1s")
    eventually(
        "it is archived", lambda: weir.json("GET", "/api/streams")[0]["archive"].get("files")
    )
    console.open(weir.url, "orders/stream")
    expect(console.titles).to_have_text(["Old"])
    topic.admin.delete_topics([topic.name])[topic.name].result(PATIENCE)
    expect(console.status).to_have_text("Reconnecting")
    expect(console.alert).to_contain_text(topic.name)

    other = console.new_tab()
    for view in ["records", "overview", "fields"]:
        other.open(weir.url, f"orders/{view}")
        expect(other.page).to_have_title(re.compile(view, re.IGNORECASE))
        expect(other.alert).to_contain_text(topic.name)
    other.open(weir.url, "orders/sql?set=COLD")
    other.run_query("SELECT name FROM orders")
    expect(other.cells).to_have_text(["Old"])

    other.go_to("Fields")
    create_topic(topic.brokers, topic.name, 1).write([{"name": "New"}])
    expect(console.titles).to_have_text(["New"])
    expect(console.alert).to_contain_text("the topic was made anew")
    expect(other.button("name").or_(other.button("Look again"))).to_be_visible()


def test_an_archive_that_is_away_is_not_taken_for_an_empty_one(console, topic, serve, tmp_path):
    console.allow_failures("422", "503", "net::")
    topic.write([{"name": "Archived"}, {"name": "Kept"}])
    archive = tmp_path / "archive"
    weir = serve("--archive", archive, "--archive-interval", "200ms", WEIR_TIMEOUTS_OUTAGE="1s")

    def stream():
        return weir.json("GET", "/api/streams")[0]

    eventually("it is archived", lambda: stream()["archive"].get("end") == {"0": 2})
    topic.delete_before({"0": 1})
    eventually("the log is trimmed", lambda: stream()["start"] == {"0": 1})
    console.open(weir.url, "orders/sql")
    console.run_query("SELECT name FROM orders")
    expect(console.cells).to_have_text(["Kept"])
    expect(console.alert).to_contain_text("The archive has older records of orders")

    weir.kill()
    catalog = archive / "catalog.db"
    catalog.rename(tmp_path / "away")
    catalog.mkdir()
    weir.start()
    console.open(weir.url, "orders/overview")
    expect(console.panel("Archive lag").get_by_role("alert")).to_contain_text("archive")
    expect(console.panel("Archive lag")).not_to_contain_text("0 records")
    console.open(weir.url, "orders/sql?set=MERGED")
    console.run_query("SELECT name FROM orders")
    expect(console.panel("Results").get_by_role("alert")).to_contain_text("archive")
    console.open(weir.url, "orders/stream")
    expect(console.alert).to_contain_text("archive")
    expect(console.extent).not_to_contain_text("All events")
    other = console.new_tab()
    other.open(weir.url, "orders/records?partition=0&offset=0")
    expect(other.main).to_contain_text(re.compile("Not read: .*archive"))
    other.open(weir.url, "orders/stream")
    other.button("Follow new events only").click()
    expect(other.status).to_have_text("Live")
    topic.write([{"name": "New"}])
    expect(other.titles).to_have_text(["New"])

    catalog.rmdir()
    (tmp_path / "away").rename(catalog)
    expect(console.titles).to_have_text(["New", "Kept", "Archived"])
