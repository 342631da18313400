"""Amazon MSK's IAM login, to a real broker that has botocore check each token's signature."""

import sys
from pathlib import Path
from urllib.parse import quote

import pytest
from archives import NO_RING, places, replay
from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
from harness import ROOT, Loopback, with_files
from logins import ContainerAgent, Iam, listener_properties
from maven import kafka_plugin
from secured import assert_every_client_works, assert_hidden, read_all, refusals, write_config
from topics import new_topic

sys.path.append(str(ROOT / "tests"))

from chaos.cluster import private_cluster

PROVISIONED = "b-1.orders.abc123.c2.kafka.eu-north-1.amazonaws.com"
SERVERLESS = "boot-abc123.c1.kafka-serverless.ap-south-1.amazonaws.com"


class InstanceMetadata(Loopback):
    asked = False

    def respond(self, request):
        self.asked = True
        return 404, None


@pytest.fixture(scope="module")
def iam():
    with Iam() as iam:
        yield iam


@pytest.fixture(scope="module")
def cluster(certificates, iam, tmp_path_factory):
    with private_cluster(
        1,
        KAFKA_TLS_PEM=str(certificates / "broker.pem"),
        KAFKA_CLASSPATH=kafka_plugin("AskingValidator", tmp_path_factory.mktemp("classes")),
        KAFKA_PROPERTIES=listener_properties("AskingValidator"),
        JAVA_TOOL_OPTIONS=f"-Dchecker={iam.url}",
    ) as cluster:
        yield cluster


@pytest.fixture
def topic(cluster):
    with new_topic(cluster.brokers, partitions=2) as topic:
        yield topic


@pytest.fixture
def properties(certificates):
    return {
        "security.protocol": "sasl_ssl",
        "ssl.ca.location": str(certificates / "authority.crt"),
        "sasl.mechanism": "OAUTHBEARER",
    }


@pytest.fixture
def serve(cluster, topic, properties, start_weir, tmp_path):
    """weir has an empty home, and must not ask for instance metadata, which is turned off."""

    def serve(host=None, **variables):
        address, launcher = cluster.run("secure-address"), ()
        if host:
            # For weir alone, the name means loopback, and no name server is asked.
            (tmp_path / "hosts").write_text(f"127.0.0.1 {host}\n")
            (tmp_path / "nsswitch.conf").write_text("hosts: files\n")
            files = {Path("/etc", name): tmp_path / name for name in ("hosts", "nsswitch.conf")}
            address, launcher = address.replace("127.0.0.1", host), with_files(files)
            properties["ssl.endpoint.identification.algorithm"] = "none"
        properties["sasl.oauthbearer.method"] = "aws_msk_iam"
        return start_weir(
            *("serve", "--config", write_config(tmp_path, address, topic, properties)),
            launcher=launcher,
            HOME=str(tmp_path),
            AWS_EC2_METADATA_SERVICE_ENDPOINT=instance.url,
            **NO_RING,
            **variables,
        )

    with InstanceMetadata() as instance:
        yield serve
    assert not instance.asked


def variables_of(identity):
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    return {name: value for name, value in zip(names, identity, strict=True) if value}


def profile_of(name, identity):
    lines = [f"{key.lower()} = {value}\n" for key, value in variables_of(identity).items()]
    return f"[{name}]\n{''.join(lines)}\n"


def logins_of(iam, identity):
    return [login for login in iam.logins if login.access_key == identity.access_key]


def secrets_of(iam, identity):
    secrets = [secret for secret in identity[1:] if secret]
    escaped = [quote(secret, safe="") for secret in secrets]
    return [*secrets, *escaped, *(login.token for login in logins_of(iam, identity))]


def assert_reads(weir, topic):
    topic.write([{"id": 1}])
    weir.wait_ready()
    assert places(replay(weir, "orders", topic)) == [(0, 0)]


@pytest.mark.parametrize("temporary", [False, True])
def test_the_broker_accepts_amazons_signer(temporary, iam, cluster, topic, properties, monkeypatch):
    """Shows that the other tests ask of weir what MSK asks."""
    identity = iam.new_identity(temporary=temporary)
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    for name, value in variables_of(identity).items():
        monkeypatch.setenv(name, value)
    token, expiry = generate_auth_token("eu-west-1")
    properties["bootstrap.servers"] = cluster.run("secure-address")
    properties["oauth_cb"] = lambda _: (token, expiry / 1000)
    topic.write([b"signed"])
    assert read_all(properties, topic.name) == [b"signed"]
    assert {login.region for login in logins_of(iam, identity)} == {"eu-west-1"}


