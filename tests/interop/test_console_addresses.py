"""The console's state lives in its address and the browser's history."""

import re
from urllib.parse import quote

from playwright.sync_api import expect

pytest_plugins = ["console_page"]


def test_back_returns_to_the_last_request_query_and_range(console, pets):
    console.open(pets.url, "pets/stream")
    console.add_filter("kind", "=", "dog")
    console.add_filter("age", ">", "5")
    expect(console.titles).to_have_text(["Bo"])
    console.page.go_back()
    expect(console.titles).to_have_text(["Kit", "Bo", "Rex"])
    console.page.go_back()
    expect(console.titles).to_have_count(4)

    console.go_to("Overview")
    console.choose("1h")
    console.page.go_back()
    expect(console.page.get_by_role("radio", name="All")).to_be_checked()

    console.go_to("SQL")
    for number in "12":
        console.run_query(f"SELECT {number}")
        expect(console.cells).to_have_text([number])
    console.page.go_back()
    expect(console.field("Query")).to_have_value("SELECT 1")


def test_a_typed_query_outlasts_a_reload_and_other_streams(console, pets):
    picker = console.page.get_by_role("combobox", name="Stream")
    console.open(pets.url, "pets/stream?filters=kind=cat")
    console.go_to("SQL")
    console.field("Query").fill("")
    console.field("Query").press_sequentially("SELECT unfinished")
    expect(console.page).to_have_url(re.compile("unfinished"))
    console.page.reload()
    expect(console.field("Query")).to_have_value("SELECT unfinished")

    picker.select_option("articles")
    expect(console.field("Query")).to_have_value(re.compile("articles"))
    picker.select_option("pets")
    expect(console.field("Query")).to_have_value("SELECT unfinished")
    console.go_to("Stream")
    expect(console.titles).to_have_text(["Tom"])


def test_nothing_in_an_address_is_dropped_in_silence(console, pets):
    released = quote('{"field":"age","op":"gt","value":"5"}')
    group = quote('{"any":[{"field":"age","value":[1,3]}]}')
    for query, names in [
        (f"fields=name&fields=age&filters={released}&since=0&until=now", ["Bo", "Tom"]),
        ("filters=kind=dog&filters=age>=3&fields=name,age", ["Bo", "Rex"]),
        (f"filters={group}", ["Kit", "Rex"]),
    ]:
        console.open(pets.url, f"pets/stream?{query}")
        expect(console.titles).to_have_text(names)

    console.open(pets.url, "pets/stream?filter=kind=cat")
    expect(console.alert).to_have_text("The console ignores this in the address: filter.")
    cut_off = '{"field":"kind","value":"a=b'
    console.open(pets.url, f"pets/stream?filters={quote(cut_off)}")
    expect(console.alert).to_contain_text("the address may be cut off")
    console.button(f"Remove {cut_off}").click()
    expect(console.titles).to_have_count(4)
