"""Faults that only other seeds, sizes, paddings and ranks expose, in every framework."""

import importlib.util
import itertools

import numpy as np
import pytest
from mpmath import mp

from cumulant.harness import audit
from cumulant.harness.inputs.long_vectors import PATTERNS, ValueLimits, create_long_batch
from cumulant.reference import OPERATIONS, define
from cumulant.reference.core.formats import FORMATS
from cumulant.reference.evaluation import compute_exact_entries
from cumulant.reference.families.long_vectors import get_long_vector_operation
from cumulant.reports.schema.results import VARIANT_REGIMES
from cumulant.stable import numpy as stable_numpy
from tests.harness.support import run_cumulant, run_script

if importlib.util.find_spec("torch"):
    import torch

    from tests.harness import faulty_kernels

requires_torch = pytest.mark.framework("torch")


def get_variant_findings(result):
    return [finding for finding in result.findings if finding.regime in VARIANT_REGIMES]


def get_failing_bands(result, regime):
    cells = [cell for cell in result.cells if cell.regime == regime]
    return {band.name for cell in cells for band in cell.bands if band.verdict != "accurate"}


def assert_cause(result, order, regime, cause):
    (finding,) = [
        finding for finding in result.findings if (finding.order, finding.regime) == (order, regime)
    ]
    assert not result.ok
    assert cause in finding.cause
    assert cause in str(finding)
    assert finding.reproducer


SEED_FAULTS = {
    "ignores": lambda g: torch.ones_like(g),
    "squares": lambda g: g * g,
    "absolute value": lambda g: g.abs(),
    "to bfloat16": lambda g: g.bfloat16().float(),
    "to float16": lambda g: g.half().float(),
    "first row's": lambda g: g[0],
    "mean": lambda g: g.mean(),
    "clamps": lambda g: g.clamp(-1, 1),
    "contiguous": lambda g: g.as_strided(g.shape, (1,)),
    "does not multiply": lambda g: g.flip(0),
}


@requires_torch
@pytest.mark.parametrize("cause", SEED_FAULTS)
@pytest.mark.parametrize(
    "options",
    [{"profile": "quick"}, {"at": [0.5]}, {"profile": "quick", "domain": {"x": (-30, -20)}}],
    ids=["quick", "at", "domain"],
)
def test_a_faulty_cotangent_is_named(cause, options):
    if "domain" in options and cause in ("clamps", "contiguous", "does not multiply"):
        options = {**options, "domain": {"x": (1, 2)}}  # a gradient of 1e-9 is within rounding
    function = faulty_kernels.create_softplus(SEED_FAULTS[cause])
    assert_cause(
        audit(function, "softplus", framework="torch", order=1, **options), 1, "cotangent", cause
    )


@requires_torch
def test_a_cotangent_that_is_ignored_in_one_branch_is_found():
    result = audit(
        faulty_kernels.softplus_with_faulty_branch,
        "softplus",
        framework="torch",
        order=1,
        profile="quick",
    )
    assert_cause(result, 1, "cotangent", "upstream gradient")


@requires_torch
@pytest.mark.parametrize(
    ("corrupt_seed", "band"),
    [
        (lambda g: g.abs(), "signed"),
        (lambda g: g * (g.abs() == g.abs().amax(-1, keepdim=True)), "full mantissa"),
        (lambda g: g.as_strided(g.shape, (g.shape[1], 1)), "stride 0"),
        (lambda g: g.as_strided(g.shape, (g.stride(0), 1)), "strided"),
    ],
)
def test_a_faulty_cotangent_of_a_vector_is_found(corrupt_seed, band):
    result = audit(
        faulty_kernels.create_softmax(corrupt_seed),
        "softmax",
        framework="torch",
        order=1,
        at=[[1, 0, 2]],
    )
    assert get_failing_bands(result, "cotangent") == {band}


@pytest.mark.framework("jax")
@pytest.mark.parametrize(("mode", "regime"), [("reverse", "cotangent"), ("forward", "tangent")])
def test_a_squared_seed_is_found_in_jax(mode, regime):
    import jax

    if mode == "reverse":
        function = jax.custom_vjp(jax.nn.softplus)
        function.defvjp(lambda x: (function(x), x), lambda x, g: (g * g * jax.nn.sigmoid(x),))
    else:
        function = jax.custom_jvp(jax.nn.softplus)
        function.defjvp(lambda x, t: (function(*x), t[0] * t[0] * jax.nn.sigmoid(*x)))
    result = audit(function, "softplus", framework="jax", order=1, mode=mode, at=[0.5])
    assert_cause(result, 1, regime, "squares")


