"""What the tests of deploy/ share: its files moved to loopback and a temporary folder."""

from __future__ import annotations

import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness import PATIENCE, ROOT, eventually

DEPLOY = ROOT / "deploy"


def replaced(text: str, replacements: Mapping[str, object]) -> str:
    """Insists on each, so that a change to a file cannot leave a test with a real address."""
    for old, new in replacements.items():
        assert old in text, f"{old!r} is no longer in the file"
        text = text.replace(old, str(new))
    return text


def output_of(*command: str | Path, variables: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def serving(command: Sequence[str | Path], port: int) -> Iterator[None]:
    """Runs a server for the length of the block, which starts once it listens."""
    with subprocess.Popen(command) as process:

        def listens() -> bool:
            assert process.poll() is None, f"{command[0]} has exited"
            socket.create_connection(("127.0.0.1", port)).close()
            return True

        try:
            eventually(f"{command[0]} listens", listens)
            yield
        finally:
            process.terminate()
