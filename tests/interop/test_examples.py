"""Each client in examples/ gets every event once, through crashes and cut connections."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from itertools import takewhile

import pytest
from deployment import serving
from harness import PATIENCE, ROOT, eventually, free_port, from_conda, from_debian

pytest_plugins = ["console_page"]

EXAMPLES = ROOT / "examples"
KEY = "a-key-for-the-examples"
AS_ADMIN = {"Authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def page_origin():
    port = free_port()
    server = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "--directory", EXAMPLES]
    with serving([*server, str(port)], port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    from_debian("curl", "curl")
    go = shutil.which("go") or from_conda("go-nocgo") / "go"
    built = tmp_path_factory.mktemp("go") / "resume"
    subprocess.run([go, "build", "-o", built, EXAMPLES / "resume.go"], check=True)
    return {
        "sh": [EXAMPLES / "resume.sh"],
        "py": [EXAMPLES / "resume.py"],
        "library": [sys.executable, EXAMPLES / "sse.py"],
        "go": [built],
    }


@pytest.fixture
def serve(start_weir, tmp_path, page_origin):
    """Each call starts a weir on a port of its own, over the same log."""
    config = tmp_path / "weir.toml"
    config.write_text(f"""
        heartbeat = "200ms"
        cors_origins = ["{page_origin}"]
        auth.keys.all = {{ secret = "{KEY}", scopes = ["stream", "publish", "admin"] }}
        streams.pages.partitions = 3
    """)
    return lambda **variables: start_weir(
        "serve", "--config", config, "--data-dir", tmp_path / "data", **variables
    )


class Program:
    def __init__(self, command, url, key, output):
        self._output, self._errors = output, output.with_suffix(".errors")
        with output.open("wb") as out, self._errors.open("wb") as errors:
            self._process = subprocess.Popen(
                [*command, url],
                env=os.environ | {"WEIR_KEY": key},
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )

    def lines(self):
        return self._output.read_text().split("\n")[:-1]

    def gaps(self):
        return re.findall("gap: (.*)", self._errors.read_text())

    def is_complete(self):
        return self._process.poll() == 0

    def is_refused(self):
        return self._process.poll() == 1 and "refused with 401" in self._errors.read_text()

    def close(self):
        # The group, so that the shell's curl goes too.
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        print(self._errors.read_text())


class Page:
    def __init__(self, page, origin, url, key):
        self._page = page
        page.goto(f"{origin}/resume.html")
        page.get_by_label("URL").fill(url)
        page.get_by_label("Key").fill(key)
        page.get_by_role("button").click()

    def lines(self):
        return [item for item in self._items() if not item.startswith("gap: ")]

    def gaps(self):
        return [item.removeprefix("gap: ") for item in self._items() if item.startswith("gap: ")]

    def _items(self):
        return self._page.get_by_role("listitem").all_text_contents()

    def is_complete(self):
        return self._page.get_by_role("status").text_content() == "Complete."

    def is_refused(self):
        return self._page.get_by_role("status").text_content().startswith("Refused.")

    def close(self):
        self._page.close()


@pytest.fixture(params=["sh", "py", "library", "go", "js"])
def follow(request, commands, page_origin, tmp_path):
    with ExitStack() as stack:

        def start(url, key=KEY):
            if request.param == "js":
                client = Page(request.getfixturevalue("chromium").new_page(), page_origin, url, key)
            else:
                client = Program(commands[request.param], url, key, tmp_path / "output")
            stack.callback(client.close)
            return client

        yield start


def publish(weir, partition, *names):
    events = [{"name": name, "text": '<b>ü</b> \\n %s "\u2028"'} for name in names]
    weir.call("POST", f"/api/streams/pages/events?partition={partition}", events, AS_ADMIN)


def names_up_to(client, *last):
    def names():
        return [json.loads(line)["name"] for line in client.lines()]

    eventually(f"{last} have arrived", lambda: set(last) <= set(names()))
    return names()


def test_nothing_is_lost_or_repeated_when_weir_is_killed(serve, follow):
    weir = serve()
    for partition in range(3):
        publish(weir, partition, "before the client")
    client = follow(f"{weir.url}/v2/pages")
    eventually(
        "the client is connected",
        lambda: any(
            stream["clients"]
            for stream in json.loads(weir.call("GET", "/api/streams", headers=AS_ADMIN))
        ),
    )
    publish(weir, 0, "0a", "0b")
    assert names_up_to(client, "0b") == ["0a", "0b"]

    weir.kill()
    # On another port, so that all of this happens while the client is away.
    elsewhere = serve()
    elsewhere.call("PUT", "/api/streams/pages", {"partitions": 4}, AS_ADMIN)
    for partition, name in [(0, "0c"), (1, "1a"), (3, "3a")]:
        publish(elsewhere, partition, name)
    elsewhere.kill()
    weir.start()

    # Order holds within a partition, so a repeat would come before these.
    for partition in range(4):
        publish(weir, partition, f"{partition}z")
    names = names_up_to(client, "0z", "1z", "2z", "3z")
    by_partition = sorted(names, key=lambda name: name[0])
    assert by_partition == ["0a", "0b", "0c", "0z", "1a", "1z", "2z", "3a", "3z"]
    assert client.gaps() == []


def test_a_recreated_topic_is_reported_and_read_from_its_start(serve, follow):
    def create(weir, *names):
        weir.call("PUT", "/api/streams/notes", {"partitions": 1}, AS_ADMIN)
        weir.call("POST", "/api/streams/notes/events", [{"name": n} for n in names], AS_ADMIN)

    weir = serve()
    create(weir, "old 0", "old 1")
    client = follow(f"{weir.url}/v2/notes?since=0")
    names_up_to(client, "old 1")

    weir.kill()
    elsewhere = serve()
    elsewhere.call("DELETE", "/api/streams/notes", headers=AS_ADMIN)
    # Longer than the old topic, so that the client's offset looks valid.
    create(elsewhere, "new 0", "new 1", "new 2")
    elsewhere.kill()
    weir.start()

    assert names_up_to(client, "new 2") == ["old 0", "old 1", "new 0", "new 1", "new 2"]
    gap = {"partition": 0, "reason": "recreated", "from": None, "to": 0}
    assert list(map(json.loads, client.gaps())) == [[gap]]


def relay(listener, weir, cuts):
    """Passes on one response for each cut, up to the end of that pattern, and then whole ones."""
    with suppress(OSError):
        while True:
            client, _ = listener.accept()
            with client, socket.create_connection(weir.address.split(":"), PATIENCE) as server:
                request = client.makefile("rb")
                head = b"".join(takewhile(bytes.strip, request))
                length = re.search(rb"(?i)content-length: (\d+)", head)
                server.sendall(head + b"\r\n" + request.read(int(length[1]) if length else 0))
                request.close()
                response = server.makefile("rb").read()
                client.sendall(
                    response[: re.search(cuts.pop(0), response).end()] if cuts else response
                )


def test_an_event_that_is_cut_short_arrives_once_and_whole(serve, follow):
    weir = serve()
    publish(weir, 0, "a", "b", "c", "d")
    # In the JSON, just after it, and in the SSE id that follows.
    cuts = [rb'"name":"b"', rb'"name":"c".*}}', rb'"name":"d".*}}(\nid: \w?)?']
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=(listener, weir, cuts), daemon=True).start()
        client = follow(f"http://127.0.0.1:{listener.getsockname()[1]}/v2/pages?since=0&until=now")
        eventually("the client has reached the end", client.is_complete)
        listener.shutdown(socket.SHUT_RDWR)
    assert not cuts
    ndjson = {**AS_ADMIN, "Accept": "application/x-ndjson"}
    whole = weir.call("GET", "/v2/pages?since=0&until=now", headers=ndjson).decode()
    assert client.lines() == whole.strip().split("\n")


def test_a_wrong_key_is_not_retried(serve, follow):
    eventually("the client gives up", follow(f"{serve().url}/v2/pages", "wrong").is_refused)


def test_the_key_is_optional(serve, follow):
    weir = serve(WEIR_ALLOW_ANONYMOUS="true")
    publish(weir, 0, "a")
    client = follow(f"{weir.url}/v2/pages?since=0&limit=1", key="")
    eventually("the client has reached the end", client.is_complete)
    assert names_up_to(client, "a") == ["a"]
