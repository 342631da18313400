"""Apicurio Registry, which has Confluent's API, and a door to it that a test can shut."""

from __future__ import annotations

import base64
import subprocess
import tarfile
import threading
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import PATIENCE, eventually, free_port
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


class Door(ThreadingHTTPServer):
    """Passes requests with the right password on to a registry, unless there is an `outage`."""

    username = "weir"
    password = "registry-secret-c41e"

    def __init__(self, registry: str) -> None:
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.registry = registry
        self.url = f"http://127.0.0.1:{self.server_port}"
        # A status to answer with, or "hang up".
        self.outage: int | str | None = None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _Forwarder(BaseHTTPRequestHandler):
    server: Door

    def do_GET(self) -> None:
        door, outage = self.server, self.server.outage
        login = base64.b64encode(f"{door.username}:{door.password}".encode()).decode()
        if isinstance(outage, int):
            self.send_error(outage)
        elif self.headers["Authorization"] != f"Basic {login}":
            self.send_error(401)
        elif outage is None:
            try:
                answer = urllib.request.urlopen(door.registry + self.path, timeout=PATIENCE)
            except urllib.error.HTTPError as refusal:
                answer = refusal
            with answer:
                body = answer.read()
            self.send_response(answer.status)
            self.send_header("Content-Type", answer.headers["Content-Type"])
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
