"""Replicas over Kafka share an archive in S3 (SeaweedFS), with its catalog in PostgreSQL."""

import sqlite3
import subprocess
import time
import uuid
from contextlib import closing
from http.client import IncompleteRead
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pytest
from archive_servers import PostgreSQL, SeaweedFS, run
from archives import (
    NO_HEARTBEAT,
    NO_RING,
    expire,
    lines_of,
    listed,
    load_table,
    metric,
    places,
    query,
    records_of,
    replay,
    subscribe,
    wait_archived,
)
from harness import eventually, free_port
from maven import compile_java, with_dependencies
from topics import new_topic

EVERYTHING = "SELECT * FROM orders ORDER BY id"
ICEBERG_JARS = (
    "org.apache.iceberg:iceberg-core:1.12.0",
    "org.xerial:sqlite-jdbc:3.54.1.0",
    "org.postgresql:postgresql:42.7.15",
)


@pytest.fixture(scope="module")
def s3():
    yield from run(SeaweedFS)


@pytest.fixture(scope="module")
def postgres():
    yield from run(PostgreSQL)


@pytest.fixture
def topic(brokers):
    with new_topic(brokers, partitions=4) as topic:
        yield topic


@pytest.fixture
def settings(s3, postgres):
    s3.start()
    postgres.start()
    return {
        "location": f"s3://{s3.bucket}/{uuid.uuid4().hex}",
        "interval": "200ms",
        "catalog": postgres.new_database(),
        "s3_endpoint": s3.endpoint,
        "s3_region": s3.region,
        "s3_access_key_id": s3.access_key,
        "s3_secret_access_key": s3.secret_key,
    }


@pytest.fixture
def start_replica(topic, settings, start_weir, tmp_path):
    """Starts weir on an empty disk. No replica may give a secret away, at any log level."""
    started = []

    def start(environment=None, **changed):
        variables = {f"WEIR_ARCHIVE_{k.upper()}": v for k, v in (settings | changed).items()}
        log = ["--brokers", topic.brokers, "--stream", f"orders={topic.name}"]
        data = ["--data-dir", tmp_path / f"data-{len(started)}"]
        variables |= {"WEIR_LOG_LEVEL": "debug", **(environment or {})}
        variables |= NO_RING | NO_HEARTBEAT
        weir = start_weir("serve", *log, *data, WEIR_TIMEOUTS_OUTAGE="10s", **variables)
        started.append(weir)
        eventually("weir is ready", lambda: weir.call("GET", "/readyz"))
        return weir

    yield start
    for weir in started:
        assert_no_secret(weir.log.read_text())


@pytest.fixture
def table(settings):
    access = {
        "s3.endpoint": settings["s3_endpoint"],
        "s3.region": settings["s3_region"],
        "s3.access-key-id": settings["s3_access_key_id"],
        "s3.secret-access-key": settings["s3_secret_access_key"],
    }

    def table():
        uri = settings["catalog"].replace("postgres://", "postgresql+psycopg2://")
        return load_table("orders", uri.replace("sqlite://", "sqlite:///"), access)

    return table


@pytest.fixture(scope="module")
def open_in_java(tmp_path_factory):
    """Opens a JDBC URI with Iceberg's own library, and returns the tables of weir's namespace."""
    jars = with_dependencies("iceberg-jdbc-1.12.0", *ICEBERG_JARS)
    classes = compile_java("OpenCatalog", jars, tmp_path_factory.mktemp("classes"))
    command = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{jars}:{classes}", "OpenCatalog"]
    return lambda uri: subprocess.check_output([*command, uri], text=True).split()


def assert_no_secret(text):
    assert SeaweedFS.secret_key not in text
    assert PostgreSQL.password not in text


def write_orders(topic, count, day=0):
    first = len(topic.records)
    orders = ({"id": n, "customer": {"name": f"né {n % 7}"}} for n in range(first, first + count))
    topic.write(orders, day=day)


def archive_error(weir):
    error = eventually(
        "weir reports the trouble", lambda: listed(weir, "orders").get("archive", {}).get("error")
    )
    assert_no_secret(error + weir.call("GET", "/metrics").decode())
    return error


def wait_archived_without_trouble(weir, topic):
    def has_all():
        archive = listed(weir, "orders").get("archive", {})
        assert "error" not in archive, archive["error"]
        return archive.get("end") == topic.end()

    eventually("all is archived", has_all)


def unless_unavailable(request):
    """The request's result, or `None` after a 503 or an aborted body."""
    try:
        return request()
    except HTTPError as error:
        message = error.read().decode()
        assert error.code == 503, message
        assert_no_secret(message)
    except (IncompleteRead, ConnectionResetError):
        pass
    return None


