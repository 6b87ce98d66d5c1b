"""The `cumulant` command: its output, exit statuses and error messages."""

import os
import re
import shlex
import signal
import subprocess
import time

import pytest

from cumulant.harness.backends import BACKENDS, is_installed
from cumulant.harness.planning.plan import create_plans
from cumulant.reference import FAMILIES, OPERATIONS
from cumulant.reports.storage.files import read_results_files
from tests.harness.support import CUMULANT_EXECUTABLE, run_cumulant
from tests.reports.support import unpack_page

USER_MODULE = """
import os, pathlib, signal, time
import numpy as np

def accurate(x):
    return np.logaddexp(x, 0)

def lossy(x):
    return np.where(x > 30, x, np.log(1 + np.exp(x)))

def fail_in_float64(fail):
    def function(x):
        if x.dtype == np.float64:
            fail()
        return accurate(x)
    return function

raises = fail_in_float64(lambda: 1 / 0)
dies = fail_in_float64(lambda: os.kill(os.getpid(), signal.SIGSEGV))
hangs = fail_in_float64(lambda: (pathlib.Path("hanging").touch(), time.sleep(1000)))

def dies_or_is_lossy(x):
    dies(x)
    return lossy(x)
"""
QUICK_CHECK = ("check", "-f", "numpy", "--profile", "quick")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Return the working directory, which contains USER_MODULE as user_code.py."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "user_code.py").write_text(USER_MODULE)
    return tmp_path


def create_arguments(name, *options):
    """Return the arguments that check the function `name` of USER_MODULE as softplus."""
    return (*QUICK_CHECK, f"user_code:{name}", "--as", "softplus", "--jobs", "1", *options)


def read_saved_results(project):
    (results,) = read_results_files([project / "cumulant-results"])
    return results


def test_a_library_check_with_findings_exits_0_and_makes_a_report(run_command, project):
    run = run_command(*QUICK_CHECK, "-o", "softplus,log_softmax")
    assert run.returncode == 0
    assert "1. scipy.special.log_softmax: value of log_softmax is imprecise" in run.stdout
    environment = read_saved_results(project).environment
    assert {"scipy", "numpy", "python", "mpmath", "cumulant"} == set(environment.versions)
    assert environment.cpu
    assert run_command("report").returncode == 0
    assert "scipy.special.log_softmax" in str(
        unpack_page((project / "report.html").read_text("utf-8"))
    )


def test_the_printed_report_command_runs_for_a_directory_with_a_space(run_command):
    output = run_command(*create_arguments("accurate", "--out", "my results")).stdout
    arguments = shlex.split(output.rpartition("cumulant report")[2].partition("\n")[0])
    assert run_command("report", *arguments).returncode == 0


def test_a_later_partial_run_keeps_the_earlier_cells(run_command, project):
    run_command(*QUICK_CHECK, "-o", "softplus,sigmoid")
    before = read_saved_results(project).cells
    run_command(*QUICK_CHECK, "-o", "sigmoid")
    assert sorted(map(repr, read_saved_results(project).cells)) == sorted(map(repr, before))


def test_options_ignore_case_and_spaces(run_command, project):
    run = run_command("CHECK", "-f", "NumPy", "-o", " Log-Sigmoid, logit,", "--profile", "Quick ")
    assert run.returncode == 0
    assert {cell.operation for cell in read_saved_results(project).cells} == {
        "log_sigmoid",
        "logit",
    }


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (create_arguments("accurate"), 0),
        (create_arguments("lossy"), 1),
        (create_arguments("lossy", "--allow", "imprecise"), 0),
        (create_arguments("accurate", "--order", "1"), 3),
        (create_arguments("dies_or_is_lossy", "--dtype", "float32,float64"), 1),
        ((*QUICK_CHECK, "-o", "softplus", "--mode", "forward"), 3),
    ],
)
def test_exit_status(run_command, project, arguments, status):
    assert run_command(*arguments).returncode == status


