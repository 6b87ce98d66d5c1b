"""Faults that were reported upstream. The fixed inputs of `full` must find each of them."""

from dataclasses import dataclass, replace
from importlib.metadata import version
from math import inf, isfinite

import pytest
from mpmath import mp
from packaging.version import Version

from cumulant.harness.inputs.fixed import select_points
from cumulant.harness.inputs.selection import create_point_batches
from cumulant.reference import OPERATIONS, evaluate
from cumulant.reference.evaluation import compute_exact_entries
from tests.harness.support import create_library_case, get_batches, measure_cells

F = "torch.nn.functional"
GAP = 37.42994775023705


@dataclass
class ReportedFault:
    report: str
    framework: str
    subject: str
    operation: str
    dtype: str
    order: int
    point: tuple
    index: tuple
    exact_value: str
    regime: str  # in which the fixed inputs must find it
    verdict: str
    band: str = ""  # a part of the name of a band that must fail
    mode: str = "reverse"
    counts: tuple = ()
    fixed_in: tuple = (inf,)  # the first release that is known to be accurate


# fmt: off
FAULTS = [
    ReportedFault("pytorch/pytorch#196704", "torch", "torch.logaddexp", "logaddexp", "float64", 2,
                  (-798.0, 803.0), (0, 0), "4.9491939446481625029e-696", "huge-gap", "nonfinite"),
    ReportedFault("pytorch/pytorch#195529", "torch", f"{F}.binary_cross_entropy_with_logits",
                  "bce_with_logits", "float64", 0, (-40.0, 0.0), (), "4.2483542552915889863e-18",
                  "left-tail", "imprecise", "y 0"),
    ReportedFault("pytorch/pytorch#195679", "torch", f"{F}.logsigmoid", "log_sigmoid", "float64", 2,
                  (GAP,), (), "-5.5511151231257754789e-17", "right-tail", "imprecise",
                  "36..40"),
    ReportedFault("pytorch/pytorch#55357", "torch", "torch.polygamma", "trigamma", "float32", 0,
                  (-1.0,), (), "inf", "pole", "wrong"),
    ReportedFault("pytorch/pytorch#186825", "torch", "torch.distributions.Bernoulli.log_prob",
                  "bernoulli.log_prob", "float32", 0, (0.0, 1.0), (), "-inf", "edge", "wrong",
                  "p 0"),
    ReportedFault("scipy/scipy#25625", "numpy", "scipy.stats.poisson.logpmf", "poisson.log_prob",
                  "float64", 0, (5e15, 5e15), (), "-18.993045686877065576", "large-rate", "wrong",
                  "x typical"),
    ReportedFault("jax-ml/jax#25564", "jax", "jax.scipy.stats.norm.logcdf", "log_ndtr", "float32",
                  2, (-100.0,), (), "-0.99990005995005173655", "left-tail", "wrong", "-104..-96",
                  fixed_in=(0, 12, 2)),
    ReportedFault("jax-ml/jax#34478", "jax", "jax.scipy.special.betaln", "log_beta", "float64", 2,
                  (2.0, 2.0), (0, 0), "0.36111111111111111111", "tie", "wrong",
                  mode="reverse-compiled", fixed_in=(0, 12, 2)),
    ReportedFault("jax-ml/jax#37633", "jax", "jax.scipy.special.logsumexp", "weighted_logsumexp",
                  "float32", 1, ([0.0, 0.0, 0.0], [2.0, 0.0, 5.0]), (4,), "0.14285714285714285714",
                  "zero-weight", "wrong", "one weight 0", mode="forward"),
    ReportedFault("tensorflow/tensorflow#127240", "tensorflow", "tf.math.xlogy", "xlogy", "float64",
                  2, (0.0, 2.0), (1, 0), "0.5", "zero-coefficient", "wrong"),
    ReportedFault("tensorflow/tensorflow#126634", "tensorflow",
                  "tf.nn.softmax_cross_entropy_with_logits", "cross_entropy", "float64", 1, ([GAP,
                  0.0], [1.0, 0.0]), (0,), "-5.5511151231257757870e-17", "dominant", "imprecise",
                  "32..48, y one-hot"),
    ReportedFault("tensorflow/tensorflow#75256", "tensorflow",
                  "tf.nn.sigmoid_cross_entropy_with_logits", "bce_with_logits", "float32", 0, (inf,
                  0.8999999761581421), (), "inf", "infinite", "nonfinite", "z inf, y soft"),
]
LONG_FAULTS = [
    # The report sums all outputs; here that is the one at 0 plus 65,535 times another.
    ReportedFault("jax-ml/jax#40409", "jax", "jax.nn.log_softmax", "log_softmax", "float16", 1,
                  ([0.0, -1.0],), ((0, 0), (1, 0)), "-1.7182105599682749874", "long", "nonfinite",
                  "lead of the first 0.5..8, n=98306", counts=(1, 65535)),
    ReportedFault("apache/mxnet#14072", "mxnet", "mx.nd.softmax", "softmax", "float16", 0, ([0.0],),
                  ((0,),), "0.0001220703125", "long", "wrong", "every logit 0, n=3074",
                  counts=(8192,)),
    ReportedFault("apache/mxnet#17397", "mxnet", "mx.nd.log_softmax", "log_softmax", "float32", 0,
                  ([0.0],), ((0,),), "-17.034386382832474853", "long", "wrong",
                  "every logit 0, n=25165826", counts=(25_000_000,)),
]
# fmt: on


