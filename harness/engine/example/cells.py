"""Builds the cells of an example call from the outcomes of its recipes."""

from collections.abc import Sequence
from typing import Any

from cumulant.harness.codegen.program import Case
from cumulant.harness.engine.cells import create_cell, round_figure
from cumulant.harness.engine.example.comparator import Comparator
from cumulant.harness.engine.example.diagnosis import Explanation, MismatchExplainer
from cumulant.harness.engine.example.full_size import FullSizeComparator
from cumulant.harness.engine.example.full_size_shrinking import (
    compute_exact_entry,
    shrink_full_size,
)
from cumulant.harness.engine.example.reproducer import create_reproducer
from cumulant.harness.engine.example.runner import DerivativeOutcome, RecipeMismatch
from cumulant.harness.engine.example.shrinking import shrink_mismatch
from cumulant.harness.engine.example.witness import create_witness
from cumulant.harness.inputs.example.recipes import RecipeType, join_names
from cumulant.harness.inputs.example.transforms import Scale
from cumulant.harness.invocation import classify_exception
from cumulant.reports.schema.results import (
    DERIVED,
    GENERATED,
    INSIGNIFICANT,
    UNEXPECTED,
    Band,
    Cell,
    Diagnosis,
    Evidence,
)
from cumulant.reports.schema.scale_samples import ScaleSample
from cumulant.reports.schema.verdicts import Verdict, get_worst_verdict

_CLEAR_RATIO = 2
_MAX_IMPRECISE_SIZE = 1 << 14  # beyond it, proving an insignificant error takes seconds
_SIZE_CAUSE = (
    "the same rows pass in a smaller call, so the fault depends on the size or the position"
)
_FLOAT64_NOTE = "; the expected value is from float64, which matches exact arithmetic on those rows"


class ExampleCellBuilder:
    """Builds cells for successive derivatives of one function, and reports each fault once."""

    def __init__(self) -> None:
        self._failing_types: set[RecipeType] = set()
        self._locations: set[str | None] = set()

    def build_cells(
        self, comparator: Comparator, case: Case, outcome: DerivativeOutcome, regime: str = DERIVED
    ) -> list[Cell]:
        """Return the cell of `regime` for `outcome`, and one more if the function raised."""
        order, cells = outcome.derivative.order, []
        if outcome.crash:
            recipe, error = outcome.crash
            verdict, reason = classify_exception(case, order, error)
            reason = f"at {recipe.describe_change(comparator.constraints)}: {reason}"
            cells.append(
                create_example_cell(comparator, case, order, recipe.type, verdict, reason=reason)
            )
        if not (recipes := [recipe for recipe in outcome.judged if recipe.is_expected]):
            reason = "the exact result is undefined or undecided at every input"
            return cells or [
                create_example_cell(
                    comparator, case, order, regime, Verdict.UNDECIDED, reason=reason
                )
            ]

        bands = [
            _create_band(comparator, outcome, name)
            for name in dict.fromkeys(recipe.type for recipe in recipes)
        ]
        mismatches = [*outcome.failures, *filter(None, [outcome.least_precise])]
        verdict = get_worst_verdict(band.verdict for band in bands)
        cell = create_example_cell(comparator, case, order, regime, verdict, bands=bands)
        cell.points, cell.unjudged = len(outcome.judged), dict(outcome.skipped)
        cell.ulps = round_figure(max((item.mismatch.ulps for item in mismatches), default=0))
        cell.scale_samples = _create_scale_samples(comparator, outcome)
        if outcome.failures:
            types = {item.recipe.type for item in outcome.failures}
            is_known = bool(types & self._failing_types)
            cell.evidence = _create_evidence(comparator, outcome.failures, verdict, not is_known)
            diagnosis = cell.evidence.diagnosis
            assert diagnosis
            diagnosis.is_duplicate = is_known or diagnosis.location in self._locations
            self._failing_types |= types
            self._locations.add(diagnosis.location)
        return [cell, *cells]


def build_advisory_cell(
    comparator: Comparator, case: Case, outcome: DerivativeOutcome, regime: str
) -> Cell | None:
    """Return the cell of the advisory `regime`, or None if `outcome` has no such finding."""
    if regime == UNEXPECTED and outcome.advisories:
        verdict = get_worst_verdict(item.mismatch.verdict for item in outcome.advisories)
        evidence = _create_evidence(comparator, outcome.advisories, verdict, True)
    elif (
        regime == INSIGNIFICANT
        and (candidate := outcome.least_precise)
        and candidate.mismatch.ulps > 1
        and sum(array.size for array in comparator.example) <= _MAX_IMPRECISE_SIZE
    ):
        mismatch = comparator.apply_accuracy_rule(candidate.mismatch)
        if not mismatch.ratio > 1:
            return None
        verdict = Verdict.IMPRECISE
        evidence = _create_evidence(
            comparator, [candidate._replace(mismatch=mismatch)], verdict, False
        )
    else:
        return None
    order = outcome.derivative.order
    fields = {"points": len(outcome.judged), "ulps": evidence.worst.ulps, "evidence": evidence}
    return create_example_cell(comparator, case, order, regime, verdict, advisory=True, **fields)


