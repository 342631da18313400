"""A Spark session on a local archive, with the settings that docs/archive.md shows."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness import CACHE
from maven import from_maven

PYSPARK = "4.1.4"
JARS = (
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
    "org.xerial:sqlite-jdbc:3.54.1.0",
)
# Runs a statement for each line of input, and answers with its rows.
DRIVER = """
import json, sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.config(map=json.loads(sys.argv[1])).getOrCreate()
for line in sys.stdin:
    rows = [row.asDict(recursive=True) for row in spark.sql(json.loads(line)).collect()]
    print("rows", json.dumps(rows), flush=True)
"""


def install() -> Path:
    """Returns the Python of an environment of PySpark's own: it is too large for every run."""
    venv = CACHE / f"pyspark-{PYSPARK}"
    if not (venv / ".complete").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", str(venv)], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", f"pyspark=={PYSPARK}"], check=True)
        (venv / ".complete").touch()
    return venv / "bin/python"


class Spark:
    def __init__(self, archive: Path, home: Path) -> None:
        extensions = "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"
        settings = {
            "spark.master": "local[2]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.local.dir": str(home),
            "spark.jars": ",".join(str(from_maven(jar)) for jar in JARS),
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.extensions": extensions,
            "spark.sql.catalog.weir": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.weir.type": "jdbc",
            "spark.sql.catalog.weir.uri": f"jdbc:sqlite:{archive}/catalog.db",
            "spark.sql.catalog.weir.warehouse": str(archive),
            "spark.sql.catalog.weir.cache-enabled": "false",
        }
        python = install()
        self._log = home / "spark.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [python, "-c", DRIVER, json.dumps(settings)],
                cwd=home,
                env={**os.environ, "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": str(python)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )

    def sql(self, statement: str) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(statement), file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith("rows "):
                return json.loads(line.removeprefix("rows "))
        raise AssertionError(f"Spark failed on {statement}:\n{self._log.read_text()}")

    def close(self) -> None:
        # The group holds the JVM too.
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
