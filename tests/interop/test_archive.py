"""PyIceberg reads an archive in a local directory."""

import json
from functools import partial

import pytest
from archives import (
    NO_RING,
    expire,
    listed,
    local_table,
    query,
    records_of,
    replay,
    rows_of,
    wait_archived,
)
from awkward_fields import NAMED, SUBSTITUTES, weirs_answers, write_awkward
from pyiceberg.expressions import EqualTo
from pyiceberg.transforms import DayTransform
from topics import new_topic

NON_EVENTS = [b"\xff\x00\xfe binary", b'{"broken": ', b"[1, 2]", b'"text"', b"", None]


@pytest.fixture
def topic(brokers):
    with new_topic(brokers, partitions=3) as topic:
        yield topic


@pytest.fixture
def weir(start_weir, topic, tmp_path):
    log = ["--brokers", topic.brokers, "--stream", f"orders={topic.name}"]
    archive = ["--archive", tmp_path / "archive", "--archive-interval", "200ms"]
    return start_weir("serve", "--data-dir", tmp_path / "data", *log, *archive, **NO_RING)


@pytest.fixture
def archive(weir, topic, tmp_path):
    """Writes values, and returns the table once it has them."""

    def write(values, **options):
        topic.write(values, **options)
        wait_archived(weir, "orders", topic)
        return local_table(tmp_path / "archive", "orders")

    return write


def by_id(table):
    return {row["id"]: row for row in rows_of(table)}


def untyped(row):
    return json.loads(row["weir_untyped"] or "[]")


def test_every_record_is_there_once_with_its_original_bytes(archive, weir, topic):
    archive([{"id": n} for n in range(300)], key=b"\xc3\x28 not UTF-8")
    archive([b'{ "id" :\n 300, "price": 1.50, "name": "\\u00e9" }', *NON_EVENTS], day=1)
    table = archive([{"id": n} for n in range(301, 400)], day=2, key=b"")

    assert records_of(table) == topic.records
    others = [row for row in rows_of(table) if not row["weir_is_event"]]
    assert {row["kafka_value"] for row in others} == set(NON_EVENTS)
    assert {row["id"] for row in others} == {None}
    assert query(weir, "SELECT count(*) AS n FROM orders", "COLD") == [{"n": 400}]

    files = [task.file for task in table.scan().plan_files()]
    reported = listed(weir, "orders")["archive"]
    assert reported["table"] == "weir.orders"
    assert reported["files"] == len(files)
    assert reported["bytes"] == sum(file.file_size_in_bytes for file in files)


def test_other_engines_can_skip_files_by_day_and_offset(archive, topic):
    for day in range(3):
        table = archive([{"id": n} for n in range(30)], day=day)

    assert table.format_version == 2
    (by_day,) = table.spec().fields
    assert by_day.transform == DayTransform()
    assert table.schema().find_column_name(by_day.source_id) == "kafka_timestamp"
    sorted_by = [table.schema().find_column_name(f.source_id) for f in table.sort_order().fields]
    assert sorted_by == ["kafka_partition", "kafka_offset"]

    for last_day in ("kafka_timestamp >= '2024-03-03T00:00:00+00:00'", "kafka_offset >= 20"):
        assert len(rows_of(table, row_filter=last_day)) == 30
        assert sum(t.file.record_count for t in table.scan(last_day).plan_files()) == 30


def test_small_members_are_typed_columns(archive):
    order = {
        "id": 2**63 - 1,
        "total": 12.5,
        "paid": True,
        "tags": ["gift", "größe"],
        "customer": {"name": "Ada", "address": {"city": "Oslo", "zip": 150}},
        "items": [{"sku": "a", "sizes": [1, 2]}, {"sku": "b", "sizes": []}],
    }
    table = archive([order, {"id": 1}])

    rows = by_id(table)
    assert {name: rows[order["id"]][name] for name in order} == order
    assert untyped(rows[order["id"]]) == []
    assert [rows[1][name] for name in ("total", "paid", "tags", "customer")] == [None] * 4
    # PyIceberg reads a null list of structs as an empty one.
    assert not rows[1]["items"]
    types = {
        "id": "long",
        "total": "double",
        "paid": "boolean",
        "tags": "list<string>",
        "customer.address.zip": "long",
        "items.element.sizes": "list<long>",
    }
    assert {path: str(table.schema().find_type(path)) for path in types} == types
    in_oslo = rows_of(table, row_filter="customer.address.city = 'Oslo'")
    assert [row["id"] for row in in_oslo] == [order["id"]]


def test_a_large_member_is_only_in_the_record(archive, weir):
    page = "<p>long</p>" * 1000
    archive([{"id": 1, "page": "short"}])
    table = archive([{"id": 2, "page": page, "body": {"html": page, "size": 11}}])

    assert by_id(table)[1]["page"] == "short"
    row = by_id(table)[2]
    assert (row["page"], row["body"]) == (None, {"size": 11})
    assert sorted(untyped(row)) == ["body.html", "page"]
    assert json.loads(row["kafka_value"])["page"] == page
    assert query(weir, "SELECT page FROM orders WHERE id = 2", "COLD") == [{"page": page}]


def test_new_fields_become_columns_and_old_files_stay_readable(archive, topic):
    archive([{"id": 1, "customer": {"name": "Ada"}, "items": [{"sku": "a"}]}])
    later = {
        "id": 2,
        "customer": {"name": "Bo", "address": {"city": "Oslo"}},
        "items": [{"sku": "b", "count": 3}],
        "coupon": "SPRING",
    }
    table = archive([later], day=1)

    rows = by_id(table)
    assert {name: rows[2][name] for name in later} == later
    assert {name: rows[1][name] for name in later} == {
        "id": 1,
        "customer": {"name": "Ada", "address": None},
        "items": [{"sku": "a", "count": None}],
        "coupon": None,
    }
    assert records_of(table) == topic.records


