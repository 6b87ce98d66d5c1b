"""Installs Chromium for the report's tests, unless `chromium` is on the PATH.

Playwright downloads its own build. Where that download fails, root installs Debian's package.
"""

import os
import shutil
import subprocess
import sys

PLAYWRIGHT_COMMAND = [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"]


def main() -> None:
    """Install the browser, or exit with a message that says how to."""
    if shutil.which("chromium"):
        return
    can_use_apt = os.geteuid() == 0 and shutil.which("apt-get") is not None
    options = ["--with-deps"] if can_use_apt else []
    if subprocess.run([*PLAYWRIGHT_COMMAND, *options]).returncode == 0:
        return
    if not can_use_apt:
        sys.exit("Playwright could not download Chromium: install it and put it on the PATH")
    subprocess.run(["apt-get", "update", "-qq"], check=True)
    subprocess.run(
        ["apt-get", "install", "-y", "-qq", "--no-install-recommends", "chromium"], check=True
    )


if __name__ == "__main__":
    main()
