"""Each guide in docs/guides works when its blocks are run in order."""

import contextlib
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import (
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from deployment import replaced
from harness import PATIENCE, ROOT, eventually, free_port

sys.path.append(str(ROOT / "tests"))

from chaos.cluster import private_cluster


class Reader:
    """Types a guide's blocks into a shell in one folder. What they start runs until `close`."""

    def __init__(self, folder):
        self.folder = folder
        self.groups = []
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith("WEIR_")}
        (folder / "bin").mkdir()
        (folder / "bin/weir").symlink_to(Path(os.environ["WEIR"]).resolve())
        self.variables |= {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}", "no_proxy": "*"}

    def follow(self, guide, replacements):
        """Returns what each block printed."""
        text = replaced((ROOT / "docs/guides" / guide).read_text(), replacements)
        outputs = []
        for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
            if language == "toml":
                (self.folder / "weir.toml").write_text(block)
            elif language == "text":
                assert outputs[-1] == block
            else:
                self.variables |= dict(re.findall(r"(?m)^export (\w+)='(.*)'$", block))
                program = {"sh": ["bash", "-e"], "python": [sys.executable]}[language]
                # A reader is slower than the server that the last block has started or reloaded.
                outputs.append(eventually(block, lambda c=[*program, "-c", block]: self.run(c))[0])
        return outputs

    def run(self, command):
        output = self.folder / f"output-{len(self.groups)}"
        with output.open("w") as file:
            shell = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.variables,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self.groups.append(shell.pid)
        if shell.wait(PATIENCE) != 0:
            raise ConnectionError(output.read_text())
        return [output.read_text()]

    def close(self):
        for group in self.groups:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)


@pytest.fixture
def reader(tmp_path):
    with contextlib.closing(Reader(tmp_path)) as reader:
        yield reader


@pytest.fixture
def demo(start_weir, tmp_path):
    return start_weir("demo", TMPDIR=str(tmp_path))


def test_the_mirror_guide(reader, demo):
    (reader.folder / "examples").symlink_to(ROOT / "examples")
    samples, _, rows, _ = reader.follow("mirror.md", {"127.0.0.1:8080": demo.address})
    assert samples.count("_namespace_") == samples.count('"name"') == len(rows.splitlines()) == 3

    page = {"name": "Neu", "is_part_of": {"identifier": "dewiki"}}
    demo.publish("articles", [page])
    with contextlib.closing(sqlite3.connect(reader.folder / "mirror.db")) as mirror:
        look_up = "SELECT 1 FROM articles WHERE name = 'Neu'"
        eventually("the mirror follows", lambda: mirror.execute(look_up).fetchone())


def test_the_analyst_guide(reader, demo):
    reader.variables["WEIR_URL"] = demo.url
    columns, events, pages, _, _, frame, oldest = reader.follow("analyst.md", {})
    assert "customers" in columns and "in_language" in columns
    assert "| update" in events and "| enwiki" in pages and "| oldest" in oldest
    assert "datetime64" in frame
    header, first, *_ = (reader.folder / "edits.csv").read_text().splitlines()
    assert header == "name,date_modified" and first.endswith("Z")


def test_the_managed_kafka_guide(reader, certificates):
    shutil.copy(certificates / "broker.crt", reader.folder / "fullchain.pem")
    shutil.copy(certificates / "broker.key", reader.folder / "key.pem")
    authority = str(certificates / "authority.crt")
    reader.variables |= {"SSL_CERT_FILE": authority, "CURL_CA_BUNDLE": authority}
    with private_cluster(1, KAFKA_TLS_PEM=str(certificates / "broker.pem")) as cluster:
        info = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        account = UserScramCredentialUpsertion("weir", info, b"your password")
        cluster.admin.alter_user_scram_credentials([account])["weir"].result()
        producer = Producer({"bootstrap.servers": cluster.brokers})
        for topic in ("orders.eu", "orders.us", "payroll"):
            cluster.create_topic(topic, [[1]])
            producer.produce(topic, b'{"total": 12}')
        assert producer.flush(PATIENCE) == 0
        address = f"127.0.0.1:{free_port()}"
        hosts = {"0.0.0.0:8443": address, "weir.example.com:8443": address}
        hosts["kafka.example.com:9093"] = cluster.run("secure-address")
        *_, event, _, count = reader.follow("managed-kafka.md", hosts)
    assert 'data: {"total":12' in event
    assert re.search(r"\| +1 \|", count), count
