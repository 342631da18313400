"""deploy/'s settings, Compose file and manifests are valid, and weir runs as they would run it."""

import json
import os
import re
import socket
import subprocess
import tomllib
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import kubernetes_validate
import pytest
import yaml
from deployment import DEPLOY, output_of, replaced
from harness import PATIENCE, ROOT, eventually, free_port, from_conda
from topics import new_topic

KEY = "a-key-for-the-deploy-tests"
REFERENCE = (DEPLOY / "weir.toml").read_text()
REFERENCE_WITH_EXAMPLES = re.sub(r"(?m)^#(?=\S)", "", REFERENCE)
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
IMAGE_VARIABLES = dict(re.findall(r"(WEIR_\w+)=(\S+)", DOCKERFILE))


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def status_of(weir, *request):
    try:
        weir.call(*request)
    except HTTPError as error:
        return error.code
    return 200


def test_the_reference_config_runs_as_it_stands(start_weir, tmp_path):
    weir = start_weir("serve", "--config", DEPLOY / "weir.toml", "--data-dir", tmp_path / "data")
    weir.publish("articles", [{"name": "shown"}, {"event": {"is_internal_message": True}}])
    assert [event["name"] for event in weir.read("articles", since=0)] == ["shown"]


# A registry takes a token, or else a username and password.
@pytest.mark.parametrize("left_out", ["token", "username|password"])
def test_the_reference_config_loads_with_all_its_examples(
    start_weir, tmp_path, certificates, left_out
):
    (tmp_path / "partner").write_text(KEY)
    text = replaced(
        re.sub(rf"(?m)^({left_out}) = .*", "", REFERENCE_WITH_EXAMPLES),
        {
            "/run/secrets": tmp_path,
            "127.0.0.1:9090": f"127.0.0.1:{free_port()}",
            "/etc/weir/tls/fullchain.pem": certificates / "broker.crt",
            "/etc/weir/tls/key.pem": certificates / "broker.key",
        },
    )
    # weir starts without the services that it depends on, so a socket that never answers will do.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        config = tmp_path / "weir.toml"
        config.write_text(re.sub(r"[\w-]+\.example\.com(:\d+)?", address, text))
        arguments = ("serve", "--config", config, "--data-dir", tmp_path / "data")
        weir = start_weir(
            *arguments,
            authority=certificates / "authority.crt",
            WEIR_KAFKA_PROPERTIES_SASL_PASSWORD="unused",
        )
        access = json.loads(weir.call("GET", "/api/access", headers=bearer(KEY)))
        weir.kill()
    assert access["identity"] == "partner"


def keys_known_to_weir(section, tmp_path):
    """weir lists them when it meets one that it does not know."""
    config = tmp_path / "probe.toml"
    config.write_text(".".join([*section, "no_such_key"]) + " = 1")
    command = [os.environ["WEIR"], "serve", "--config", config]
    refusal = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stderr
    assert "expected" in refusal, refusal
    return set(re.findall(r"`(\w+)`", refusal.partition("expected")[2]))


def test_the_reference_config_names_every_key(tmp_path):
    settings = tomllib.loads(REFERENCE_WITH_EXAMPLES)
    sections = {(): settings, ("streams", "articles"): settings["streams"]["articles"]}
    sections |= {(name,): keys for name, keys in settings.items() if isinstance(keys, dict)}
    del sections["streams",]
    # These exclude Kafka, so a comment names them.
    sections["streams", "articles"] |= {"partitions": None, "retention": None}
    for section, keys in sections.items():
        assert keys_known_to_weir(section, tmp_path) == set(keys), section


def test_the_build_context_holds_all_that_cargo_reads():
    manifest = tomllib.loads((ROOT / "Cargo.toml").read_text())
    needed = {ROOT / name for name in ("Cargo.lock", "benches", *manifest["workspace"]["members"])}
    for source in (ROOT / "src").rglob("*.rs"):
        embedded = re.findall(r'include_(?:str|bytes)!\(\s*"(.+?)"', source.read_text())
        needed |= {source, *((source.parent / path).resolve() for path in embedded)}
    assert {ROOT / "openapi.yaml", ROOT / "console/index.html"} <= needed
    for pattern in (ROOT / ".dockerignore").read_text().splitlines():
        for path in needed:
            relative = path.relative_to(ROOT)
            is_left_out = relative.is_relative_to(pattern) or (
                pattern.startswith("**/") and pattern[3:] in relative.parts
            )
            assert not is_left_out, f"{pattern} leaves out {relative}"


@pytest.fixture
def start_container(start_weir, brokers, tmp_path):
    """Runs the image's weir with these arguments and files, which map a path to its text."""

    def start(arguments, files):
        def moved(text):
            return re.sub(r"(?<![\w/])/(etc|run|var)/", rf"{tmp_path}/\1/", text)

        for path, text in files.items():
            Path(moved(path)).parent.mkdir(parents=True, exist_ok=True)
            Path(moved(path)).write_text(moved(text))
        variables = {name: moved(value) for name, value in IMAGE_VARIABLES.items()}
        metrics = f"127.0.0.1:{free_port()}"
        variables |= {"WEIR_BROKERS": brokers, "WEIR_METRICS_LISTEN": metrics}
        weir = start_weir(*map(moved, arguments), "--stream", f"articles={topic.name}", **variables)
        started.append(weir)
        eventually("weir is ready", lambda: weir.call("GET", "/readyz"))
        with urlopen(f"http://{metrics}/metrics", timeout=PATIENCE) as response:
            assert b'weir_log_up{stream="articles"}' in response.read()
        return weir

    started = []
    with new_topic(brokers, 2) as topic:
        yield start
        for weir in started:
            weir.kill()


