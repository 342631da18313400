"""OAUTHBEARER with OIDC client credentials, to a real broker that validates the JWTs."""

import base64
import json
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from archives import NO_RING, lines_of, places, query, replay, subscribe
from harness import ROOT, eventually, free_port
from logins import AUDIENCE, ISSUER, KeyServer, TokenServer, listener_properties
from maven import kafka_plugin
from secured import assert_every_client_works, assert_hidden, read_all, refusals, write_config
from topics import new_topic

sys.path.append(str(ROOT / "tests"))

from chaos.cluster import private_cluster

QUICK_LOOKUP = {"WEIR_TIMEOUTS_LOOKUP": "2s"}


@pytest.fixture(scope="module")
def keys():
    with KeyServer() as keys:
        yield keys


@pytest.fixture(scope="module")
def login_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("logins") / "logins.ndjson"
    path.touch()
    return path


@pytest.fixture(scope="module")
def cluster(certificates, keys, login_file, tmp_path_factory):
    validation = f"""
        sasl.oauthbearer.jwks.endpoint.url={keys.url}
        sasl.oauthbearer.expected.issuer={ISSUER}
        sasl.oauthbearer.expected.audience={AUDIENCE}
        sasl.oauthbearer.clock.skew.seconds=0
    """
    allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys.url}"
    with private_cluster(
        1,
        KAFKA_TLS_PEM=str(certificates / "broker.pem"),
        KAFKA_CLASSPATH=kafka_plugin("RecordingValidator", tmp_path_factory.mktemp("classes")),
        KAFKA_PROPERTIES=listener_properties("RecordingValidator") + validation,
        JAVA_TOOL_OPTIONS=f"{allowed} -Dlogins={login_file}",
    ) as cluster:
        yield cluster


@pytest.fixture
def topic(cluster):
    with new_topic(cluster.brokers, partitions=2) as topic:
        yield topic


@pytest.fixture
def client():
    return f"weir-{uuid.uuid4().hex}"


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def start_provider(keys, client, port):
    with ExitStack() as servers:
        yield lambda: servers.enter_context(TokenServer(keys.key, client, port))


@pytest.fixture
def provider(start_provider):
    return start_provider()


@pytest.fixture
def logins(login_file, client):
    """What the broker has accepted from this test's client."""

    def logins():
        whole_lines = login_file.read_text().split("\n")[:-1]
        return [login for login in map(json.loads, whole_lines) if login["client"] == client]

    return logins


@pytest.fixture
def properties(certificates, client, port):
    return {
        "security.protocol": "sasl_ssl",
        "ssl.ca.location": str(certificates / "authority.crt"),
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.token.endpoint.url": f"http://127.0.0.1:{port}/oauth2/token",
        "sasl.oauthbearer.client.id": client,
        "sasl.oauthbearer.client.secret": TokenServer.secret,
    }


@pytest.fixture
def serve(cluster, topic, properties, start_weir, tmp_path):
    def serve(**variables):
        config = write_config(tmp_path, cluster.run("secure-address"), topic, properties)
        return start_weir("serve", "--config", config, **NO_RING, **variables)

    return serve


def secrets_of(provider):
    basic = base64.b64encode(f"{provider.client}:{provider.secret}".encode()).decode()
    signatures = [token.rsplit(".", 1)[1][:20] for token in provider.tokens]
    return [provider.secret, basic.rstrip("="), *signatures]


