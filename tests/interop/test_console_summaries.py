"""The console's Overview and Fields views."""

import re
import urllib.request

from console_page import wait_for_summaries
from playwright.sync_api import expect

pytest_plugins = ["console_page"]


def first_column(console, title):
    chart = console.page.get_by_role("slider", name=title)
    chart.press("Home")
    return chart.get_attribute("aria-valuetext")


def row_of(console, path):
    return console.page.get_by_role("row").filter(has=console.button(path))


def test_the_overview_charts_the_totals(console, pets):
    console.open(pets.url, "pets/overview")
    expect(console.page.locator(".tiles dd").first).to_have_text("4in this range")
    expect(console.panel("Events over time").locator(".column:not(.nothing)")).to_have_count(4)
    size = pets.json("GET", "/api/streams/pets/stats?interval=1m")["timeline"][0]["bytes"]
    assert first_column(console, "Events over time") == "2026-01-02 09:10:00 UTC: 1 event"
    assert first_column(console, "Bytes over time") == f"2026-01-02 09:10:00 UTC: {size} B"
    assert first_column(console, "Partition balance") == "Partition 0: 4 records"
    expect(console.panel("Partition balance")).to_contain_text("2× the mean")
    expect(console.panel("Sources").get_by_role("listitem")).to_have_text(["dog75%", "cat25%"])

    console.choose("15m")
    expect(console.page.get_by_role("alert")).to_contain_text("Choose a longer one")
    pets.publish("pets", [{"kind": "eel"}], "partition=1")
    expect(console.panel("Sources").get_by_role("listitem")).to_have_text(["eel100%"])


def test_the_overview_follows_clients_and_indexes(console, pets):
    console.open(pets.url, "pets/overview")
    expect(console.panel("Connected clients")).to_contain_text("0 clients")
    expect(console.panel("Index lag")).to_contain_text("No indexes")
    expect(console.panel("Archive lag")).to_contain_text("--archive")
    pets.call("PUT", "/api/index", {"topic": "pets", "field": "age"})
    with urllib.request.urlopen(f"{pets.url}/v2/pets"):
        expect(console.panel("Connected clients")).to_contain_text("1 client")
    expect(console.panel("Index lag").get_by_role("listitem")).to_have_text(["ageup to date"])


def test_the_overview_shows_the_archive(console, serve_pets, tmp_path):
    weir = serve_pets(f'[archive]\nlocation = "{tmp_path}/archive"\ninterval = "1s"')
    console.open(weir.url, "pets/overview")
    archived = re.compile(r"^Archive lag0 records.*Tableweir\.pets.*Files[1-9]")
    expect(console.panel("Archive lag")).to_contain_text(archived)


def test_the_overview_says_when_its_figures_are_stale(console, pets):
    console.allow_failures("net::")
    console.open(pets.url, "pets/overview")
    expect(console.panel("Sources")).to_contain_text("dog")
    pets.kill()
    expect(console.page.get_by_role("alert")).to_contain_text("Check that weir is running")
    pets.start()
    expect(console.page.get_by_role("alert")).to_have_count(0)


def test_an_empty_stream_says_what_to_do(console, pets):
    console.allow_failures("422")
    pets.call("PUT", "/api/streams/bare", {"partitions": 1})
    console.open(pets.url, "bare/overview")
    expect(console.page.get_by_role("alert")).to_contain_text("Publish some")
    expect(console.panel("Sources")).to_contain_text("source_field")
    console.go_to("Fields")
    expect(console.page.get_by_role("main")).to_contain_text("No fields yet")
    pets.publish("bare", [{"first": True}])
    wait_for_summaries(pets, "bare")
    console.button("Look again").click()
    expect(row_of(console, "first")).to_contain_text("boolean")


def test_fields_show_type_coverage_and_distribution(console, pets):
    console.open(pets.url, "pets/fields")
    cells = row_of(console, "home.town").get_by_role("cell")
    expect(cells).to_have_text(["string", "50%", "1", "Ely", "Index"])
    console.button("age").click()
    expect(console.page.locator(".distribution")).to_contain_text(re.compile("Least1.*Greatest11"))

    console.field("Find a field").fill("KIN")
    expect(console.page.get_by_role("rowheader")).to_have_text(["kind"])
    console.button("kind").click()
    expect(console.page.get_by_role("listitem")).to_have_text(["dog3 · 75%", "cat1 · 25%"])
    console.page.get_by_role("link", name="cat").click()
    expect(console.titles).to_have_text(["Tom"])


def test_a_field_is_indexed_and_its_index_dropped(console, pets):
    console.open(pets.url, "pets/fields")
    console.button("Index home.town").click()
    expect(row_of(console, "home.town")).to_contain_text("Indexed")
    assert [index["field"] for index in pets.json("GET", "/api/index")] == ["home.town"]
    console.page.once("dialog", lambda question: question.accept())
    console.button("Drop the index on home.town").click()
    expect(console.button("Index home.town")).to_be_visible()
    assert pets.json("GET", "/api/index") == []
