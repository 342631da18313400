"""Topics written by Confluent's Protobuf serialiser. Google's JSON mapping says what is right."""

import math
from datetime import UTC, datetime, timedelta

import pytest
from archives import (
    NO_HEARTBEAT,
    NO_RING,
    expire,
    lines_of,
    local_table,
    metric,
    query,
    replay,
    rows_of,
    subscribe,
    untagged,
    wait_archived,
)
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.duration_pb2 import Duration
from google.protobuf.struct_pb2 import Struct
from google.protobuf.wrappers_pb2 import Int64Value
from protobuf_samples import as_json, message, source_of
from registry import apicurio
from topics import new_topic


class TextClient(SchemaRegistryClient):
    """Registers each schema as its text, which is how Confluent's registry would hand it out."""

    def register_schema_full_response(self, subject, schema, *more, **options):
        return super().register_schema_full_response(subject, as_text(schema), *more, **options)

    def lookup_schema(self, subject, schema, *more, **options):
        return super().lookup_schema(subject, as_text(schema), *more, **options)


def as_text(schema):
    return Schema(source_of(schema.schema_str), schema.schema_type, schema.references)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with apicurio(tmp_path_factory.mktemp("registry")) as url:
        yield url


@pytest.fixture
def topic(brokers):
    with new_topic(brokers, partitions=2) as topic:
        yield topic


@pytest.fixture(params=["descriptor", "text"])
def encode(request, registry, topic):
    """The serialiser registers a descriptor in base64, which Apicurio hands out as it is."""
    form = request.param
    kind = TextClient if form == "text" else SchemaRegistryClient
    # The default is the file's name, slashes included. Each form needs subjects of its own.
    options = {"reference.subject.name.strategy": lambda _, file: f"{form}/{file.name}"}
    context = SerializationContext(topic.name, MessageField.VALUE)
    with kind({"url": registry, "timeout": 120}) as client:
        yield lambda values: [
            ProtobufSerializer(type(value), client, options)(value, context) for value in values
        ]


@pytest.fixture
def serve(topic, registry, start_weir, tmp_path):
    started = []

    def serve():
        weir = start_weir(
            *("serve", "--data-dir", tmp_path / f"data-{len(started)}"),
            *("--brokers", topic.brokers, "--stream", f"orders={topic.name}"),
            *("--archive", tmp_path / "archive", "--archive-interval", "200ms"),
            WEIR_SCHEMA_REGISTRY_URL=registry,
            **NO_HEARTBEAT,
            **NO_RING,
        )
        started.append(weir)
        weir.wait_ready()
        return weir

    return serve


@pytest.fixture
def assert_served(serve, encode, topic):
    def assert_served(*values):
        topic.write(encode(values))
        expected = [as_json(value) for value in values]
        assert untagged(replay(serve(), "orders", topic), float) == expected

    return assert_served


def order(number):
    return message(
        "Order",
        id=number,
        customer={
            "display_name": f"né {number % 5}",
            "tier": "GOLD" if number % 3 == 0 else "TIER_UNSPECIFIED",
            "address": {"city": "Köln"},
        },
        lines=[{"item": "tea", "quantity": number}, {"item": f"jam {number % 2}"}],
        placed_at=datetime(2024, 3, 1, tzinfo=UTC) + timedelta(minutes=number),
        ship_to={"city": "東京"},
        cents=2**53 + number,
    )


def test_scalars_at_their_limits(assert_served):
    def numbers(bits, names, value):
        return {f"{name}{bits}_value": value for name in names}

    signed, unsigned = ("int", "sint", "sfixed"), ("uint", "fixed")
    assert_served(
        message("Types"),
        message("Types", text='größe "東京"\n\u2028\0', blob=b"\xff\x00\xfe\xfd", flag=True),
        message("Types", **numbers(32, signed, -(2**31)), **numbers(64, signed, -(2**63))),
        message("Types", **numbers(32, signed, 2**31 - 1), **numbers(64, signed, 2**63 - 1)),
        message("Types", **numbers(32, unsigned, 2**32 - 1), **numbers(64, unsigned, 2**64 - 1)),
        message("Types", int64_value=1, single=0.1, double_value=-1.25e-7, camelCase="last"),
        message("Types", single=math.nan, double_value=-0.0),
        message("Types", single=-math.inf, doubles=[math.nan, math.inf, 5e-324, 1e308, 0]),
    )


def test_lists_maps_enums_and_oneofs(assert_served):
    assert_served(
        message("Types", packed_numbers=[-1, 0, 300], unpacked_numbers=[-1, 0], words=["", "a"]),
        message("Types", labels={"a b": "é", "": "", "z": ""}, by_flag={False: 0, True: 1}),
        message("Types", children={-(2**63): message("Types", flag=True), 0: message("Types")}),
        # An alias has the first name, and a number that the schema lacks stays one.
        message("Types", state="SETTLED", states=["NEW", "LOST", 77]),
        message("Types", present=0, as_number=0),
        message("Types", as_text=""),
        message("Types", as_message={}, next={"next": {"next": {"text": "deep"}}}),
    )