@pytest.mark.framework("tensorflow")
def test_an_ignored_cotangent_is_found_in_tensorflow():
    import tensorflow as tf

    @tf.custom_gradient
    def softplus(x):
        return tf.math.softplus(x), lambda upstream: tf.math.sigmoid(x)

    result = audit(softplus, "softplus", framework="tensorflow", order=1, at=[0.5])
    assert_cause(result, 1, "cotangent", "ignores")


@pytest.mark.framework("mxnet")
def test_an_ignored_cotangent_is_found_in_mxnet():
    import mxnet as mx

    def softplus(x):
        return mx.nd.MakeLoss(mx.nd.Activation(x, act_type="softrelu"))

    result = audit(softplus, "softplus", framework="mxnet", order=1, at=[0.5])
    assert_cause(result, 1, "cotangent", "ignores")


def softplus_of_first_block(x):
    result = np.zeros_like(x)
    result[:1024] = stable_numpy.softplus(x[:1024])
    return result


def softplus_without_the_last_partial_block(x):
    result, stop = np.zeros_like(x), len(x) // 1024 * 1024 or len(x)
    result[:stop] = stable_numpy.softplus(x[:stop])
    return result


def softplus_with_an_overflowing_fast_path(x):
    return np.log1p(np.exp(x)) if len(x) % 16 == 0 else stable_numpy.softplus(x)


def softmax_with_a_faulty_fast_path(z):
    return stable_numpy.softmax(z * z.dtype.type(1.001) if z.shape[-1] % 4 == 0 else z)


def softmax_with_an_overflowing_fast_path(z):
    if z.shape[-1] % 128:
        return stable_numpy.softmax(z)
    return np.exp(z) / np.exp(z).sum(-1, keepdims=True)


def logsumexp_of_131072_classes(z):
    return stable_numpy.logsumexp(z[..., :131072])


def softmax_of_65535_rows(z):
    return np.concatenate([stable_numpy.softmax(z[:65535]), np.zeros_like(z[65535:])])


def softmax_that_swaps_two_inner_entries(z):
    result = stable_numpy.softmax(z)
    if z.shape[-1] > 512:
        result[..., [500, 501]] = result[..., [501, 500]]
    return result


def softmax_that_assumes_the_row_stride(z):
    if z.ndim == 2 and z.strides[0] and z.strides[1] == z.itemsize:
        z = np.lib.stride_tricks.as_strided(z, strides=(z.shape[1] * z.itemsize, z.itemsize))
    return stable_numpy.softmax(z)


def softmax_along_axis_1(z):
    return stable_numpy.softmax(z, 1)


def logsumexp_along_axis_1(z):
    return stable_numpy.logsumexp(z, 1)


SHAPE_FAULTS = [
    (softplus_of_first_block, "size", "1,025"),
    (softplus_without_the_last_partial_block, "size", "1,025"),
    (softplus_with_an_overflowing_fast_path, "size", "number of rows"),
    (softmax_with_a_faulty_fast_path, "size", "4 entries"),
    (softmax_with_an_overflowing_fast_path, "size", "128 entries"),
    (logsumexp_of_131072_classes, "size", "131,073"),
    (softmax_of_65535_rows, "size", "65,537"),
    (softmax_that_swaps_two_inner_entries, "size", "1,023"),
    (softmax_that_assumes_the_row_stride, "padded-rows", "contiguous"),
    (softmax_along_axis_1, "rank-3", "dim=1"),
    (logsumexp_along_axis_1, "rank-3", "dim=1"),
]


@pytest.mark.parametrize(
    ("function", "regime", "cause"), SHAPE_FAULTS, ids=[row[0].__name__ for row in SHAPE_FAULTS]
)
def test_a_shape_fault_is_named(function, regime, cause):
    result = audit(function, function.__name__.partition("_")[0], framework="numpy")
    assert_cause(result, 0, regime, cause)
    assert {finding.regime for finding in result.findings} == {regime}


@pytest.mark.parametrize("bounds", [(-1, 1), (3, 50)])
def test_long_vectors_stay_within_a_domain(bounds):
    extremes = []

    def logsumexp(z):
        extremes.extend((z.min(), z.max()))
        return logsumexp_of_131072_classes(z)

    result = audit(logsumexp, "logsumexp", framework="numpy", domain={"z": bounds})
    assert "n=262144" in get_failing_bands(result, "size")
    assert (min(extremes), max(extremes)) == bounds


@pytest.mark.parametrize("framework", ["jax", "tensorflow", "mxnet"])
def test_a_class_limit_is_found_in_the_other_frameworks(framework):
    stable = importlib.import_module(f"cumulant.stable.{framework}")

    def logsumexp(z):
        return stable.logsumexp(z[:, :131072] if z.shape[-1] > 131072 else z)

    result = audit(logsumexp, "logsumexp", framework=framework, order=0)
    assert_cause(result, 0, "size", "262,144")


