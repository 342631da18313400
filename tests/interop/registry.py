"""Registries with Confluent's API, and a door to one that a test can shut."""

from __future__ import annotations

import base64
import json
import subprocess
import tarfile
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from harness import PATIENCE, Loopback, Request, eventually, free_port
from maven import from_maven

APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"


@contextmanager
def apicurio(home: Path) -> Iterator[str]:
    """Runs a registry that keeps its schemas in memory, and yields its URL."""
    with tarfile.open(from_maven(APICURIO)) as archive:
        archive.extractall(home, filter="data")
    (jar,) = home.glob("*-runner.jar")
    port, log = free_port(), home / "log"
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
    options = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true"]
    listen = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    with log.open("wb") as output:
        process = subprocess.Popen(
            ["java", *options, *listen, "-jar", jar], cwd=home, stdout=output, stderr=output
        )

    def answers() -> bool:
        assert process.poll() is None, log.read_text()
        with urllib.request.urlopen(f"{url}/subjects", timeout=PATIENCE):
            return True

    try:
        eventually("the registry answers", answers)
        yield url
    finally:
        process.kill()
        process.wait()


class Door(Loopback):
    """Passes requests with the right password on to a registry, unless there is an `outage`."""

    username = "weir"
    password = "registry-secret-c41e"

    def __init__(self, registry: str) -> None:
        self.registry = registry
        # A status to answer with, or "hang up".
        self.outage: int | str | None = None
        super().__init__()

    def respond(self, request: Request) -> tuple[int, Any] | None:
        login = base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        if outage := self.outage:
            return (outage, b"") if isinstance(outage, int) else None
        if request.headers["Authorization"] != f"Basic {login}":
            return 401, b""
        try:
            answer = urllib.request.urlopen(self.registry + request.path, timeout=PATIENCE)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, answer.read()


class NewerRegistry(Loopback):
    """What Confluent's registry has and that Apicurio lacks: GUIDs, soft deletes and bearer tokens.

    Confluent's own is not on Maven Central.
    """

    token = "registry-token-90af"

    def __init__(self) -> None:
        self.paths: list[str] = []
        self._versions: list[dict[str, Any]] = []
        self._deleted: set[str] = set()
        super().__init__()

    def respond(self, request: Request) -> tuple[int, Any]:
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return 401, {"error_code": 401, "message": "Unauthorized"}
        self.paths.append(request.path)
        url = urlsplit(request.path)
        match request.command, *map(unquote, url.path.split("/")[1:]):
            case "POST", "subjects", subject, *_:
                return 200, self._register(subject, json.loads(request.body))
            case "DELETE", "subjects", subject:
                self._deleted.add(subject)
                return 200, [found["version"] for found in self._find(subject=subject)]
            case "GET", "subjects", subject, "versions", version:
                found = self._find(subject=subject, version=int(version))
                if found and (subject not in self._deleted or "deleted=true" in url.query.lower()):
                    return 200, found[0]
                return 404, {"error_code": 40401, "message": "Subject not found"}
            case "GET", "schemas", "ids" | "guids" as kind, name:
                if found := self._find(id=int(name)) if kind == "ids" else self._find(guid=name):
                    return 200, found[0]
                return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _find(self, **wanted: Any) -> list[dict[str, Any]]:
        return [version for version in self._versions if wanted.items() <= version.items()]

    def _register(self, subject: str, schema: dict[str, Any]) -> dict[str, Any]:
        if known := self._find(subject=subject, schema=schema["schema"]):
            return known[0]
        ids = {"id": len(self._versions) + 1, "guid": str(uuid.uuid4())}
        place = {"subject": subject, "version": len(self._find(subject=subject)) + 1}
        self._versions.append(schema | ids | place)
        return self._versions[-1]
