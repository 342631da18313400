"""TLS and HTTP/2 with real clients: Chromium and curl."""

import json
import subprocess

import pytest
from harness import PATIENCE, eventually

pytest_plugins = ["console_page"]

OPEN_TEN_PARTS = """() => {
    window.received = [];
    window.sources = Array.from({length: 10}, (_, part) => {
        const source = new EventSource(`/v2/events?parts=${part}`);
        source.onmessage = (message) => window.received.push(JSON.parse(message.data).n);
        return source;
    });
}"""


@pytest.fixture
def weir(start_weir, certificates, tmp_path):
    pem = str(certificates / "broker.pem")
    weir = start_weir(
        *("serve", "--data-dir", tmp_path / "data"),
        authority=certificates / "authority.crt",
        WEIR_TLS_CERTIFICATE=pem,
        WEIR_TLS_KEY=pem,
    )
    weir.call("PUT", "/api/streams/events", {"partitions": 10})
    return weir


def test_one_page_follows_ten_parts_and_resumes_them_after_a_restart(weir, chromium):
    with chromium.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(f"{weir.url}/healthz")
        assert (
            page.evaluate("performance.getEntriesByType('navigation')[0].nextHopProtocol") == "h2"
        )
        page.evaluate(OPEN_TEN_PARTS)
        eventually("all are open", lambda: page.evaluate("sources.every(s => s.readyState == 1)"))

        def has_received(count):
            eventually("the events arrive", lambda: page.evaluate("received.length") >= count)
            return sorted(page.evaluate("received")) == list(range(count))

        weir.publish("events", [{"n": n} for n in range(100)])
        assert has_received(100)
        weir.process.terminate()
        assert weir.process.wait(PATIENCE) == 0
        weir.start()
        weir.publish("events", [{"n": n} for n in range(100, 200)])
        assert has_received(200)


def test_eight_windows_of_the_console_are_live_at_once(weir, chromium):
    with chromium.new_context(ignore_https_errors=True) as context:
        pages = [context.new_page() for _ in range(8)]
        for page in pages:
            page.goto(weir.url)
            page.get_by_text("Live", exact=True).wait_for(timeout=PATIENCE * 1000)
        weir.publish("articles", [{"name": "Red squirrel"}])
        for page in pages:
            page.get_by_text("Red squirrel").first.wait_for(timeout=PATIENCE * 1000)
            assert page.evaluate("document.visibilityState") == "visible"


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_curl_sends_a_url_as_typed_and_sees_an_abort(weir, certificates, version):
    curl = ["curl", "-gsSN", "--noproxy", "*", "--cacert", certificates / "authority.crt"]
    curl += [f"--http{version}", "--max-time", str(PATIENCE), "-w", "%{http_version}"]
    weir.publish("events", [{"n": n, "name": "é"} for n in range(3)], "partition=0")
    url = f'{weir.url}/v2/events?format=ndjson&offsets={{"0":0}}&filters=n>1&filters=name=é'
    line, spoken = subprocess.check_output([*curl, f"{url}&until=now"], text=True).split("\n")
    assert (json.loads(line)["n"], spoken) == (2, version)

    with subprocess.Popen([*curl, url], stdout=subprocess.PIPE, text=True) as following:
        assert json.loads(following.stdout.readline())["n"] == 2
        weir.process.terminate()
        # A partial transfer, or a stream that was reset.
        assert following.wait(PATIENCE) in (18, 92)
