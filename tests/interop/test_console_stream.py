"""The console's Stream view, and a browser's own EventSource."""

import json
import re

from console_page import add_stream, clients_of, csv_rows
from harness import eventually
from playwright.sync_api import expect

pytest_plugins = ["console_page"]

NEWEST_FIRST = ["Kit", "Bo", "Tom", "Rex"]


def test_recent_events_show_in_order_of_time_and_new_ones_follow(console, pets):
    pets.publish(
        "pets", [{"at": "2026-01-02T10:00:00Z", "name": "Jo"}], "partition=1&time_field=at"
    )
    console.open(pets.url, "pets/stream")
    expect(console.status).to_have_text("Live")
    expect(console.titles).to_have_text(["Kit", "Bo", "Jo", "Tom", "Rex"])
    expect(console.page.locator(".event time").first).to_have_text("2026-01-02 11:30:00 UTC")
    expect(console.extent).to_have_text("All events that weir keeps are listed.")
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


def test_a_name_with_a_comma_can_be_kept(console, pets):
    add_stream(pets, "odd", [{"name": "n", "r": {"x,y": 1, "x": 2}}])
    console.open(pets.url, "odd/stream")
    console.field("Field to keep").fill("x,")
    console.page.get_by_role("listbox", name="Suggestions").get_by_role("option").click()
    console.page.reload()
    expect(console.page.locator(".event .pairs")).to_have_text(["r.x,y 1"])


def test_tombstones_that_the_stream_hides_do_not_stop_the_list(console, serve_pets):
    console.allow_failures("422")
    weir = serve_pets('[streams.dogs]\ntopic = "pets"\nfilters = ["kind=dog"]')
    console.open(weir.url, "dogs/stream")
    expect(console.titles).to_have_text(["Kit", "Bo", "Rex"])
    expect(console.field("Tombstones")).not_to_be_checked()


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


def test_an_event_expands_and_leads_to_similar_ones(console, pets):
    console.open(pets.url, "pets/stream")
    console.titles.get_by_text("Rex").click()
    expect(console.inspector).to_contain_text('town: "Ely"')
    expect(console.status).to_have_text("Paused")
    whole = pets.read("pets", since=0, include=["key", "headers"])[0]
    assert json.loads(console.copied_by("Copy JSON")) == whole

    console.choose("Similar")
    best = console.inspector.locator(".match").first
    expect(best).to_contain_text("home.town Ely")
    best.click()
    expect(console.inspector.get_by_role("heading", level=2)).to_have_text("Bo")
    console.button("Back to the similar events").click()
    expect(console.inspector.get_by_role("heading", level=2)).to_have_text("Rex")
    expect(best).to_contain_text("Bo")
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


def test_a_search_looks_in_every_field_and_the_key(console, pets):
    events = [
        {"name": "nested", "a": {"b": [{"c": "The ÉCLAIR (1.5)"}]}},
        {"name": "odd names", " x ": "eclair", "a, b. c": "éclair (1.5)", "": "none"},
        {"name": "tagged", "event": "Éclair (1.5)"},
        {"name": "number", "n": 77123},
        {"name": "other", "a": {"b": [{"c": "éclair (125)"}]}},
    ]
    add_stream(pets, "notes", events)
    pets.publish("notes", [{"name": "keyed"}], "key=k-77123")
    console.open(pets.url, "notes/stream")
    console.search("éclair (1.5")
    expect(console.titles).to_have_text(["tagged", "odd names", "nested"])
    expect(console.main).to_contain_text("The search covers the key and 5 fields.")
    console.search("77123")
    expect(console.titles).to_have_text(["keyed", "number"])
    console.page.reload()
    expect(console.field("Text to search for")).to_have_value("77123")
    expect(console.titles).to_have_text(["keyed", "number"])

    console.search("eclair")
    expect(console.titles).to_have_text(["odd names"])

    add_stream(pets, "wide", [{f"f{n}": "text" for n in range(230)}])
    console.open(pets.url, "wide/stream?search=text")
    expect(console.alert).to_contain_text("It leaves out 30 rarer fields.")
    expect(console.titles).to_have_count(1)


