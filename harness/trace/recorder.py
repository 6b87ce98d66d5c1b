"""Checks the chains that a tracer reports, and keeps a few rows of each for the analysis."""

import contextlib
import enum
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.harness.backends.base import summarize_exception
from cumulant.harness.trace.arrays import ArrayLibrary
from cumulant.harness.trace.evaluation import compute_actual, compute_shadow
from cumulant.harness.trace.nodes import (
    CallSite,
    ChainNode,
    LeafRole,
    NodeType,
    SourceLine,
    create_node,
    get_precision,
)
from cumulant.harness.trace.restriction import restrict_chain
from cumulant.harness.trace.screening import (
    ChainMismatch,
    ResultScale,
    find_final_terms,
    screen_chain,
)
from cumulant.reference.core.traversal import sort_topologically

# These round nothing, or only once.
_EXACT_NAMES = frozenset(
    [
        "cast",
        "neg",
        "abs",
        "relu",
        "threshold_backward",
        "where",
        "select_n",
        "masked_fill",
        "max",
        "min",
        "amax",
        "amin",
        "maximum",
        "minimum",
        "reduce_max",
        "reduce_min",
        "clamp",
        "clamp_min",
        "clamp_max",
        "hardtanh",
        "hardtanh_backward",
    ]
)
_ROUNDED_NAMES = frozenset(("add", "sub", "mul"))
_FAILURE_BUDGETS = ((64, False), (2**12, True), (2**18, True))  # for `restrict_chain`, in turn
_SAMPLE_BUDGET = 2**13
_PEAK_FACTOR, _RATIO_FACTOR = 1.25, 16  # by which a later instance must exceed the one that is kept
_MAX_FAILURE_COUNT = 4  # for one chain
_MASK_THRESHOLD = -1e4


class Destination(enum.StrEnum):
    """What uses the result of a chain, other than a boundary."""

    LOSS = "loss"
    EXAMPLE_LOSS = "loss of an example"
    GRADIENT = "gradient of a parameter"
    UPDATE = "optimizer's update"
    RESULT = "result"


class ChainSample(NamedTuple):
    """A few rows of a chain. `time` is the number of comparisons before them."""

    root: ChainNode
    scale: ResultScale
    destination: str
    time: int
    mismatch: ChainMismatch | None = None


class NonfiniteBoundary(NamedTuple):
    """The first boundary whose result has the entry `actual`, which is not finite."""

    site: CallSite
    dtype: str
    actual: float
    has_finite_operands: bool
    time: int


@dataclass
class ChainHistory:
    """What is kept of all instances of a chain: those with the same operations and lines."""

    largest_magnitude: float = 0.0  # of its results
    peak: float = 0.0  # the largest magnitude in the leaves of `largest`
    largest: ChainSample | None = None
    failures: list[ChainSample] = field(default_factory=list)
    failure_ratio: float = 0.0
    failure_count: int = 0
    nonfinite_values: set[str] = field(default_factory=set)  # seen without a finite shadow