@pytest.fixture(scope="module")
def services():
    compose = from_conda("docker-compose=5.5.1") / "docker-compose"
    command = [compose, "--file", DEPLOY / "compose/compose.yaml", "config", "--format", "json"]
    return json.loads(output_of(*command, variables={"WEIR_KEY": KEY}))["services"]


def mounted_files(service):
    binds = [mount for mount in service.get("volumes", []) if mount["type"] == "bind"]
    return {mount["target"]: Path(mount["source"]).read_text() for mount in binds}


def test_the_compose_services_find_each_other(services):
    files = {name: mounted_files(service) for name, service in services.items()}
    build = services["weir"]["build"]
    assert Path(build["context"], build["dockerfile"]) == DEPLOY / "Dockerfile"

    settings = tomllib.loads(files["weir"][services["weir"]["command"][-1]])
    listeners = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].split(",")
    assert f"INTERNAL://{settings['brokers']}" in listeners

    prometheus = yaml.safe_load(files["prometheus"]["/etc/prometheus/prometheus.yml"])
    targets = prometheus["scrape_configs"][0]["static_configs"][0]["targets"]
    assert targets == [settings["metrics_listen"].replace("0.0.0.0", "weir")]
    assert all(f"/etc/prometheus/{f}" in files["prometheus"] for f in prometheus["rule_files"])

    provisioning = yaml.safe_load(files["grafana"]["/etc/grafana/provisioning/dashboards/weir.yml"])
    assert provisioning["providers"][0]["options"]["path"] + "/weir.json" in files["grafana"]

    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_weir_runs_as_in_compose(services, start_container):
    service = services["weir"]
    secrets = {secret["target"]: KEY for secret in service["secrets"]}
    weir = start_container(service["command"], mounted_files(service) | secrets)
    publish = ("POST", "/api/streams/articles/events", {"name": "Hello"})
    assert status_of(weir, *publish) in (401, 403)
    assert status_of(weir, *publish, bearer(KEY)) == 200
    assert [event["name"] for event in weir.read("articles", since=0)] == ["Hello"]
    weir.call("GET", re.search(r'HEALTHCHECK.*:8080(\S+)"', DOCKERFILE)[1])


@pytest.fixture(scope="module")
def manifests():
    return output_of(from_conda("kustomize=5.8.1") / "kustomize", "build", DEPLOY / "kubernetes")


@pytest.mark.parametrize("version", ["1.33", "1.37"])
def test_the_manifests_fit_the_schemas_of_kubernetes(manifests, version):
    for resource in yaml.safe_load_all(manifests):
        assert kubernetes_validate.validate(resource, version, strict=True) == version


def test_weir_runs_as_in_kubernetes(manifests, start_container):
    by_kind = {resource["kind"]: resource for resource in yaml.safe_load_all(manifests)}
    pod = by_kind["StatefulSet"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    folders = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert volumes["config"]["configMap"]["name"] == by_kind["ConfigMap"]["metadata"]["name"]
    assert folders["data"] == IMAGE_VARIABLES["WEIR_DATA_DIR"]
    assert f"USER {pod['securityContext']['runAsUser']}:" in DOCKERFILE

    config = by_kind["ConfigMap"]["data"]["weir.toml"]
    settings = tomllib.loads(config)
    ports = {port["name"]: f"0.0.0.0:{port['containerPort']}" for port in container["ports"]}
    assert ports == {"http": IMAGE_VARIABLES["WEIR_LISTEN"], "metrics": settings["metrics_listen"]}
    draining = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    draining += int(settings["timeouts"]["shutdown"].removesuffix("s"))
    assert draining < pod["terminationGracePeriodSeconds"]

    files = {f"{folders['config']}/weir.toml": config}
    for item in volumes["keys"]["secret"]["items"]:
        files[f"{folders['keys']}/{item['path']}"] = f"{KEY}-{item['key']}\n"
    weir = start_container(container["args"], files)
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert status_of(weir, "GET", container[probe]["httpGet"]["path"]) == 200
    read = ("POST", "/v2/articles", {"until": "now"})
    assert status_of(weir, *read) == 401
    assert status_of(weir, *read, bearer(f"{KEY}-reader")) == 200
    weir.process.terminate()
    assert weir.process.wait(PATIENCE) == 0


def test_the_systemd_units_commands_start_and_reload_weir(start_weir, tmp_path):
    unit = dict(re.findall(r"(?m)^(\w+)=(.*)", (DEPLOY / "weir.service").read_text()))
    moved = replaced(unit["Environment"], {"/etc/weir": tmp_path, "/var/lib": tmp_path})
    (tmp_path / "weir.toml").write_text("")
    variables = dict(pair.split("=") for pair in moved.split())
    weir = start_weir(*unit["ExecStart"].split()[1:], **variables)
    (tmp_path / "weir.toml").write_text("streams.added = {}")
    command = replaced(unit["ExecReload"], {"$MAINPID": weir.process.pid})
    subprocess.run(command, shell=True, check=True)
    eventually("the stream is served", lambda: weir.call("GET", "/v2/added?limit=0&control"))
