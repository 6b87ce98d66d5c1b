"""The `cumulant search` command."""

import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from cumulant.harness import assert_accurate
from cumulant.harness.cli import main
from cumulant.reports.storage.files import read_results_files
from tests.harness.search import planted
from tests.harness.support import run_cumulant


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    shutil.copy(planted.__file__, tmp_path / "mine.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return tmp_path


def run_command(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def select_function(name):
    return f"mine.py:{name}", "--as", "softplus", "-f", "numpy", "--jobs", 1


def run_search(name, *options, calls=500):
    return run_command("search", *select_function(name), "--calls", calls, *options)


def read_cells(out="cumulant-results"):
    (results,) = read_results_files([Path(out)])
    return results.cells


def test_pinned_witness_fails_the_gate(directory):
    gate = (
        "check",
        *select_function("softplus_with_narrow_peak"),
        "--dtype",
        "float64",
        "--baseline",
        "b",
    )
    assert run_command(*gate, "--update-baseline").exit_code == 0
    run = run_search("softplus_with_narrow_peak", calls=6000)
    assert run.exit_code == 1
    assert re.search(r"imprecise +at worst .* at x=3\.1415", run.stdout)
    assert "own-numpy-witnesses.txt" in run_command("pin", "--baseline", "b").stdout
    run = run_command(*gate)
    assert run.exit_code == 1
    assert re.search(r"pinned\s+not recorded, and imprecise", run.stdout)

    options = {"framework": "numpy", "dtype": "float64", "baseline": directory / "b"}
    with pytest.raises(AssertionError, match="pinned"):
        assert_accurate(
            planted.softplus_with_narrow_peak,
            "softplus",
            name="mine:softplus_with_narrow_peak",
            **options,
        )
    assert run_command(*gate, "--update-baseline").exit_code == 0
    assert_accurate(
        planted.softplus_with_narrow_peak,
        "softplus",
        name="mine:softplus_with_narrow_peak",
        **options,
    )

    # A search too short to find it starts from the results, or from the pins.
    assert run_search("softplus_with_narrow_peak", calls=100).exit_code == 1
    assert (
        run_search(
            "softplus_with_narrow_peak", "--out", "pins", "--baseline", "b", calls=100
        ).exit_code
        == 1
    )
    assert run_search("softplus_with_narrow_peak", "--out", "neither", calls=100).exit_code == 0


def test_library_search_exits_zero_and_is_reported():
    run = run_command(
        "search", "Log_Beta", "-f", "numpy", "--domain", "a=1..1e12", "--seconds", 1, "--jobs", 1
    )
    assert run.exit_code == 0
    cells_by_kind = {cell.kind: cell for cell in read_cells()}
    assert cells_by_kind["stable"].verdict == "accurate"
    assert cells_by_kind["library"].regime == "search (a=1.0..1000000000000.0)"
    assert run_command("report").exit_code == 0


def test_fixed_function_replaces_its_findings(directory):
    assert run_search("naive_softplus").exit_code == 1
    assert len(read_cells()) == 2
    with (directory / "mine.py").open("a") as file:
        file.write("naive_softplus = accurate_softplus\n")
    assert run_search("naive_softplus").exit_code == 0
    assert [cell.verdict for cell in read_cells()] == ["accurate"]


def test_imprecise_may_be_allowed():
    assert run_search("thresholded_softplus", "--allow", "imprecise").exit_code == 0
    assert read_cells()[0].verdict == "imprecise"


def test_a_function_that_exits_its_process_has_no_verdict():
    run = run_search("exit_process")
    assert run.exit_code == 3
    assert "exited with 7" in run.stdout


def test_an_interruption_or_a_lost_worker_does_not_change_the_result(directory):
    def run_counting_calls(out, trip=None):
        (directory / "calls").write_bytes(b"")
        (directory / "trip").write_text(trip or "0")
        options = "--dtype", "float64,float32,bfloat16", "--out", out
        # In a subprocess, because the function sends SIGINT to the worker's parent.
        result = run_cumulant("search", *select_function("fail_at_call"), "--calls", 500, *options)
        return result, (directory / "calls").stat().st_size

    uninterrupted, calls = run_counting_calls("whole")
    assert uninterrupted.returncode == 1
    assert run_counting_calls("lost", f"{calls // 2} die")[1] > calls
    assert read_cells("lost") == read_cells("whole")

    stopped, _ = run_counting_calls("resumed", f"{calls // 2} interrupt")
    assert "interrupted" in stopped.stderr
    assert not read_results_files([Path("resumed")])[0].runs[-1].complete
    resumed, resumed_calls = run_counting_calls("resumed")
    assert "resuming after" in resumed.stderr
    assert resumed_calls < calls
    assert read_cells("resumed") == read_cells("whole")
    assert not list(directory.glob("resumed/.checkpoint*"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sofplus", "softplus"),
        ("mine.py:accurate_softplus", "needs --as"),
        ("--as softplus", "one MODULE:FUNCTION"),
        ("mine.py:accurate_softplus --as softplus -o sigmoid", "in place of -o"),
        ("absent.py:f --as softplus", "no file absent.py"),
        ("softplus --seconds 0", "--seconds must be"),
        ("softplus --seconds nan", "--seconds must be"),
        ("softplus --calls 5", "--calls must be"),
        ("softplus --calls inf", "--calls must be"),
        ("softplus --domain 3..1", "low <= high"),
        ("softplus --domain y=1..2", "argument of softplus"),
        ("softplus log_beta --domain 1..2", "argument of log_beta"),
        ("logit --domain 2..3", "between 0 and 1"),
        ("softplus --subject nobody", "subject"),
        ("softplus --order 4", "order must be"),
        ("softplus --jobs 2 --scheduler x", "not both"),
        ("gaussian_nll --subject library", "no function to search"),
        ("mine.py:absent --as softplus --jobs 1", "absent"),
    ],
)
def test_invalid_input_is_rejected(arguments, cause):
    run = run_command("search", "-f", "numpy", *arguments.split())
    assert run.exit_code == 2
    assert cause in run.output
    assert not list(Path().rglob("*.json"))
