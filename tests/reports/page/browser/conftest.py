"""Fixtures that drive real Chromium: the one on the PATH, or else Playwright's own."""

import gzip
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from cumulant.reports.analysis.report_model import ReportModel
from cumulant.reports.page import render_page
from tests.harness.gate.support import run_command


class ReportDriver:
    """Operates the report in the browser tab `page`, and counts its clicks."""

    def __init__(self, page):
        self.page, self.click_count = page, 0

    def wait_until_shown(self):
        self.page.wait_for_function(
            "() => document.querySelector('main').dataset.shown === location.hash"
        )

    def open_url(self, url):
        self.page.evaluate("(url) => { location.hash = url; }", url)
        self.wait_until_shown()

    def click_element(self, locator):
        self.click_count += 1
        locator.click()
        self.wait_until_shown()

    def follow_link(self, name, within="body"):
        self.click_element(self.page.locator(within).get_by_role("link", name=name, exact=True))

    def choose_option(self, group, option):
        self.follow_link(option, f"[role=group][aria-label='{group}']")

    def select_scope(self, **values):
        for key, value in values.items():
            self.page.locator(f"#scope-{key}").select_option(value)
            self.wait_until_shown()

    def go_back(self):
        self.page.go_back()
        self.wait_until_shown()

    def get_url(self):
        return self.page.evaluate("location.hash")

    def get_texts(self, selector):
        return [" ".join(text.split()) for text in self.page.locator(selector).all_inner_texts()]

    def get_text(self, selector="main"):
        return " ".join(self.get_texts(selector))


# A launch is slow, so a module shares one. Its event loop must end before other tests run.
@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        options = ["--disable-background-networking", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=options)
        page = browser.new_page(offline=True, permissions=["clipboard-read", "clipboard-write"])
        page.set_default_timeout(60_000)
        yield page


@pytest.fixture(scope="session")
def recorded_report(tmp_path_factory):
    """Return the path of the report of the real runs that recorded/README.md lists.

    The output of the command is beside it, with the suffix .txt.
    """
    directory = tmp_path_factory.mktemp("recorded")
    for path in (Path(__file__).parent / "recorded").glob("*.gz"):
        (directory / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    options = "--out", directory / "report.html", "--not-measured", "tensorflow=no wheel"
    run = run_command("report", directory, *options)
    assert run.exit_code == 0, run.stderr
    (directory / "report.txt").write_text(run.stdout, "utf-8")
    return directory / "report.html"


@pytest.fixture
def open_report(tab, tmp_path):
    """Yield a function that opens a file or a model. A console message or a request fails."""
    urls, errors = [], []
    listeners = {
        "console": lambda message: errors.append(message.text),
        "pageerror": lambda error: errors.append(error.stack),
        "request": lambda request: request.url == urls[-1] or errors.append(request.url),
    }

    def open_page(report, url="", width=1280, color_scheme="light"):
        is_model = isinstance(report, ReportModel)
        path = tmp_path / f"{len(urls)}.html"
        path.write_bytes(render_page(report).encode() if is_model else report.read_bytes())
        urls.append(path.as_uri())
        tab.set_viewport_size({"width": width, "height": 720})
        tab.emulate_media(color_scheme=color_scheme)
        tab.goto(urls[-1] + url)
        driver = ReportDriver(tab)
        driver.wait_until_shown()
        return driver

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not errors
