"""One run: starts everything, lets the faults loose, and checks the outcome."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import Weir, eventually

from . import archive, queries
from .checker import check_archive, check_client, has_caught_up
from .clients import Client, CursorClient, LossyClient, OffsetsClient
from .cluster import private_cluster
from .faults import Faults
from .history import FIRST_PARTITIONS, REWRITTEN, STREAM, Ledger, Selection, Transcript
from .rewrites import Rewrites
from .rewritten_topic import RewrittenTopic
from .vacuity import check_coverage, check_rewrite_coverage
from .writer import Writer

Task = Callable[[threading.Event], None]


@dataclass(frozen=True)
class Settings:
    seconds: float
    seed: int
    archive: bool
    plant_loss: bool


def run(settings: Settings, directory: Path) -> list[str]:
    """Returns the findings. The replicas keep their logs and data in the directory."""
    ledger = Ledger()
    with private_cluster(3) as cluster, ExitStack() as stack:
        nodes = [[1 + (p + n) % 3 for n in range(3)] for p in range(FIRST_PARTITIONS)]
        cluster.create_topic(STREAM, nodes, {"min.insync.replicas": "2"})
        topic = RewrittenTopic(cluster, settings.seed)
        replicas = []
        for number in (1, 2):
            replicas.append(_start_replica(number, cluster.brokers, settings, directory))
            stack.callback(replicas[-1].kill)
            eventually("weir is ready", partial(replicas[-1].call, "GET", "/readyz"))

        absentees = [
            CursorClient("sse absent", is_restless=True),
            OffsetsClient("ndjson absent", is_restless=True),
        ]
        clients = [*_regular_clients(settings.plant_loss), *absentees]
        writers = [Writer(name, cluster.brokers, ledger, settings.seed) for name in "ab"]
        rewrites = _rewrites(topic, replicas, settings.archive)
        faults = Faults(cluster, replicas, ledger, absentees, settings.archive, rewrites)
        _play(settings, clients, writers, faults)

        if rewrites.findings:
            # The run was cut short, so the other checks would only add noise.
            return rewrites.findings

        transcripts = [client.transcript for client in clients]
        copies = [client.transcript for client in rewrites.clients]
        findings = check_coverage(
            ledger, transcripts, [client.transcript for client in absentees], settings.archive
        )
        findings += check_rewrite_coverage(topic.log, copies, rewrites.answers, settings.archive)
        if settings.archive:
            archive.await_cut(replicas, ledger.end())
            replay = archive.replay(replicas[1], ledger.end())
            for sql_set in ("COLD", "MERGED"):
                rows = queries.select(replicas[0], STREAM, sql_set).rows
                print(f"{sql_set}: {len(rows)} rows, {len(replay.gaps)} holes")
                findings += check_archive(ledger, rows, replay.gaps, sql_set)
            transcripts.append(replay)
        for transcript in transcripts:
            findings += check_client(ledger, transcript)
        for replica in replicas:
            if replica.process.poll() is not None or "panicked" in replica.log.read_text():
                findings.append(f"weir has crashed or panicked: see {replica.log}")
        _print_counts(faults, [*transcripts, *copies])
        return findings


def _start_replica(number: int, brokers: str, settings: Settings, directory: Path) -> Weir:
    arguments = ["serve", "--brokers", brokers, "--stream", f"{STREAM},{REWRITTEN}"]
    arguments += ["--data-dir", str(directory / f"data-{number}")]
    if settings.archive:
        arguments += ["--archive", str(directory / "archive"), "--archive-interval", "2s"]
    variables = {"WEIR_HEARTBEAT": "500ms"}
    if number == 2:
        # This replica resumes clients from Kafka, and the other mostly from its memory.
        variables["WEIR_MEMORY_RING"] = "16 KiB"
    return Weir(directory / f"weir-{number}.log", arguments, variables)


def _regular_clients(plant_loss: bool) -> list[Client]:
    red_ids = Selection(colour="red", fields=("id", "colour"))
    return [
        (LossyClient if plant_loss else CursorClient)("sse", is_restless=True),
        OffsetsClient("ndjson", is_restless=True),
        CursorClient("sse filtered", red_ids, is_restless=True),
        OffsetsClient("ndjson filtered", red_ids, is_restless=True),
        CursorClient("sse parts 0-3", Selection((0, 1, 2, 3)), is_restless=True),
        OffsetsClient("ndjson parts 4-5", Selection((4, 5)), is_restless=True),
        CursorClient(
            "sse parts 6-9, no control",
            Selection((6, 7, 8, 9)),
            is_restless=True,
            has_control=False,
        ),
        CursorClient("sse steady"),
        OffsetsClient("ndjson steady"),
        # Clean elections, expiry and new partitions must not look like a truncation.
        OffsetsClient("ndjson identity", is_restless=True, has_identity=True),
    ]


def _rewrites(topic: RewrittenTopic, replicas: list[Weir], has_archive: bool) -> Rewrites:
    sse = partial(CursorClient, stream=REWRITTEN)
    ndjson = partial(OffsetsClient, stream=REWRITTEN, has_identity=True)
    absentees = [sse("rewritten sse absent"), ndjson("rewritten ndjson absent")]
    clients = [
        *absentees,
        sse("rewritten sse steady"),
        ndjson("rewritten ndjson steady"),
        sse("rewritten sse, no control", has_control=False),
        sse("rewritten sse filtered", Selection(colour="red"), is_restless=True),
        ndjson("rewritten ndjson", is_restless=True),
    ]
    return Rewrites(topic, replicas, clients, absentees, has_archive)


def _play(settings: Settings, clients: list[Client], writers: list[Writer], faults: Faults) -> None:
    addresses = [replica.address for replica in faults.replicas]
    everyone = [*clients, *faults.rewrites.clients]
    with _running(partial(client.run, addresses, settings.seed) for client in everyone) as reading:
        with (
            _running(writer.run for writer in writers) as writing,
            _running(partial(faults.run, lane, settings.seed) for lane in faults.lanes()) as lanes,
        ):
            deadline = time.monotonic() + settings.seconds
            while time.monotonic() < deadline or not faults.have_all_happened():
                time.sleep(0.2)
                if any(task.done() for task in (*reading, *writing, *lanes)):
                    # It has failed, and leaving raises its error.
                    return
                if faults.rewrites.findings:
                    return
        # If a client never catches up, the checker names what it lacks.
        with suppress(AssertionError):
            eventually(
                "the clients have caught up",
                lambda: all(has_caught_up(faults.ledger, client.transcript) for client in clients),
            )
        faults.rewrites.check("at the end")


@contextmanager
def _running(tasks: Iterable[Task]) -> Iterator[list[Future[None]]]:
    """Runs each task on a thread. Leaving stops them, and raises the first one's error."""
    stop, listed = threading.Event(), list(tasks)
    with ThreadPoolExecutor(len(listed)) as threads:
        futures = [threads.submit(task, stop) for task in listed]
        try:
            yield futures
        finally:
            stop.set()
    for future in futures:
        future.result()


def _print_counts(faults: Faults, transcripts: list[Transcript]) -> None:
    print("faults:", ", ".join(f"{count} {kind}" for kind, count in sorted(faults.counts.items())))
    print(f"writes: {len(faults.ledger.acknowledged)} of {len(faults.ledger.sent)} acknowledged")
    print("queries checked after a loss:", dict(faults.rewrites.answers))
    print(f"{'client':26} {'events':>7} {'gaps':>5} {'responses':>10} {'interrupted':>12}")
    for t in transcripts:
        counts = f"{len(t.events):7} {len(t.gaps):5} {len(t.sources):10} {t.interruptions:12}"
        print(f"{t.name:26} {counts}")
