"""Fields that test the typed columns, and what every engine must find in them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from archives import wait_archived
from harness import Weir
from topics import Topic

OWN_NAMES = ["@timestamp", "user-agent", "größe", "名前", "1st", "$ref", "a b", "#x:y/z"]
# Each field, and the column that stands in for it.
SUBSTITUTES = {
    "log.level": "log_level",
    "Level": "Level_2",
    "kafka_offset": "_kafka_offset",
    "_file": "_file_2",
    "$path": "$path_2",
    "user_x2Dagent": "user_x2Dagent_2",
    "it's": "it_s",
}
NAMED = {name: f"of {name}" for name in ["level", *OWN_NAMES, *SUBSTITUTES]}
EVENTS: list[dict[str, Any]] = [
    {"id": 1, "price": 10, "code": 7, "items": [{"n": 1}]},
    {"id": 2, "price": 10.5, "code": "N-7", "items": [{"n": 1.5}], "http": {"X-Id": 2}, **NAMED},
    {"id": 3, "price": 11, "code": {"a": 1}, "items": [{"n": 2}], "grid": [[1, 2], [3]]},
]


def write_awkward(weir: Weir, stream: str, topic: Topic) -> None:
    """Commits each event by itself, so that later ones outgrow the columns."""
    for event in EVENTS:
        topic.write([event])
        wait_archived(weir, stream, topic)


def check_awkward(sql: Callable[[str], Any], table: str, quote: str, first: int) -> None:
    """`quote` is the engine's for names, and `first` the index of a list's first element."""

    def values(expression: str, condition: str = "true") -> list[Any]:
        rows = sql(f"SELECT {expression} AS v FROM {table} WHERE {condition} ORDER BY id")
        return [row["v"] for row in rows]

    assert values("coalesce(price__double, price)") == [10, 10.5, 11]
    assert values("coalesce(code__string, CAST(code AS VARCHAR(99)))") == ["7", "N-7", '{"a":1}']
    assert values(f"coalesce(items[{first}].n__double, items[{first}].n)") == [1, 1.5, 2]
    assert values("grid") == [None, None, "[[1,2],[3]]"]
    nested = f"http.{quote}X-Id{quote}"
    assert values(nested) == [None, 2, None]
    assert values("id", f"{nested} = 2") == [2]
    for field, value in NAMED.items():
        column = quote + SUBSTITUTES.get(field, field) + quote
        assert values(column) == [None, value, None], field
        assert values("id", f"{column} LIKE 'of %' AND {column} > 'of'") == [2], field


def weirs_answers(sql: Callable[[str], Any], table: str) -> list[Any]:
    """One query for each field, since weir decides for each query which columns it can use."""
    # weir's own column has the name `kafka_offset`.
    fields = [f'"{name}"' for name in NAMED if name != "kafka_offset"]
    fields += ["price", "code", "items", "grid", "http"]
    return [sql(f"SELECT {field} AS v FROM {table} ORDER BY id") for field in fields]
