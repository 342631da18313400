"""weir behind real nginx: with deploy/nginx.conf, and with nginx's own defaults."""

import json
import subprocess
import time
from contextlib import contextmanager
from itertools import takewhile
from urllib.request import Request, urlopen

import pytest
from deployment import DEPLOY, output_of, replaced, serving
from harness import PATIENCE, eventually, free_port, from_debian

KEY = "a-key-that-must-not-be-logged"
SSE, NDJSON = "text/event-stream", "application/x-ndjson"


@contextmanager
def nginx(home, port, site):
    """nginx with this text in its `http` block, and all its files under `home`."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (home / "nginx.conf").write_text(f"""
        daemon off;
        master_process off;
        pid {home}/nginx.pid;
        error_log {home}/error.log info;
        events {{}}
        http {{
            access_log {home}/access.log;
            {" ".join(f"{kind}_temp_path {home}/{kind};" for kind in kinds)}
            {site}
        }}
    """)
    with serving([from_debian("nginx", "nginx-light"), "-c", home / "nginx.conf"], port):
        yield


class Site:
    """deploy/nginx.conf in front of a weir, and curl as its client."""

    def __init__(self, weir, home, port):
        self.weir, self.home, self.url = weir, home, f"https://127.0.0.1:{port}"

    def command(self, path, *options):
        curl = [from_debian("curl", "curl"), "-sSiN", "--http2", "--max-time", str(PATIENCE)]
        return [*curl, "--cacert", self.home / "weir.crt", *options, self.url + path]

    def fetch(self, path, *options):
        """Returns the status, the header lines and the body."""
        head, _, body = output_of(*self.command(path, *options)).partition("\n\n")
        assert head.startswith("HTTP/2 ")
        return int(head.split()[1]), head, body


@pytest.fixture
def site(start_weir, tmp_path):
    (tmp_path / "weir.toml").write_text(f"""
        heartbeat = "1s"
        client_address_header = "X-Forwarded-For"
        auth.keys.all = {{ secret = "{KEY}", scopes = ["stream", "query", "publish", "admin"] }}
    """)
    weir = start_weir("serve", "--config", tmp_path / "weir.toml", "--data-dir", tmp_path / "data")
    home, port = tmp_path / "nginx", free_port()
    home.mkdir()
    output_of(
        from_debian("openssl", "openssl"),
        *("req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=weir"),
        *("-addext", "subjectAltName=IP:127.0.0.1"),
        *("-keyout", home / "weir.key", "-out", home / "weir.crt"),
    )
    changes = {
        "127.0.0.1:8080": weir.address,
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/nginx/tls": home,
        "/var/log/nginx": home,
    }
    with nginx(home, port, replaced((DEPLOY / "nginx.conf").read_text(), changes)):
        yield Site(weir, home, port)


def test_a_live_stream_passes_over_tls_and_http2_and_so_does_its_abort(site):
    follow = site.command(f"/v2/articles?access_token={KEY}", "-H", f"Accept: {NDJSON}")
    with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as curl:
        assert curl.stdout.readline().startswith("HTTP/2 200")
        # As the console would, whose writes must not be taken for another origin's.
        options = ("-u", f"all:{KEY}", "-H", f"Origin: {site.url}", "-d", '{"name": "Hello"}')
        assert site.fetch("/api/streams/articles/events", *options)[0] == 200
        assert json.loads(next(line for line in curl.stdout if "Hello" in line))["name"] == "Hello"
        site.weir.kill()
        http2_stream_error = 92
        assert curl.wait() == http2_stream_error


def test_large_headers_and_bodies_fit(site):
    key = ("-u", f"all:{KEY}")
    assert site.fetch("/api/streams/wide?partitions=1000", "-X", "PUT", *key)[0] == 200
    events = site.home / "events.json"
    events.write_text(json.dumps([{"text": "x" * 2000}] * 1000))
    assert site.fetch("/api/streams/wide/events", "--data-binary", f"@{events}", *key)[0] == 200
    status, head, body = site.fetch("/v2/wide?limit=0", *key)
    assert status == 200 and '"999":1}' in head
    cursor = body.rpartition("id: ")[2].strip()
    assert site.fetch(f"/v2/wide?limit=0&cursor={cursor}", *key)[0] == 200


def test_metrics_are_not_exposed(site):
    assert site.fetch("/metrics", "-u", f"all:{KEY}")[0] == 404


def test_while_weir_is_away_clients_are_told_to_retry(site):
    site.weir.kill()
    status, head, body = site.fetch("/v2/articles", "-H", f"Accept: {SSE}")
    assert (status, body) == (200, ": weir is away\nretry: 2000\n")
    assert f"content-type: {SSE}" in head
    status, head, body = site.fetch("/v2/articles", "-H", f"Accept: {NDJSON}", "-d", "{}")
    assert status == json.loads(body)["status"] == 503
    assert "retry-after: 2" in head


def test_access_tokens_reach_no_log(site):
    path = f"/v2/articles?limit=0&access_token={KEY}"
    assert site.fetch(path, "--referer", site.url + path)[0] == 200
    assert site.fetch(f"/mistyped?access_token={KEY}")[0] in (401, 404)
    site.weir.kill()
    assert site.fetch(path)[0] == 503

    access = site.home / "weir-access.log"
    eventually("all are logged", lambda: len(access.read_text().splitlines()) == 3)
    assert '"GET /v2/articles HTTP/2.0" 200' in access.read_text()
    for log in site.home.glob("*.log"):
        assert KEY not in log.read_text(), log


def test_a_filter_that_matches_nothing_outlasts_the_idle_limit_of_stock_nginx(start_weir, tmp_path):
    """Stock nginx buffers responses, and speaks HTTP/1.0 to weir."""
    idle_limit, port = 5, free_port()
    weir = start_weir("serve", "--data-dir", tmp_path / "data", WEIR_HEARTBEAT="250ms")
    site = f"""server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {weir.url}; proxy_read_timeout {idle_limit}s; }}
    }}"""

    def follow(accept, control):
        url = f"http://127.0.0.1:{port}/v2/articles?filters=name=wanted&control={control}"
        return urlopen(Request(url, headers={"Accept": accept}), timeout=PATIENCE)

    with (
        nginx(tmp_path, port, site),
        follow(NDJSON, "false") as ndjson,
        follow(SSE, "false") as plain,
        follow(SSE, "true") as controlled,
    ):
        # Longer than the limit in silence, and as long again with events that do not match.
        time.sleep(idle_limit + 1)
        for _ in range(idle_limit + 1):
            weir.publish("articles", [{"name": "other"}])
            time.sleep(1)
        weir.publish("articles", [{"name": "wanted"}])

        # The responses stay open, so a buffer would hold the match back until the test gave up.
        line = ndjson.readline()
        assert line.startswith(b" ") and json.loads(line)["name"] == "wanted"
        for response, controls in ((plain, set()), (controlled, {b"event: position\n"})):
            before = set(takewhile(lambda line: line != b"event: message\n", response))
            assert b":\n" in before
            assert {line for line in before if line.startswith(b"event:")} == controls
            assert controls or before == {b":\n"}
            assert json.loads(response.readline().removeprefix(b"data:"))["name"] == "wanted"
