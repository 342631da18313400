"""The console's Overview and Fields views."""

import re
import urllib.request

from console_page import add_stream, ago, frozen, wait_for_summaries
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


def test_figures_do_not_pass_as_current_while_weir_hangs(console, pets):
    tiles = console.page.locator(".tiles")
    console.page.clock.install()
    console.open(pets.url, "pets/overview")
    expect(tiles).to_be_visible()
    with frozen(pets):
        console.page.clock.fast_forward("30:00")
        expect(console.alert).to_contain_text(re.compile(r"These figures are from [-\d: ]+ UTC"))
        console.choose("1h")
        expect(tiles).to_be_hidden()
        expect(console.page.locator(".waiting")).to_contain_text("A request is waiting for weir")
    # The browser's clock is half an hour ahead now, which must not move the range.
    pets.publish("pets", [{"at": ago(minutes=45)}, {"at": ago(minutes=1)}], "time_field=at")
    expect(console.page.locator(".waiting")).to_be_empty()
    expect(tiles.locator("dd").first).to_have_text("2in this range")


def test_a_range_counts_by_timestamp_after_a_backfill(console, pets):
    console.allow_failures("422")
    # These fill more intervals than one answer of weir's may have.
    backfill = [{"at": ago(days=30, seconds=10 * n)} for n in range(10_500)]
    events = [{"at": ago(minutes=2)}, *backfill, {"at": ago(minutes=1)}]
    add_stream(pets, "late", events, "time_field=at", source_field="kind")
    console.open(pets.url, "late/overview?range=15m")
    expect(console.page.locator(".tiles dd").first).to_have_text("2in this range")
    expect(console.alert).to_contain_text("10,500 records written in this range, but stamped")


def test_figures_are_neither_rounded_to_nothing_nor_falsely_exact(console, pets):
    events = [
        {"at": ago(days=29 - n), "id": 2**63 - 30 + n, "tags": ["all", f"a{n}", f"b{n % 2}"]}
        for n in range(30)
    ]
    add_stream(pets, "slow", events, "time_field=at", source_field="kind")
    console.open(pets.url, "slow/overview")
    expect(console.page.locator(".tiles dd").nth(2)).to_have_text("1/dayover 29 days")
    console.go_to("Fields")
    console.button("tags").click()
    values = console.page.get_by_role("listitem")
    expect(values.first).to_have_text("all30 · 100%")
    expect(values.nth(1)).to_have_text("b015 · 50%")
    console.button("tags").click()
    console.button("id").click()
    details = console.page.locator(".distribution")
    expect(details).to_contain_text(f"Least{2**63 - 30}Median≈ 9.22337203685478e+18")

    add_stream(pets, "many", [{"n": n, "m": n if n % 2 else 0} for n in range(5000)])
    console.open(pets.url, "many/fields")
    expect(row_of(console, "n")).to_contain_text("median ≈")
    console.button("m").click()
    expect(values.first).to_contain_text("0≥ 2,")


def test_an_index_from_config_cannot_be_dropped(console, serve_pets):
    weir = serve_pets('[streams.articles]\nindexes = [{ field = "name" }]')
    weir.publish("articles", [{"name": "Ely"}])
    wait_for_summaries(weir, "articles")
    console.open(weir.url, "articles/fields")
    expect(row_of(console, "name")).to_contain_text("Indexed")
    drop = console.button("Drop the index on name")
    expect(row_of(console, "name").get_by_text("in config", exact=True)).to_be_visible()
    expect(drop).to_be_hidden()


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
