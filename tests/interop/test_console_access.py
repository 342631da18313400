"""The console's key prompt, and the code that it hands out."""

import json
import os
import subprocess
import sys

import pytest
from console_page import wait_for_summaries
from harness import PATIENCE, from_debian
from playwright.sync_api import expect

pytest_plugins = ["console_page"]

OWNER, WATCHER = "owner-0123456789abcdef0123456789", "watcher-0123456789abcdef01234567"
READER = "reader-0123456789abcdef012345678"
KEYS = f"""
[auth.keys.owner]
secret = "{OWNER}"
scopes = ["stream", "query", "publish", "admin"]

[auth.keys.watcher]
secret = "{WATCHER}"
scopes = ["stream"]

[auth.keys.reader]
secret = "{READER}"
scopes = ["stream"]
streams = ["articles"]
"""
AWKWARD = """it's "$HOME" `true` \\ ${x} !! é 😀"""


def enter_key(console, key):
    console.field("Key or token").fill(key)
    console.field("Key or token").press("Enter")


def test_a_key_is_asked_for_and_kept_in_the_tab_alone(console, serve_pets):
    console.allow_failures("401")
    console.open(serve_pets(KEYS, OWNER).url, "pets/stream")
    dialog = console.page.get_by_role("dialog", name="Enter a key")
    expect(console.field("Key or token")).to_be_focused()
    enter_key(console, "wrong")
    expect(dialog).to_contain_text("does not accept that key")
    enter_key(console, "ключ")
    expect(dialog).to_contain_text("only ASCII")
    enter_key(console, OWNER)
    expect(console.titles).to_have_count(4)

    console.page.reload()
    expect(console.titles).to_have_count(4)
    assert OWNER in console.page.evaluate("Object.values(sessionStorage)")
    elsewhere = [console.page.context.storage_state(), console.requested, console.page.content()]
    assert OWNER not in json.dumps([*elsewhere, console.page.url])

    console.button("Key: owner").click()
    console.button("Forget the key").click()
    expect(dialog).to_contain_text("only with a key")
    assert OWNER not in console.page.evaluate("JSON.stringify(sessionStorage)")


def test_a_key_that_is_withdrawn_is_asked_for_again(console, serve_pets, tmp_path):
    console.allow_failures("401", "net::")
    weir = serve_pets(KEYS, OWNER)
    console.open(weir.url, "pets/stream")
    enter_key(console, WATCHER)
    expect(console.status).to_have_text("Live")
    weir.kill()
    config = tmp_path / "weir.toml"
    config.write_text(config.read_text().replace(WATCHER, WATCHER[::-1]))
    weir.start()
    expect(console.page.get_by_role("dialog")).to_contain_text("no longer accepts")
    enter_key(console, OWNER)
    expect(console.titles).to_have_count(4)


def test_a_key_is_offered_only_what_its_scopes_allow(console, serve_pets):
    console.open(serve_pets(KEYS, OWNER).url, "pets/stream")
    enter_key(console, WATCHER)
    console.titles.get_by_text("Rex").click()
    expect(console.inspector).to_contain_text("Ely")
    expect(console.inspector.get_by_role("radio")).to_have_count(0)
    console.search("ELY")
    expect(console.titles).to_have_text(["Bo", "Rex"])
    expect(console.alert).to_contain_text("Only fields of the newest 50 events are known")
    console.go_to("SQL")
    expect(console.page.get_by_role("main")).to_contain_text("Use a key with the query scope")


def test_a_key_for_another_stream_leads_to_that_stream(console, serve_pets):
    weir = serve_pets(KEYS, OWNER)
    console.open(weir.url, "pets/fields")
    enter_key(console, READER)
    expect(console.status).to_have_text("Live")
    expect(console.page.get_by_role("combobox", name="Stream")).to_have_value("articles")
    console.page.go_back()
    expect(console.main).to_contain_text("does not exist, or needs another key")
    console.button("Enter a key").click()
    enter_key(console, OWNER)
    expect(console.button("home.town")).to_be_visible()


def test_anonymous_readers_need_a_key_only_to_index(console, serve_pets):
    console.open(serve_pets(f"allow_anonymous = true\n{KEYS}", OWNER).url, "pets/fields")
    expect(console.button("Index age")).to_be_disabled()
    expect(console.page.get_by_role("main")).to_contain_text("admin scope")
    console.button("Use a key").click()
    enter_key(console, OWNER)
    console.button("Index age").click()
    expect(console.button("Drop the index on age")).to_be_visible()


@pytest.mark.parametrize("key", ["", OWNER], ids=["open", "keyed"])
def test_copied_code_runs_as_it_is(console, serve_pets, key):
    weir = serve_pets(KEYS if key else "", key)
    events = [{"name": AWKWARD, "age": 5, "left": "out"}, {"name": "other", "age": 5}]
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    weir.call("POST", "/api/streams/pets/events", events, headers)
    wait_for_summaries(weir, "pets", headers)
    console.open(weir.url, "pets/stream?fields=name&fields=age&until=now&search=home")
    if key:
        enter_key(console, key)
    console.add_filter("name", "=", AWKWARD)
    console.add_filter("age", "<", str(2**63 - 1))
    expect(console.titles).to_have_text([AWKWARD])

    from_debian("curl", "curl")
    for language, program in [
        ("curl", "sh"),
        ("Python", sys.executable),
        ("JavaScript", from_debian("node", "nodejs")),
    ]:
        code = console.snippet(language)
        assert OWNER not in code
        assert ("WEIR_KEY" in code) == bool(key)
        variables = {"PATH": os.environ["PATH"], "WEIR_KEY": key}
        output = subprocess.check_output(
            [program], input=code.encode(), env=variables, timeout=PATIENCE
        )
        (event,) = [json.loads(line) for line in output.splitlines()]
        del event["event"]
        assert event == {"name": AWKWARD, "age": 5}, language