@pytest.mark.parametrize(
    ("name", "reason"),
    [("raises", "ZeroDivisionError"), ("dies", "SIGSEGV"), ("hangs", "no answer within 3 s")],
)
def test_a_crash_or_timeout_affects_only_its_case(run_command, project, name, reason):
    run = run_command(*create_arguments(name, "--dtype", "float64,float32", "--timeout", "3"))
    assert run.returncode == 3
    assert reason in run.stdout
    verdicts = {(cell.dtype, cell.verdict) for cell in read_saved_results(project).cells}
    assert verdicts == {("float64", "crashed"), ("float32", "accurate")}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_keeps_what_was_measured(project, signal_number):
    command = [CUMULANT_EXECUTABLE, *create_arguments("hangs", "--dtype", "float32,float64")]
    process = subprocess.Popen(
        command,
        start_new_session=True,
        stdout=subprocess.PIPE,
        text=True,
        # A shell's background job would pass on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (project / "hanging").exists():
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal_number)  # to the whole group, as a terminal does
    assert "Interrupted" in process.communicate(timeout=60)[0]
    assert process.returncode == 3
    results = read_saved_results(project)
    assert not results.runs[-1].complete
    assert {(cell.dtype, cell.verdict) for cell in results.cells} == {("float32", "accurate")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("chek",), "Did you mean 'check'?"),
        (("check", "-f", "troch"), "Did you mean 'torch'?"),
        (("check", "-o", "softplsu"), "Did you mean 'softplus'?"),
        (("check", "-o", ""), "unknown operation ''"),
        (("check", "--dtype", "flaot32"), "Did you mean 'float32'?"),
        (("check", "--profile", "qick"), "Did you mean 'quick'?"),
        (("check", "--order", "4"), "from 0 to 3"),
        ((*QUICK_CHECK, "--device", "cuda"), "numpy cannot use cuda"),
        ((*QUICK_CHECK, "--out", "user_code.py"), "cannot write results into user_code.py"),
        (("check", "user_code:accurate"), "needs --as"),
        (create_arguments("acurate"), "Did you mean 'accurate'?"),
        ((*QUICK_CHECK, "absent:f", "--as", "softplus"), "No module named 'absent'"),
        (("list", "sofmax"), "Did you mean 'softmax'?"),
        (("oracle", "logit", "2"), "x of logit(x) must be between 0 and 1"),
        (("oracle", "softplus", "1,5"), "written with a point"),
        (("oracle", "softplus", "1", "--ordr", "2"), "'--ordr'"),
        (("report", "absent"), "absent cannot be read"),
        (("report", "."), "holds no results file"),
    ],
)
def test_bad_input_exits_2_and_names_its_cause(run_command, project, arguments, message):
    run = run_command(*arguments)
    assert run.returncode == 2
    assert message in run.stderr
    assert "Traceback" not in run.stderr


def test_missing_framework_error_has_the_install_command(run_command, project):
    missing = next(name for name in BACKENDS if not is_installed(name))
    run = run_command("check", "-f", missing)
    assert run.returncode == 2
    assert f"{missing} is not installed. Install it with: pip install" in run.stderr


@pytest.mark.parametrize(
    ("source", "cause"),
    [("raise OSError('libgomp.so.1 is missing')", "libgomp"), ("import os; os.abort()", "SIGABRT")],
)
def test_framework_import_error_is_reported_and_the_others_run(project, source, cause):
    (project / "mxnet.py").write_text(source)  # as a damaged installation would
    options = ("check", "-f", "mxnet,numpy", "-o", "softplus", "--profile", "quick")
    run = run_cumulant(*options, env=os.environ | {"PYTHONPATH": str(project)})
    assert run.returncode == 2
    assert all(
        part in run.stderr for part in ("mxnet is installed but broken", cause, "pip install")
    )
    assert read_saved_results(project).environment.framework == "numpy"


def test_a_truncated_results_file_is_rejected_by_name_and_never_overwritten(run_command, project):
    run_command(*QUICK_CHECK, "-o", "softplus")
    (path,) = (project / "cumulant-results").glob("*.json")
    path.write_bytes(truncated := path.read_bytes()[:-40])
    for arguments in (("report",), (*QUICK_CHECK, "-o", "softplus")):
        run = run_command(*arguments)
        assert run.returncode == 2
        assert f"{path.name} is cut short" in run.stderr
    assert path.read_bytes() == truncated


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("log_ndtr", "-100", "--order", "2", "--digits", "20"), "-0.99990005995005173655"),
        (("log_beta", "2", "2", "--order", "1", "--digits", "3"), "[-0.833, -0.833]"),
        (("softmax", "[0,", "-inf,", "0]"), "[0.5, 0.0, 0.5]"),
        (("softmax", "-1", "-1"), "[0.5, 0.5]"),
        (("cross_entropy", "1e8,1e8", "1, 0", "--digits", "6"), "0.693147"),
    ],
)
def test_oracle_prints_exact_values(run_command, arguments, expected):
    assert run_command("oracle", *arguments).stdout.strip() == expected


def test_list_shows_operations_and_families(run_command):
    listing = run_command("list").stdout
    assert all(
        operation.signature in listing for operation in OPERATIONS.values() if not operation.family
    )
    assert all(f"\n{family}: A(eta" in listing for family in FAMILIES)
    assert re.search(r"_logits \(z; n\) +····· +····· +PMVHK +····· +PMV·· +PMV··", listing)
    assert "beta.kl(a, b, a2, b2)" in run_command("list", " Beta").stdout
    assert "torch.special.log_ndtr(x)" in run_command("list", "log_ndtr").stdout


def test_oracle_takes_scalars_among_vectors(run_command):
    assert run_command("oracle", "multinomial.mean", "0.25,0.75", 4).stdout.strip() == "[1.0, 3.0]"


def test_a_family_selects_its_operations_and_quick_omits_unnamed_families():
    def get_operations(**options):
        return create_plans(frameworks=["numpy"], **options)[0].operations

    assert "beta.kl" in get_operations()
    assert "beta.kl" not in get_operations(profile="quick")
    assert len(get_operations(profile="quick", operations=["Beta, softplus"])) == 7
    assert set(get_operations(operations=["families"])) == {
        name for name in OPERATIONS if "." in name
    }


def test_report_skips_hidden_files_and_rejects_a_directory_as_output(run_command, tmp_path):
    run_command("check", "-f", "numpy", "-o", "ndtr", "--profile", "quick", "--out", tmp_path)
    (tmp_path / "._results.json").write_bytes(b"\0\5")
    assert run_command("report", tmp_path, "--out", tmp_path / "page.html").returncode == 0
    assert "--out names a file" in run_command("report", tmp_path, "--out", ".").stderr