def test_a_function_that_raises_on_rank_3_is_unsupported_there_and_passes():
    def softmax(z):
        row_count, class_count = z.shape
        return stable_numpy.softmax(z.reshape(row_count, class_count))

    result = audit(softmax, "softmax", framework="numpy")
    assert result.ok
    assert [(cell.regime, cell.verdict) for cell in result.unmeasured] == [
        ("rank-3", "unsupported")
    ]


@requires_torch
def test_torchs_cross_entropy_has_no_variant_finding():
    def cross_entropy(z, y):
        return torch.nn.functional.cross_entropy(z, y, reduction="none")

    result = audit(cross_entropy, "cross_entropy", framework="torch", order=1)
    assert {"cotangent", "size", "padded-rows"} <= {cell.regime for cell in result.cells}
    assert not get_variant_findings(result)
    assert all(cell.is_optional_gap for cell in result.unmeasured)


@requires_torch
def test_a_backward_that_handles_only_its_first_block_is_found():
    function = faulty_kernels.create_softmax(lambda g: g * (torch.arange(g.shape[-1]) < 131072))
    result = audit(function, "softmax", framework="torch", order=1)
    assert [(finding.order, finding.regime) for finding in get_variant_findings(result)] == [
        (1, "size")
    ]


def compute_log_softmax(z, class_limit):
    return z - stable_numpy.logsumexp(z[..., :class_limit])[..., None]


def compute_log_prob(log_p, x):
    return np.where(x == 1, log_p, 0).sum(-1)


def compute_kl(log_p, log_q):
    return np.where(log_p > -np.inf, np.exp(log_p) * (log_p - log_q), 0).sum(-1)


@pytest.mark.parametrize("class_limit", [4, 131072, None])
@pytest.mark.parametrize("quantity", ["log_prob", "entropy", "kl"])
def test_a_family_is_called_with_long_vectors(quantity, class_limit):
    def function(z, *others):
        log_p = compute_log_softmax(z, class_limit)
        if quantity == "log_prob":
            return compute_log_prob(log_p, *others)
        if quantity == "entropy":
            return -compute_kl(log_p, 0)
        return compute_kl(log_p, compute_log_softmax(*others, class_limit))

    result = audit(function, f"categorical.{quantity}_logits", framework="numpy")
    assert ("n=262144" in get_failing_bands(result, "size")) == bool(class_limit)
    assert bool(get_variant_findings(result)) == bool(class_limit)


VECTOR_FAMILY_OPERATIONS = [
    name
    for name, operation in OPERATIONS.items()
    if operation.family and operation.on_vectors and operation.family != "multivariate_normal"
]


@pytest.mark.parametrize("name", VECTOR_FAMILY_OPERATIONS)
def test_the_long_vector_oracle_agrees_with_the_familys_formula(name):
    operation, limits = OPERATIONS[name], ValueLimits(-np.inf, np.inf, ())
    long_operation = get_long_vector_operation(operation)
    batch = create_long_batch(
        long_operation, FORMATS["float32"], 12, PATTERNS[:2], (limits,) * len(operation.arguments)
    )
    first_entries = np.cumsum((0, *batch.counts))
    outputs = [(0,), (6,)] if operation.vector_valued else [()]
    variables = range(7 * len(operation.get_variable_slices(7)))
    indices = outputs + [(*output, k) for output, k in itertools.product(outputs, variables)]
    expanded_indices = [tuple(k // 7 * 12 + first_entries[k % 7] for k in i) for i in indices]
    for row in range(2):
        point = [np.vectorize(mp.mpf, otypes="O")(values[row]) for values in batch.arguments]
        expanded = [x.repeat(batch.counts).tolist() if x.ndim else x.item() for x in point]
        actual = compute_exact_entries(
            long_operation, [x.tolist() for x in point], batch.counts, indices
        )
        expected = compute_exact_entries(operation, expanded, (1,) * 12, expanded_indices)
        np.testing.assert_allclose(np.array(actual, float), np.array(expected, float), rtol=1e-14)


@requires_torch
def test_the_command_reports_the_cause(tmp_path):
    arguments = ("--as", "softplus", "--order", 1, "--dtype", "float32", "--jobs", 1)
    target = f"{faulty_kernels.__file__}:softplus_that_ignores_the_cotangent"
    process = run_cumulant("check", target, *arguments, "-f", "torch", cwd=tmp_path)
    assert process.returncode == 1
    assert "ignores the upstream gradient" in process.stdout


def test_the_reproducer_of_a_long_vector_fails_on_its_own():
    result = audit(logsumexp_of_131072_classes, "logsumexp", framework="numpy")
    assert "AssertionError: expected" in run_script(result.findings[0].reproducer).stderr


def test_an_argument_may_be_named_places():
    @define()
    def exponential(places):
        return mp.exp(places)

    assert audit(np.exp, exponential, framework="numpy", at=[0.5]).ok