def test_two_replicas_archive_each_offset_once(start_replica, topic, table):
    replicas = [start_replica(), start_replica()]
    for batch in range(40):
        write_orders(topic, 25, day=batch // 15)
        # New columns make the replicas race for the schema too.
        topic.write([{f"extra_{batch // 5}": batch}], day=batch // 15)
        time.sleep(0.1)
    for weir in replicas:
        wait_archived(weir, "orders", topic)
    assert records_of(table()) == topic.records

    for gone, left in (replicas, reversed(replicas)):
        gone.kill()
        write_orders(topic, 50, day=3)
        wait_archived(left, "orders", topic)
        gone.start()
    assert records_of(table()) == topic.records


def test_a_replica_with_an_empty_disk_replays_what_kafka_has_deleted(start_replica, topic):
    first = start_replica()
    for day in range(3):
        write_orders(topic, 200, day)
        topic.write([b"\xff", None, b'{ "id": %d, "price": 1.50 }' % (-1 - day)], day)
        wait_archived(first, "orders", topic)
    lines, rows = replay(first, "orders", topic), query(first, EVERYTHING)
    assert len(places(lines)) == len(rows) == 603
    expire(first, "orders", topic)
    first.kill()

    fresh = start_replica()
    assert replay(fresh, "orders", topic) == lines
    assert query(fresh, EVERYTHING, "COLD") == rows
    assert query(fresh, "SELECT kafka_offset FROM orders", "HOT") == []
    with subscribe(fresh, "orders", since="2024-03-01", limit=611) as response:
        write_orders(topic, 8, day=3)
        assert lines_of(response.read()) == replay(fresh, "orders", topic)


@pytest.mark.parametrize("stopped", ["s3", "postgres"])
def test_an_outage_leaves_no_hole_and_no_duplicate(stopped, request, start_replica, topic, table):
    server, weir = request.getfixturevalue(stopped), start_replica()
    write_orders(topic, 200)
    wait_archived(weir, "orders", topic)
    expire(weir, "orders", topic)

    server.stop()
    with subscribe(weir, "orders", limit=40) as live:
        write_orders(topic, 40, day=1)
        assert len(places(lines_of(live.read()))) == 40
    eventually("the archive is down", lambda: metric(weir, "weir_archive_up") == 0)
    archive_error(weir)

    fresh, written = start_replica(), [record[:2] for record in topic.records]
    assert unless_unavailable(lambda: replay(fresh, "orders", topic)) is None
    assert unless_unavailable(lambda: query(fresh, EVERYTHING, "MERGED")) is None
    # A replica that knows the table's files can do without the catalog.
    lines = unless_unavailable(lambda: replay(weir, "orders", topic))
    assert lines is None or (stopped == "postgres" and places(lines) == written)
    assert len(fresh.read("orders", offsets=dict.fromkeys(topic.end(), 50))) == 40

    server.start()
    write_orders(topic, 40, day=2)
    for replica in (weir, fresh):
        wait_archived(replica, "orders", topic)
        assert places(replay(replica, "orders", topic)) == [r[:2] for r in topic.records]
        assert metric(replica, "weir_gaps_total") == 0
        assert metric(replica, "weir_archive_lost_records_total") == 0
    assert records_of(table()) == topic.records


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("s3_secret_access_key", "SignatureDoesNotMatch"),
        ("s3_access_key_id", "InvalidAccessKeyId"),
        ("catalog", "password authentication failed"),
    ],
)
def test_wrong_credentials_are_named(key, cause, start_replica, settings, topic, table):
    # Each wrong secret contains the right one, so the search for that finds both.
    right = PostgreSQL.password if key == "catalog" else settings[key]
    write_orders(topic, 20)
    weir = start_replica(**{key: settings[key].replace(right, f"{right}-mistyped")})

    eventually("the cause is listed", lambda: cause in archive_error(weir))
    eventually("the cause is logged", lambda: cause in weir.log.read_text())
    assert len(weir.read("orders", offsets=dict.fromkeys(topic.end(), 0))) == 20

    wait_archived(start_replica(), "orders", topic)
    assert records_of(table()) == topic.records


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"])
def test_the_endpoint_in_the_settings_beats_a_variable(variable, start_replica, topic, table):
    write_orders(topic, 20)
    weir = start_replica({variable: f"http://127.0.0.1:{free_port()}"})
    wait_archived_without_trouble(weir, topic)
    assert records_of(table()) == topic.records


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_catalog_that_java_made_first_is_used(
    database, open_in_java, start_replica, settings, postgres, topic, table, tmp_path
):
    if database == "sqlite":
        file = tmp_path / "catalog.db"
        settings["catalog"], uri = f"sqlite://{file}", f"jdbc:sqlite:{file}"
        assert open_in_java(uri) == []
        with closing(sqlite3.connect(file)) as connection:
            columns = str(connection.execute("SELECT * FROM iceberg_tables").description)
    else:
        url = urlsplit(settings["catalog"])
        login = f"user={url.username}&password={url.password}"
        uri = f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}?{login}"
        assert open_in_java(uri) == []
        columns = postgres.psql("SELECT * FROM iceberg_tables", url.path[1:]).stdout.decode()
    # Java's default is the first version of the catalog's schema.
    assert "metadata_location" in columns and "iceberg_type" not in columns

    write_orders(topic, 20)
    weir = start_replica()
    wait_archived_without_trouble(weir, topic)
    assert open_in_java(uri) == ["weir.orders"]
    weir.kill()

    write_orders(topic, 20, day=1)
    wait_archived_without_trouble(start_replica(), topic)
    assert records_of(table()) == topic.records
