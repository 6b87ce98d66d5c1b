"""A user's functions, operations and settings, through the command line and pytest."""

import math

import numpy as np
import pytest
from mpmath import mp

from cumulant.harness import assert_accurate, audit
from cumulant.harness.cli.options import parse_domain, parse_point
from cumulant.harness.planning.settings import load_settings
from cumulant.harness.planning.user_code import get_canonical_name, infer_framework
from cumulant.reference import OPERATIONS, define
from cumulant.reference.core.names import InputError
from cumulant.reports.storage.files import read_results_files
from tests.harness.support import run_cumulant

OPS = """
import numpy as np
from mpmath import mp
from cumulant.reference import define
from .helpers import ONE

def naive(x):
    return np.log(ONE + np.exp(x))

@define({"x": (-30, 30)})
def log_cosh(x):
    return mp.log(mp.cosh(x))

class LogCosh:
    def __call__(self, x):
        return np.log1p(2 * np.sinh(x / 2) ** 2)
"""


@pytest.fixture
def project(pytester):
    pytester.makepyfile(
        **{"src/lib/__init__": "", "src/lib/helpers": "ONE = 1", "src/lib/ops": OPS}
    )
    pytester.makepyprojecttoml('[tool.cumulant]\nframework = "numpy"\nprofile = "quick"')
    return pytester


@pytest.mark.parametrize(
    ("arguments", "status", "expected_text"),
    [
        ("naive --as softplus --domain x=0..80", 0, "accurate"),
        ("naive --as softplus --at 1 --at=-20", 1, "at x=-20.0"),
        ("naive --as softplus --domain=-50,50 --allow imprecise", 0, "imprecise"),
        ("naive --as softplus --at 1e300", 2, "too large for float32"),
        ("LogCosh --as src/lib/ops.py:log_cosh", 0, "accurate"),
        ("naive --as src/lib/ops.py:log_cosh", 1, "value of log_cosh is wrong"),
        ("naive --as src/lib/ops.py:naive", 2, "not an operation made by @define"),
    ],
)
def test_a_function_in_a_file_is_checked(
    run_command, project, monkeypatch, arguments, status, expected_text
):
    monkeypatch.chdir(project.path)
    # An operation in a file is imported by the command itself, which needs a process of its own.
    run = (run_cumulant if ".py" in arguments else run_command)(
        "check", *f"src/lib/ops.py:{arguments}".split(), "--jobs", "1"
    )
    assert run.returncode == status
    assert expected_text in run.stdout + run.stderr
    if "0..80" in arguments:
        (results,) = read_results_files([project.path / "cumulant-results"])
        assert results.cells[0].subject == "lib.ops:naive (x=0.0..80.0)"


def test_assert_accurate_records_each_closure_separately(project):
    source = """
        import numpy as np
        from cumulant.harness import assert_accurate

        def test_closures():
            for scale in ({}):
                assert_accurate(lambda x: scale * np.log(1 + np.exp(x)), "softplus")
    """
    project.makepyfile(test_own=source.format("1, 2"))
    run = project.runpytest_subprocess
    run().assert_outcomes(failed=1)
    run("--cumulant-baseline=b", "--cumulant-update-baseline").assert_outcomes(passed=1)
    assert run("--cumulant-baseline=b").ret == 0
    project.makepyfile(test_own=source.format("2, 1, "))
    assert "worse: test_own.py::test_closures: value" in run("--cumulant-baseline=b").stdout.str()


@define({"y": {0, 1}}, logits=["z"])
def focal(z, y):
    p = 1 / (1 + mp.exp(z if y == 0 else -z))
    return -((1 - p) ** 2) * mp.log(p)


