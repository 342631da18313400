"""What the interop tests share: weir as a process, other servers, and their installation."""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "weir"
# Only a test that has failed waits this long.
PATIENCE = 120.0


def eventually(what: str, probe: Callable[[], Any], patience: float = PATIENCE) -> Any:
    """Returns the probe's first true result. A server that is not up yet counts as false."""
    deadline, trouble = time.monotonic() + patience, None
    while time.monotonic() < deadline:
        try:
            if result := probe():
                return result
        except OSError as error:
            trouble = error
        time.sleep(0.1)
    raise AssertionError(f"gave up waiting until {what} (last error: {trouble})")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def from_conda(package: str) -> Path:
    """Installs a conda-forge package, such as `postgresql=17`, and returns its `bin` folder."""
    prefix = CACHE / "conda" / package.replace("=", "-")
    if not (prefix / ".complete").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        create = ["micromamba", "create", "-y", "-q", "--override-channels", "-c", "conda-forge"]
        subprocess.run([*create, "-p", str(prefix), package], check=True)
        (prefix / ".complete").touch()
    return prefix / "bin"


def from_debian(program: str, package: str) -> str:
    """The program's path. As root, a missing one is installed."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    if not shutil.which(program, path=path) and os.geteuid() == 0:
        quiet = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run(
            [*apt, "install", "-y", "--no-install-recommends", package], check=True, env=quiet
        )
    found = shutil.which(program, path=path)
    assert found, f"{program} is missing: install {package}"
    return found


class Weir:
    """`weir serve` or `weir demo` on a port that it keeps across restarts."""

    def __init__(self, log: Path, arguments: Sequence[str], variables: Mapping[str, str]) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        self.log = log
        self._command = [os.environ["WEIR"], *arguments, "--listen", self.address]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("WEIR_", "AWS_"))}
        self._variables = {**inherited, **variables}
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, env=self._variables, stdout=log, stderr=log
            )

        def is_alive() -> bool:
            assert self.process.poll() is None, self.log.read_text()
            return bool(self.call("GET", "/healthz"))

        eventually("weir listens", is_alive)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def call(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> bytes:
        """A body that is not bytes is sent as JSON. A status of 400 or more raises `HTTPError`."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, dict(headers or {}), method=method)
        with urllib.request.urlopen(request, timeout=PATIENCE) as response:
            return bytes(response.read())

    def json(self, method: str, path: str, body: Any = None) -> Any:
        return json.loads(self.call(method, path, body))

    def publish(self, stream: str, events: Sequence[Any], query: str = "") -> None:
        self.call("POST", f"/api/streams/{stream}/events?{query}", list(events))

    def read(self, stream: str, **options: Any) -> list[Any]:
        """All the events up to now that these options select."""
        ndjson = {"Accept": "application/x-ndjson"}
        body = self.call("POST", f"/v2/{stream}", {"until": "now", **options}, ndjson)
        return [json.loads(line) for line in body.split(b"\n") if line.strip()]
