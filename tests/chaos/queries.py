"""SQL queries that return each record's place and id."""

from __future__ import annotations

import http.client
import json
from contextlib import closing
from dataclasses import dataclass

from harness import PATIENCE, Weir, eventually

from .history import Place

TEMPORARY = (429, 503, 504)


@dataclass(frozen=True)
class Answer:
    rows: list[tuple[Place, str]]
    planned: int


def select(replica: Weir, stream: str, sql_set: str, colour: str | None = None) -> Answer:
    """The first whole answer with status 200. Only temporary errors and aborts are retried."""
    sql = f"SELECT kafka_partition, kafka_offset, id FROM {stream}"
    if colour:
        sql += f" WHERE colour = '{colour}'"

    def attempt() -> Answer:
        with closing(http.client.HTTPConnection(replica.address, timeout=PATIENCE)) as connection:
            try:
                connection.request("POST", "/api/query", json.dumps({"set": sql_set, "sql": sql}))
                response = connection.getresponse()
                body = response.read().decode()
            except http.client.HTTPException as error:
                raise ConnectionError(repr(error)) from error
        if response.status in TEMPORARY:
            raise ConnectionError(body)
        assert response.status == 200, f"{sql_set}: {sql}: {body}"
        rows = [((r["kafka_partition"], r["kafka_offset"]), r["id"]) for r in json.loads(body)]
        return Answer(rows, int(response.headers["Weir-Records-Planned"]))

    answer: Answer = eventually(f"{replica.address} answers {sql_set}: {sql}", attempt)
    return answer


def await_index(replica: Weir, stream: str) -> None:
    """Creates the index on `colour` if it is new."""
    index = {"topic": stream, "field": "colour", "wait": 5}
    eventually(
        f"the index of {replica.address} has caught up",
        lambda: replica.json("PUT", "/api/index", index)["record_lag"] == 0,
    )
