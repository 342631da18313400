"""Files from Maven Central, kept in the cache, and Java compiled against them."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path

from harness import CACHE, ROOT

POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>weir</groupId><artifactId>jars</artifactId><version>0</version>
  <dependencies>{}</dependencies>
</project>"""
DEPENDENCY = """<dependency>
  <groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>
</dependency>"""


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


def with_dependencies(name: str, *artifacts: str) -> str:
    """Fetches each `group:name:version` with what it depends on, and returns their class path."""
    folder = CACHE / "maven" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        wanted = "".join(DEPENDENCY.format(*artifact.split(":")) for artifact in artifacts)
        with tempfile.TemporaryDirectory(dir=folder.parent) as partial:
            fetched = Path(partial) / "fetched"
            (Path(partial) / "pom.xml").write_text(POM.format(wanted))
            options = ["-DincludeScope=runtime", f"-DoutputDirectory={fetched}"]
            subprocess.run(
                ["mvn", "-B", "-q", "dependency:copy-dependencies", *options],
                cwd=partial,
                check=True,
            )
            fetched.rename(folder)
    return f"{folder}/*"


def compile_java(name: str, classpath: str, into: Path) -> Path:
    """Compiles `java/NAME.java`, and returns the folder of its classes."""
    source = Path(__file__).parent / "java" / f"{name}.java"
    options = ["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", classpath, "-d", str(into)]
    subprocess.run(["javac", *options, str(source)], check=True)
    return into


def kafka_plugin(name: str, into: Path) -> str:
    """Compiles a class for the brokers of `scripts/kafka`, and returns its `KAFKA_CLASSPATH`."""
    jars = subprocess.check_output([ROOT / "scripts/kafka", "classpath"], text=True).strip()
    return str(compile_java(name, jars, into))
