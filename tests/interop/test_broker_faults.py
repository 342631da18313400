"""What open responses go through when a broker crashes or freezes."""

import http.client
import re
import sys
import time
import urllib.error
from contextlib import closing, suppress

import pytest
from harness import PATIENCE, ROOT, eventually

sys.path.append(str(ROOT / "tests"))

from chaos.checker import check_client
from chaos.clients import CursorClient, OffsetsClient
from chaos.cluster import private_cluster
from chaos.history import STREAM, Ledger
from chaos.wire import CUT_OFF, NDJSON, Response
from chaos.writer import Writer


def serve(start_weir, cluster, data, **variables):
    arguments = ["--brokers", cluster.brokers, "--stream", STREAM, "--data-dir", data]
    weir = start_weir("serve", *arguments, **variables)
    eventually("weir is ready", lambda: weir.call("GET", "/readyz"))
    return weir


def metric(weir, name, labels=""):
    """-1 while there is no such series."""
    pattern = rf'^{name}{{stream="{STREAM}"{labels}}} (\S+)$'
    found = re.search(pattern, weir.call("GET", "/metrics").decode(), re.MULTILINE)
    return float(found[1]) if found else -1


def refusal(weir, method, path, body=None):
    """The body of a 503, or `None` for a success."""
    try:
        weir.call(method, path, body, NDJSON)
    except urllib.error.HTTPError as error:
        assert error.code == 503
        return error.read().decode()
    return None


def write(writer, *partitions):
    for partition in partitions:
        writer.send(partition)
    writer.flush()


def frames(response):
    """Heartbeats would keep a read that waits in vain from ever timing out."""
    deadline = time.monotonic() + PATIENCE
    for frame in response.frames:
        assert time.monotonic() < deadline, "the response has stalled"
        yield frame


def receive(client, response, total):
    """Reads on until the client has so many events in all. False if the response ends first."""
    for frame in frames(response):
        client.take(frame)
        if len(client.transcript.events) == total:
            return True
    return False


def resume(client, weir, total):
    """Returns a new response that has brought the client to so many events in all."""

    def attempt():
        with suppress(*CUT_OFF):
            response = client.connect(weir.address)
            return response.status != 503 and receive(client, response, total) and response

    return eventually(f"{client.transcript.name} has {total} events", attempt)


def test_the_others_flow_while_a_partition_has_no_leader_and_it_joins_later(start_weir, tmp_path):
    with private_cluster(3) as cluster:
        cluster.create_topic(STREAM, [[1], [2], [3]])
        # Until Kafka has noticed a crash it is an outage, which can last on a slow machine.
        patient = {"WEIR_TIMEOUTS_OUTAGE": "10m"}
        weir = serve(start_weir, cluster, tmp_path / "first", **patient)
        ledger = Ledger()
        writer = Writer("a", cluster.brokers, ledger)
        staying = [CursorClient("staying sse"), OffsetsClient("staying ndjson")]
        moving = [CursorClient("moving sse"), OffsetsClient("moving ndjson")]
        write(writer, 0, 1, 2)
        for client in moving:
            resume(client, weir, 3).close()
        # The moving clients have not read this when its only broker dies.
        write(writer, 2)
        responses = {client: resume(client, weir, 4) for client in staying}

        cluster.kill(3)
        eventually(
            "weir sees that partition 2 has no leader",
            lambda: "no leader" in (refusal(weir, "GET", f"/v2/{STREAM}?until=now") or ""),
        )
        write(writer, 0, 1)
        for client in staying:
            assert receive(client, responses[client], 6)
        eventually("weir counts as ready", lambda: weir.call("GET", "/readyz"))
        other = serve(start_weir, cluster, tmp_path / "other", **patient)
        for client in moving:
            resume(client, other, 5).close()
        # Now they resume from positions handed out while the partition had no leader.
        write(writer, 0)
        responses |= {client: resume(client, other, 6) for client in moving}

        cluster.start(3)
        write(writer, 0, 1, 2)
        for client, response in responses.items():
            with closing(response):
                assert receive(client, response, 10)
            assert check_client(ledger, client.transcript) == []


def check_freeze(start_weir, data, seconds, **variables):
    """The broker stays frozen until every client has been told, and for at least so long."""
    with private_cluster(1) as cluster:
        cluster.create_topic(STREAM, [[1], [1]])
        weir = serve(start_weir, cluster, data, WEIR_KAFKA_ALLOW_PUBLISH="true", **variables)
        ledger = Ledger()
        writer = Writer("a", cluster.brokers, ledger)
        browser = CursorClient("browser")
        clients = [browser, CursorClient("sse", has_control=False), OffsetsClient("ndjson")]
        write(writer, 0, 1)
        responses = {client: resume(client, weir, 2) for client in clients}

        with cluster.frozen(1):
            thaw = time.monotonic() + seconds
            writer.send(0)
            writer.send(1)
            assert "Kafka at" in eventually("not ready", lambda: refusal(weir, "GET", "/readyz"))
            assert metric(weir, "weir_log_up") == 0
            assert weir.call("GET", "/healthz")
            assert "Kafka at" in refusal(weir, "GET", f"/v2/{STREAM}")
            assert "Kafka at" in refusal(weir, "POST", f"/api/streams/{STREAM}/events", [{}])
            with closing(Response(weir.address, STREAM)) as newcomer:
                assert newcomer.status == 200
                assert re.fullmatch(r": Kafka at .*\nretry: \d+\n", newcomer.text())

            for frame in frames(responses.pop(browser)):
                browser.take(frame)
            assert frame.kind == "comment" and "Kafka at" in frame.data
            # Without control events, a clean end would pass for `until` or `limit`.
            for client, response in responses.items():
                with pytest.raises(http.client.IncompleteRead):
                    for frame in frames(response):
                        client.take(frame)
            eventually(
                "the endings are counted",
                lambda: metric(weir, "weir_subscriptions_ended_total", ',reason="log"') >= 3,
            )
            time.sleep(max(0, thaw - time.monotonic()))
            assert refusal(weir, "GET", "/readyz")

        write(writer, 0, 1)
        eventually("weir recovers", lambda: metric(weir, "weir_log_up") == 1)
        for client in clients:
            resume(client, weir, 6).close()
            assert check_client(ledger, client.transcript) == []


def test_a_frozen_broker_shows_and_clients_are_told_and_lose_nothing(start_weir, tmp_path):
    check_freeze(start_weir, tmp_path, 0, WEIR_TIMEOUTS_LOOKUP="2s", WEIR_TIMEOUTS_OUTAGE="5s")
