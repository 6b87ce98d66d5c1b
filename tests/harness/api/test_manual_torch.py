"""The examples of `args` in docs/own-function.md, run as they are printed."""

import signal
import sys

import pytest
import torch

from cumulant.harness.cli import main
from tests.test_manual import get_code_blocks, get_commands

pytestmark = pytest.mark.framework("torch")
PAGE = "own-function.md"


def test_the_first_example_fails_with_the_message_that_is_shown(tmp_path, monkeypatch, capsys):
    module, test, *_ = get_code_blocks(PAGE, "python")
    (tmp_path / "losses.py").write_text(module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "losses", None)  # restores the entry afterwards
    del sys.modules["losses"]
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)

    words, shown = get_commands(PAGE, "cumulant")[0]
    with pytest.raises(SystemExit, match="1"):
        main(words, "cumulant")
    output = capsys.readouterr().out
    # The shrunk numbers depend on the release of Hypothesis.
    for line in (shown[0], *shown[3:5], *shown[6:]):
        assert line.strip() in output

    exec(test, namespace := {})
    with pytest.raises(AssertionError, match="log_softmax"):
        namespace["test_my_loss"]()


def test_the_distribution_passes():
    torch.manual_seed(0)
    exec(get_code_blocks(PAGE, "python")[2], namespace := {})
    assert "Logistic" in namespace