def test_every_kind_of_client_gets_through(iam, serve, topic):
    identity = iam.new_identity(temporary=True)
    weir = serve(AWS_REGION="eu-west-1", **variables_of(identity))
    assert_every_client_works(weir, topic)
    assert len(logins_of(iam, identity)) >= 4
    assert_hidden(weir, secrets_of(iam, identity))


@pytest.mark.parametrize(
    ("given", "region"),
    [
        ({"AWS_DEFAULT_REGION": "us-east-2"}, "us-east-2"),
        ({"AWS_DEFAULT_REGION": "us-east-2", "AWS_REGION": "us-west-2"}, "us-west-2"),
        ({"AWS_REGION": "us-west-2", "host": PROVISIONED}, "eu-north-1"),
        ({"host": SERVERLESS}, "ap-south-1"),
        ({"WEIR_KAFKA_AWS_REGION": "sa-east-1", "host": PROVISIONED}, "sa-east-1"),
    ],
    ids=["default variable", "variable", "host", "serverless host", "setting"],
)
def test_the_region_is_the_setting_the_hosts_or_a_variable(given, region, iam, serve, topic):
    identity = iam.new_identity(temporary=False)
    assert_reads(serve(**given, **variables_of(identity)), topic)
    assert {login.region for login in logins_of(iam, identity)} == {region}


@pytest.mark.parametrize("is_named", [False, True], ids=["default profile", "named profile"])
def test_credentials_come_from_the_shared_file(is_named, iam, serve, topic, tmp_path):
    default, named = iam.new_identity(temporary=False), iam.new_identity(temporary=True)
    file = tmp_path / ("elsewhere" if is_named else ".aws") / "credentials"
    file.parent.mkdir()
    file.write_text(profile_of("default", default) + profile_of("gateway", named))
    choice = {"AWS_SHARED_CREDENTIALS_FILE": str(file), "AWS_PROFILE": "gateway"}

    weir = serve(AWS_REGION="eu-west-1", **(choice if is_named else {}))
    assert_reads(weir, topic)
    used, unused = (named, default) if is_named else (default, named)
    assert logins_of(iam, used) and not logins_of(iam, unused)
    assert_hidden(weir, secrets_of(iam, used))


@pytest.mark.parametrize("platform", ["ECS", "EKS"])
def test_credentials_come_from_a_container_agent(platform, iam, serve, topic, tmp_path):
    identity = iam.new_identity(temporary=True)
    (tmp_path / "token").write_text(ContainerAgent.authorization)
    authorization = {
        "ECS": {"AWS_CONTAINER_AUTHORIZATION_TOKEN": ContainerAgent.authorization},
        "EKS": {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(tmp_path / "token")},
    }[platform]
    with ContainerAgent(identity) as agent:
        agent.identity = None
        weir = serve(
            AWS_REGION="eu-west-1",
            AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{agent.url}/v1/credentials",
            WEIR_TIMEOUTS_LOOKUP="2s",
            **authorization,
        )
        bodies = refusals(weir, "AWS credentials")
        agent.identity = identity
        assert_reads(weir, topic)
    assert logins_of(iam, identity)
    assert_hidden(weir, [*secrets_of(iam, identity), agent.authorization], bodies)


def test_missing_credentials_are_a_503_that_says_so(serve):
    refusals(serve(AWS_REGION="eu-west-1", WEIR_TIMEOUTS_LOOKUP="2s"), "AWS credentials")


def test_a_wrong_key_is_a_503_with_the_brokers_answer(iam, serve):
    identity = iam.new_identity(temporary=True)._replace(secret_key="mistyped-0d5c")
    weir = serve(AWS_REGION="eu-west-1", WEIR_TIMEOUTS_LOOKUP="2s", **variables_of(identity))
    bodies = refusals(weir, "invalid_token")
    assert not logins_of(iam, identity)
    assert_hidden(weir, secrets_of(iam, identity), bodies)
