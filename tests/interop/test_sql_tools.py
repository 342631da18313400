"""pyarrow, pandas, Polars and DuckDB get typed columns from a result in Arrow."""

import gzip
import json
import urllib.request
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pandas
import polars
import pyarrow
import pytest
import zstandard
from harness import PATIENCE

ARROW = "application/vnd.apache.arrow.stream"
CONFIG = """
[streams.orders]
partitions = 1
columns = { "ts" = "timestamp", "price" = "decimal(10,2)" }
"""
SQL = "SELECT id, weight, ts, price, customer, tags FROM orders"
ROWS = [
    {
        "id": 2**63 - 1,
        "weight": 1.0,
        "ts": datetime(2023, 7, 29, 7, 51, 39, 500_000, UTC),
        "price": Decimal("0.10"),
        "customer": {"name": "Zoë", "zip": 150},
        "tags": ["gift", "größe"],
    },
    {
        "id": None,
        "weight": 2.5,
        "ts": datetime(2023, 7, 29, 7, 51, 40, tzinfo=UTC),
        "price": Decimal("19.99"),
        "customer": None,
        "tags": [],
    },
]
EVENTS = [
    ROWS[0] | {"weight": 1, "ts": "2023-07-29T09:51:39.5+02:00", "price": 0.1},
    {"weight": 2.5, "ts": 1690617100000, "price": "19.99", "tags": []},
]


@pytest.fixture
def weir(start_weir, tmp_path):
    config = tmp_path / "weir.toml"
    config.write_text(CONFIG)
    weir = start_weir("serve", "--config", config, "--data-dir", tmp_path / "data")
    weir.wait_ready()
    weir.publish("orders", EVENTS)
    return weir


@pytest.fixture(params=[(SQL, ROWS), (f"{SQL} WHERE weight > 9", [])], ids=["rows", "empty"])
def result(request, weir):
    """A body, and the rows that it should hold."""
    sql, rows = request.param
    return weir.call("POST", "/api/query", {"sql": sql}, {"Accept": ARROW}), rows


def test_pyarrow(result):
    body, rows = result
    table = pyarrow.ipc.open_stream(body).read_all()
    table.validate(full=True)
    key, weight, ts, price, customer, tags = table.schema.types
    assert (key, weight, price) == (pyarrow.int64(), pyarrow.float64(), pyarrow.decimal128(10, 2))
    assert pyarrow.types.is_timestamp(ts) and ts.tz in ("UTC", "+00:00")
    assert customer == pyarrow.struct({"name": pyarrow.string(), "zip": pyarrow.int64()})
    assert tags.value_type == pyarrow.string()
    assert table.to_pylist() == rows


def test_pandas(result):
    body, rows = result
    frame = pyarrow.ipc.open_stream(body).read_pandas(types_mapper=pandas.ArrowDtype)
    assert [frame[name].dtype.kind for name in ("id", "weight", "ts")] == ["i", "f", "M"]
    assert frame.to_dict("records") == rows
    assert frame["price"].sum() == sum(row["price"] for row in rows)


def test_polars(result):
    body, rows = result
    frame = polars.read_ipc_stream(body)
    assert frame.dtypes == [
        polars.Int64,
        polars.Float64,
        polars.Datetime(frame.schema["ts"].time_unit, "UTC"),
        polars.Decimal(10, 2),
        polars.Struct({"name": polars.String, "zip": polars.Int64}),
        polars.List(polars.String),
    ]
    assert frame.to_dicts() == rows


def test_duckdb(result):
    body, rows = result
    orders = duckdb.connect().from_arrow(pyarrow.ipc.open_stream(body))
    key, weight, ts, price, customer, tags = map(str, orders.types)
    assert (key, weight, price, tags) == ("BIGINT", "DOUBLE", "DECIMAL(10,2)", "VARCHAR[]")
    assert ts.startswith("TIMESTAMP") and ts.endswith(("WITH TIME ZONE", "TZ_NS"))
    assert customer.replace('"', "") == "STRUCT(name VARCHAR, zip BIGINT)"
    assert orders.to_arrow_table().to_pylist() == rows


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_a_compressed_result(weir, encoding):
    weir.publish("orders", EVENTS * 9_999)
    headers = {"Accept": ARROW, "Accept-Encoding": encoding}
    body = json.dumps({"sql": SQL}).encode()
    request = urllib.request.Request(f"{weir.url}/api/query", body, headers)
    with urllib.request.urlopen(request, timeout=PATIENCE) as response:
        assert response.headers["Content-Type"] == ARROW
        assert response.headers["Content-Encoding"] == encoding
        with {"gzip": gzip, "zstd": zstandard}[encoding].open(response, "rb") as unpacked:
            stream = unpacked.read()
    assert pyarrow.ipc.open_stream(stream).read_all().to_pylist() == ROWS * 10_000
