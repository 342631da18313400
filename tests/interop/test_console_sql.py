"""The console's SQL view."""

import csv
import json
import re

from console_page import add_stream, csv_rows
from playwright.sync_api import expect

pytest_plugins = ["console_page"]


def test_a_query_is_written_from_the_schema_and_run(console, pets):
    console.open(pets.url, "pets/sql")
    schema = console.page.get_by_role("complementary", name="Schema")
    console.field("Query").fill('SELECT name, 1 AS "7", ')
    schema.get_by_text("home", exact=True).click()
    schema.get_by_role("button", name="town").click()
    console.page.keyboard.type(" FROM pets WHERE age > 5")
    console.button("Run").click()
    expect(console.cells).to_have_text(["Tom", "1", "null", "Bo", "1", "Ely"])
    expect(console.panel("Rows").locator("th")).to_have_text(["name", "7", "town"])
    expect(console.panel("Results")).to_contain_text(re.compile(r"2 rows in [\d.,]+ (ms|s|min)"))

    console.go_to("Fields")
    expect(console.button("age")).to_be_visible()
    console.go_to("SQL")
    expect(console.field("Query")).to_have_value(re.compile(r'"home"\."town" FROM pets'))


def test_the_gain_of_an_index_and_the_enriched_sql_are_shown(console, pets):
    sql = "SELECT age FROM pets WHERE name = 'Bo'"
    planned = console.panel("Records planned").get_by_role("listitem")
    console.open(pets.url, "pets/sql")
    console.run_query(sql)
    expect(planned).to_have_text(["With indexes4", "Without4"])
    expect(console.panel("Enriched SQL")).to_contain_text("No index bears on this query")

    pets.call("PUT", "/api/index", {"topic": "pets", "field": "name"})
    for uses_indexes in (True, False):
        console.field("Use indexes").set_checked(uses_indexes)
        with console.page.expect_response("**/api/query") as answer:
            console.run_query(sql)
        assert answer.value.headers["weir-records-planned"] == ("1" if uses_indexes else "4")
        expect(planned).to_have_text(["With indexes1", "Without4"])
    assert (
        console.copied_by("Copy") == pets.json("POST", "/api/enrich", {"sql": sql})["enrichedSql"]
    )


def test_any_name_can_be_picked_from_the_schema(console, pets):
    names = ["http.method", "user-agent", "x,y", "a`b", 'q"z', "a:b<", "select", "Größe"]
    nested = {name: f"v{at}" for at, name in enumerate(names)}
    add_stream(pets, "odd", [{"current_date": "mine", "r": nested, "odd": {"it's": "inner"}}])
    console.open(pets.url, "odd/sql")
    schema = console.page.get_by_role("complementary", name="Schema")
    console.field("Query").fill("SELECT")
    schema.get_by_title("r", exact=True).click()
    schema.get_by_title("odd", exact=True).click()
    for name in ["current_date", *names, "it's"]:
        schema.get_by_title(name, exact=True).click()
    console.page.keyboard.type(" FROM odd")
    console.button("Run").click()
    expect(console.cells).to_have_text(["mine", *nested.values(), "inner"])


def test_downloads_are_the_rows_shown_and_long_cells_open(console, pets):
    long = "line\n" * 200 + "end"
    add_stream(pets, "notes", [{"text": long, "n": -1, "more": {"a": [1]}}, {"text": "=A1"}])
    sql = "SELECT text, n, more FROM notes"
    console.open(pets.url, "notes/sql")
    console.run_query(sql)
    expect(console.panel("Results")).to_contain_text("2 rows in")
    as_weir_writes = pets.call("POST", "/api/query", {"sql": sql}, {"Accept": "text/csv"})
    rows = pets.json("POST", "/api/query", {"sql": sql})
    pets.publish("notes", [{"text": "Later"}])

    name, path = console.downloaded_by("Download CSV")
    assert name == "notes.csv"
    assert csv_rows(path) == list(csv.reader(as_weir_writes.decode().splitlines(keepends=True)))
    lines = console.downloaded_by("Download NDJSON")[1].read_text().splitlines()
    assert [json.loads(line) for line in lines] == rows

    console.cells.first.get_by_role("button").click()
    assert console.page.get_by_role("dialog").locator("pre").text_content() == long


def test_a_cut_off_result_says_so_and_can_be_run_again_into_a_file(console, pets):
    add_stream(pets, "many", [{"n": n} for n in range(2500)])
    rerun = "Run it again into a CSV file of all rows"
    console.open(pets.url, "many/sql")
    console.run_query("SELECT n FROM many")
    expect(console.alert).to_contain_text("Only the first 1,000 rows")
    expect(console.panel("Results")).to_contain_text("1,000 rows, incomplete")
    expect(console.cells).to_have_count(1000)
    for button, name, count in [
        ("Download CSV", "many-first-1000.csv", 1000),
        (rerun, "many-all.csv", 2500),
    ]:
        saved, path = console.downloaded_by(button)
        assert (saved, csv_rows(path)) == (name, [["n"], *([str(n)] for n in range(count))])

    # The division fails after megabytes of rows, and so after the status.
    console.allow_failures("net::")
    late = "SELECT repeat('x', 200) AS x, 1 / (value - 90000) AS y FROM generate_series(1, 90000)"
    console.run_query(late)
    console.button(rerun).click()
    expect(console.alert).to_contain_text("Nothing was saved. The query failed part way")


def test_a_mistake_is_pointed_at_and_no_rows_is_said(console, pets):
    console.allow_failures("422")
    console.open(pets.url, "pets/sql")
    console.run_query("SELECT age,\n  nmae FROM pets")
    alert = console.page.get_by_role("alert")
    expect(alert).to_contain_text('did you mean "name"')
    expect(alert.locator("mark")).to_have_text("nmae")
    assert console.field("Query").evaluate("area => area.selectionStart") == 14
    console.run_query("SELECT * FROM pets WHERE age > 99")
    expect(console.panel("Results")).to_contain_text("Loosen the conditions")


def test_a_continuous_query_runs_until_it_is_stopped(console, pets):
    console.open(pets.url, "pets/sql")
    console.run_query("SELECT name FROM pets EMIT CHANGES")
    expect(console.panel("Results")).to_contain_text("Following the stream")
    pets.publish("pets", [{"name": "New"}])
    expect(console.cells).to_have_text(["New"])
    console.button("Stop").click()
    expect(console.page.get_by_role("alert")).to_contain_text("Stopped")
    expect(console.panel("Results")).to_contain_text("1 row, incomplete")
    assert csv_rows(console.downloaded_by("Download CSV")[1]) == [["name"], ["New"]]


def test_results_say_which_set_and_query_they_are_from(console, pets):
    console.open(pets.url, "pets/sql")
    console.field("Records to query").select_option(label="Archive")
    console.run_query("SELECT count(*) FROM pets")
    expect(console.cells).to_have_text(["0"])
    expect(console.alert).to_have_text("pets has no archive.")
    console.field("Records to query").select_option(label="Log and archive")
    results = console.panel("Results")
    expect(results.get_by_text("Query changed since")).to_be_visible()
    expect(results).to_contain_text(re.compile(r"from the archive \(COLD\), at [-\d: ]+ UTC"))
    console.button("Run").click()
    expect(console.cells).to_have_text(["4"])
    expect(results).to_contain_text("from the log and the archive (MERGED)")
    expect(results.get_by_text("Query changed since")).to_be_hidden()
