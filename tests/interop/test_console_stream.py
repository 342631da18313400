"""The console's Stream view, and a browser's own EventSource."""

import json
import re

from harness import eventually
from playwright.sync_api import expect
from topics import new_topic

pytest_plugins = ["console_page"]

NEWEST_FIRST = ["Kit", "Bo", "Tom", "Rex"]


def test_recent_events_show_in_order_of_time_and_new_ones_follow(console, pets):
    pets.publish(
        "pets", [{"at": "2026-01-02T10:00:00Z", "name": "Jo"}], "partition=1&time_field=at"
    )
    console.open(pets.url, "pets/stream")
    expect(console.status).to_have_text("Live")
    expect(console.titles).to_have_text(["Kit", "Bo", "Jo", "Tom", "Rex"])
    pets.publish("pets", [{"name": "New"}])
    expect(console.titles.first).to_have_text("New")


def test_a_request_is_built_from_suggestions_and_kept_in_the_address(console, pets):
    console.open(pets.url, "pets/stream")
    suggestions = console.page.get_by_role("listbox", name="Suggestions").get_by_role("option")
    console.field("Field to filter on").fill("ki")
    suggestions.filter(has_text="kind").click()
    console.field("Value").press("ArrowDown")
    expect(suggestions).to_have_text(["dog3", "cat1"])
    console.field("Value").press("Enter")
    expect(console.titles).to_have_text(["Kit", "Bo", "Rex"])

    console.add_filter("age", "<", "10")
    console.add_filter("home", "exists", "")
    console.field("Field to keep").fill("name, age")
    console.field("Field to keep").press("Enter")
    expect(console.page.locator(".event .pairs")).to_have_text(["age 7", "age 3"])

    console.page.reload()
    expect(console.titles).to_have_text(["Bo", "Rex"])
    console.button("Remove home exists").click()
    expect(console.titles).to_have_text(["Kit", "Bo", "Rex"])


def test_a_pause_loses_nothing(console, pets):
    console.open(pets.url, "pets/stream")
    expect(console.status).to_have_text("Live")
    console.button("Pause").click()
    expect(console.status).to_have_text("Paused")
    pets.publish("pets", [{"name": "Meanwhile"}])
    eventually("the response is closed", lambda: clients_of(pets) == 0)
    expect(console.titles).to_have_text(NEWEST_FIRST)
    console.button("Resume").click()
    expect(console.titles).to_have_text(["Meanwhile", *NEWEST_FIRST])


def clients_of(weir):
    return sum(stream["clients"] for stream in weir.json("GET", "/api/streams"))


def test_an_event_expands_and_leads_to_similar_ones(console, pets):
    console.open(pets.url, "pets/stream")
    console.titles.get_by_text("Rex").click()
    expect(console.inspector).to_contain_text('town: "Ely"')
    expect(console.status).to_have_text("Paused")
    assert json.loads(console.copied_by("Copy JSON")) == pets.read("pets", since=0)[0]

    console.choose("Similar")
    best = console.inspector.locator(".match").first
    expect(best).to_contain_text("home.town Ely")
    best.click()
    expect(console.inspector.get_by_role("heading")).to_have_text("Bo")
    console.button("Close").click()
    expect(console.status).to_have_text("Live")


def test_jumping_to_a_time_by_text_and_by_the_chart(console, pets):
    console.open(pets.url, "pets/stream")
    console.jump("2026-01-02 09:30:00", "2026-01-02 11:00:00")
    expect(console.status).to_have_text("Ended")
    expect(console.titles).to_have_text(["Bo", "Tom"])

    history = console.page.get_by_role("slider", name="History of the stream")
    expect(history.locator(".column:not(.nothing)")).to_have_count(4)
    history.press("Home")
    history.press("Enter")
    expect(console.titles).to_have_text(["Rex"])
    console.button("Back to live").click()
    expect(console.titles).to_have_text(NEWEST_FIRST)


def test_a_jump_stops_before_its_first_events_are_pushed_out(console, pets):
    pets.call("PUT", "/api/streams/many", {"partitions": 1})
    pets.publish("many", [{"name": f"n{n}"} for n in range(1500)], "partition=0")
    console.open(pets.url, "many/stream?since=0")
    expect(console.page.get_by_role("alert")).to_contain_text("Paused at 1,000 events")
    console.field("Events").press("End")
    expect(console.inspector.get_by_role("heading")).to_have_text("n0")
    console.button("Resume").click()
    expect(console.tally).to_contain_text("1,500 events")
    expect(console.status).to_have_text("Live")


def test_gaps_are_shown(console, pets):
    console.open(pets.url, "pets/stream")
    expect(console.status).to_have_text("Live")
    console.button("Pause").click()
    pets.publish("pets", [{"name": "Lost"}, {"name": "Lost"}, {"name": "Kept"}], "partition=0")
    pets.call("DELETE", "/api/streams/pets/events", {"before": {"0": 6}})
    console.button("Resume").click()
    gap = "Partition 0: offsets 4 up to 6 are no longer kept."
    expect(console.page.get_by_role("alert")).to_contain_text(gap)
    expect(console.titles).to_have_text(["Kept", *NEWEST_FIRST])


