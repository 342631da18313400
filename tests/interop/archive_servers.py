"""SeaweedFS and PostgreSQL on loopback, for an archive that replicas share."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from harness import eventually, free_port, from_conda
from pyarrow.fs import S3FileSystem  # type: ignore[import-untyped]


class Server:
    """A process that keeps its ports and its data across restarts."""

    stop_signal = signal.SIGKILL

    def __init__(self, home: Path, command: Sequence[str], **identity: Any) -> None:
        self._home, self._command, self._identity = home, command, identity
        self._process: subprocess.Popen[bytes] | None = None

    def answers(self) -> bool:
        raise NotImplementedError

    def start(self) -> None:
        """Does nothing to a server that runs."""
        log_path = self._home / "log"
        if self._process is None:
            with log_path.open("ab") as log:
                self._process = subprocess.Popen(
                    self._command, cwd=self._home, stdout=log, stderr=log, **self._identity
                )
        process = self._process

        def is_ready() -> bool:
            assert process.poll() is None, log_path.read_text()[-4000:]
            return self.answers()

        eventually(f"{type(self).__name__} answers", is_ready)

    def stop(self) -> None:
        if self._process is not None:
            self._process.send_signal(self.stop_signal)
            self._process.wait()
            self._process = None


def run(kind: Callable[[Path], Server]) -> Iterator[Server]:
    """The body of a fixture: a server in a folder of its own, which is not started yet."""
    # Not under pytest's own folder, which is closed to the user that PostgreSQL runs as.
    with tempfile.TemporaryDirectory(prefix="weir-interop.") as home:
        server = kind(Path(home))
        try:
            yield server
        finally:
            server.stop()


class SeaweedFS(Server):
    bucket = "lake"
    region = "us-east-1"
    access_key = "weir-access-key"
    secret_key = "s3-secret-8d1f0c77"

    def __init__(self, home: Path) -> None:
        credentials = [{"accessKey": self.access_key, "secretKey": self.secret_key}]
        identity = {"name": "weir", "credentials": credentials, "actions": ["Admin"]}
        (home / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = ("master", "volume", "filer", "s3")
        names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        distinct: set[int] = set()
        while len(distinct) < len(names):
            distinct.add(free_port())
        ports = dict(zip(names, distinct, strict=True))
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self._sockets = [
            Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock") for part in parts
        ]
        options = {
            **ports,
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "filer.localSocket": "filer.sock",
            "master.electionTimeout": "1s",
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
            "volume.max": 100,
            "volume.minFreeSpace": 0,
        }
        weed = str(from_conda("seaweedfs=4.18") / "weed")
        super().__init__(home, [weed, "server", *(f"-{k}={v}" for k, v in options.items())])

    def answers(self) -> bool:
        files = S3FileSystem(
            endpoint_override=self.endpoint,
            region=self.region,
            access_key=self.access_key,
            secret_key=self.secret_key,
            allow_bucket_creation=True,
        )
        files.create_dir(self.bucket)
        # The port opens before objects can be stored.
        with files.open_output_stream(f"{self.bucket}/ready") as probe:
            probe.write(b"ready")
        return True

    def stop(self) -> None:
        super().stop()
        # No option moves these, and a killed server leaves them behind.
        for socket in self._sockets:
            socket.unlink(missing_ok=True)


class PostgreSQL(Server):
    package = "postgresql=18"
    user = "weir"
    password = "pg-secret-52be9a41"
    # A fast shutdown, which does not wait for clients.
    stop_signal = signal.SIGINT

    def __init__(self, home: Path) -> None:
        """Every folder above `home` must be open to all users."""
        self._port = str(free_port())
        identity: dict[str, Any] = {}
        if os.geteuid() == 0:
            # PostgreSQL refuses root. Only root can read root's cache, and an
            # installation cannot be moved, so this one gets its own.
            create = [
                "micromamba",
                "create",
                "-y",
                "-q",
                "--override-channels",
                "-c",
                "conda-forge",
            ]
            subprocess.run([*create, "-p", str(home / "postgresql"), self.package], check=True)
            self._bin = home / "postgresql/bin"
            shutil.chown(home, "nobody")
            identity = {"user": "nobody", "group": 65534, "extra_groups": []}
        else:
            self._bin = from_conda(self.package)
        (home / "password").write_text(self.password)
        (home / "password").chmod(0o644)
        initdb = [str(self._bin / "initdb"), "--no-sync", "--no-locale", "--encoding=UTF8"]
        login = ["--auth=scram-sha-256", f"--username={self.user}", "--pwfile=password"]
        subprocess.run([*initdb, *login, "data"], cwd=home, check=True, **identity)
        listen = ["-h", "127.0.0.1", "-p", self._port, "-k", ""]
        super().__init__(home, [str(self._bin / "postgres"), "-D", "data", *listen], **identity)

    def url(self, database: str) -> str:
        return f"postgres://{self.user}:{self.password}@127.0.0.1:{self._port}/{database}"

    def psql(
        self, statement: str, database: str = "postgres"
    ) -> subprocess.CompletedProcess[bytes]:
        command = [str(self._bin / "psql"), "-X", "-c", statement, self.url(database)]
        return subprocess.run(command, capture_output=True, check=False)

    def answers(self) -> bool:
        return self.psql("SELECT 1").returncode == 0

    def new_database(self) -> str:
        """Returns its URL."""
        name = f"catalog_{uuid.uuid4().hex}"
        self.psql(f"CREATE DATABASE {name}").check_returncode()
        return self.url(name)
