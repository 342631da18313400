"""SASL/SCRAM over TLS to a real broker."""

import base64
import json
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import closing

import pytest
from confluent_kafka.admin import (
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from harness import PATIENCE, ROOT, eventually

sys.path.append(str(ROOT / "tests"))

from chaos.cluster import insist, private_cluster
from chaos.wire import NDJSON, Response

USER = "gateway"
PASSWORD = "sluice-gate-4711"
WRONG_PASSWORD = "flood-gate-0815"


def make_certificate(directory, name, *options):
    key, certificate = directory / f"{name}.key", directory / f"{name}.crt"
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
        + ["-subj", f"/CN={name}", "-keyout", key, "-out", certificate, *options],
        check=True,
    )
    return key.read_text() + certificate.read_text()


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    directory = tmp_path_factory.mktemp("certificates")
    make_certificate(directory, "authority")
    make_certificate(directory, "stranger")
    options = ["-CA", directory / "authority.crt", "-CAkey", directory / "authority.key"]
    options += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    (directory / "broker.pem").write_text(make_certificate(directory, "broker", *options))
    return directory


@pytest.fixture(scope="module")
def cluster(certificates):
    with private_cluster(1, KAFKA_TLS_PEM=str(certificates / "broker.pem")) as cluster:
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            info = ScramCredentialInfo(mechanism, 4096)
            change = UserScramCredentialUpsertion(USER, info, PASSWORD.encode())
            cluster.admin.alter_user_scram_credentials([change])[USER].result()
        described = cluster.admin.describe_user_scram_credentials
        insist(
            "the broker knows both credentials",
            lambda: len(described([USER])[USER].result().scram_credential_infos) == 2,
        )
        cluster.create_topic("refused", [[1]])
        yield cluster


@pytest.fixture
def start_secured(cluster, certificates, start_weir, tmp_path):
    """Logs all it can, librdkafka's own tracing included, since that must hold no password."""

    def start(stream, *, host="127.0.0.1", trusts="authority", mechanism="SCRAM-SHA-512", **more):
        config = tmp_path / "weir.toml"
        config.write_text(f"""
            brokers = "{cluster.run("secure-address").replace("127.0.0.1", host)}"
            data_dir = "{tmp_path / "data"}"
            log.level = "debug"
            kafka.allow_publish = true

            [kafka.properties]
            security.protocol = "sasl_ssl"
            sasl.mechanism = "{mechanism}"
            sasl.username = "{USER}"
            sasl.password = "{PASSWORD}"
            ssl.ca.location = "{certificates / trusts}.crt"
            broker.address.family = "v4"
            debug = "security,conf,broker"
        """)
        return start_weir("serve", "--config", config, "--stream", stream, **more)

    return start


def answer(weir, method, path, body=None):
    try:
        return 200, weir.call(method, path, body, NDJSON).decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def assert_no_password(weir, *texts):
    log = weir.log.read_text()
    assert "DEBUG" in log and "sasl.password" in log, "the log does not show the configuration"
    for text in (log, weir.call("GET", "/metrics").decode(), *texts):
        for password in (PASSWORD, WRONG_PASSWORD):
            assert password not in text
            assert base64.b64encode(password.encode()).decode().rstrip("=") not in text


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_every_kind_of_kafka_client_gets_through(cluster, start_secured, mechanism):
    stream = mechanism.lower().replace("-", "_")
    cluster.create_topic(stream, [[1], [1]])
    weir = start_secured(stream, mechanism=mechanism)
    eventually("weir is ready", lambda: weir.call("GET", "/readyz"))
    names = [f"name {number}" for number in range(3000)]

    with closing(Response(weir.address, stream, {"limit": len(names)}, NDJSON)) as live:
        weir.publish(stream, [{"name": name} for name in names], "partition=1")
        assert [frame.data["name"] for frame in live.frames if frame.kind == "message"] == names

    # The companion topic must carry both to a replica that starts with nothing.
    index = {"topic": stream, "field": "name"}
    weir.json("PUT", "/api/index", index)
    weir.json("PUT", f"/api/streams/{stream}/metadata/note", "shared")
    assert "kept locally" not in weir.log.read_text()
    assert_no_password(weir)
    weir.kill()
    data = weir.log.with_name("fresh-data")
    weir = start_secured(stream, mechanism=mechanism, WEIR_DATA_DIR=str(data))
    eventually(
        "the index is built", lambda: weir.json("POST", "/api/index", index)["record_lag"] == 0
    )
    assert weir.json("GET", f"/api/streams/{stream}/metadata/note") == "shared"
    assert [event["name"] for event in weir.read(stream, since=0)] == names

    query = {"sql": f"SELECT kafka_offset FROM {stream} WHERE name = 'name 1500'"}
    request = urllib.request.Request(f"{weir.url}/api/query", json.dumps(query).encode())
    with urllib.request.urlopen(request, timeout=PATIENCE) as response:
        assert json.load(response) == [{"kafka_offset": 1500}]
        assert int(response.headers["Weir-Records-Planned"]) < len(names)
    assert_no_password(weir)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"WEIR_KAFKA_PROPERTIES_SASL_PASSWORD": WRONG_PASSWORD}, "invalid credentials"),
        ({"trusts": "stranger"}, "certificate verify failed"),
        ({"host": "localhost"}, "certificate verify failed"),
    ],
    ids=["wrong password", "untrusted certificate", "certificate for another host"],
)
def test_a_refused_connection_is_a_503_that_names_the_cause(start_secured, mistake, cause):
    weir = start_secured("refused", WEIR_TIMEOUTS_LOOKUP="1s", **mistake)
    bodies = []

    def names_the_cause(*request):
        status, body = answer(weir, *request)
        bodies.append(body)
        assert status == 503, body
        return cause in body

    for request in [
        ("GET", "/readyz"),
        ("GET", "/v2/refused"),
        ("GET", "/api/streams"),
        ("POST", "/api/streams/refused/events", [{}]),
        ("POST", "/api/query", {"sql": "SELECT * FROM refused"}),
        ("PUT", "/api/index", {"topic": "refused", "field": "name"}),
    ]:
        # On a slow machine, the first look-up can time out before the handshake has failed.
        eventually(f"{request} names the cause", lambda request=request: names_the_cause(*request))
    print(bodies[-1])
    assert 'weir_log_up{stream="refused"} 0' in weir.call("GET", "/metrics").decode()
    assert_no_password(weir, *bodies)
