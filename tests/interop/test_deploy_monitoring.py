"""The alert rules and the dashboard, under promtool and on a real Prometheus that scrapes weir."""

import json
import re
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml
from deployment import DEPLOY, output_of, replaced, serving
from harness import PATIENCE, eventually, free_port, from_debian

RULES = DEPLOY / "prometheus/alerts.yml"
RULE_TESTS = DEPLOY / "prometheus/alerts.test.yml"
ALERTS = {
    rule["alert"]: rule["expr"]
    for group in yaml.safe_load(RULES.read_text())["groups"]
    for rule in group["rules"]
}
DASHBOARD = json.loads((DEPLOY / "grafana/weir.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
KEY = "a-key-for-the-deploy-tests"


def test_promtool_accepts_the_config_and_the_rules():
    promtool = from_debian("promtool", "prometheus")
    said = output_of(promtool, "check", "config", DEPLOY / "prometheus/prometheus.yml")
    assert f"{len(ALERTS)} rules found" in said


def test_each_alert_fires_in_a_unit_test():
    output_of(from_debian("promtool", "prometheus"), "test", "rules", RULE_TESTS)
    tests = yaml.safe_load(RULE_TESTS.read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == set(ALERTS)


@pytest.fixture
def metrics_address(start_weir, tmp_path):
    """Of a weir that has done a little of everything, since a series may start with its use."""
    address, config = f"127.0.0.1:{free_port()}", tmp_path / "weir.toml"
    config.write_text(f"""
        metrics_listen = "{address}"
        archive = {{ location = "{tmp_path}/archive", interval = "1s" }}
        streams.articles = {{ partitions = 1, indexes = ["name"] }}
        # Never asked: no record here is in Confluent's format.
        schema_registry.url = "http://{address}"
        [auth.keys.all]
        secret = "{KEY}"
        scopes = ["stream", "query", "publish"]
        events_per_second = 1000
    """)
    weir = start_weir("serve", "--config", config, "--data-dir", tmp_path / "data")
    key = {"Authorization": f"Bearer {KEY}"}
    with urlopen(f"{weir.url}/v2/articles?limit=1&access_token={KEY}", timeout=PATIENCE) as live:
        weir.call("POST", "/api/streams/articles/events", {"name": "Hello"}, key)
        assert b"Hello" in live.read()
    for ending in ("", "WHERE ROWOFFSET >= 0 EMIT CHANGES LIMIT 1"):
        weir.call("POST", "/api/query", {"sql": f"SELECT name FROM articles {ending}"}, key)
    with pytest.raises(OSError, match="401"):
        weir.call("GET", "/api/streams")
    return address


@pytest.fixture
def prometheus(metrics_address, tmp_path):
    """Calls the API of a Prometheus that runs on deploy/'s config."""
    config, port = tmp_path / "prometheus.yml", free_port()
    changes = {"weir:9090": metrics_address, "alerts.yml": RULES, "15s": "1s"}
    config.write_text(replaced((DEPLOY / "prometheus/prometheus.yml").read_text(), changes))

    def call(path, **parameters):
        url = f"http://127.0.0.1:{port}/api/v1/{path}?{urlencode(parameters)}"
        with urlopen(url, timeout=PATIENCE) as response:
            return json.load(response)["data"]

    command = [
        from_debian("prometheus", "prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={tmp_path}/series",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with serving(command, port):
        eventually("Prometheus scrapes weir", lambda: call("query", query="up == 1")["result"])
        yield call


def test_prometheus_finds_all_that_the_dashboard_and_the_rules_ask_for(prometheus):
    variables = DASHBOARD["templating"]["list"]
    queries = [*ALERTS.values(), *(target["expr"] for target in TARGETS)]
    queries += [variable["query"] for variable in variables]
    missing = set(re.findall(r"\bweir_\w+", " ".join(queries)))
    assert missing

    def has_all_metrics():
        missing.difference_update(prometheus("label/__name__/values"))
        return not missing

    try:
        eventually("every metric is scraped", has_all_metrics)
    finally:
        print("not in /metrics:", missing)

    for target in TARGETS:
        query = target["expr"].replace("$__rate_interval", "5m")
        query = query.replace("$instance", ".+").replace("$stream", "articles")
        # An empty result would be an empty panel.
        series = eventually(query, lambda query=query: prometheus("query", query=query)["result"])
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(series[0]["metric"])

    def rules():
        return [rule for group in prometheus("rules")["groups"] for rule in group["rules"]]

    eventually("all rules have run", lambda: all(rule["health"] == "ok" for rule in rules()))
    assert {rule["name"] for rule in rules()} == set(ALERTS)
    assert [rule["name"] for rule in rules() if rule["state"] == "firing"] == []