class ChainRecorder:
    """The state of one trace. Its size depends on the model's code, and not on the step count."""

    def __init__(self) -> None:
        self.library: ArrayLibrary | None = None
        self.device: Any = "cpu"
        self.histories: dict[frozenset[object], ChainHistory] = {}
        self.unchecked: Counter[tuple[str, SourceLine]] = Counter()
        self.dtypes: set[str] = set()
        self.step_count = self.comparison_count = 0
        self.has_backward = self.has_nonfinite_result = self.has_loss_scaling = False
        self.nonfinite_boundary: NonfiniteBoundary | None = None
        self._has_nonfinite_chain = False

    def add_unchecked(self, description: str, site: CallSite) -> None:
        """Record that the code at `site`, of which `description` is a noun phrase, is opaque."""
        self.unchecked[description, site.line] += 1

    @contextlib.contextmanager
    def catch_errors(self, site: CallSite) -> Iterator[None]:
        """Record an exception as an unchecked chain at `site`, so that the model runs on."""
        try:
            yield
        except Exception as error:
            description = f"a chain whose analysis raised {summarize_exception(error)}"
            self.add_unchecked(description, site)

    def check_boundary(self, site: CallSite, dtype: str, result: Any, operands: list[Any]) -> None:
        """Record the boundary at `site` if it is the first whose `result` is not finite."""
        assert self.library
        if self.nonfinite_boundary or (actual := self._find_nonfinite(result)) is None:
            return
        is_finite = all(self._find_nonfinite(operand) is None for operand in operands)
        if is_finite or actual != -math.inf:  # which is otherwise a mask
            self.nonfinite_boundary = NonfiniteBoundary(
                site, dtype, actual, is_finite, self.comparison_count
            )

    def check_result(self, actual: Any) -> None:
        """Record whether `actual`, a loss or a gradient, has an entry that is not finite."""
        if (self.nonfinite_boundary or self._has_nonfinite_chain) and not self.has_nonfinite_result:
            self.has_nonfinite_result = self._find_nonfinite(actual) is not None

    def _find_nonfinite(self, array: Any) -> float | None:
        assert self.library
        low, high = self.library.compute_range(array)
        return next((value for value in (high, low) if not math.isfinite(value)), None)

    def check_chain(self, root: ChainNode, actual: Any, destination: str) -> None:
        """Compare `actual`, the array of `root`, with its shadow. None stands for a new evaluation.

        `destination` names what uses the array.
        """
        if root.is_checked or root.type is NodeType.LEAF or not (root.is_float and root.size):
            return
        root.is_checked = True
        nodes = sort_topologically([root])
        computed = [node for node in nodes if node.is_computed and node.is_float]
        names = [node.name for node in computed if node.name not in _EXACT_NAMES]
        if len(names) <= 1 and _ROUNDED_NAMES.issuperset(names):
            return
        assert self.library
        with self.catch_errors(computed[-1].site):
            key = frozenset((x.site.line, x.name, x.dtype, x.is_backward) for x in computed)
            history = self.histories.setdefault(key, ChainHistory())
            scale = ResultScale(history.largest_magnitude)
            scale, _, mismatch = screen_chain(self.library, root, scale, actual)
            history.largest_magnitude = scale.largest
            sample = ChainSample(root, scale, destination, self.comparison_count)
            self.comparison_count += 1
            self.device = root.device if "cpu" in str(self.device).lower() else self.device
            self.dtypes.add(precision := get_precision(root).name)
            if precision == "float64":
                self.add_unchecked("the rounding errors of float64 code", computed[-1].site)
            if mismatch:
                self._keep_failure(history, sample, mismatch)
            if destination not in (Destination.UPDATE, Destination.EXAMPLE_LOSS):
                self._keep_largest(history, sample, nodes)
            if root.size == 1 and not root.is_backward and precision.endswith("float16"):
                self._check_example_losses(root)

    def _check_example_losses(self, root: ChainNode) -> None:
        """Check the terms of the loss `root` separately, as their errors may cancel in the sum."""
        terms = find_final_terms(root)
        for term in (node for node in sort_topologically([root]) if node in terms):
            if term.size > 1 and any(node.axes for node in sort_topologically([term])):
                fields = term.dtype, term.device, term.site
                column = create_node(
                    NodeType.MOVEMENT, [term], (term.size, 1), *fields, move=_reshape_to_column
                )
                self.check_chain(column, None, Destination.EXAMPLE_LOSS)

    def _keep_failure(
        self, history: ChainHistory, sample: ChainSample, mismatch: ChainMismatch
    ) -> None:
        library = self.library
        assert library
        history.failure_count += 1
        self._has_nonfinite_chain |= not math.isfinite(mismatch.actual)
        if mismatch.ratio:
            if not mismatch.ratio > _RATIO_FACTOR * history.failure_ratio:
                return
            history.failure_ratio = mismatch.ratio
        elif str(mismatch.actual) in history.nonfinite_values:
            return
        else:
            history.nonfinite_values.add(str(mismatch.actual))

        @np.errstate(all="ignore")
        def compute_errors(node: ChainNode) -> NDArray[Any]:
            if node is sample.root:
                scores = np.zeros(node.shape, dtype=bool)
                scores[mismatch.entry] = True
                return scores
            (actual,), (shadow,) = compute_actual(library, [node]), compute_shadow(library, [node])
            errors = np.abs(library.read_array(actual) * 1.0 - library.read_array(shadow))
            return np.asarray(np.nan_to_num(errors, nan=np.inf))

        for budget, keeps_rows_whole in _FAILURE_BUDGETS:
            root = restrict_chain(
                library, sample.root, compute_errors, budget, keeps_rows_whole=keeps_rows_whole
            )
            scale = sample.scale if root.size > 1 else ResultScale()
            reproduced = screen_chain(library, root, scale).mismatch
            if reproduced and math.isfinite(reproduced.actual) == math.isfinite(mismatch.actual):
                del history.failures[_MAX_FAILURE_COUNT - 1 :]
                history.failures.append(
                    sample._replace(root=root, scale=scale, mismatch=reproduced)
                )
                return
        if mismatch.ratio > _RATIO_FACTOR:
            description = "a result that differs from what its recorded operations compute"
            self.add_unchecked(description, sample.root.site)

    def _keep_largest(
        self, history: ChainHistory, sample: ChainSample, nodes: list[ChainNode]
    ) -> None:
        """Keep the rows with the extreme entries of the leaves, if those exceed all before."""
        library = self.library
        assert library
        leaves = [node for node in nodes if node.type is NodeType.LEAF and node.is_float]
        if any(leaf.role is LeafRole.INTERMEDIATE for leaf in leaves):
            return
        if not sample.root.is_backward and any(leaf.is_cotangent for leaf in leaves):
            return  # an optimizer
        variables = [leaf for leaf in leaves if leaf.role is LeafRole.ACTIVATION and leaf.size]
        variables = variables or [x for x in leaves if x.role is LeafRole.INPUT and x.size]
        peaks = {}
        for leaf in variables:
            low, high = library.compute_range(leaf.value)
            peaks[leaf] = abs(high) if low <= _MASK_THRESHOLD else max(abs(high), abs(low))
        if not math.isfinite(sum(peaks.values())):
            return
        if (peak := max(peaks.values(), default=0)) <= _PEAK_FACTOR * history.peak:
            return
        history.peak, extreme_leaf = peak, max(peaks, key=peaks.__getitem__)

        def find_dependents(node: ChainNode) -> NDArray[Any]:
            marked = {extreme_leaf: library.mark_extremes(extreme_leaf.value)}
            (array,) = compute_actual(library, [node], marked)
            return library.find_nans(array)

        root = restrict_chain(library, sample.root, find_dependents, _SAMPLE_BUDGET)
        scale = sample.scale if root.size > 1 else ResultScale()
        history.largest = sample._replace(root=root, scale=scale)


def _reshape_to_column(array: Any) -> Any:
    return array.reshape(-1, 1)
