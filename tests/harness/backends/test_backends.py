"""Every binding, mode and dtype, on the real frameworks."""

import ast
import functools
import math
from dataclasses import replace

import numpy as np
import pytest

from cumulant.harness import audit
from cumulant.harness.backends import BACKENDS, load_backend
from cumulant.harness.bindings import get_subjects
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.profiles import PROFILES
from cumulant.harness.engine.engine import Engine
from cumulant.harness.engine.probes import flushes_subnormals
from cumulant.harness.inputs.fixed import get_fixed_batches
from cumulant.harness.inputs.selection import create_point_batches
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS
from cumulant.reports.storage.files import read_results_files
from tests.harness.support import (
    AUTODIFF_FRAMEWORKS,
    FRAMEWORKS,
    create_library_case,
    get_batches,
    measure_cells,
    run_cumulant,
    run_script,
)

MODES = [(name, mode.value) for name in AUTODIFF_FRAMEWORKS for mode in BACKENDS[name].modes]


def observe_case(case, order, batches):
    return Engine(batches, order, use_cache=False).observe_case(case, order)


def create_everyday_batch(name, dtype):
    regimes = tuple(regime for regime in OPERATIONS[name].regimes if regime.name == "everyday")
    operation = replace(OPERATIONS[name], regimes=regimes)
    return get_fixed_batches(operation, FORMATS[dtype], PROFILES["quick"])[0]


@pytest.mark.parametrize(
    ("framework", "operation"),
    [
        (f, name)
        for f in FRAMEWORKS
        for name, operation in OPERATIONS.items()
        if get_subjects(f, operation)
    ],
)
def test_each_binding_computes_its_operation(framework, operation):
    """The tolerance is loose: this detects wrong signs, constants and function names."""
    subjects = get_subjects(framework, OPERATIONS[operation])
    assert len({subject.name for subject in subjects}) == len(subjects)
    dtype = "float64" if framework == "numpy" else "float32"
    for subject in subjects:
        case = create_library_case(framework, operation, subject.name, dtype)
        # A textbook subject gets no neighbouring inputs, whose shapes JAX would compile.
        case = replace(case, subject=replace(subject, kind="textbook"))
        outcome = observe_case(case, 0, [create_everyday_batch(operation, dtype)])
        assert not outcome.unmeasured, subject.name
        observation, *_ = outcome.observations
        actual, expected = observation.measurement.actual, observation.expected.high
        assert np.isclose(actual, expected, rtol=1e-3).mean() > 0.8, subject.name


@pytest.mark.parametrize(("framework", "mode"), [m for m in MODES if m[0] != "mxnet"])
def test_every_mixed_partial_of_two_vectors_has_the_expected_index(framework, mode, monkeypatch):
    # Order 3 takes tens of seconds where each primitive is compiled or traced.
    is_fast = (framework, mode) in [
        ("torch", "forward"),
        ("torch", "reverse"),
        ("tensorflow", "reverse"),
        ("jax", "forward-compiled"),
        ("jax", "reverse-compiled"),
    ]
    order = 3 if is_fast else 2
    if (framework, mode) == ("torch", "forward-compiled"):
        order = 1  # torch.compile cannot trace a product with a constant under two jvps
    elif (framework, mode) == ("torch", "reverse-compiled"):
        import torch

        # The forward mode covers Inductor, which takes a minute for these four programs.
        monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    case = create_library_case(framework, "weighted_logsumexp", "textbook", "float64", mode)
    points = [([0.5, -1.0], [2.0, 0.25]), ([1.5, 0.75], [0.5, 3.0])]
    batches = create_point_batches(case.subject.operation, case.dtype, points, order)
    observation, *_ = observe_case(case, order, batches).observations
    assert observation.measurement.actual.shape == (2, 4**order)
    np.testing.assert_allclose(
        observation.measurement.actual, observation.expected.high, rtol=1e-12
    )


