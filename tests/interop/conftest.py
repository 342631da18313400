import os
import subprocess
import tempfile

import pytest
from harness import CACHE, ROOT, Weir

# Markers of tests that run only with the option of the same name.
OPTIONAL = {"spark": "Spark", "trino": "Trino", "old_brokers": "Kafka 2.7 and 3.7"}
# These spend minutes on killing servers or on waiting for timeouts, and CI has an hour in all.
SLOW_FILES = {"test_archive_shared.py", "test_broker_faults.py", "test_chaos.py", "test_oauth.py"}


def pytest_addoption(parser):
    parser.addoption("--ci", action="store_true", help="leave out the slow tests")
    for marker, software in OPTIONAL.items():
        option = "--" + marker.replace("_", "-")
        parser.addoption(option, action="store_true", help=f"also install and test with {software}")


def pytest_configure(config):
    for marker, software in OPTIONAL.items():
        config.addinivalue_line("markers", f"{marker}: needs {software}, and runs only on request")


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        if config.getoption("ci") and item.path.name in SLOW_FILES:
            return True
        return any(item.get_closest_marker(m) and not config.getoption(m) for m in OPTIONAL)

    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]


@pytest.fixture
def start_weir(tmp_path):
    """`start_weir("serve", "--data-dir", ..., WEIR_HEARTBEAT="1s")` runs until the test ends."""
    started = []

    def start(*arguments, launcher=(), authority=None, **variables):
        log = tmp_path / f"weir-{len(started)}.log"
        arguments = [str(argument) for argument in arguments]
        started.append(Weir(log, arguments, variables, launcher, authority))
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


def make_certificate(directory, name, *options):
    key, certificate = directory / f"{name}.key", directory / f"{name}.crt"
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
        + ["-subj", f"/CN={name}", "-keyout", key, "-out", certificate, *options],
        check=True,
    )
    return key.read_text() + certificate.read_text()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with `authority.crt`, `broker.pem` that it has signed, and `stranger.crt`."""
    directory = tmp_path_factory.mktemp("certificates")
    make_certificate(directory, "authority")
    make_certificate(directory, "stranger")
    options = ["-CA", directory / "authority.crt", "-CAkey", directory / "authority.key"]
    options += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    (directory / "broker.pem").write_text(make_certificate(directory, "broker", *options))
    return directory
