"""The console in Chromium. A test fails if its page logs an error or calls another origin.

Tests import this plugin before pytest could rewrite its assertions: PYTEST_DONT_REWRITE.
"""

from __future__ import annotations

import csv
import json
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pytest
from harness import PATIENCE, Weir, eventually, from_debian
from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, expect, sync_playwright

NO_BACKGROUND_TRAFFIC = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
PETS = [
    {"at": "2026-01-02T09:10:00Z", "name": "Rex", "kind": "dog", "age": 3, "home": {"town": "Ely"}},
    {"at": "2026-01-02T09:40:00Z", "name": "Tom", "kind": "cat", "age": 11},
    {"at": "2026-01-02T10:20:00Z", "name": "Bo", "kind": "dog", "age": 7, "home": {"town": "Ely"}},
    {"at": "2026-01-02T11:30:00Z", "name": "Kit", "kind": "dog", "age": 1},
]
# Chromium logs these for each request that is refused or cut off.
FAILED_REQUEST = "Failed to load resource"

# Playwright keeps every page visible.
SET_HIDDEN = """(value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def wait_for_summaries(weir: Weir, stream: str, headers: dict[str, str] | None = None) -> None:
    """Metadata routes wait only briefly for the sidecar, which a slow machine can outlast."""
    path = f"/api/streams/{stream}/fields"
    eventually(
        "the summaries are complete",
        lambda: json.loads(weir.call("GET", path, None, headers))["record_lag"] == 0,
    )


def ago(**span: float) -> str:
    return (datetime.now(UTC) - timedelta(**span)).isoformat()


def add_stream(
    weir: Weir, stream: str, events: list[Any], query: str = "", **settings: Any
) -> None:
    weir.call("PUT", f"/api/streams/{stream}", {"partitions": 1, **settings})
    weir.publish(stream, events, query)
    wait_for_summaries(weir, stream)


def clients_of(weir: Weir) -> int:
    return sum(stream["clients"] for stream in weir.json("GET", "/api/streams"))


def csv_rows(path: Path) -> list[list[str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@contextmanager
def frozen(weir: Weir) -> Iterator[None]:
    """Requests are neither answered nor refused."""
    weir.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        weir.process.send_signal(signal.SIGCONT)


class Console:
    def __init__(self, page: Page) -> None:
        self.page = page
        self.requested: list[str] = []
        self.errors: list[str] = []
        self.roots: set[str] = set()
        self._expected_failures: list[str] = []
        self.status = page.locator(".status")
        self.tally = page.locator(".tally")
        self.titles = page.locator(".event .title")
        self.extent = page.locator(".extent")
        self.main = page.get_by_role("main")
        self.alert = page.get_by_role("alert")
        self.cells = self.panel("Rows").locator("td")
        self.inspector = page.get_by_role("complementary", name="Event")
        page.on("request", lambda request: self.requested.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", self._on_message)

    def _on_message(self, message: ConsoleMessage) -> None:
        is_expected = message.text.startswith(FAILED_REQUEST) and any(
            cause in message.text for cause in self._expected_failures
        )
        if message.type == "error" and not is_expected:
            self.errors.append(f"{message.text} ({message.location['url']})")

    def allow_failures(self, *causes: str) -> None:
        """Lets requests fail for these causes, such as `422` or `net::`."""
        self._expected_failures += causes

    def open(self, root: str, address: str = "") -> None:
        self.roots.add(f"{root}/")
        self.page.goto(f"{root}/#/{address}" if address else f"{root}/")

    def new_tab(self) -> Console:
        """Its errors and requests count as this tab's."""
        tab = Console(self.page.context.new_page())
        tab.errors, tab.requested, tab.roots = self.errors, self.requested, self.roots
        tab._expected_failures = self._expected_failures
        return tab

    def set_hidden(self, is_hidden: bool) -> None:
        self.page.evaluate(SET_HIDDEN, is_hidden)

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label: str) -> Locator:
        return self.page.get_by_label(label, exact=True)

    def panel(self, title: str) -> Locator:
        return self.page.get_by_role("region", name=title, exact=True)

    def go_to(self, view: str) -> None:
        self.page.get_by_role("navigation").get_by_role("link", name=view).click()

    def choose(self, choice: str) -> None:
        self.page.get_by_role("radio", name=choice, exact=True).check()

    def add_filter(self, path: str, operator: str, value: str) -> None:
        self.field("Field to filter on").fill(path)
        self.field("Operator").select_option(label=operator)
        self.field("Value").fill(value)
        self.field("Value").press("Enter")

    def jump(self, since: str, until: str = "") -> None:
        self.field("From").fill(since)
        self.field("Until").fill(until)
        self.field("Until").press("Enter")

    def search(self, text: str) -> None:
        self.field("Text to search for").fill(text)
        self.field("Text to search for").press("Enter")

    def downloaded_by(self, button: str) -> tuple[str, Path]:
        """The file's name, and where it is."""
        with self.page.expect_download() as download:
            self.button(button).click()
        return download.value.suggested_filename, download.value.path()

    def listed(self) -> list[Any]:
        """All of the list's events, of which the page holds only those in sight."""
        self.button("Download").click()
        _, path = self.downloaded_by("Download NDJSON")
        self.page.keyboard.press("Escape")
        return [json.loads(line) for line in path.read_text().splitlines()]

    def run_query(self, sql: str) -> None:
        self.field("Query").fill(sql)
        self.field("Query").press("Control+Enter")

    def copied_by(self, button: str) -> str:
        self.page.evaluate("navigator.clipboard.writeText('')")
        self.button(button).click()
        read = "navigator.clipboard.readText()"
        return str(eventually("text is copied", lambda: self.page.evaluate(read)))

    def snippet(self, language: str) -> str:
        self.button("Code").click()
        self.choose(language)
        code = self.copied_by("Copy")
        self.page.keyboard.press("Escape")
        return code


# Not for the session: while Playwright runs, its thread can start no other event loop.
@pytest.fixture(scope="module")
def chromium() -> Iterator[Browser]:
    expect.set_options(timeout=PATIENCE * 1000)
    program = from_debian("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=NO_BACKGROUND_TRAFFIC)


# It asks for `start_weir` so that the page closes before its servers do.
@pytest.fixture
def console(chromium: Browser, start_weir: Any) -> Iterator[Console]:
    with chromium.new_context(
        viewport={"width": 1366, "height": 800},
        permissions=["clipboard-read", "clipboard-write"],
    ) as context:
        context.set_default_timeout(PATIENCE * 1000)
        opened = Console(context.new_page())
        yield opened
    assert not opened.errors, opened.errors
    roots = tuple(opened.roots)
    foreign = [url for url in opened.requested if not url.removeprefix("blob:").startswith(roots)]
    assert not foreign, foreign


@pytest.fixture
def serve_pets(start_weir: Callable[..., Weir], tmp_path: Path) -> Callable[..., Weir]:
    """Starts weir with this config, and `PETS` in the first partition of the stream `pets`."""

    def serve(config: str = "", key: str = "") -> Weir:
        file = tmp_path / "weir.toml"
        file.write_text(f'{config}\n[streams.pets]\npartitions = 2\nsource_field = "kind"\n')
        weir = start_weir("serve", "--data-dir", tmp_path / "data", "--config", file)
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        weir.call("POST", "/api/streams/pets/events?partition=0&time_field=at", PETS, headers)
        wait_for_summaries(weir, "pets", headers)
        return weir

    return serve


@pytest.fixture
def pets(serve_pets: Callable[..., Weir]) -> Weir:
    return serve_pets()
