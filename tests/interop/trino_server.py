"""Trino on loopback, reading a shared archive with the settings that docs/archive.md shows."""

from __future__ import annotations

import json
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from archive_servers import SeaweedFS, Server
from harness import PATIENCE, free_port, from_conda

PACKAGE = "trino-server=434"
HEADERS = {
    "X-Trino-User": "test",
    "X-Trino-Catalog": "weir",
    "X-Trino-Schema": "weir",
    # Otherwise maintenance spares whatever is younger than a week.
    "X-Trino-Session": "weir.expire_snapshots_min_retention=0s,"
    "weir.remove_orphan_files_min_retention=0s",
}


def write_properties(path: Path, properties: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))


def catalog_properties(catalog: str, s3: SeaweedFS) -> dict[str, Any]:
    database = urlsplit(catalog)
    address = f"{database.hostname}:{database.port}{database.path}"
    return {
        "connector.name": "iceberg",
        "iceberg.catalog.type": "jdbc",
        "iceberg.jdbc-catalog.catalog-name": "weir",
        "iceberg.jdbc-catalog.driver-class": "org.postgresql.Driver",
        "iceberg.jdbc-catalog.connection-url": f"jdbc:postgresql://{address}",
        "iceberg.jdbc-catalog.connection-user": database.username,
        "iceberg.jdbc-catalog.connection-password": database.password,
        "iceberg.jdbc-catalog.default-warehouse-dir": f"s3://{s3.bucket}/weir",
        "fs.hadoop.enabled": "false",
        "fs.native-s3.enabled": "true",
        "s3.endpoint": s3.endpoint,
        "s3.region": s3.region,
        "s3.path-style-access": "true",
        "s3.aws-access-key": s3.access_key,
        "s3.aws-secret-key": s3.secret_key,
    }


class Trino(Server):
    def __init__(self, home: Path, catalog: str, s3: SeaweedFS) -> None:
        programs = from_conda(PACKAGE)
        installed = programs.parent / "opt/trino-server"
        # Loading the other plugins would take most of the start.
        (home / "plugin").mkdir()
        (home / "plugin/iceberg").symlink_to(installed / "plugin/iceberg")
        port = free_port()
        self._url = f"http://127.0.0.1:{port}"
        config = {
            "node.environment": "test",
            "node.bind-ip": "127.0.0.1",
            "node.internal-address": "127.0.0.1",
            "http-server.http.port": port,
            "discovery.uri": self._url,
        }
        write_properties(home / "etc/config.properties", config)
        write_properties(home / "etc/catalog/weir.properties", catalog_properties(catalog, s3))
        java = [str(programs / "java"), "-Xmx1g", "-XX:+UseG1GC", "-XX:TieredStopAtLevel=1"]
        options = ["-Dfile.encoding=UTF-8", "-Duser.timezone=UTC", "-Dconfig=etc/config.properties"]
        main = ["-cp", f"{installed}/lib/*", "io.trino.server.TrinoServer"]
        super().__init__(home, [*java, *options, *main])

    def answers(self) -> bool:
        if self._request(f"{self._url}/v1/info")["starting"]:
            return False
        # The one node takes a moment more to find itself.
        return bool(self.sql("SELECT 1 FROM system.runtime.nodes WHERE state = 'active'"))

    def sql(self, statement: str) -> list[dict[str, Any]]:
        page = self._request(f"{self._url}/v1/statement", statement.encode())
        rows = []
        while True:
            assert "error" not in page, f"Trino failed on {statement}: {page['error']['message']}"
            names = [column["name"] for column in page.get("columns", [])]
            rows += [dict(zip(names, row, strict=True)) for row in page.get("data", [])]
            if "nextUri" not in page:
                return rows
            page = self._request(page["nextUri"])

    def _request(self, url: str, body: bytes | None = None) -> Any:
        request = urllib.request.Request(url, body, HEADERS)
        with urllib.request.urlopen(request, timeout=PATIENCE) as response:
            return json.load(response)
