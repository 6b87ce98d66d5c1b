"""Recognizes a mismatch that needs a tie in a comparison, where either outcome is defensible."""

from cumulant.harness.engine.example.comparator import Comparator
from cumulant.harness.engine.example.criteria import create_oracle_tolerance
from cumulant.harness.engine.example.mismatch import Mismatch
from cumulant.harness.inputs.example.neighbours import create_neighbour
from cumulant.reference.graph import find_rounded_kinks, find_rounded_sorts
from cumulant.reports.schema.verdicts import Verdict


def is_at_rounded_tie(comparator: Comparator, mismatch: Mismatch) -> bool:
    """Return whether `mismatch` depends on the order of numbers that rounding makes equal."""
    (values, derivative, _), index = mismatch.sample, mismatch.result_index
    if mismatch.verdict is not Verdict.WRONG or mismatch.shapes or derivative.is_forward:
        return False
    graph, cotangents = (
        comparator.oracle.get_graph(values),
        comparator.create_seeds(mismatch.sample)[0],
    )
    if not derivative.order:
        return bool(find_rounded_sorts(graph, values)[index][mismatch.entry])
    kinks = find_rounded_kinks(graph, values, cotangents, derivative.variables)
    return bool(kinks[index][mismatch.entry])


def is_isolated(comparator: Comparator, mismatch: Mismatch) -> bool:
    """Return whether `mismatch` needs a tie: a rounded one, or an exact one of a derivative."""
    sample, index, entry = mismatch.sample, mismatch.result_index, mismatch.entry
    if is_at_rounded_tie(comparator, mismatch):
        return True
    if not sample.derivative.order or mismatch.verdict is not Verdict.WRONG or mismatch.shapes:
        return False
    tolerance, votes = create_oracle_tolerance(comparator.get_criteria(sample)), list[bool]()
    while max(votes.count(True), votes.count(False)) < 2:
        neighbour = sample._replace(
            values=create_neighbour(sample.values, comparator.constraints, len(votes))
        )
        try:
            exact = comparator.compute_exact_results(neighbour, tolerance)
            actual = comparator.call_function(comparator.subject, neighbour, exact)
        except Exception:
            return False
        error = abs(float(actual[index][entry]) - float(exact[index][entry]))
        votes.append(error < min(mismatch.tolerance, mismatch.error / 16))
    return votes[-1]