def _create_evidence(
    comparator: Comparator, failures: Sequence[RecipeMismatch], verdict: Verdict, is_explained: bool
) -> Evidence:
    """Return the evidence of `failures`. If `is_explained`, its input is shrunk and explained."""
    # The first is nearest to the example. A marginal failure could pass on another processor.
    nearest = min(
        failures, key=lambda x: (x.mismatch.verdict is not verdict, x.mismatch.ratio < _CLEAR_RATIO)
    )
    simplest, explanation = nearest.mismatch, Explanation()
    seed_shapes = None
    if isinstance(comparator, FullSizeComparator) and simplest.shapes:
        simplest = shrink_full_size(comparator, simplest) if is_explained else simplest
        seed_shapes = comparator.get_seed_shapes(simplest)
        exact = compute_exact_entry(comparator, simplest)
        simplest = simplest if exact is None else simplest._replace(expected=exact)
        explanation = Explanation(_SIZE_CAUSE + (_FLOAT64_NOTE if exact is None else ""))
    elif is_explained:
        explainer = MismatchExplainer(comparator)
        simplest = shrink_mismatch(comparator, explainer, simplest)
        explanation = explainer.explain_mismatch(simplest)
    worst = max((item.mismatch for item in failures), key=lambda mismatch: mismatch.ratio)
    is_same, simplest = worst is simplest, comparator.refine_mismatch(simplest)
    worst = simplest if is_same else comparator.refine_mismatch(worst)
    arrays = zip(comparator.subject.signature.names, simplest.sample.values, strict=True)
    seeds = comparator.create_mismatch_seeds(simplest)
    derivation = nearest.recipe.describe_change(comparator.constraints)
    return Evidence(
        simplest=create_witness(comparator, simplest, explanation.cause),
        worst=create_witness(comparator, worst),
        failing_points=len({item.recipe for item in failures}),
        failing_range={name: (float(x.min()), float(x.max())) for name, x in arrays if x.size},
        reproducer=create_reproducer(comparator.subject, simplest, seeds, seed_shapes),
        diagnosis=Diagnosis(
            derivation="; ".join(filter(None, [derivation, nearest.excuse])),
            location=explanation.location,
            code=explanation.code,
            suggestion=explanation.suggestion,
            source=explanation.source,
        ),
    )


def create_example_cell(
    comparator: Comparator, case: Case, order: int, regime: str, verdict: Verdict, **fields: Any
) -> Cell:
    """Return a cell of `case`, whose dtype is the narrowest among its arguments and outputs."""
    dtype, generated = comparator.subject.precision.name, regime == GENERATED
    return create_cell(
        case.subject, dtype, case.mode, order, str(regime), verdict, generated=generated, **fields
    )


def _create_band(comparator: Comparator, outcome: DerivativeOutcome, name: RecipeType) -> Band:
    failures = [item for item in outcome.failures if item.recipe.type is name]
    if not failures:
        ratios = (ratio for recipe, ratio in outcome.judged.items() if recipe.type is name)
        return Band(
            name.value,
            Verdict.ACCURATE,
            round_figure(max((r for r in ratios if r <= 1), default=0)),
        )
    verdict = get_worst_verdict(item.mismatch.verdict for item in failures)
    ratio = round_figure(max(item.mismatch.ratio for item in failures))
    example = f"at {failures[0].recipe.describe_change(comparator.constraints)}"
    return Band(name.value, verdict, ratio, example, clear_verdict=verdict, clear_ratio=ratio)


def _create_scale_samples(comparator: Comparator, outcome: DerivativeOutcome) -> list[ScaleSample]:
    verdicts = {x.recipe: x.mismatch.verdict for x in (*outcome.advisories, *outcome.failures)}
    samples = []
    for recipe, ratio in outcome.judged.items():
        first, *rest = recipe.steps or [Scale((), 1)]
        if isinstance(first, Scale) and not rest:
            names = join_names(first.indices, comparator.constraints)
            verdict = verdicts.get(recipe, Verdict.ACCURATE)
            samples.append(ScaleSample(names, float(first.factor), round_figure(ratio), verdict))
    return samples
