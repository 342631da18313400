"""The console's Files view."""

import json
import tarfile
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

pytest_plugins = ["console_page"]

KEY = "owner-0123456789abcdef0123456789"
AUTH = f'[auth.keys.owner]\nsecret = "{KEY}"\nscopes = ["stream", "query", "publish"]'


def names_in(path):
    with tarfile.open(path) as archive:
        lines = [line for member in archive for line in archive.extractfile(member)]
    return sorted(json.loads(line)["name"] for line in lines)


@pytest.mark.parametrize("key", ["", KEY], ids=["open", "keyed"])
def test_snapshots_and_batches_are_downloaded(console, serve_pets, key):
    console.allow_failures("404")
    weir = serve_pets(f'{AUTH if key else ""}\n[export]\nchunk = "1KiB"', key)
    day = (datetime.now(UTC) - timedelta(days=2)).date()
    articles = [
        {"name": name, "is_part_of": {"identifier": "enwiki"}, "date_modified": f"{day}T{time}Z"}
        for name, time in [("Ely", "04:10:00"), ("Hull", "05:10:00")]
    ]
    # Each then fills a chunk.
    articles = [{**article, "abstract": "x" * 700} for article in articles]
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    weir.call("POST", "/api/streams/articles/events?time_field=date_modified", articles, headers)
    console.open(weir.url, "articles/stream")
    if key:
        console.field("Key or token").fill(key)
        console.field("Key or token").press("Enter")

    console.go_to("Files")
    name, path = console.downloaded_by("Download enwiki_namespace_0")
    assert (name, names_in(path)) == ("enwiki_namespace_0.tar.gz", ["Ely", "Hull"])
    console.page.get_by_text("2 chunks").click()
    chunks = [console.downloaded_by(f"Download enwiki_namespace_0_chunk_{n}")[1] for n in (0, 1)]
    assert sorted(map(names_in, chunks)) == [["Ely"], ["Hull"]]
    console.choose("Batches")
    console.field("Day").fill(str(day))
    console.field("Hour").select_option("01")
    expect(console.main).to_contain_text("No files")
    console.field("Hour").select_option("05")
    expect(console.main).to_contain_text(f"up to {day} 06:00:00 UTC")
    assert names_in(console.downloaded_by("Download enwiki_namespace_0")[1]) == ["Hull"]
    assert not [url for url in console.requested if KEY in url]

    console.page.get_by_role("combobox", name="Stream").select_option("pets")
    expect(console.titles).to_have_count(4)
    expect(console.page.get_by_role("link", name="Files")).to_be_hidden()