def test_well_known_types(assert_served):
    packed = message("Known")
    inner = message("Known")
    inner.anything.add().Pack(message("Parcel", weight_grams=2))
    fields = Struct()
    fields.update({"a": [1]})
    for content in (message("Parcel", weight_grams=1), Duration(seconds=3), Int64Value(value=4)):
        packed.anything.add().Pack(content)
    packed.anything.add().Pack(fields)
    packed.anything.add().Pack(inner)
    packed.anything.add()

    dynamic = message("Known", value={"null_value": 0})
    dynamic.object.update({"n": 1.5, "i": 2, "s": "", "b": False, "z": None, "o": {"l": [[], {}]}})
    dynamic.list.extend([None, "a", {"b": 1}])

    numbers = ("int32_value", "uint32_value", "int64_value", "uint64_value", "single")
    wrappers = (*numbers, "double_value", "flag", "blob", "text")
    first, last = {"seconds": -62135596800}, {"seconds": 253402300799, "nanos": 999_999_999}
    fractions = [{"seconds": 1, "nanos": nanos} for nanos in (0, 40_000_000, 45_000, 1)]
    assert_served(
        message("Known", times=[{}, first, last, {"seconds": -1, "nanos": 5_000_000}, *fractions]),
        message("Known", spans=[{}, {"nanos": -500}, {"seconds": -3, "nanos": -1}, *fractions]),
        message("Known", nothing={}, mask={"paths": ["ship_to.city", "id"]}),
        message("Known", **dict.fromkeys(wrappers, {})),
        message("Known", **dict.fromkeys(numbers, {"value": 7}), double_value={"value": math.nan}),
        message("Known", flag={"value": True}, blob={"value": b"\xff"}, text={"value": "é"}),
        packed,
        dynamic,
    )


def test_imports_that_no_serialiser_registers(assert_served):
    assert_served(
        message(
            "Invoice",
            due={"year": 2024, "month": 3, "day": 1},
            opens={"hours": 9, "minutes": 30},
            total={"currency_code": "EUR", "units": 12, "nanos": 500_000_000},
            place={"latitude": 50.94, "longitude": 6.96},
            day="FRIDAY",
            tax={"value": (238).to_bytes(2), "precision": 9, "scale": 2},
        )
    )


def test_proto2(assert_served):
    extended = message("Legacy", id=3)
    extended.Extensions[extended.DESCRIPTOR.file.extensions_by_name["extra"]] = 5
    assert_served(
        message("Legacy", id=0),
        message("Legacy", id=1, note="none", kind="SECOND", plain=[1, 0], dense=[2, 0]),
        message("Legacy", id=2, note="", part=[{"name": "wheel"}, {}]),
        extended,
    )


def test_message_indexes_pick_the_message(assert_served):
    assert_served(
        order(1),
        message("Order.Line", item="tea"),
        message("Refund", refund_id=1),
        message("Refund.Note", note_id=2),
        message("Refund.Approval", approval_id=3),
        message("Refund.Approval.Signature", signature_id=4),
    )


def test_a_nested_message_after_a_map(assert_served):
    assert_served(message("Basket", counts={"tea": 1}), message("Basket.Coupon", coupon_id=5))


def test_every_route_works_on_orders_with_imports(serve, encode, topic, tmp_path):
    orders, weir = [order(number) for number in range(1, 31)], serve()
    expected = [as_json(order) for order in orders]
    with subscribe(weir, "orders", limit=len(orders)) as live:
        topic.write(encode(orders))
        assert untagged(lines_of(live.read())) == expected

    def ids(*filters):
        lines = replay(weir, "orders", topic, filters=filters, fields=["id"])
        return [event["id"] for event in untagged(lines)]

    assert ids("customer.tier=GOLD", "lines.item=jam 1") == [3, 9, 15, 21, 27]
    assert ids("placed_at>=2024-03-01T01:29:00+01:00") == [29, 30]
    # The mapping quotes 64-bit numbers, and they must still compare as numbers.
    assert ids({"field": "cents", "value": 2**53 + 1}) == [1]
    assert ids({"field": "cents", "op": "gt", "value": 2**53 + 28}) == [29, 30]

    wait_archived(weir, "orders", topic)
    gold = "SELECT count(*) AS n, sum(id) AS ids FROM orders WHERE customer.tier = 'GOLD'"
    exact = f"SELECT id FROM orders WHERE cents = {2**53 + 3}"
    for which in ("HOT", "COLD"):
        assert query(weir, gold, which) == [{"n": 10, "ids": 165}]
        assert query(weir, exact, which) == [{"id": 3}]
    rows = rows_of(local_table(tmp_path / "archive", "orders"))
    assert sorted((row["id"], row["customer"]["display_name"]) for row in rows) == [
        (order.id, order.customer.display_name) for order in orders
    ]
    # The archive's columns follow the JSON, and not the declared types.
    assert (rows[0]["cents"], rows[0]["lines"][1]["quantity"]) == (str(2**53 + 1), None)

    lines = replay(weir, "orders", topic)
    expire(weir, "orders", topic)
    assert replay(serve(), "orders", topic) == lines


def test_a_broken_record_is_skipped_and_counted(serve, encode, topic):
    good = encode([order(1), order(2)])
    header = good[0][:5]
    no_indexes, no_such_message, not_utf8 = b"", b"\x02\x7e", b"\x00\x12\x03\x0a\x01\xff"
    broken = [good[0][:-3], *(header + rest for rest in (no_indexes, no_such_message))]
    # Neither a bad byte in a string nor a field that the schema lacks costs the whole event.
    topic.write([good[0], *broken, header + not_utf8, good[1] + b"\xf8\x01\x07"])

    weir = serve()
    mended = {"customer": {"display_name": "\ufffd"}}
    assert untagged(replay(weir, "orders", topic)) == [as_json(order(1)), mended, as_json(order(2))]
    assert metric(weir, "weir_records_skipped_total") >= len(broken)
