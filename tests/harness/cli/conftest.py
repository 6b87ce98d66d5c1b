"""Runs the `cumulant` command in the test's own process, which saves its start-up time."""

import signal
import subprocess

import pytest

from cumulant.harness.cli import main


@pytest.fixture
def run_command(capfd, monkeypatch, tmp_path):
    """Return a function that runs `cumulant` in `tmp_path` and returns a CompletedProcess."""

    def run_main(*arguments):
        with pytest.raises(SystemExit) as raised:
            main([str(argument) for argument in arguments], "cumulant")
        return subprocess.CompletedProcess(arguments, raised.value.code, *capfd.readouterr())

    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield run_main
    for number, handler in handlers.items():
        signal.signal(number, handler)
