"""Files from Maven Central, kept in the cache."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path

from harness import CACHE


def from_maven(artifact: str) -> Path:
    """Fetches `group:name:version[:type:classifier]`, without what it depends on."""
    folder = CACHE / "maven" / artifact.replace(":", "_")
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as partial:
            fetched = Path(partial) / "fetched"
            options = [f"-Dartifact={artifact}", f"-DoutputDirectory={fetched}"]
            subprocess.run(
                ["mvn", "-B", "-q", "dependency:copy", *options], cwd=partial, check=True
            )
            # The rename is atomic, so the cache is either whole or absent.
            fetched.rename(folder)
    (file,) = folder.iterdir()
    return file
