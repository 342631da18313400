"""What the interop tests share: weir as a process, other servers, and their installation."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import socket
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "weir"
# Only a test that has failed waits this long.
PATIENCE = 120.0

# No AWS client, here or in a child process, may ask the machine's metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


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


def with_files(replacements: Mapping[Path, Path]) -> list[str]:
    """A launcher for a command that alone sees each of these files replaced by another."""
    unshare = ["unshare", "--mount", "--propagation=private"]
    if os.geteuid() != 0:
        unshare.append("--map-root-user")
    mounts = [["mount", "--bind", str(new), str(old)] for old, new in replacements.items()]
    return [*unshare, "sh", "-c", " && ".join([*map(shlex.join, mounts), 'exec "$@"']), "sh"]


class Loopback(ThreadingHTTPServer):
    """An HTTP server in this process, which answers as `respond` says."""

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), Request)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def respond(self, request: Request) -> tuple[int, Any] | None:
        """A status and a body, which is sent as JSON unless it is bytes. `None` hangs up."""
        raise NotImplementedError

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class Request(BaseHTTPRequestHandler):
    server: Loopback

    def do_GET(self) -> None:
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if answer := self.server.respond(self):
            status, body = answer
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Weir:
    """`weir serve` or `weir demo` on a port that it keeps across restarts."""

    def __init__(
        self,
        log: Path,
        arguments: Sequence[str],
        variables: Mapping[str, str],
        launcher: Sequence[str] = (),
        authority: Path | None = None,
    ) -> None:
        """For a weir with TLS, `authority` is the certificate to trust."""
        self._tls = ssl.create_default_context(cafile=authority) if authority else None
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"{'https' if authority else 'http'}://{self.address}"
        self.log = log
        self._command = [*launcher, os.environ["WEIR"], *arguments, "--listen", self.address]
        ours = ("WEIR_", "AWS_", "SSL_CERT_")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
        self._variables = {**inherited, **variables, "AWS_EC2_METADATA_DISABLED": "true"}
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
        with urllib.request.urlopen(request, timeout=PATIENCE, context=self._tls) as response:
            return bytes(response.read())

    def answer(self, method: str, path: str, body: Any = None) -> tuple[int, str]:
        """The status and the body, of a refusal too."""
        try:
            return 200, self.call(method, path, body, {"Accept": "application/x-ndjson"}).decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def wait_ready(self) -> None:
        eventually("weir is ready", lambda: self.call("GET", "/readyz"))

    def json(self, method: str, path: str, body: Any = None) -> Any:
        return json.loads(self.call(method, path, body))

    def publish(self, stream: str, events: Sequence[Any], query: str = "") -> None:
        self.call("POST", f"/api/streams/{stream}/events?{query}", list(events))

    def read(self, stream: str, **options: Any) -> list[Any]:
        """All the events up to now that these options select."""
        ndjson = {"Accept": "application/x-ndjson"}
        body = self.call("POST", f"/v2/{stream}", {"until": "now", **options}, ndjson)
        return [json.loads(line) for line in body.split(b"\n") if line.strip()]
