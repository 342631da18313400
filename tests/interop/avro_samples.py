"""Avro schemas, and values as a producer has them."""

from __future__ import annotations

from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

Json = dict[str, Any]


def record(name: str, /, **fields: Any) -> Json:
    """A union that starts with null defaults to it."""
    members = [
        {"name": field, "type": kind}
        | ({"default": None} if isinstance(kind, list) and kind[0] == "null" else {})
        for field, kind in fields.items()
    ]
    return {"type": "record", "name": name, "namespace": "sample", "fields": members}


def optional(kind: Any) -> list[Any]:
    return ["null", kind]


def array(items: Any) -> Json:
    return {"type": "array", "items": items}


def logical(base: str, meaning: str, **more: Any) -> Json:
    return {"type": base, "logicalType": meaning, **more}


MILLIS, MICROS = logical("long", "timestamp-millis"), logical("long", "timestamp-micros")
PRICE = logical("bytes", "decimal", precision=38, scale=4)

# A member's name, its type, the value written, and the value that weir serves.
TYPES: list[tuple[str, Any, Any, Any]] = [
    ("text", "string", 'größe "東京"\n\u2028', 'größe "東京"\n\u2028'),
    ("flag", "boolean", False, False),
    ("small", "int", -(2**31), -(2**31)),
    ("large", "long", 2**63 - 1, 2**63 - 1),
    ("single", "float", 0.1, Decimal("0.1")),
    ("double", "double", -1.25e-7, Decimal("-1.25e-7")),
    ("blob", "bytes", b"\xff\x00\xfe\xfd", "/wD+/Q=="),
    ("digest", {"type": "fixed", "name": "Digest", "size": 2}, b"\x00\x01", "AAE="),
    ("state", {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}, "PAID", "PAID"),
    ("counts", {"type": "map", "values": "long"}, {"a b": 1, "é": 2}, {"a b": 1, "é": 2}),
    (
        "readings",
        {"type": "map", "values": optional("int")},
        {"a": None, "b": 2},
        {"a": None, "b": 2},
    ),
    ("slots", array(optional("int")), [1, None, 3], [1, None, 3]),
    ("nothing", array("string"), [], []),
    ("union_text", ["null", "long", "string"], "seven", "seven"),
    ("union_number", ["null", "long", "string"], 7, 7),
    ("union_record", ["string", record("Inner", a="int", b=optional("int"))], {"a": 1}, {"a": 1}),
    (
        "change",
        ["null", record("Opened", id="int"), record("Closed", id="int")],
        ("sample.Closed", {"id": 7}),
        {"_type": "sample.Closed", "id": 7},
    ),
    (
        "record_or_map",
        array([record("Point", x="int"), {"type": "map", "values": "int"}]),
        [("sample.Point", {"x": 1}), {"y": 2}],
        [{"_type": "sample.Point", "x": 1}, {"y": 2}],
    ),
    (
        "chain",
        record("Link", next=optional("sample.Link")),
        {"next": {"next": None}},
        {"next": {}},
    ),
    ("second", MICROS, datetime(2024, 3, 1, 1, 2, 3, 0, UTC), "2024-03-01T01:02:03Z"),
    ("milli", MILLIS, datetime(2024, 3, 1, 1, 2, 3, 40_000, UTC), "2024-03-01T01:02:03.040Z"),
    ("micro", MICROS, datetime(2024, 3, 1, 1, 2, 3, 45, UTC), "2024-03-01T01:02:03.000045Z"),
    ("early", MILLIS, datetime(1969, 12, 31, 23, 59, 59, 5000, UTC), "1969-12-31T23:59:59.005Z"),
    ("day", logical("int", "date"), date(1969, 7, 20), "1969-07-20"),
    ("last_day", logical("int", "date"), date(9999, 12, 31), "9999-12-31"),
    ("never", MILLIS, datetime(9999, 12, 31, 23, 59, 59, 0, UTC), "9999-12-31T23:59:59Z"),
    ("größe", "int", 1, 1),
    ("clock", logical("int", "time-millis"), time(1, 2, 3, 40_000), "01:02:03.040"),
    ("uuid", logical("string", "uuid"), UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    ("debt", PRICE, Decimal("-0.0012"), Decimal("-0.0012")),
    (
        "fortune",
        optional(PRICE),
        Decimal("1234567890123456789012345678901234.5678"),
        Decimal("1234567890123456789012345678901234.5678"),
    ),
    (
        "fee",
        logical("fixed", "decimal", name="Fee", size=8, precision=18, scale=2),
        Decimal("-12.50"),
        Decimal("-12.50"),
    ),
]

# An article refers to a version, which refers to an editor, each under a subject of its own.
EDITOR = record("Editor", name="string", is_bot=optional("boolean"), groups=array("string"))
VERSION = record("Version", identifier="long", editor=optional("sample.Editor"))
ARTICLE = record(
    "Article",
    name="string",
    identifier="long",
    abstract=optional("string"),
    date_modified=optional(MICROS),
    version=optional("sample.Version"),
    in_language=optional(record("Language", identifier="string")),
    is_part_of=optional(record("Project", identifier="string")),
    categories=array(record("Category", name="string", url=optional("string"))),
    article_body=optional(record("Body", html="string")),
    event=optional(record("Event", type="string", date_published=optional(MICROS))),
)


def article(number: int) -> Json:
    language = ("en", "de", "ru")[number % 3]
    return {
        "name": f"Article {number}",
        "identifier": number,
        "date_modified": datetime(2024, 3, 1, 0, number % 60, tzinfo=UTC),
        "version": {
            "identifier": 1000 + number,
            "editor": {"name": f"editor-{number % 5}", "groups": ["user"]},
        },
        "in_language": {"identifier": language},
        "is_part_of": {"identifier": f"{language}wiki"},
        "categories": [{"name": f"Category {number % 2}"}],
        "article_body": {"html": f"<p>{number}</p>" * 1000},
        "event": {"type": "update"},
    }