def test_the_current_state_has_one_row_for_each_living_key(console, pets):
    events = [
        {"id": 1, "name": "old", "open": True},
        {"id": 2, "name": "cancelled later"},
        {"id": 3, "name": "tombstoned later"},
        {"id": 4, "name": "only"},
        {"id": 1, "name": "new"},
        {"id": 2, "name": "cancellation", "status": "cancelled"},
        {"name": "keyless"},
    ]
    add_stream(pets, "orders", events[:-1], "key_field=id", key="id", deleted="status=cancelled")
    pets.publish("orders", events[-1:])
    pets.publish("orders", [{"id": 3}], "key_field=id&tombstone")
    console.open(pets.url, "orders/stream")
    expect(console.titles).to_have_count(8)
    console.field("Current state only").check()
    expect(console.titles).to_have_text(["new", "only"])
    expect(console.extent).to_contain_text(re.compile(r"current event as of [-\d: ]+ UTC\. All"))

    pets.publish("orders", [{"id": 4, "name": "newer"}], "key_field=id")
    console.button("Refresh").click()
    expect(console.titles).to_have_text(["newer", "new"])
    console.add_filter("open", "=", "true")
    expect(console.page.locator(".placeholder")).to_contain_text("No events")

    add_stream(pets, "stock", [{"id": 1, "name": "sold out", "n": 0}], key="id", deleted="n<1")
    console.open(pets.url, "stock/stream?latest")
    expect(console.extent).to_contain_text("UTC, and deletes.")
    console.open(pets.url, "pets/stream")
    expect(console.titles).to_have_count(4)
    expect(console.field("Current state only")).to_be_hidden()


def test_the_download_has_the_listed_events_and_no_later_ones(console, pets):
    events = [
        {"name": '=1+1, "a"\nb', "id": 2**63 - 1, "a": {"b": -1}, "a.b": "-x"},
        {"name": "", "tags": ["x", 1]},
    ]
    add_stream(pets, "odd", events)
    console.open(pets.url, "odd/stream")
    expect(console.status).to_have_text("Live")
    console.button("Download").click()
    pets.publish("odd", [{"name": "Later"}])
    name, path = console.downloaded_by("Download CSV")
    assert name == "odd-2-events.csv"
    head, *rows = csv_rows(path)
    columns = {name: [row[at] for row in rows] for at, name in enumerate(head)}
    assert {name: cells for name, cells in columns.items() if not name.startswith("event.")} == {
        "name": ["", '\'=1+1, "a"\nb'],
        "tags": ['["x",1]', ""],
        "id": ["", str(2**63 - 1)],
        "a.b": ["", "-1"],
        "`a.b`": ["", "'-x"],
    }
    assert columns["event.offset"] == ["1", "0"]
    console.page.keyboard.press("Escape")
    expect(console.titles.first).to_have_text("Later")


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
    expect(console.extent).to_contain_text("But see the warning above.")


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
    expect(console.tally).to_contain_text(re.compile("^30,004 events.*newest 1,000 listed"))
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


def test_what_is_asked_for_while_weir_is_down_comes_when_it_is_back(console, pets):
    console.allow_failures("net::")
    console.open(pets.url, "pets/stream")
    expect(console.status).to_have_text("Live")
    pets.kill()
    console.add_filter("kind", "=", "dog")
    console.search("ely")
    expect(console.status).to_have_text("Reconnecting")
    pets.start()
    expect(console.titles).to_have_text(["Bo", "Rex"])

    pets.kill()
    console.go_to("Fields")
    expect(console.alert).to_contain_text("weir cannot be reached")
    pets.start()
    expect(console.button("home.town")).to_be_visible()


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