def parametrize_faults(faults):
    marked = [
        pytest.param(f, marks=pytest.mark.framework(f.framework), id=f.report) for f in faults
    ]
    return pytest.mark.parametrize("fault", marked)


def create_case(fault):
    return create_library_case(
        fault.framework, fault.operation, fault.subject, fault.dtype, fault.mode
    )


def assert_equals_exact_value(value, fault):
    with mp.workdps(30):
        expected = mp.mpf(fault.exact_value)
        assert value == expected or abs(value / expected - 1) < 1e-19


def measure_regime(case, fault, batches):
    """Return the cell of the fault's regime, measured on its points in `batches`."""
    batches = [select_points(batch, batch.regimes == fault.regime) for batch in batches]
    (cell,) = measure_cells(case, fault.order, [batch for batch in batches if len(batch)])
    return cell


def fix_other_arguments(batch):
    """Return `batch` with only its first argument differentiated, to save compilations."""
    first, *others = batch.operation.arguments
    arguments = first, *(replace(argument, differentiable=False) for argument in others)
    operation = replace(batch.operation, arguments=arguments, fingerprint="first argument")
    return replace(batch, operation=operation)


def assert_fixed_inputs_find(fault, cell):
    assert any(band.verdict == fault.verdict and fault.band in band.name for band in cell.bands)
    assert cell.evidence.failing_points > 1
    assert cell.evidence.reproducer


@parametrize_faults(FAULTS)
def test_the_reported_input_and_the_fixed_inputs_fail_until_the_fault_is_fixed(fault):
    value = evaluate(fault.operation, *fault.point, order=fault.order)
    for k in fault.index:
        value = value[k]
    assert_equals_exact_value(value, fault)

    case, main = create_case(fault), get_batches(fault.operation, fault.dtype, "full")[0]
    (batch,) = create_point_batches(
        main.operation, case.dtype, [fault.point], fault.order, fault.regime
    )
    # With the main batch's shape, so that both share their compilations.
    batch = replace(batch, row_count=main.row_count)
    if fault.framework == "jax" and Version(version("jax")).release >= fault.fixed_in:
        assert measure_regime(case, fault, [fix_other_arguments(batch)]).verdict == "accurate"
        return
    cell = measure_regime(case, fault, [batch])
    assert cell.verdict == fault.verdict
    assert isfinite(cell.evidence.simplest.got) == (fault.verdict != "nonfinite")
    assert_fixed_inputs_find(fault, measure_regime(case, fault, [main]))


@parametrize_faults(LONG_FAULTS)
def test_the_long_vectors_find_the_fault(fault):
    point = [[mp.mpf(entry) for entry in fault.point[0]]]
    entries = compute_exact_entries(OPERATIONS[fault.operation], point, fault.counts, fault.index)
    with mp.workdps(30):
        value = mp.fdot(entries, fault.counts) if fault.order else entries[0]
    assert_equals_exact_value(value, fault)

    batches = [
        batch
        for batch in get_batches(fault.operation, fault.dtype, "full")
        if fault.band.endswith(f"n={sum(batch.counts)}")
    ]
    assert_fixed_inputs_find(fault, measure_regime(create_case(fault), fault, batches))
