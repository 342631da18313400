import os
import subprocess
import tempfile

import pytest
from harness import CACHE, ROOT, Weir


def pytest_addoption(parser):
    parser.addoption("--spark", action="store_true", help="also install Spark and run its tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "spark: needs Spark, and runs only with --spark")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--spark"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("spark")])
        items[:] = [item for item in items if not item.get_closest_marker("spark")]


@pytest.fixture
def start_weir(tmp_path):
    """`start_weir("serve", "--data-dir", ..., WEIR_HEARTBEAT="1s")` runs until the test ends."""
    started = []

    def start(*arguments, **variables):
        log = tmp_path / f"weir-{len(started)}.log"
        started.append(Weir(log, [str(argument) for argument in arguments], variables))
        return started[-1]

    yield start
    for weir in started:
        weir.kill()
    for weir in started:
        log = weir.log.read_text()
        print(log)
        assert "panicked" not in log


@pytest.fixture(scope="session")
def brokers():
    if given := os.environ.get("WEIR_TEST_BROKERS"):
        yield given
        return
    (CACHE / "clusters").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="interop.", dir=CACHE / "clusters") as state:
        kafka, variables = ROOT / "scripts/kafka", {**os.environ, "KAFKA_STATE_DIR": state}
        try:
            yield subprocess.check_output([kafka, "up"], env=variables, text=True).split()[-1]
        finally:
            subprocess.run([kafka, "down"], env=variables, check=True)
