"""Turns the rows that a trace kept into findings: first the observed ones, then the latent ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from cumulant.harness.engine.example.comparator import get_range_limit
from cumulant.harness.trace.arrays import ArrayLibrary
from cumulant.harness.trace.codegen import create_reproducer
from cumulant.harness.trace.diagnosis import ChainFault, diagnose_mismatch, repair_lines
from cumulant.harness.trace.latent import FACTORS, ChainVariator, Variation, VariationType
from cumulant.harness.trace.nodes import ChainNode, NodeType, SourceLine
from cumulant.harness.trace.recorder import ChainRecorder, ChainSample, Destination
from cumulant.harness.trace.screening import ChainMismatch, ResultScale, screen_chain
from cumulant.harness.trace.suggestions import Suggestion, find_advice, suggest_replacement
from cumulant.reference.core.formats import FORMATS
from cumulant.reports.schema.scale_samples import ScaleSample
from cumulant.reports.schema.verdicts import Verdict

_CLEAR_RATIO = 2  # of a latent finding, which is judged on a few rows only
_MAX_FAULTS_PER_CHAIN = 4


@dataclass
class LineFault:
    """The fault of one source line. `variation` causes it, unless it was observed."""

    fault: ChainFault
    destination: str
    count: int = 1
    variation: Variation | None = None
    scale_samples: list[ScaleSample] = field(default_factory=list)
    suggestion: str | None = None
    advice: str | None = None
    reproducer: str | None = None


class TraceAnalyzer:
    """Finds the faults in the samples of `recorder`, at most one for each source line."""

    def __init__(self, recorder: ChainRecorder, library: ArrayLibrary) -> None:
        self._recorder, self._library = recorder, library
        self.faults: dict[SourceLine, LineFault] = {}
        self._suggestions: dict[ChainNode, Suggestion | None] = {}  # by the blamed operation
        self._has_undefined_variation = False  # of the audited chain, which spares the oracle
        self.audited_chain_count = 0
        self.has_nonfinite_boundary = False  # whether that explains a result that is not finite

    def find_observed_faults(self) -> None:
        """Add the faults that were wrong on the recorded data."""
        recorder, undefined = self._recorder, list[tuple[ChainSample, LineFault]]()
        samples = [
            (x, history) for history in recorder.histories.values() for x in history.failures
        ]
        samples.sort(
            key=lambda pair: (pair[0].destination == Destination.EXAMPLE_LOSS, pair[0].time)
        )
        for sample, history in samples:
            with recorder.catch_errors(sample.root.site):
                for fault in self._generate_faults(sample.root, sample.scale, set(self.faults)):
                    line_fault = LineFault(fault, sample.destination, history.failure_count)
                    # An error that a batch averages out counts only if it has a replacement.
                    if sample.destination == Destination.EXAMPLE_LOSS and not (
                        fault.mismatch.ratio and self._suggest_replacement(fault)
                    ):
                        continue
                    if not fault.mismatch.ratio:
                        undefined.append((sample, line_fault))
                    else:
                        self.faults.setdefault(fault.node.site.line, line_fault)
        if all(math.isfinite(item.fault.mismatch.actual) for item in self.faults.values()):
            self._add_first_undefined(undefined)

    def _is_scaled_overflow(self, fault: ChainFault) -> bool:
        """Return whether `fault` is an overflow that a loss scaler provokes and then skips."""
        is_overflow = fault.cause == "overflow" and fault.node.dtype == "float16"
        return self._recorder.has_loss_scaling and is_overflow and fault.node.is_backward

    def _add_first_undefined(self, candidates: list[tuple[ChainSample, LineFault]]) -> None:
        """Explain a result that is not finite, and would not be in exact arithmetic either.

        Such values are harmless where they are masks, so one counts only if the loss, a gradient or
        a parameter was not finite, or if it is NaN in a trace without a backward.
        """
        recorder = self._recorder

        def is_harmful(actual: float, destination: str, is_backward: bool) -> bool:
            if is_backward and recorder.has_loss_scaling:
                return False
            if destination in (Destination.LOSS, Destination.GRADIENT, Destination.UPDATE):
                return True
            if not recorder.has_backward:
                return math.isnan(actual)
            return recorder.has_nonfinite_result and (is_backward or actual != -math.inf)

        first = None
        for sample, line_fault in candidates:
            if is_harmful(
                line_fault.fault.mismatch.actual, line_fault.destination, sample.root.is_backward
            ):
                first = first or (sample, line_fault)
        boundary = recorder.nonfinite_boundary
        if boundary and (not first or boundary.time <= first[0].time):
            actual = math.nan if boundary.has_finite_operands else boundary.actual
            self.has_nonfinite_boundary = is_harmful(actual, "", boundary.site.source.is_backward)
        if first and not self.has_nonfinite_boundary:
            self.faults[first[1].fault.node.site.line] = first[1]

    def _generate_faults(
        self, root: ChainNode, scale: ResultScale, lines: set[SourceLine], min_ratio: float = 0
    ) -> Iterator[ChainFault]:
        """Yield the faults of `root` outside `lines`, which are repaired, and add their lines."""
        for _ in range(_MAX_FAULTS_PER_CHAIN):
            repaired = repair_lines(self._library, root, lines)
            if repaired.type is NodeType.LEAF:
                return
            mismatch = screen_chain(self._library, repaired, scale).mismatch
            # A repaired overflow is still infinite, which is no second fault.
            if not mismatch or not (repaired is root or mismatch.ratio):
                return
            if min_ratio and mismatch.ratio and not _is_clear(repaired, mismatch, scale):
                return
            if min_ratio and not mismatch.ratio and self._has_undefined_variation:
                return
            fault = diagnose_mismatch(self._library, repaired, mismatch)
            if not fault or fault.node.site.line in lines:
                return
            # Only the oracle can judge a result whose shadow is not finite either.
            if min_ratio and not (mismatch.ratio or _is_clear(repaired, fault.mismatch, scale)):
                self._has_undefined_variation = True
                return
            is_excused = fault.is_unavoidable or self._is_scaled_overflow(fault)
            if not is_excused and fault.mismatch.ratio >= min_ratio:
                yield fault
            lines |= {fault.node.site.line, fault.origin.site.line}

    def find_latent_faults(self) -> None:
        """Add the faults that a variation of the recorded data causes."""
        samples = [
            history.largest for history in self._recorder.histories.values() if history.largest
        ]
        for sample in samples:
            with self._recorder.catch_errors(sample.root.site):
                self._audit_sample(sample)

    def _audit_sample(self, sample: ChainSample) -> None:
        variator = ChainVariator(self._library, sample.root)
        self.audited_chain_count += bool(variator.variables)
        scale, _, mismatch = screen_chain(self._library, sample.root, sample.scale)
        self._has_undefined_variation = bool(mismatch)
        lines = {key for key, item in self.faults.items() if not item.variation}

        def is_accurate(root: ChainNode) -> bool:
            root = repair_lines(self._library, root, lines)
            return not screen_chain(self._library, root, ResultScale(scale.largest)).mismatch

        for variation in variator.list_variations(is_accurate):
            # A loss that falls is judged at its new magnitude.
            is_margin = variation.type is VariationType.MARGIN
            least_scale = ResultScale(scale.largest) if is_margin else scale
            root = variator.apply_variation(variation)
            for fault in (
                self._generate_faults(root, least_scale, lines, _CLEAR_RATIO) if root else ()
            ):
                known = self.faults.get(line := fault.node.site.line)
                if not known or (known.variation and known.variation.factor > variation.factor):
                    samples = self._generate_scale_samples(
                        variator, variation, fault, least_scale, lines
                    )
                    self.faults[line] = LineFault(
                        fault, sample.destination, 0, variation, list(samples)
                    )

    def _generate_scale_samples(
        self,
        variator: ChainVariator,
        variation: Variation,
        fault: ChainFault,
        scale: ResultScale,
        lines: set[SourceLine],
    ) -> Iterator[ScaleSample]:
        """Yield the error at each factor of the series of `variation`, which causes `fault`.

        A factor whose error is excused, or that the shadow cannot judge, is omitted.
        """
        for factor in (1, *FACTORS):
            varied = variation._replace(factor=factor)
            if factor == variation.factor:
                yield _create_scale_sample(varied, fault.mismatch.ratio)
            elif root := variator.apply_variation(varied):
                root = repair_lines(self._library, root, lines)
                _, ratio, mismatch = screen_chain(self._library, root, scale)
                is_failure = mismatch and _is_clear(root, mismatch, scale)
                is_passing = ratio < _CLEAR_RATIO and (ratio or not mismatch)
                if is_passing or (is_failure and factor > variation.factor):
                    yield _create_scale_sample(varied, ratio)

    def _suggest_replacement(self, fault: ChainFault) -> Suggestion | None:
        if fault.node not in self._suggestions:
            histories = self._recorder.histories.values()
            roots = [x.root for item in histories for x in (*item.failures, item.largest) if x]
            self._suggestions[fault.node] = suggest_replacement(self._library, fault, roots)
        return self._suggestions[fault.node]

    def add_remedies(self) -> None:
        """Set the reproducer, the suggestion and the advice of each fault."""
        for line_fault in self.faults.values():
            fault = line_fault.fault
            with self._recorder.catch_errors(fault.node.site):
                line_fault.reproducer = create_reproducer(self._library, fault.root, fault.mismatch)
                suggestion = self._suggest_replacement(fault)
                line_fault.suggestion, line_fault.advice = suggestion or (None, find_advice(fault))


def _create_scale_sample(variation: Variation, ratio: float) -> ScaleSample:
    """Return the sample of `variation`, whose error is `ratio` times the tolerance."""
    verdict = Verdict.WRONG if math.isfinite(ratio) else Verdict.NONFINITE
    if ratio < _CLEAR_RATIO:
        verdict = Verdict.ACCURATE if ratio <= 1 else Verdict.IMPRECISE
    factor = 1 / variation.factor if variation.type is VariationType.DECAY else variation.factor
    return ScaleSample(variation.scaled_quantity if factor != 1 else "", factor, ratio, verdict)


def _is_clear(root: ChainNode, mismatch: ChainMismatch, scale: ResultScale) -> bool:
    """Return whether `mismatch` of `root` is large enough for a latent finding.

    It is not if the exact value is so large that stable code may overflow on the way to it.
    """
    limit = max(get_range_limit(FORMATS[root.dtype]), 16 * scale.largest)
    return mismatch.ratio >= _CLEAR_RATIO and abs(mismatch.expected) <= limit