def test_events_that_the_log_has_lost_leave_the_list(console, pets):
    console.open(pets.url, "pets/stream")
    expect(console.titles).to_have_text(NEWEST_FIRST)
    console.button("Pause").click()
    # The embedded log has no elections, so this response stands in for Kafka's.
    gaps = (
        '[{"partition":0,"reason":"truncated","from":2,"to":4},'
        '{"partition":1,"reason":"truncated","from":0,"to":1},'
        '{"partition":0,"reason":"skipped","from":2,"to":3}]'
    )
    body = f"event: gap\ndata: {gaps}\nid: a\n\nevent: end\ndata: {{}}\nid: b\n\n"
    console.page.route(
        "**/v2/pets", lambda route: route.fulfill(content_type="text/event-stream", body=body)
    )
    console.button("Resume").click()
    expect(console.titles).to_have_text(["Tom", "Rex"])
    alert = console.page.get_by_role("alert")
    alert.get_by_text("3 gaps").click()
    expect(alert).to_contain_text("Partition 0: Kafka lost offsets 2 up to 4")
    expect(alert).to_contain_text("Partition 0: offsets 2 up to 3 are unreadable")


def test_records_that_need_a_registry_are_not_passed_over_in_silence(
    console, brokers, start_weir, tmp_path
):
    with new_topic(brokers, partitions=1) as topic:
        topic.write([b"\x00\x00\x00\x00\x07\x02", {"name": "Plain"}])
        log = ["--brokers", brokers, "--stream", f"orders={topic.name}"]
        weir = start_weir("serve", "--data-dir", tmp_path / "data", *log)
        eventually("weir is ready", lambda: weir.call("GET", "/readyz"))
        console.open(weir.url, "orders/stream")
        expect(console.titles).to_have_text(["Plain"])
        expect(console.page.get_by_role("alert")).to_contain_text("schema_registry.url")
        console.go_to("SQL")
        console.run_query("SELECT count(*) FROM orders")
        expect(console.page.get_by_role("alert")).to_contain_text("1 record cannot be decoded")


def test_empty_and_refused_requests_say_what_to_do(console, pets):
    console.allow_failures("422")
    console.open(pets.url, "articles/stream")
    placeholder = console.page.locator(".placeholder")
    expect(placeholder).to_contain_text(f"curl '{pets.url}/api/streams/articles/events'")
    console.add_filter("name", "=", "nobody")
    expect(placeholder).to_contain_text("remove a filter")
    console.jump("last week")
    expect(placeholder).to_contain_text(re.compile("last week.*Change the request"))
    console.jump("-1h")
    expect(console.status).to_have_text("Live")


def test_a_flood_leaves_the_page_small(console, pets):
    # weir may cut off a browser that falls behind, which then resumes.
    console.allow_failures("net::")
    console.open(pets.url, "pets/stream")
    expect(console.status).to_have_text("Live")
    console.page.evaluate("""() => {
        window.mostNodes = 0;
        new MutationObserver(() => {
            mostNodes = Math.max(mostNodes, document.querySelectorAll("*").length);
        }).observe(document.body, { childList: true, subtree: true });
    }""")
    for batch in range(30):
        events = [{"name": f"n{batch * 1000 + n}", "batch": batch} for n in range(1000)]
        pets.publish("pets", events, "partition=0")
    expect(console.tally).to_contain_text(re.compile("^30,004 events.*latest 1,000 kept"))
    expect(console.titles.first).to_have_text("n29999")
    assert 0 < console.page.evaluate("mostNodes") < 600
    console.field("Events").press("End")
    expect(console.titles.last).to_have_text("n29000")


def test_the_view_resumes_after_weir_is_killed(console, pets):
    console.allow_failures("net::")
    console.open(pets.url, "pets/stream")
    expect(console.status).to_have_text("Live")
    pets.kill()
    expect(console.status).to_have_text("Reconnecting")
    # Holds the console back, so that only its cursor can bring it all that is written meanwhile.
    console.page.context.set_offline(True)
    pets.start()
    pets.publish("pets", [{"name": f"n{n}"} for n in range(300)], "partition=1")
    console.page.context.set_offline(False)
    expect(console.status).to_have_text("Live")
    expect(console.tally).to_contain_text(re.compile("^304 events"))


def test_an_event_source_lives_through_a_restart_without_loss_or_repeat(console, pets):
    def publish(numbers):
        pets.publish("numbers", [{"n": n} for n in numbers])

    def received():
        return console.page.evaluate("received")

    console.allow_failures("net::")
    pets.call("PUT", "/api/streams/numbers", {"partitions": 4})
    console.open(pets.url, "pets/sql")
    console.page.evaluate("""() => {
        window.received = [];
        window.source = new EventSource("v2/numbers");
        source.onmessage = ({ data }) => received.push(JSON.parse(data).n);
        return new Promise((resolve) => source.addEventListener("position", () => resolve()));
    }""")
    publish(range(100))
    eventually("the first events arrive", received)
    publish(range(100, 5000))
    pets.kill()
    eventually("the browser notices", lambda: console.page.evaluate("source.readyState === 0"))
    console.page.context.set_offline(True)
    pets.start()
    publish(range(5000, 5100))
    console.page.context.set_offline(False)
    eventually("the browser is back", lambda: console.page.evaluate("source.readyState === 1"))
    publish(range(5100, 5200))
    eventually("all events arrive", lambda: len(set(received())) == 5200)
    assert sorted(received()) == list(range(5200))
