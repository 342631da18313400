"""Earlier versions of Kafka from Maven Central, with ZooKeeper, on loopback."""

from __future__ import annotations

import signal
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from archive_servers import Server
from harness import free_port
from maven import with_dependencies

JAVA = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
JAVA += ["-Djava.net.preferIPv4Stack=true"]
# Kafka names no SLF4J binding, and logs nothing without one.
LOGGING = ("org.slf4j:slf4j-api:1.7.36", "org.slf4j:slf4j-simple:1.7.36")


def jars_of(version: str) -> str:
    return with_dependencies(f"kafka-{version}", f"org.apache.kafka:kafka_2.13:{version}", *LOGGING)


def write_properties(file: Path, properties: Mapping[str, Any]) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))


class ZooKeeper(Server):
    def __init__(self, home: Path, classpath: str) -> None:
        self.port = free_port()
        listen = {"clientPortAddress": "127.0.0.1", "clientPort": self.port}
        write_properties(home / "zoo.cfg", {"dataDir": home, "admin.enableServer": False, **listen})
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        super().__init__(home, [*JAVA, "-cp", classpath, main, "./zoo.cfg"])

    def answers(self) -> bool:
        with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
            connection.sendall(b"srvr")
            return b"Zookeeper version" in connection.recv(100)


class Broker(Server):
    """One that is made with the home and the port of an earlier one takes over its data."""

    # A killed broker's place in ZooKeeper stays taken for a while.
    stop_signal = signal.SIGTERM

    def __init__(
        self, home: Path, port: int, zookeeper: ZooKeeper, classpath: str, more: Mapping[str, Any]
    ) -> None:
        self.address = f"127.0.0.1:{port}"
        properties = {
            "broker.id": 1,
            "zookeeper.connect": f"127.0.0.1:{zookeeper.port}",
            "listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": "data",
            "auto.create.topics.enable": False,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "log.retention.ms": -1,
            "log.cleaner.dedupe.buffer.size": 1 << 24,
        }
        write_properties(home / "broker.properties", {**properties, **more})
        # Readiness is read from the log, so it must hold this run alone.
        (home / "log").write_text("")
        super().__init__(home, [*JAVA, "-cp", classpath, "kafka.Kafka", "broker.properties"])

    def answers(self) -> bool:
        return "[KafkaServer id=1] started" in (self._home / "log").read_text()
