"""The console's SQL view."""

import csv
import re

from playwright.sync_api import expect

pytest_plugins = ["console_page"]


def cells(console):
    return console.panel("Rows").locator("td")


def test_a_query_is_written_from_the_schema_and_run(console, pets):
    console.open(pets.url, "pets/sql")
    schema = console.page.get_by_role("complementary", name="Schema")
    console.field("Query").fill('SELECT name, 1 AS "7", ')
    schema.get_by_text("home", exact=True).click()
    schema.get_by_role("button", name="town").click()
    console.page.keyboard.type(" FROM pets WHERE age > 5")
    console.button("Run").click()
    expect(cells(console)).to_have_text(["Tom", "1", "null", "Bo", "1", "Ely"])
    expect(console.panel("Rows").locator("th")).to_have_text(["name", "7", "town"])
    expect(console.panel("Results")).to_contain_text(re.compile(r"2 rows in [\d.,]+ (ms|s|min)"))

    console.go_to("Fields")
    expect(console.button("age")).to_be_visible()
    console.go_to("SQL")
    expect(console.field("Query")).to_have_value(re.compile(r"home\.town FROM pets"))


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


def test_the_table_is_bounded_and_the_csv_is_whole(console, pets):
    pets.call("PUT", "/api/streams/many", {"partitions": 1})
    pets.publish("many", [{"n": n, "text": f'é, "{n}"'} for n in range(2500)], "partition=0")
    console.open(pets.url, "many/sql")
    console.run_query("SELECT n, text FROM many")
    expect(console.page.get_by_role("alert")).to_contain_text("Only the first 1,000 rows")
    expect(cells(console)).to_have_count(2000)
    with console.page.expect_download() as download:
        console.button("Download CSV").click()
    assert download.value.suggested_filename == "many.csv"
    with open(download.value.path(), newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [
            ["n", "text"],
            *([str(n), f'é, "{n}"'] for n in range(2500)),
        ]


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
    expect(cells(console)).to_have_text(["New"])
    console.button("Stop").click()
    expect(console.page.get_by_role("alert")).to_contain_text("Stopped")
    expect(cells(console)).to_have_text(["New"])


def test_the_set_is_chosen(console, pets):
    console.open(pets.url, "pets/sql")
    console.field("Records to query").select_option(label="Archive")
    console.run_query("SELECT count(*) FROM pets")
    expect(cells(console)).to_have_text(["0"])
    console.field("Records to query").select_option(label="Log and archive")
    console.button("Run").click()
    expect(cells(console)).to_have_text(["4"])