@pytest.mark.parametrize("reader", ["confluent", "weir"])
def test_scope_and_extensions_arrive(reader, provider, properties, serve, cluster, topic, logins):
    """The same properties mean the same to weir as to a librdkafka that has OIDC built in."""
    properties["sasl.oauthbearer.scope"] = "kafka api://cluster/.default"
    properties["sasl.oauthbearer.extensions"] = "logicalCluster=lkc-1,identityPoolId=pool-2"
    topic.write([{"id": 1}])
    if reader == "weir":
        weir = serve()
        weir.wait_ready()
        assert places(replay(weir, "orders", topic)) == [(0, 0)]
    else:
        address = {"bootstrap.servers": cluster.run("secure-address")}
        assert read_all(properties | address, topic.name) == [b'{"id": 1}']

    form = {"grant_type": "client_credentials", "scope": "kafka api://cluster/.default"}
    assert provider.forms == [form]
    assert logins()
    for login in logins():
        assert login["extensions"] == {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"}


def test_every_kind_of_client_gets_through_on_one_token(provider, serve, topic, properties, logins):
    secret = properties.pop("sasl.oauthbearer.client.secret")
    weir = serve(WEIR_KAFKA_PROPERTIES_SASL_OAUTHBEARER_CLIENT_SECRET=secret)
    assert_every_client_works(weir, topic)

    assert provider.forms == [{"grant_type": "client_credentials"}]
    assert len(logins()) >= 4
    assert {login["token"] for login in logins()} == set(provider.tokens)
    assert_hidden(weir, secrets_of(provider))


def test_a_live_stream_outlasts_its_tokens(provider, serve, topic, logins):
    provider.lifetime, count = 8, 150
    weir = serve()
    assert_every_client_works(weir, topic)
    began, earlier = time.monotonic(), len(provider.tokens)

    options = {"offsets": weir.json("GET", "/api/streams")[0]["end"], "limit": count}
    with ThreadPoolExecutor() as background, subscribe(weir, "orders", **options) as live:
        body = background.submit(live.read)
        for number in range(count):
            topic.write([{"id": 100 + number}])
            time.sleep(0.2)
        assert places(lines_of(body.result())) == [
            record[:2] for record in topic.records if json.loads(record.value)["id"] >= 100
        ]

    # The producers and the replay readers have been idle for longer than any token lasts.
    weir.publish("orders", [{"id": -1}])
    weir.json("PUT", "/api/streams/orders/metadata/note", "later")
    assert len(places(replay(weir, "orders", topic))) == 20 + count + 1
    assert query(weir, "SELECT count(*) AS n FROM orders") == [{"n": 20 + count + 1}]

    assert len({login["token"] for login in logins()}) >= 4
    assert logins()[-1]["reauthentications"] > logins()[0]["reauthentications"]
    # Renewals are shared too.
    lifetimes = (time.monotonic() - began) / provider.lifetime
    assert len(provider.tokens) - earlier <= 3 * lifetimes
    assert_hidden(weir, secrets_of(provider))


def test_a_provider_that_is_down_at_the_start_is_waited_for(start_provider, serve, topic):
    weir = serve(**QUICK_LOOKUP)
    bodies = refusals(weir, "token endpoint", "refused")
    provider = start_provider()
    assert_every_client_works(weir, topic)
    assert_hidden(weir, secrets_of(provider), bodies)


def test_a_wrong_secret_is_a_503_with_the_providers_error(provider, serve, topic):
    provider.secret = "not-yet-rotated"
    weir = serve(**QUICK_LOOKUP)
    bodies = refusals(weir, "token endpoint", "invalid_client")
    assert "invalid_client" in weir.log.read_text()
    provider.secret = TokenServer.secret
    assert_every_client_works(weir, topic)
    assert_hidden(weir, secrets_of(provider), bodies)


def test_a_provider_that_fails_past_a_tokens_end_delays_events(provider, serve, topic):
    provider.lifetime = 8
    weir = serve(WEIR_TIMEOUTS_OUTAGE="10m", **QUICK_LOOKUP)
    weir.wait_ready()
    with subscribe(weir, "orders", offsets=topic.end(), limit=20) as live:
        topic.write({"id": n} for n in range(10))
        provider.refusal = 503, {"error": "temporarily_unavailable"}
        eventually(
            "weir names the trouble",
            lambda: "temporarily_unavailable" in weir.answer("GET", "/readyz")[1],
        )
        topic.write({"id": n} for n in range(10, 20))
        provider.refusal = None
        assert places(lines_of(live.read())) == [record[:2] for record in topic.records]
    weir.wait_ready()
    assert_hidden(weir, secrets_of(provider))