def test_a_changed_type_loses_no_value(archive, weir, topic):
    archive([{"id": 1, "total": 5, "customer": {"zip": 150}, "tags": ["a"]}])
    archive([{"id": 2, "total": 5.5, "customer": {"zip": "N-150"}, "tags": {"a": 1}}], day=1)
    table = archive([{"id": 3, "total": 7, "customer": "Ada", "tags": ["b"]}], day=2)

    rows = by_id(table)
    assert [rows[n]["total"] for n in (1, 2, 3)] == [5, None, 7]
    assert [rows[n]["total__double"] for n in (1, 2, 3)] == [None, 5.5, 7]
    assert [rows[n]["tags"] for n in (1, 2, 3)] == [["a"], None, ["b"]]
    assert [rows[n]["tags__string"] for n in (1, 2, 3)] == [None, '{"a":1}', '["b"]']
    assert rows[2]["customer"] == {"zip": None, "zip__string": "N-150"}
    assert rows[3]["customer__string"] == "Ada"
    assert table.schema().find_field("total__double").doc == 'Holds the field "total"'
    assert untyped(rows[1]) == []
    assert {"customer.zip", "tags", "total", "total__double"} < set(untyped(rows[2]))
    assert records_of(table) == topic.records

    everything = "SELECT * FROM orders ORDER BY id"
    hot, lines = query(weir, everything), replay(weir, "orders", topic)
    assert [row["total"] for row in hot] == [5, 5.5, 7]
    expire(weir, "orders", topic)
    assert query(weir, everything, "COLD") == hot
    assert replay(weir, "orders", topic) == lines


def test_a_field_without_one_type_is_text(archive):
    scores = {f"user{n}": n for n in range(201)}
    archive([{"id": 1, "name": "Ada", "later": None}])
    table = archive([{"id": 2, "name": 5, "later": 2, "list": [1, "a"], "scores": scores}])

    row = by_id(table)[2]
    assert (row["name"], row["later"], row["list"]) == ("5", 2, ["1", "a"])
    assert json.loads(row["scores"]) == scores
    assert sorted(untyped(row)) == ["list", "name", "scores"]


def test_a_rounded_number_is_marked(archive):
    table = archive(
        [b'{"id":1,"total":0.30000000000000004}', b'{"id":2,"total":1.0000000000000000001}']
    )

    rows = by_id(table)
    assert (rows[1]["total"], untyped(rows[1])) == (0.1 + 0.2, [])
    assert (rows[2]["total"], untyped(rows[2])) == (1, ["total"])


def test_unusual_names_have_columns(weir, topic, tmp_path):
    write_awkward(weir, "orders", topic)
    table = local_table(tmp_path / "archive", "orders")

    for field, value in NAMED.items():
        column = SUBSTITUTES.get(field, field)
        found = table.scan(EqualTo(column, value), selected_fields=("id", column)).to_arrow()
        assert found.to_pylist() == [{"id": 2, column: value}]
    assert by_id(table)[2]["http"] == {"X-Id": 2}
    assert table.schema().find_field("log_level").doc == 'Holds the field "log.level"'
    hot = weirs_answers(partial(query, weir), "orders")
    assert weirs_answers(partial(query, weir, which="COLD"), "orders") == hot

    # The dropped column keeps earlier releases from reading these.
    assert any("weir_fence" in schema.column_names for schema in table.schemas().values())
    assert "weir_fence" not in table.schema().column_names


def test_nested_fields_leave_room_for_shallow_ones(archive):
    wide = {f"f{n}": n for n in range(150)}
    archive([{"id": 1, "deep": dict.fromkeys("abcd", wide), "user": {"id": 7}, "created_at": "x"}])
    table = archive([{"id": 2, "updated_at": "y", "owner": {"id": 8}}])

    rows = by_id(table)
    assert (rows[1]["created_at"], rows[1]["user"], rows[1]["deep"]["a"]) == ("x", {"id": 7}, wide)
    assert (rows[2]["updated_at"], rows[2]["owner"]) == ("y", '{"id":8}')


def test_the_small_values_that_have_no_column(archive, weir):
    """The exceptions that docs/archive.md lists."""
    page, long_name = "x" * 5000, "n" * 257
    first = {"page": page, "items": [{f"f{n}": n for n in range(20)}], "deep": {"a": 1}}
    archive([{"id": 0, **first}])
    wide = {f"f{n}": n for n in range(150)}
    archive([{"id": 1, "wide": dict.fromkeys("abcd", wide)}])
    fields = [
        {"page": "short"},
        {"items": [{"f0": 1}] * 3},
        {"empty": {}},
        {"none": []},
        {long_name: 1},
        {"deep": {"late": 1}},
    ]
    archive([{"id": n, **field} for n, field in enumerate(fields, 2)])
    table = archive([{"id": 8} | {f"top{n}": n for n in range(497)}])

    rows = by_id(table)
    assert [untyped(rows[n]) for n in range(2, 9)] == [
        [path] for path in ("page", "items", "empty", "none", long_name, "deep.late", "top496")
    ]
    assert not rows[3]["items"]
    assert not {"page", "empty", "none", long_name, "top496"} & set(rows[8])
    assert rows[8]["top495"] == 495
    sql = "SELECT page, items, deep.late, top496 FROM orders ORDER BY id"
    assert query(weir, sql, "COLD") == query(weir, sql)
