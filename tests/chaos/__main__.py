"""The command line of `scripts/chaos`."""

from __future__ import annotations

import argparse
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from .scenario import Settings, run

FINDINGS_SHOWN = 30


def parse_arguments() -> Settings:
    parser = argparse.ArgumentParser(
        prog="scripts/chaos",
        description="Breaks three Kafka brokers and two weir replicas under resuming clients. "
        "One topic also loses records to unclean elections, and is recreated. "
        "Exits with 1 if anything was lost, repeated or reordered without a gap report, or "
        "altered, or if a query's rows differ from the log's.",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=120,
        metavar="N",
        help="how long faults go on (default: 120); longer if a kind has not happened yet",
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=random.randrange(10**6),
        metavar="N",
        help="repeats a run's choices, though not its timing (default: random)",
    )
    parser.add_argument(
        "--archive", action="store_true", help="let the replicas share an archive, and check it too"
    )
    parser.add_argument(
        "--plant-loss", action="store_true", help="drop one event, which must fail the run"
    )
    return Settings(**vars(parser.parse_args()))


def main() -> int:
    settings = parse_arguments()
    # The brokers outlive this process unless it unwinds.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    directory = Path(tempfile.mkdtemp(prefix="weir-chaos."))
    print(f"seed {settings.seed}; weir's logs are in {directory} unless it passes", flush=True)
    findings = run(settings, directory)
    for finding in findings[:FINDINGS_SHOWN]:
        print(f"FINDING {finding}")
    if findings:
        print(f"failed; findings: {len(findings)}")
        return 1
    shutil.rmtree(directory)
    print("passed")
    return 0


sys.exit(main())
