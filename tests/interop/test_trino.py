"""Trino queries and maintains a shared archive. Only with `scripts/interop --trino`."""

import uuid
from datetime import UTC, datetime
from functools import partial

import pytest
from archive_servers import PostgreSQL, SeaweedFS, run
from archives import NO_RING, expire, listed, query, replay, wait_archived
from awkward_fields import check_awkward, weirs_answers, write_awkward
from harness import eventually
from topics import new_topic
from trino_server import Trino

pytestmark = pytest.mark.trino

QUERIES = [
    "SELECT id, total, paid, kafka_partition, kafka_offset FROM {} WHERE id < 50 ORDER BY id",
    """SELECT id, customer.address.city AS city, customer.level AS level, items[1].sku AS sku
       FROM {} WHERE customer.address.zip = 3 AND id % 50 = 3 ORDER BY id""",
    """SELECT customer.address.city AS city, count(*) AS orders, sum(total) AS total,
       count(coupon) AS coupons FROM {} WHERE paid GROUP BY 1 ORDER BY 1""",
]


@pytest.fixture(scope="module")
def s3():
    yield from run(SeaweedFS)


@pytest.fixture(scope="module")
def postgres():
    yield from run(PostgreSQL)


@pytest.fixture(scope="module")
def catalog(s3, postgres):
    s3.start()
    postgres.start()
    return postgres.new_database()


@pytest.fixture(scope="module")
def trino_server(catalog, s3):
    yield from run(partial(Trino, catalog=catalog, s3=s3))


@pytest.fixture
def trino(trino_server, weir):
    """Starts after weir, which makes the catalog's tables."""
    trino_server.start()
    return trino_server


@pytest.fixture
def topic(brokers):
    with new_topic(brokers, partitions=2) as topic:
        yield topic


@pytest.fixture
def stream():
    """The tests share Trino, and so a catalog."""
    return f"orders_{uuid.uuid4().hex}"


@pytest.fixture
def weir(start_weir, topic, stream, catalog, s3, tmp_path):
    return start_weir(
        *("serve", "--data-dir", tmp_path / "data"),
        *("--brokers", topic.brokers, "--stream", f"{stream}={topic.name}"),
        *("--archive", f"s3://{s3.bucket}/weir", "--archive-interval", "200ms"),
        WEIR_ARCHIVE_CATALOG=catalog,
        WEIR_ARCHIVE_S3_ENDPOINT=s3.endpoint,
        WEIR_ARCHIVE_S3_REGION=s3.region,
        WEIR_ARCHIVE_S3_ACCESS_KEY_ID=s3.access_key,
        WEIR_ARCHIVE_S3_SECRET_ACCESS_KEY=s3.secret_key,
        **NO_RING,
    )


def write_orders(weir, stream, topic, days):
    """Two commits or more for each day. Some fields are missing on the first."""

    def order(n, day):
        address = {"city": ["Oslo", "Zürich", "東京"][n % 3], "zip": n % 10}
        return {
            "id": n,
            "name": f"order {n}",
            "at": f"2024-03-0{day + 1}T12:00:00Z",
            "total": n % 100 + 0.25,
            "paid": n % 4 > 0,
            "customer": {"address": address} | ({"level": n % 5} if day else {}),
            "items": [{"sku": f"s{n % 11}", "count": i} for i in range(1 + n % 2)],
        } | ({"coupon": "SPRING"} if day else {})

    for day in sorted(days * 2):
        first = len(topic.records)
        orders = [order(n, day) for n in range(first, first + 700)]
        topic.write([*orders, b"\xff", None], day, headers=[("trace", b"t1")] if day else None)
        wait_archived(weir, stream, topic)


def test_trino_gives_weirs_rows(weir, trino, stream, topic):
    write_orders(weir, stream, topic, days=[0, 1, 2])
    for sql in (template.format(stream) for template in QUERIES):
        rows = trino.sql(sql)
        assert len(rows) >= 3
        assert rows == query(weir, sql, "COLD") == query(weir, sql, "HOT")
    count = f"SELECT count(*) AS n FROM {stream}"
    assert trino.sql(count) == [{"n": len(topic.records)}]
    assert trino.sql(f"{count} WHERE weir_is_event") == query(weir, count, "COLD")
    assert trino.sql(
        f"""SELECT json_extract_scalar(from_utf8(kafka_value), '$.name') AS name,
            day(from_iso8601_timestamp("at")) AS day, from_utf8(kafka_headers[1].value) AS trace
            FROM {stream} WHERE id = 2500"""
    ) == [{"name": "order 2500", "day": 2, "trace": "t1"}]

    weir.call("PUT", "/api/index", {"topic": stream, "field": "name", "wait": 100})
    sql = f"SELECT id, name, customer.level AS level FROM {stream} WHERE name = 'order 2500'"
    enriched = weir.json("POST", "/api/enrich", {"sql": sql})["enrichedSql"]
    assert "kafka_offset >= 1000 AND kafka_offset < 2000" in enriched
    rows = trino.sql(enriched)
    assert [row["id"] for row in rows] == [2500]
    assert rows == query(weir, sql, "COLD")


