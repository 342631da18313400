"""SASL/SCRAM over TLS to a real broker."""

import base64
import json
import sys
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka.admin import (
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from harness import PATIENCE, ROOT, eventually, with_files

sys.path.append(str(ROOT / "tests"))

from chaos.cluster import insist, private_cluster
from chaos.wire import NDJSON, Response

USER = "gateway"
PASSWORD = "sluice-gate-4711"
WRONG_PASSWORD = "flood-gate-0815"
# Debian's, Red Hat's and Alpine's.
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)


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
            {f'ssl.ca.location = "{certificates / trusts}.crt"' if trusts else ""}
            broker.address.family = "v4"
            debug = "security,conf,broker"
        """)
        return start_weir("serve", "--config", config, "--stream", stream, **more)

    return start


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


@pytest.mark.parametrize("source", ["system", "SSL_CERT_FILE", "ssl.ca.pem"])
def test_authorities_are_found_without_a_location(source, cluster, start_secured, certificates):
    authority = certificates / "authority.crt"
    bundles = {Path(bundle).resolve() for bundle in SYSTEM_BUNDLES if Path(bundle).exists()}
    assert bundles, "the system has no certificates: install ca-certificates"
    given = {
        "system": {"launcher": with_files(dict.fromkeys(bundles, authority))},
        "SSL_CERT_FILE": {"SSL_CERT_FILE": str(authority)},
        "ssl.ca.pem": {"WEIR_KAFKA_PROPERTIES_SSL_CA_PEM": authority.read_text()},
    }[source]
    stream = source.lower().replace(".", "_")
    cluster.create_topic(stream, [[1]])
    weir = start_secured(stream, trusts=None, **given)

    def is_ready():
        status, body = weir.answer("GET", "/readyz")
        assert "certificate verify failed" not in body
        return status == 200

    eventually("weir is ready", is_ready)
    weir.publish(stream, [{"name": "trusted"}])
    assert [event["name"] for event in weir.read(stream, since=0)] == ["trusted"]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"WEIR_KAFKA_PROPERTIES_SASL_PASSWORD": WRONG_PASSWORD}, "invalid credentials"),
        ({"trusts": "stranger"}, "certificate verify failed"),
        ({"trusts": None}, "certificate verify failed"),
        ({"host": "localhost"}, "certificate verify failed"),
    ],
    ids=[
        "wrong password",
        "untrusted certificate",
        "certificate that the system does not trust",
        "certificate for another host",
    ],
)
def test_a_refused_connection_is_a_503_that_names_the_cause(start_secured, mistake, cause):
    weir = start_secured("refused", WEIR_TIMEOUTS_LOOKUP="1s", **mistake)
    bodies = []

    def names_the_cause(*request):
        status, body = weir.answer(*request)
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
