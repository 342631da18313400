"""The Stream view's list has no holes, and says where it starts and ends."""

import json
import re
import shlex
from datetime import UTC, datetime, timedelta

from console_page import add_stream, clients_of, wait_for_summaries
from harness import eventually
from playwright.sync_api import expect

pytest_plugins = ["console_page"]

PARTITIONS = 5
START = datetime(2026, 1, 2, tzinfo=UTC)


def publish_numbers(weir, numbers):
    """Event n is stamped n seconds after `START`. Partition 0 is the busiest."""
    weir.call("PUT", "/api/streams/numbers", {"partitions": PARTITIONS})
    for partition in range(PARTITIONS):
        events = [
            {"name": f"n{n}", "n": n, "third": n % 3, "at": str(START + timedelta(seconds=n))}
            for n in numbers
            if max(n % 10 - 5, 0) == partition
        ]
        weir.publish("numbers", events, f"partition={partition}&time_field=at")


def listed_numbers(console):
    return [event["n"] for event in reversed(console.listed())]


def test_a_jump_goes_page_by_page_in_order_of_time(console, pets):
    publish_numbers(pets, range(2500))
    console.open(pets.url, "numbers/stream?since=0")
    expect(console.extent).to_contain_text("Later events are on the next page.")
    assert listed_numbers(console) == list(range(1000))
    console.button("Next page").click()
    expect(console.tally).to_have_text("1,000 events · after 1,000 earlier")
    expect(console.status).to_have_text("Paused")
    assert listed_numbers(console) == list(range(1000, 2000))
    console.button("Next page").click()
    expect(console.status).to_have_text("Live")
    assert listed_numbers(console) == list(range(2000, 2500))
    console.button("Previous page").click()
    expect(console.titles.first).to_have_text("n1999")
    console.button("Skip to the newest").click()
    expect(console.titles.first).to_have_text("n2499")


def test_the_default_list_is_the_newest_matches_and_stays_so(console, pets):
    publish_numbers(pets, range(3000))
    console.open(pets.url, "numbers/stream?filters=third=0")
    expect(console.extent).to_contain_text("Starts with the newest 200 matches.")
    assert listed_numbers(console) == list(range(2400, 3000, 3))
    console.button("Show 1,000").click()
    expect(console.tally).to_have_text("1,000 events")
    expect(console.status).to_have_text("Live")

    # Live events come partition by partition.
    publish_numbers(pets, range(3000, 9000))
    expect(console.tally).to_contain_text(re.compile("^3,000 events.*newest 1,000 listed"))
    expect(console.extent).to_contain_text("Older matches have left the list.")
    assert listed_numbers(console) == list(range(6000, 9000, 3))


def test_the_code_gives_the_listed_events(console, pets):
    publish_numbers(pets, range(300))
    console.open(pets.url, "numbers/stream")
    expect(console.status).to_have_text("Live")
    publish_numbers(pets, range(300, 310))
    expect(console.titles.first).to_have_text("n309")
    expect(console.tally).to_contain_text("210 events")
    options = json.loads(shlex.split(console.snippet("curl"))[-1])
    assert pets.read("numbers", **options)[::-1] == console.listed()


def test_a_search_that_weir_cut_short_says_so_and_can_go_on(console, serve_pets):
    weir = serve_pets("[limits]\nlookback = 1500")
    publish_numbers(weir, range(1000, 2200))
    add_stream(weir, "old", [{"name": "often"}] * 3 + [{"name": "lately"}] * 2000)
    console.open(weir.url, "numbers/stream?filters=n=1000")
    expect(console.titles).to_have_text(["n1000"])
    expect(console.extent).to_have_text("All matches that weir keeps are listed.")

    console.open(weir.url, "old/fields")
    console.button("name").click()
    console.page.get_by_role("link", name="often").click()
    expect(console.extent).to_contain_text(re.compile(r"Searched back to [-\d: ]+ UTC only"))
    expect(console.page.locator(".placeholder")).to_contain_text("None among the newest records")
    console.button("Read from the beginning").click()
    expect(console.titles).to_have_text(["often"] * 3)


def test_a_time_warns_of_records_that_are_out_of_order(console, pets):
    late = [{"at": "2026-01-02T09:45:00Z", "name": "Late"}]
    pets.publish("pets", late, "partition=0&time_field=at")
    wait_for_summaries(pets, "pets")
    console.open(pets.url, "pets/stream?since=2026-01-02 09:30:00&until=2026-01-02 11:00:00")
    expect(console.alert).to_contain_text("written later are stamped before Until, and left out")
    console.button("Filter by timestamp").click()
    expect(console.titles).to_have_text(["Late", "Bo", "Tom"])
    expect(console.extent).to_have_text("All matches in this time are listed.")

    console.open(pets.url, "pets/stream?since=2026-01-02 10:00:00")
    expect(console.alert).to_contain_text("Some listed events are stamped before From")
    console.button("Filter by timestamp").click()
    expect(console.titles).to_have_text(["Kit", "Bo"])


def test_hidden_tabs_free_their_connections_and_resume_without_a_hole(console, pets):
    publish_numbers(pets, range(10))
    tabs = [console, *(console.new_tab() for _ in range(6))]
    for tab in tabs:
        tab.open(pets.url, "numbers/stream")
        expect(tab.status).to_have_text("Live")
        tab.set_hidden(True)
    eventually("all responses are closed", lambda: clients_of(pets) == 0)
    publish_numbers(pets, range(10, 500))
    console.set_hidden(False)
    expect(console.tally).to_contain_text("500 events")
    assert listed_numbers(console) == list(range(500))

    # Six windows in sight leave no connection for any other request.
    for tab in tabs[1:6]:
        tab.set_hidden(False)
        expect(tab.status).to_have_text("Live")
    expect(console.status).to_have_text("Live")
    tabs[6].set_hidden(False)
    expect(tabs[6].page.locator(".waiting")).to_contain_text("six HTTP/1.1 connections")
    console.set_hidden(True)
    tabs[1].set_hidden(True)
    expect(tabs[6].tally).to_contain_text("500 events")
    expect(tabs[6].page.locator(".waiting")).to_be_empty()


def test_a_hidden_tab_follows_a_query_until_another_tab_does(console, pets):
    def follow(tab):
        tab.open(pets.url, "pets/sql")
        tab.run_query("SELECT name FROM pets EMIT CHANGES")
        expect(tab.panel("Results")).to_contain_text("Following the stream")

    follow(console)
    console.set_hidden(True)
    pets.publish("pets", [{"name": "Unseen"}])
    expect(console.cells).to_have_text(["Unseen"])
    follow(console.new_tab())
    expect(console.alert).to_contain_text("Rows since then are missing")