def test_unusual_names_and_siblings_outlast_compaction(weir, trino, stream, topic):
    write_awkward(weir, stream, topic)
    hot = weirs_answers(partial(query, weir), stream)
    check_awkward(trino.sql, stream, quote='"', first=1)
    comments = {row["Column"]: row["Comment"] for row in trino.sql(f"DESCRIBE {stream}")}
    assert comments["log_level"] == 'Holds the field "log.level"'

    trino.sql(f"ALTER TABLE {stream} EXECUTE optimize")
    eventually("weir has noticed", lambda: listed(weir, stream)["archive"]["files"] == 1)
    check_awkward(trino.sql, stream, quote='"', first=1)
    assert weirs_answers(partial(query, weir, which="COLD"), stream) == hot


def test_shallow_fields_have_columns_after_many_nested_ones(weir, trino, stream, topic):
    wide = {f"f{n}": n for n in range(150)}
    topic.write([{"deep": dict.fromkeys("abcd", wide), "user": {"id": 7}, "created_at": "x"}])
    wait_archived(weir, stream, topic)
    sql = f'SELECT created_at, "user".id AS id, deep.a.f149 AS n FROM {stream}'
    assert trino.sql(sql) == query(weir, sql, "COLD") == [{"created_at": "x", "id": 7, "n": 149}]


def test_weir_goes_on_through_maintenance(weir, trino, stream, topic):
    write_orders(weir, stream, topic, days=[0, 1])
    everything = f"SELECT * FROM {stream} ORDER BY id"
    lines, rows = replay(weir, stream, topic), query(weir, everything)
    expire(weir, stream, topic)

    trino.sql(f"ALTER TABLE {stream} EXECUTE optimize")
    eventually("weir has noticed", lambda: listed(weir, stream)["archive"]["files"] == 2)
    for procedure in ("expire_snapshots", "remove_orphan_files"):
        trino.sql(f"ALTER TABLE {stream} EXECUTE {procedure}(retention_threshold => '0s')")
    assert len(trino.sql(f'SELECT snapshot_id FROM "{stream}$snapshots"')) == 1
    assert replay(weir, stream, topic) == lines
    assert query(weir, everything, "COLD") == rows

    write_orders(weir, stream, topic, days=[2])
    expire(weir, stream, topic)
    trino.sql(f"DELETE FROM {stream} WHERE kafka_timestamp < TIMESTAMP '2024-03-02 00:00:00 UTC'")
    kept = [r for r in topic.records if r.timestamp >= datetime(2024, 3, 2, tzinfo=UTC)]
    start = {str(p): min(r.offset for r in kept if r.partition == p) for p in range(2)}
    eventually("weir has noticed", lambda: listed(weir, stream)["archive"]["start"] == start)
    assert query(weir, f"SELECT count(*) AS n FROM {stream}", "COLD") == [{"n": 2800}]


def test_deleting_single_rows_stops_reading_until_compaction(weir, trino, stream, topic):
    write_orders(weir, stream, topic, days=[0])
    around = f"SELECT id FROM {stream} WHERE id BETWEEN 6 AND 8 ORDER BY id"
    trino.sql(f"DELETE FROM {stream} WHERE id = 7")
    status, body = weir.answer("POST", "/api/query", {"sql": around, "set": "COLD"})
    assert status == 503 and "delete files" in body

    trino.sql(f"ALTER TABLE {stream} EXECUTE optimize")
    assert query(weir, around, "COLD") == [{"id": 6}, {"id": 8}]

    # Also of a file that is alone in its day, and too large to be compacted otherwise.
    trino.sql(f"DELETE FROM {stream} WHERE id = 8")
    trino.sql(f"ALTER TABLE {stream} EXECUTE optimize(file_size_threshold => '1kB')")
    assert query(weir, around, "COLD") == [{"id": 6}]
