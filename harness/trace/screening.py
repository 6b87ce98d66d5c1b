"""Compares the result of a chain with its shadow, by the significance rule."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.accuracy.significance import compute_row_maximum
from cumulant.harness.accuracy.verdict import (
    compute_error,
    create_significance_rule,
    get_working_format,
)
from cumulant.harness.oracle.screen import get_width
from cumulant.harness.trace.arrays import ArrayLibrary
from cumulant.harness.trace.evaluation import compute_actual, compute_shadow, generate_shadow_chunks
from cumulant.harness.trace.nodes import (
    ChainNode,
    LeafRole,
    NodeType,
    get_leaves,
    get_precision,
)
from cumulant.reference.core.formats import FORMATS, Floats
from cumulant.reference.core.traversal import sort_topologically

_MAX_INSPECTED_ENTRIES = 2**18
_PERTURBATION_COUNT = 4
_SIGN_PERIOD = 65521  # a prime, so that the signs do not repeat along any axis
_SUM_NAMES = ("sum", "mean", "reduce_sum")
_LINEAR_NAMES = (*_SUM_NAMES, "cast", "add", "sub", "neg", "mul")


class ResultScale(NamedTuple):
    """The largest exact magnitude of a result, and the least that its entries count as."""

    largest: float = 0.0
    magnitude: float = 0.0


class ChainMismatch(NamedTuple):
    """The worst entry of a result.

    `ratio` is its error divided by `tolerance`. It is 0 for an entry that is not finite where the
    shadow has no finite value either, which only the oracle can judge.
    """

    entry: tuple[int, ...]
    expected: float
    actual: float
    tolerance: float
    ratio: float


class ScreenResult(NamedTuple):
    """The scale of a result, its largest error divided by the tolerance, and any mismatch."""

    scale: ResultScale
    ratio: float
    mismatch: ChainMismatch | None


@np.errstate(all="ignore")
def screen_chain(
    library: ArrayLibrary, root: ChainNode, known_scale: ResultScale, actual: Any = None
) -> ScreenResult:
    """Compare `actual`, the array of `root`, with its shadow. `known_scale` is its least scale.

    The next boundary sums over a row, so the magnitude of an entry is the largest in its row, or a
    typical row's if that is larger. A gradient is also summed over rows, so there it is the largest
    of all entries. Without `actual`, the chain is computed again.
    """
    if actual is None:
        (actual,) = compute_actual(library, [root])
    length = get_width(root.shape)

    def compute_row_maxima(results: Any, exact: Any) -> tuple[Floats, Floats]:
        matrices = (library.reshape_to_matrix(array, length) for array in (results, exact))
        return library.compute_row_maxima(*matrices)

    maxima = []
    for chunk, shadow in generate_shadow_chunks(library, root):
        maxima.append(compute_row_maxima(actual if chunk == slice(None) else actual[chunk], shadow))
    errors, magnitudes = np.concatenate(maxima, axis=1)
    is_whole = len(maxima) == 1
    if root.is_backward and np.isnan(errors).any():
        (shadow,), is_whole = compute_shadow(library, [root]), True
        errors, magnitudes = compute_row_maxima(actual, shadow)
    magnitude = float(magnitudes.max() if root.is_backward else magnitudes.mean())
    scale = ResultScale(*map(max, known_scale, (float(magnitudes.max()), magnitude)))
    magnitudes = np.maximum(magnitudes, scale.magnitude)
    rule = create_significance_rule(get_precision(root))
    ratios = errors / rule.compute_base_tolerance(0, magnitudes, scale.largest)
    if (ratios <= 1).all():
        return ScreenResult(scale, float(ratios.max()), None)

    # The least and the most extreme failures are both kept, as masks make some rows infinite.
    rows = np.flatnonzero(~(ratios <= 1))
    rows = rows[np.argsort(ratios[rows], kind="stable")]
    count = max(1, _MAX_INSPECTED_ENTRIES // length // 2)
    finite_rows, other_rows = (rows[np.isfinite(ratios[rows]) == flag] for flag in (True, False))
    box = [np.union1d(finite_rows[-count:], other_rows[:: 1 + len(other_rows) // count])]
    box.append(np.arange(length))
    shadow = shadow if is_whole else compute_shadow(library, [root])[0]
    results, exact = (
        library.read_box(library.reshape_to_matrix(array, length), box)
        for array in (actual, shadow)
    )
    del shadow
    dtype, magnitude = FORMATS[root.dtype], magnitudes[box[0], None]
    error = np.where(np.isnan(exact), 0, compute_error(dtype, results, exact))
    error = np.where(np.isinf(exact) & np.isfinite(results), 0, error)
    tolerance = rule.compute_base_tolerance(dtype.ulp(exact), magnitude, scale.largest)
    if (error > tolerance).any() and np.isfinite(error).all():
        sensitivity = _compute_sensitivity(library, root, box, exact)
        tolerance = tolerance + rule.compute_sensitivity_term(sensitivity, magnitude)
    ratio = np.nan_to_num(error / tolerance, posinf=np.inf)
    scores = np.where(ratio > 1, ratio, 0)
    # An exact value beyond the range of the dtype is no fault of the rounding.
    scores[~np.isfinite(results) & (np.abs(exact) > dtype.max_value)] = 0
    if not scores.any() and not _has_invalid_leaf(library, root):
        scores = (np.isnan(results) * 2 + np.isposinf(results) + ~np.isfinite(results)) / 4
    if not scores.any():
        return ScreenResult(scale, float(ratio.max()), None)
    sizes = np.where(scores == scores.max(), np.nan_to_num(np.abs(exact)), -1)
    index = np.unravel_index(sizes.argmax(), scores.shape)
    entry = np.unravel_index(box[0][index[0]] * length + index[1], root.shape)
    numbers = [float(array[index]) for array in (exact, results, np.nan_to_num(tolerance))]
    worst_ratio = float(scores[index]) if scores[index] > 1 else 0.0
    mismatch = ChainMismatch(tuple(map(int, entry)), *numbers, worst_ratio)  # type: ignore[call-arg]
    return ScreenResult(scale, worst_ratio, mismatch)


def _has_invalid_leaf(library: ArrayLibrary, root: ChainNode) -> bool:
    """Return whether a leaf of `root` has a NaN or +inf, which earlier code must have produced."""
    leaves = (leaf for leaf in get_leaves(root) if leaf.role is not LeafRole.CONSTANT)
    return not all(library.compute_range(leaf.value)[1] < math.inf for leaf in leaves)


def find_final_terms(root: ChainNode) -> set[ChainNode]:
    """Return the terms of the sums on which `root` depends linearly.

    Terms of both signs may cancel by chance, in a mean advantage or the gradient of a bias. Nobody
    relies on the digits that such a sum loses.
    """
    terms, pending, visited = set[ChainNode](), [root], set[ChainNode]()
    while pending:
        if (node := pending.pop()) in visited:
            continue
        visited.add(node)
        if node.name in _SUM_NAMES:
            (operand,) = node.operands
            terms.add(operand)
            if root.size == node.size == 1:
                terms.add(node)
            continue
        if node.type is NodeType.MOVEMENT or node.name in _LINEAR_NAMES:
            pending += [x for x in node.operands if x.size == node.size]
        elif node.name == "div" and node.operands[0].size == node.size:
            pending.append(node.operands[0])
    return terms if root.size == 1 or root.is_backward else set()


def _compute_sensitivity(
    library: ArrayLibrary, root: ChainNode, box: Sequence[NDArray[np.int64]], exact: Floats
) -> Floats:
    """Return how far the entries `box` of `root` move when its leaves move by one ULP."""
    precision = get_precision(root)
    steps = {
        node: get_working_format(precision).eps
        for node in sort_topologically([root])
        if node.type is NodeType.LEAF and node.role is not LeafRole.CONSTANT
    }
    # Where the paths of a gradient meet, they cancel in the framework's own functions too.
    sums = [
        x
        for x in sort_topologically([root])
        if x.is_sum and all(y.is_cotangent for y in x.operands)
    ]
    steps |= {operand: precision.eps / 4 for node in sums for operand in node.operands}
    steps |= dict.fromkeys(find_final_terms(root), precision.eps / 2)
    sensitivity = np.zeros(exact.shape)
    for seed in range(_PERTURBATION_COUNT):
        generator = np.random.RandomState(seed)

        def perturb_array(node: ChainNode, array: Any, generator: Any = generator) -> Any:
            if node not in steps:
                return array
            noise = generator.standard_normal(min(node.size, _SIGN_PERIOD))
            factors = np.resize(1 + steps[node] * noise, node.shape)
            wide_array = library.cast_array(array, "float64")
            return wide_array * library.create_array(factors, "float64", node.device)

        (shadow,) = compute_shadow(library, [root], perturb_array)
        moved = library.read_box(library.reshape_to_matrix(shadow, len(box[1])), box)
        # Where a perturbation leaves the domain, rounding can do so too.
        change = np.where(np.isnan(moved) & ~np.isnan(exact), np.inf, np.abs(moved - exact))
        sensitivity = np.fmax(sensitivity, change)
    # A few random directions underestimate some entries, so the entries of a row share the largest.
    return np.asarray(np.broadcast_to(compute_row_maximum(sensitivity), exact.shape))
