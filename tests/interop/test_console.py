"""What holds for the whole console: safety, exactness, phones, keyboards and proxies."""

import re
import subprocess
import urllib.request

import pytest
from console_page import wait_for_summaries
from harness import ROOT, eventually, free_port, from_debian
from playwright.sync_api import expect

pytest_plugins = ["console_page"]

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>&amp;"


def tour(console, root, stream, check):
    """Calls `check` on each view of a stream, with its details open."""
    console.open(root, f"{stream}/stream")
    expect(console.status).to_have_text("Live")
    expect(console.titles.first).to_be_visible()
    check()
    console.titles.first.click()
    expect(console.panel("Value").locator(".tree")).to_be_visible()
    check()
    console.choose("Similar")
    expect(console.inspector.locator(".match").first).to_be_visible()
    check()
    console.button("Close").click()
    console.go_to("Records")
    console.page.locator(".records summary").first.click()
    expect(console.panel("Value")).to_be_visible()
    check()
    console.go_to("Overview")
    expect(console.panel("Sources").get_by_role("listitem").first).to_be_visible()
    check()
    console.go_to("Fields")
    console.button("name").click()
    check()
    console.go_to("SQL")
    console.button("Run").click()
    expect(console.panel("Rows")).to_be_visible()
    expect(console.panel("Records planned")).to_contain_text("Without")
    check()


def test_every_file_is_served_under_a_strict_policy(pets):
    files = [
        file
        for pattern in ("*.html", "*.css", "*.js", "*.svg")
        for file in (ROOT / "console").glob(pattern)
        if file.name != "eslint.config.js"
    ]
    assert files
    for file in files:
        path = "/" if file.name == "index.html" else f"/console/{file.name}"
        with urllib.request.urlopen(pets.url + path) as response:
            assert response.read() == file.read_bytes(), file.name
            policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "require-trusted-types-for 'script'" in policy
        assert "unsafe" not in policy


def test_markup_in_events_stays_text(console, pets):
    def check():
        expect(main).to_contain_text(MARKUP)
        expect(main.locator("img, script, b")).to_have_count(0)

    main = console.page.get_by_role("main")
    event = {"name": MARKUP, MARKUP: {MARKUP: [MARKUP]}, "__proto__": {"title": "javascript:1"}}
    pets.call("PUT", "/api/streams/hostile", {"partitions": 1, "source_field": "name"})
    pets.publish("hostile", [event, event, {"name": MARKUP}, event], "key_field=name")
    wait_for_summaries(pets, "hostile")
    tour(console, pets.url, "hostile", check)


def test_64_bit_integers_keep_their_digits(console, pets):
    exact, neighbour = 2**63 - 1, 2**63 - 2
    pets.call("PUT", "/api/streams/big", {"partitions": 1})
    pets.publish("big", [{"name": "exact", "id": exact}, {"name": "neighbour", "id": neighbour}])
    wait_for_summaries(pets, "big")
    console.open(pets.url, "big/fields")
    console.button("id").click()
    expect(console.page.locator(".distribution")).to_contain_text(f"Greatest{exact}")
    console.page.get_by_role("link", name=str(exact)).click()
    expect(console.page.locator(".event .pairs")).to_have_text([f"id {exact}"])
    console.titles.click()
    expect(console.inspector).to_contain_text(f"id: {exact}")
    console.go_to("SQL")
    console.run_query("SELECT id FROM big ORDER BY id")
    expect(console.panel("Rows").locator("td")).to_have_text([str(neighbour), str(exact)])


@pytest.mark.parametrize("width", [320, 820])
def test_nothing_scrolls_sideways_on_a_small_screen(console, pets, width):
    def check():
        too_wide = console.page.locator("html, main, .events, .inspected").evaluate_all(
            "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.outerHTML)"
        )
        assert too_wide == []

    stream, word = "s" * 100, "w" * 200
    pets.call("PUT", f"/api/streams/{stream}", {"partitions": 50, "source_field": "name"})
    pets.publish(stream, [{"name": word, word: {"n": n % 2}} for n in range(9)], "key_field=name")
    wait_for_summaries(pets, stream)
    console.page.set_viewport_size({"width": width, "height": 700})
    tour(console, pets.url, stream, check)


def test_the_keyboard_alone_is_enough(console, pets):
    keyboard = console.page.keyboard

    def tab_to(target, key="Tab"):
        expect(target).to_be_visible()
        for _ in range(40):
            keyboard.press(key)
            if target.evaluate("element => element === document.activeElement"):
                return
        raise AssertionError(f"{key} does not reach {target}")

    console.open(pets.url, "pets/stream")
    tab_to(console.field("Field to filter on"))
    keyboard.type("kind")
    tab_to(console.field("Value"))
    keyboard.type("dog\n")
    expect(console.titles).to_have_text(["Kit", "Bo", "Rex"])
    expect(console.status).to_have_text("Live")

    tab_to(console.field("Events"))
    keyboard.press("ArrowDown")
    keyboard.press("ArrowDown")
    expect(console.inspector.get_by_role("heading", level=2)).to_have_text("Bo")
    tab_to(console.page.get_by_role("radio", name="Event"))
    keyboard.press("ArrowRight")
    expect(console.inspector.locator(".match").first).to_contain_text("Rex")
    keyboard.press("Escape")
    expect(console.inspector).to_be_hidden()
    expect(console.field("Events")).to_be_focused()

    tab_to(console.page.get_by_role("link", name="Fields"), "Shift+Tab")
    keyboard.press("Enter")
    tab_to(console.button("Index age"))
    keyboard.press("Space")
    expect(console.button("Drop the index on age")).to_be_focused()

    tab_to(console.page.get_by_role("link", name="SQL"), "Shift+Tab")
    keyboard.press("Enter")
    tab_to(console.field("Query"))
    keyboard.press("Control+Enter")
    expect(console.panel("Results")).to_contain_text("4 rows")


def test_the_theme_follows_the_system_until_it_is_switched(console, pets):
    def is_dark():
        colour = console.page.evaluate("getComputedStyle(document.body).backgroundColor")
        return all(int(channel) < 64 for channel in re.findall(r"\d+", colour))

    console.open(pets.url)
    assert not is_dark()
    console.page.emulate_media(color_scheme="dark")
    assert is_dark()
    console.button("Switch between light and dark").click()
    console.page.reload()
    assert not is_dark()


def test_an_unknown_stream_leads_to_the_others(console, pets):
    console.open(pets.url, "gone/fields")
    expect(console.page.get_by_role("main")).to_contain_text("Pick another one")
    console.page.get_by_role("combobox", name="Stream").select_option("pets")
    expect(console.button("home.town")).to_be_visible()


@pytest.fixture
def prefixed(pets, tmp_path):
    """The address of weir under a path of nginx's."""
    root = f"127.0.0.1:{free_port()}"
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (tmp_path / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            server {{
                listen {root};
                location /tools/weir/ {{ proxy_pass {pets.url}/; proxy_http_version 1.1; }}
            }}
        }}""")
    program = from_debian("nginx", "nginx-light")
    with subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            url = f"http://{root}/tools/weir"
            eventually("nginx listens", lambda: urllib.request.urlopen(f"{url}/healthz").read())
            yield url
        finally:
            nginx.kill()


def test_the_console_works_under_a_path_prefix(prefixed, console):
    def check():
        expect(console.page.get_by_role("alert")).to_have_count(0)

    tour(console, prefixed, "pets", check)
    console.go_to("Stream")
    assert f"'{prefixed}/v2/pets'" in console.snippet("curl")
