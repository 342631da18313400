"""Spark queries and maintains the archive while weir runs. Only with `scripts/interop --spark`."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from urllib.error import HTTPError

import pytest
from archives import (
    NO_RING,
    expire,
    lines_of,
    listed,
    local_table,
    places,
    query,
    records_of,
    replay,
    subscribe,
    wait_archived,
)
from awkward_fields import check_awkward, weirs_answers, write_awkward
from harness import eventually
from spark import Spark
from topics import new_topic

pytestmark = pytest.mark.spark

EVERYTHING = "SELECT * FROM orders ORDER BY id"
QUERIES = [
    "SELECT id, total, paid, kafka_partition, kafka_offset FROM orders WHERE id < 50 ORDER BY id",
    """SELECT id, customer.address.city AS city, customer, items FROM orders
       WHERE customer.address.zip = 3 AND id % 50 = 3 ORDER BY id""",
    """SELECT customer.address.city AS city, count(*) AS orders, sum(total) AS total,
       count(coupon) AS coupons FROM orders WHERE paid GROUP BY 1 ORDER BY 1""",
]


def write_orders(topic, count, day):
    def order(n):
        address = {"city": ["Oslo", "Zürich", "東京"][n % 3], "zip": n % 10}
        return {
            "id": n,
            "name": f"order {n}",
            "total": n % 100 + 0.25,
            "paid": n % 4 > 0,
            # Spark could neither compact nor delete if columns had these names.
            "_file": "orders.csv",
            "_deleted": False,
            "customer": {"address": address} | ({"level": n % 5} if day else {}),
            "items": [{"sku": f"s{n % 11}", "count": i} for i in range(1 + n % 2)],
        } | ({"coupon": "SPRING"} if day else {})

    first = len(topic.records)
    topic.write([*map(order, range(first, first + count)), b"\xff", None], day)


@pytest.fixture
def topic(brokers):
    with new_topic(brokers, partitions=2) as topic:
        yield topic


@pytest.fixture
def start_replica(start_weir, topic, tmp_path):
    log = ["--brokers", topic.brokers, "--stream", f"orders={topic.name}"]
    archive = ["--archive", tmp_path / "archive", "--archive-interval", "500ms"]
    return lambda name: start_weir(
        "serve", "--data-dir", tmp_path / name, *log, *archive, **NO_RING
    )


@pytest.fixture
def weir(start_replica, topic):
    """Has archived three days, in three commits or more each."""
    weir = start_replica("data")
    for batch in range(9):
        write_orders(topic, 700, day=batch // 3)
        wait_archived(weir, "orders", topic)
    return weir


@pytest.fixture
def spark(weir, tmp_path):
    with closing(Spark(tmp_path / "archive", tmp_path)) as spark:
        spark.sql("USE weir.weir")
        yield spark


def test_spark_gives_weirs_rows(weir, spark, topic):
    for sql in QUERIES:
        rows = spark.sql(sql)
        assert len(rows) >= 3
        assert rows == query(weir, sql, "COLD") == query(weir, sql, "HOT")
    count = "SELECT count(*) AS n FROM orders"
    assert spark.sql(count) == [{"n": len(topic.records)}]
    assert spark.sql(f"{count} WHERE weir_is_event") == query(weir, count, "COLD")
    (row,) = spark.sql(
        """SELECT get_json_object(CAST(kafka_value AS STRING), '$.name') AS name
           FROM orders WHERE id = 7"""
    )
    assert row == {"name": "order 7"}

    weir.call("PUT", "/api/index", {"topic": "orders", "field": "name", "wait": 100})
    sql = "SELECT id, name, customer FROM orders WHERE name = 'order 2500'"
    enriched = weir.json("POST", "/api/enrich", {"sql": sql})["enrichedSql"]
    assert "kafka_offset >= 1000 AND kafka_offset < 2000" in enriched
    rows = spark.sql(enriched)
    assert [row["id"] for row in rows] == [2500]
    assert rows == query(weir, sql, "COLD")


def test_unusual_names_and_siblings_outlast_compaction(start_replica, topic, tmp_path):
    weir = start_replica("data")
    write_awkward(weir, "orders", topic)
    hot = weirs_answers(partial(query, weir), "orders")
    with closing(Spark(tmp_path / "archive", tmp_path)) as spark:
        check_awkward(spark.sql, "weir.weir.orders", quote="`", first=0)
        spark.sql(
            """CALL weir.system.rewrite_data_files(
               table => 'weir.weir.orders', options => map('rewrite-all', 'true'))"""
        )
        check_awkward(spark.sql, "weir.weir.orders", quote="`", first=0)
    eventually("weir has noticed", lambda: listed(weir, "orders")["archive"]["files"] == 1)
    assert weirs_answers(partial(query, weir, which="COLD"), "orders") == hot


def test_weir_goes_on_through_maintenance(weir, start_replica, spark, topic, tmp_path):
    lines, rows = replay(weir, "orders", topic), query(weir, EVERYTHING)
    expire(weir, "orders", topic)
    files = listed(weir, "orders")["archive"]["files"]

    def call(procedure, options=""):
        result = spark.sql(f"CALL weir.system.{procedure}(table => 'weir.weir.orders'{options})")
        assert replay(weir, "orders", topic) == lines
        assert query(weir, EVERYTHING, "COLD") == rows
        return result

    (done,) = call(
        "rewrite_data_files", ", strategy => 'sort', options => map('min-input-files', '2')"
    )
    assert done["rewritten_data_files_count"] == files
    (done,) = call("rewrite_manifests")
    assert done["rewritten_manifests_count"] > 0
    now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}"
    (done,) = call("expire_snapshots", f", older_than => TIMESTAMP '{now}'")
    assert done["deleted_data_files_count"] == files

    # Spark spares files younger than three days.
    data = next((tmp_path / "archive").rglob("*.parquet")).parent
    (data / "orphan.parquet").write_bytes(b"left by a crash")
    for path in data.parents[1].rglob("*"):
        os.utime(path, (time.time() - 4 * 86400,) * 2)
    call("remove_orphan_files")
    assert not (data / "orphan.parquet").exists()

    write_orders(topic, 100, day=3)
    wait_archived(weir, "orders", topic)
    assert records_of(local_table(tmp_path / "archive", "orders")) == topic.records
    lines = replay(weir, "orders", topic)
    expire(weir, "orders", topic)
    weir.kill()
    assert replay(start_replica("empty"), "orders", topic) == lines


def test_compaction_while_weir_commits_loses_nothing(weir, spark, topic, tmp_path):
    compact = """CALL weir.system.rewrite_data_files(
                 table => 'weir.weir.orders', options => map('min-input-files', '2'))"""
    with ThreadPoolExecutor() as background:
        compaction = background.submit(spark.sql, compact)
        while not compaction.done():
            write_orders(topic, 10, day=2)
            wait_archived(weir, "orders", topic)
            time.sleep(1)
    assert compaction.result()[0]["rewritten_data_files_count"] >= 9

    write_orders(topic, 10, day=2)
    wait_archived(weir, "orders", topic)
    assert records_of(local_table(tmp_path / "archive", "orders")) == topic.records
    lines = replay(weir, "orders", topic)
    expire(weir, "orders", topic)
    assert replay(weir, "orders", topic) == lines


def test_a_deleted_day_is_a_gap(weir, spark, topic):
    second_day = datetime(2024, 3, 2, tzinfo=UTC)
    kept = [record for record in topic.records if record.timestamp >= second_day]
    start = {str(p): min(r.offset for r in kept if r.partition == p) for p in range(2)}
    expire(weir, "orders", topic)

    spark.sql("DELETE FROM orders WHERE kafka_timestamp < TIMESTAMP '2024-03-02 00:00:00'")
    eventually("weir has noticed", lambda: listed(weir, "orders")["archive"]["start"] == start)

    with subscribe(weir, "orders", offsets={"0": 0, "1": 5}, until="now") as response:
        assert json.loads(response.headers["Weir-Gaps"]) == [
            {"partition": 0, "reason": "expired", "from": 0, "to": start["0"]},
            {"partition": 1, "reason": "expired", "from": 5, "to": start["1"]},
        ]
        events = [record[:2] for record in kept if record.value not in (b"\xff", None)]
        assert places(lines_of(response.read())) == events
    assert query(weir, "SELECT count(*) AS n FROM orders", "MERGED") == [{"n": len(events)}]


def test_delete_files_stop_reading_but_not_archiving(weir, spark, topic):
    expire(weir, "orders", topic)
    spark.sql("ALTER TABLE orders SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')")
    spark.sql("DELETE FROM orders WHERE id = 7")
    with pytest.raises(HTTPError) as refusal:
        query(weir, EVERYTHING, "COLD")
    assert refusal.value.code == 503
    assert "delete files" in refusal.value.read().decode()

    write_orders(topic, 10, day=3)
    wait_archived(weir, "orders", topic)
    assert spark.sql("SELECT count(*) AS n FROM orders") == [{"n": len(topic.records) - 1}]

    spark.sql(
        """CALL weir.system.rewrite_data_files(table => 'weir.weir.orders',
           options => map('delete-file-threshold', '1', 'remove-dangling-deletes', 'true'))"""
    )
    around = "SELECT id FROM orders WHERE id BETWEEN 6 AND 8 ORDER BY id"
    assert query(weir, around, "COLD") == [{"id": 6}, {"id": 8}]
