"""The search against random sampling, with equal oracle calls.

    python benchmarks/search.py [--calls 3000] [--seed 1] [--tuning]

The sampler is the search's own source of random points: it knows each operation's regimes, tries
their edges, and never repeats a point. It gets at least the calls that the search used, those of
the conditioning term included, and spends them on that term only for a point that could be its
worst. Neither is given a known witness. An error is measured over what the verdict rule allows.
"""

import argparse
import math
import time
from collections import Counter
from collections.abc import Iterator

from cumulant.harness.backends import load_backend
from cumulant.harness.bindings import get_subjects
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.subjects import Subject
from cumulant.harness.search.optimizer import SearchBudget, maximize_error
from cumulant.harness.search.scores import NONFINITE, PointScorer
from cumulant.harness.search.space import SearchSpace
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS

BenchmarkCase = tuple[str, Subject, int]  # with its framework and order
DTYPE = FORMATS["float64"]


def get_cases(framework: str, kinds: set[str], *, families: bool) -> list[BenchmarkCase]:
    """Return the cases of `framework` whose subjects are of `kinds`, for `families` or not."""
    max_order = min(load_backend(framework).max_order, 2)
    return [
        (framework, subject, order)
        for operation in OPERATIONS.values()
        if bool(operation.family) == families
        for subject in get_subjects(framework, operation)
        if subject.kind in kinds and not subject.companion
        for order in range(min(max_order, operation.max_checked_order) + 1)
    ]


def get_reported_cases() -> list[BenchmarkCase]:
    """Return torch's and the stable functions: every second core case, every ninth other."""
    kinds = {"library", "stable"}
    core, families = (get_cases("torch", kinds, families=is_family) for is_family in (False, True))
    return core[::2] + families[::9]


def get_tuning_cases() -> list[BenchmarkCase]:
    """Return the cases on which the search's constants were tuned, with other seeds."""
    return [
        *get_cases("numpy", {"library"}, families=False),
        *get_cases("numpy", {"library"}, families=True)[::8],
        *get_cases("numpy", {"textbook"}, families=False),
        *get_cases("torch", {"textbook"}, families=False)[::4],
    ]


def create_scorer(case: BenchmarkCase, seed: str) -> PointScorer:
    """Return a scorer for `case` whose random points follow from `seed`."""
    framework, subject, order = case
    subject_case = Case(load_backend(framework), subject, DTYPE, Mode.REVERSE)
    return PointScorer(subject_case, order, SearchSpace(subject.operation, DTYPE, None, seed))


def sample_at_random(scorer: PointScorer, calls: int) -> None:
    """Score random points with `scorer` until it has made `calls` oracle calls."""
    budget = SearchBudget(scorer, calls, None)
    while budget.spent_fraction < 1:
        points = scorer.space.draw_points(scorer.space.take_next_bands(budget.get_round_size()))
        scorer.score_points(points, get_largest_errors(scorer)[1], 1)


def get_largest_errors(scorer: PointScorer) -> tuple[float, float]:
    """Return the largest score that `scorer` found, and the largest of a finite output."""
    finite, any_nonfinite = 0.0, False
    for scored_round in scorer.rounds:
        nonfinite = scored_round.observation.verdicts.severity == NONFINITE
        finite = max(finite, scored_round.scores[~nonfinite].max(initial=0))
        any_nonfinite |= nonfinite.any()
    return math.inf if any_nonfinite else finite, finite


def compare_errors(searched: float, sampled: float) -> str:
    """Return how the error `searched` compares with the error `sampled`."""
    if searched == sampled:
        return "both infinite" if searched == math.inf else "equal"
    return "larger" if searched > sampled else "smaller"


def compare_methods(cases: list[BenchmarkCase], calls: int, seed: int) -> Iterator[tuple[str, str]]:
    """Print and yield, for each of `cases`, the comparisons of all and of finite errors."""
    for case in cases:
        _, subject, order = case
        name = f"{subject.operation.name} {subject.name} order {order}"
        search, sampler = (
            create_scorer(case, f"{seed} {name} {side}") for side in ("search", "random")
        )
        maximize_error(search, SearchBudget(search, calls, None))
        if not search.rounds:
            print(f"{name}: not measured")
            continue
        sample_at_random(sampler, search.calls)
        search_errors, sampler_errors = get_largest_errors(search), get_largest_errors(sampler)
        overall, finite = map(compare_errors, search_errors, sampler_errors)
        print(
            f"{name}: {overall}; finite {search_errors[1]:.4g} "
            f"against {sampler_errors[1]:.4g}, {finite} "
            f"({search.calls} and {sampler.calls} calls)",
            flush=True,
        )
        yield overall, finite


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    cases = get_tuning_cases() if options.tuning else get_reported_cases()
    outcomes = list(compare_methods(cases, options.calls, options.seed))
    for title, column in zip(("All", "Finite"), zip(*outcomes, strict=True), strict=True):
        counter = Counter(column)
        counts = ", ".join(f"{count} {name}" for name, count in counter.most_common())
        share = 1 - counter["smaller"] / len(column)
        print(f"{title} results: at least as large in {share:.0%} of {len(column)} cells: {counts}")
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
