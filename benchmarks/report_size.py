"""The report's size, and its times to build and to open.

    tox run -m matrix && python benchmarks/report_size.py cumulant-results

It is also built from every tenth file, to show how the time grows.
"""

import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from playwright.sync_api import sync_playwright

_REPEAT_COUNT = 5
_VIEWS = ("#/", "#/operation/log_ndtr", "#/operation/softmax", "#/findings", "#/speed")


def measure_build_seconds(files: list[Path], page: Path) -> float:
    """Return the CPU seconds that building `page` from `files` takes."""
    command = [Path(sys.executable).with_name("cumulant"), "report", *files, "--out", page]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def print_load_times(page: Path) -> None:
    """Print the time from navigation until each view of `page` is drawn, in a new tab."""
    with sync_playwright() as playwright:
        options = ["--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=options)
        for view in _VIEWS:
            times = []
            for _ in range(_REPEAT_COUNT):
                tab = browser.new_page(offline=True)
                start_time = time.perf_counter()
                tab.goto(page.as_uri() + view)
                tab.wait_for_function("() => document.querySelector('main').dataset.shown")
                tab.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
                times.append(time.perf_counter() - start_time)
                tab.close()
            print(f"{view} opens in {statistics.median(times):.2f} s, at most {max(times):.2f} s")


@click.command(help=__doc__)
@click.argument("directory", type=Path)
def main(directory: Path) -> None:
    files = sorted(directory.glob("*.json"))
    with tempfile.TemporaryDirectory() as temporary_directory:
        page = Path(temporary_directory) / "report.html"
        measure_build_seconds(files[::10], page)  # fills the oracle's cache
        for subset in (files[::10], files):
            seconds = measure_build_seconds(subset, page)
            input_size = sum(file.stat().st_size for file in subset)
            print(
                f"{len(subset)} files of {input_size / 1e6:.0f} MB: "
                f"{seconds:.1f} s, {page.stat().st_size / 1e6:.2f} MB"
            )
        print_load_times(page)


if __name__ == "__main__":
    main()