@pytest.mark.parametrize(
    ("framework", "mode", "operation"),
    [
        (framework, mode, operation)
        for framework, mode in MODES
        for operation in ("softmax", "weighted_logsumexp")
        # JAX compiles each primitive for each shape, so it gets one operation in each mode.
        if not Mode(mode).compiler
        and (framework != "jax" or (mode == "forward") == (operation == "softmax"))
    ],
)
def test_layouts_and_long_vectors_give_the_same_jacobian(framework, mode, operation):
    case = create_library_case(framework, operation, "textbook, max subtracted", "float64", mode)
    batches = [b for b in get_batches(operation, "float64", "default") if sum(b.counts) < 100]
    outcome = observe_case(case, 1, batches)
    assert not outcome.unmeasured
    assert {"plain", "first-axis", "broadcast"} <= {
        observation.layout for observation in outcome.observations
    }
    for observation in outcome.observations:
        is_moderate = np.isin(
            observation.batch.regimes[observation.points],
            ["everyday", "wide", "broadcast", "size-1"],
        )
        actual, expected = (
            observation.measurement.actual[is_moderate],
            observation.expected.high[is_moderate],
        )
        is_defined = ~np.isnan(expected)
        np.testing.assert_allclose(actual[is_defined], expected[is_defined], rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("framework", AUTODIFF_FRAMEWORKS)
def test_cut_graph_is_a_wrong_derivative_of_zero(framework):
    backend = load_backend(framework)
    functions = {name: eval(code, backend.namespace) for name, code in backend.vocabulary.items()}

    def detach_input(x):
        return functions["log"](1 + functions["exp"](functions["constant"](x)))

    (finding,) = audit(detach_input, "softplus", framework=framework, order=1, at=[1.0]).findings
    assert (finding.order, finding.verdict, finding.got) == (1, "wrong", 0.0)


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_each_dtype_is_measured_in_that_dtype_or_refused_with_a_reason(framework, dtype):
    subject = "np.logaddexp" if framework == "numpy" else "textbook"
    case = create_library_case(framework, "logaddexp", subject, dtype)
    (cell,) = measure_cells(
        case, 0, create_point_batches(case.subject.operation, case.dtype, [(0.1, 1.3)], 0)
    )
    is_refused = (framework, dtype) == ("mxnet", "bfloat16")
    assert cell.verdict == ("unsupported" if is_refused else "accurate")
    assert bool(cell.reason) == is_refused


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_flushed_subnormals_are_detected_and_not_judged(framework):
    flushes = flushes_subnormals(load_backend(framework), FORMATS["float32"], Mode.REVERSE)
    assert flushes == (framework in ("jax", "tensorflow"))
    case = create_library_case(framework, "logit", "textbook")
    regimes = {
        cell.regime for cell in measure_cells(case, 0, get_batches("logit", "float32", "quick"))
    }
    assert ("subnormal" in regimes) != flushes


@pytest.mark.framework("mxnet")
def test_derivative_that_mxnet_lacks_is_unsupported_with_its_error_message():
    case = create_library_case("mxnet", "softmax", "mx.nd.softmax")
    (cell,) = measure_cells(case, 2, get_batches("softmax", "float32", "quick"))
    assert cell.verdict == "unsupported"
    assert "non-differentiable" in cell.reason


@pytest.mark.framework("torch")
def test_documented_shortcut_is_still_a_finding():
    case = create_library_case("torch", "softplus", "torch.nn.functional.softplus", "float64")
    cells = measure_cells(case, 0, get_batches("softplus", "float64", "quick"))
    (cell,) = [cell for cell in cells if cell.evidence]
    assert (cell.regime, cell.verdict) == ("right-tail", "imprecise")
    assert "threshold" in cell.evidence.documented


def test_library_that_refuses_some_inputs_loses_only_their_regime():
    operation = "multivariate_normal.log_prob"
    case = create_library_case(
        "numpy", operation, "scipy.stats.multivariate_normal.logpdf", "float64"
    )
    cells = {
        c.regime: c for c in measure_cells(case, 0, get_batches(operation, "float64", "quick"))
    }
    assert cells["ill-conditioned"].verdict == "unsupported"
    assert "LinAlgError" in cells["ill-conditioned"].reason
    assert cells["everyday"].verdict == "accurate"


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_companion_library_is_versioned_and_imported_by_its_reproducers(framework):
    (companion, imports), *_ = BACKENDS[framework].companions.items()
    assert companion in load_backend(framework).versions
    (subject,) = get_subjects(framework, OPERATIONS["beta.variance"])
    case = create_library_case(framework, "beta.variance", subject.name)
    cells = measure_cells(case, 0, get_batches("beta.variance", "float32", "quick"))
    assert imports in next(cell.evidence.reproducer for cell in cells if cell.evidence)


def test_function_with_unbounded_runtime_is_skipped():
    case = create_library_case("numpy", "trigamma", "scipy.special.polygamma", "float64")
    cells = {
        c.regime: c for c in measure_cells(case, 0, get_batches("trigamma", "float64", "quick"))
    }
    assert cells["huge-negative"].verdict == "unsupported"
    assert cells["everyday"].verdict == "accurate"

    case = create_library_case("numpy", "digamma", "scipy.special.digamma", "float64")
    cells = {
        c.regime: c for c in measure_cells(case, 0, get_batches("digamma", "float64", "quick"))
    }
    assert cells["huge-negative"].verdict.is_measured


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_reproducers_fail_standalone_and_import_only_the_framework(framework, tmp_path):
    options = ["-o", "xlogy", "--profile", "quick", "--order", 1, "--jobs", 1, "--out", tmp_path]
    process = run_cumulant("check", "-f", framework, *options)
    assert process.returncode == 0, process.stdout + process.stderr
    (results,) = read_results_files([tmp_path])
    cells = list(results.cells)
    long_batch = next(
        batch for batch in get_batches("log_softmax", "float32", "default") if batch.is_long
    )
    # An offset of 100 overflows the textbook formula.
    long_batch = replace(long_batch, arguments=(long_batch.dtype.round(long_batch.flat + 100),))
    order = min(BACKENDS[framework].max_order, 1)
    cells += measure_cells(
        create_library_case(framework, "log_softmax", "textbook"), order, [long_batch]
    )
    # float64 is last, since JAX's switch to 64 bits lasts for the rest of the process.
    for operation, point in [("log_softmax", [800.0, 1.0]), ("log_ndtr", -50.0)]:
        case = create_library_case(framework, operation, "textbook", "float64")
        cells += measure_cells(
            case, 0, create_point_batches(case.subject.operation, case.dtype, [point], 0)
        )
    evidence = [cell.evidence for cell in cells if cell.evidence]
    assert {cell.operation for cell in cells if cell.evidence} >= {
        "xlogy",
        "log_softmax",
        "log_ndtr",
    }
    assert any(item.simplest.counts for item in evidence)

    scripts = [item.reproducer for item in evidence]
    imported = {
        alias.name.partition(".")[0]
        for script in scripts
        for node in ast.walk(ast.parse(script))
        if isinstance(node, ast.Import)
        for alias in node.names
    }
    assert imported <= set(BACKENDS[framework].packages)
    (tmp_path / "scripts.txt").write_text("\0".join(scripts))
    runner = (
        "import sys\n"
        "for script in open('scripts.txt').read().split('\\0'):\n"
        "    try: exec(script, {})\n"
        "    except AssertionError as error: print(error)\n"
        "assert not any(name.startswith('cumulant') for name in sys.modules)"
    )
    process = run_script(runner, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("expected ") == len(scripts)


@pytest.mark.framework("torch")
def test_audit_restores_the_grad_mode_of_torch():
    import torch

    with torch.no_grad():
        result = audit(
            torch.special.log_ndtr, "log_ndtr", framework="torch", dtype=torch.float32, at=[-100]
        )
        assert not torch.is_grad_enabled()
    hessian = next(finding for finding in result.findings if finding.order == 2)
    assert (hessian.verdict, round(hessian.got, 2)) == ("wrong", -3.06)
    assert math.isclose(hessian.expected, -0.99990005995005173655)


@pytest.mark.framework("jax")
def test_audit_restores_the_x64_setting_of_jax():
    import jax

    options = {"framework": "jax", "dtype": "float64", "at": [5.5], "order": 0}
    assert audit(jax.lax.lgamma, "lgamma", **options).ok
    assert jax.numpy.ones(1).dtype == "float32"