@pytest.mark.framework("torch")
def test_a_module_is_compared_with_a_defined_operation_and_its_derivatives():
    import torch

    class Focal(torch.nn.Module):
        def __init__(self, transform_weight):
            super().__init__()
            self.transform_weight = transform_weight

        def forward(self, z, y):
            z = torch.where(y == 1, z, -z)
            return -self.transform_weight(torch.sigmoid(-z) ** 2) * torch.nn.functional.logsigmoid(
                z
            )

    # The derivative of torch's sigmoid, p·(1 − p), loses a few bits as p nears 1.
    options = {"profile": "quick", "domain": {"z": (-4, 4)}, "allow": "imprecise"}
    assert assert_accurate(Focal(lambda weight: weight), focal, **options).points > 256
    findings = audit(Focal(torch.detach), focal, order=1, **options).findings
    assert {(finding.order, finding.verdict) for finding in findings} == {(1, "wrong")}


@pytest.mark.framework("jax")
def test_a_jitted_function_is_audited():
    import jax

    assert_accurate(jax.jit(jax.nn.softplus), "softplus", at=[-3, 0.5])
    assert not audit(jax.jit(lambda x: jax.nn.relu(x)), "softplus", framework="jax", at=[0.5])


def test_an_edited_formula_is_never_read_from_the_cache():
    for shift in (0, 1):
        operation = define({"x": (1, 2)}, name="own")(lambda x, shift=shift: mp.exp(x) + shift)
        assert audit(np.exp, operation, framework="numpy", profile="quick").ok == (shift == 0)


@pytest.mark.parametrize("domain", [(100, 200), (-math.inf, -50), (0, 1e-3), (-1, 1)])
def test_any_domain_gets_everyday_inputs_and_none_outside(domain):
    operation = define({"x": domain}, name="own")(lambda x: x)

    def clip_to_domain(x):
        return np.clip(x, *np.array(domain, dtype=x.dtype))

    result = assert_accurate(clip_to_domain, operation, framework="numpy", profile="quick")
    assert result.cells[0].regime == "everyday"


def test_the_framework_is_read_from_the_file_and_never_guessed(tmp_path):
    (path := tmp_path / "a.py").write_text("import numpy as np\nfrom jax import nn\n")
    assert infer_framework(f"{path}:f", ["numpy", "torch", "jax"], "-f") == "jax"
    assert infer_framework(f"{path}:f", ["numpy", "torch"], "-f") == "torch"
    with pytest.raises(InputError, match="say with -f"):
        infer_framework(f"{path}:f", ["numpy", "torch", "mxnet"], "-f")
    assert get_canonical_name(f"{path}:f", tmp_path) == "a:f"


def test_points_and_domains_accept_common_notations():
    entropy, softmax, softplus = (OPERATIONS[n] for n in ("cross_entropy", "softmax", "softplus"))
    assert parse_point(entropy, "([40, -inf], [1 0])") == ([40, -math.inf], [1, 0])
    assert parse_point(softmax, "1, −2") == parse_point(softmax, "[1,-2]") == ([1, -2],)
    for text in ("x=-8..8", " X = (-8, 8)", "-8:8"):
        assert parse_domain(softplus, [text]) == {"x": (-8, 8)}
    with pytest.raises(InputError, match="Repeat --at"):
        parse_point(softplus, "1,5")


def test_settings_are_found_from_a_subdirectory_with_bom_and_crlf(tmp_path):
    text = '[tool.cumulant]\r\nDtype = "Float32, float64"\r\nbaseline = "b"\r\norder = 0\r\n'
    (tmp_path / "pyproject.toml").write_bytes(text.encode("utf-8-sig"))
    settings = load_settings(tmp_path / "tests")
    assert (settings.dtype, settings.baseline) == (("float32", "float64"), tmp_path / "b")
    assert [settings.apply_overrides(order=order).order for order in (None, 1)] == [0, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('profle = "quick"', "line 5: .*Did you mean 'profile'"),
        ('profile = "qick"', "line 5: .*Did you mean 'quick'"),
        ("dtype = []", "line 5: .*unknown dtype"),
        ("order = 4", "line 5: order"),
        ("baseline = true", "line 5: baseline"),
        ("profile = quick", "at line 5"),
    ],
)
def test_a_bad_setting_is_reported_with_its_line_number(tmp_path, line, message):
    text = f'[tool.isort]\nprofile = "black"\n[tool.cumulant]\njobs = 1\n{line}\n'
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(InputError, match=f"pyproject.toml.*{message}"):
        load_settings(tmp_path)
