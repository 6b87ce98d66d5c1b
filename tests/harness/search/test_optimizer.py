"""The optimizer of the search, run in the test's own process."""

import math
from dataclasses import replace

import numpy as np
import pytest

from cumulant.harness import audit
from cumulant.harness.backends import load_backend
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.modes import Mode
from cumulant.harness.core.subjects import create_user_subject
from cumulant.harness.search.cells import create_search_result
from cumulant.harness.search.optimizer import SearchBudget, maximize_error
from cumulant.harness.search.scores import PointScorer
from cumulant.harness.search.space import SearchSpace
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS
from cumulant.reference.core.names import InputError
from tests.harness.search import planted
from tests.harness.support import AUTODIFF_FRAMEWORKS, create_library_case, run_script

FLOAT64 = FORMATS["float64"]


def create_user_case(function, operation="softplus", dtype="float64"):
    operation = OPERATIONS.get(operation, operation)
    subject = create_user_subject(function, operation)
    return Case(load_backend("numpy"), subject, FORMATS[dtype], Mode.REVERSE)


def create_scorer(case, order=0, domain=None, seed="0"):
    return PointScorer(case, order, SearchSpace(case.subject.operation, case.dtype, domain, seed))


def run_search(case, calls, known=(), **options):
    scorer = create_scorer(case, **options)
    maximize_error(scorer, SearchBudget(scorer, calls, None), known)
    return scorer


def search_cells(case, calls, **options):
    return create_search_result(run_search(case, calls, **options)).create_cells("search")


def get_tested_points(scorer):
    return np.vstack([scored_round.observation.batch.flat for scored_round in scorer.rounds])


def test_search_finds_a_narrow_fault_that_fixed_and_random_inputs_miss():
    assert audit(
        planted.softplus_with_narrow_peak, "softplus", framework="numpy", dtype="float64"
    ).ok
    sampler = create_scorer(create_user_case(planted.softplus_with_narrow_peak))
    sampler.score_points(
        sampler.space.draw_points(sampler.space.take_next_bands(6000)), math.inf, 1
    )
    assert create_search_result(sampler).finite.verdict == "accurate"

    (cell,) = search_cells(create_user_case(planted.softplus_with_narrow_peak), 6000)
    assert (cell.verdict, cell.generated) == ("imprecise", True)
    assert cell.evidence.worst.arguments[0] == pytest.approx(planted.PEAK, abs=1e-5)
    assert cell.evidence.reproducer


def test_long_search_finds_an_isolated_fault():
    def softplus_with_step(x):
        return planted.thresholded_softplus(x) + ((x > 2.5) & (x < 2.54))

    assert audit(
        softplus_with_step, "softplus", framework="numpy", dtype="float64", allow="imprecise"
    ).ok
    assert search_cells(create_user_case(softplus_with_step), 20_000)[0].verdict == "wrong"


def test_accurate_function_passes_and_its_worst_input_is_named():
    (cell,) = search_cells(create_user_case(planted.accurate_softplus), 2000)
    (band,) = cell.bands
    assert cell.verdict == "accurate"
    assert 0.02 < band.ratio < 0.2
    assert band.example.startswith("at x=")


def test_search_converges_to_a_threshold():
    (cell,) = search_cells(create_user_case(planted.thresholded_softplus), 3000)
    assert 20 < cell.evidence.worst.arguments[0] < 20.01


def test_search_converges_in_two_arguments():
    (cell,) = search_cells(create_user_case(planted.logaddexp_with_peak, "logaddexp"), 3000)
    worst = cell.evidence.worst
    assert worst.got / worst.expected - 1 > 0.7e-10


def test_finite_error_is_reported_beside_an_infinity():
    all_outputs, finite = search_cells(create_user_case(planted.naive_softplus), 4000)
    assert (all_outputs.regime, all_outputs.verdict) == ("search", "nonfinite")
    assert all_outputs.evidence.simplest.arguments[0] < 1000
    assert (finite.regime, finite.verdict) == ("search, finite results", "imprecise")
    assert finite.evidence.worst.got == 0
    assert finite.points < all_outputs.points
    assert all_outputs.measurement == finite.measurement  # so a later search replaces both


def test_wrong_result_is_reported_beside_a_larger_imprecise_one():
    (cell,) = search_cells(create_user_case(planted.softplus_with_two_faults), 3000)
    ratios = {band.name: band.ratio for band in cell.bands}
    assert cell.verdict == "wrong"
    assert ratios["imprecise"] > ratios["wrong"]


def test_ill_conditioning_is_not_scored_as_error():
    """In ndtr's tail errors reach hundreds of ULPs, so some lie just under the 16 allowed."""
    (cell,) = search_cells(
        create_library_case("numpy", "ndtr", "scipy.special.ndtr", "float64"), 1500
    )
    assert cell.ulps > 16
    assert cell.bands[0].ratio < 0.5


def test_search_starts_from_a_known_witness():
    def softplus_with_one_fault(x):
        return planted.accurate_softplus(x) + (x == 1.2345)

    assert search_cells(create_user_case(softplus_with_one_fault), 300)[0].verdict == "accurate"
    known = [(1.2345,), (math.nan,), (1.0, 2.0), ([1.0, 2.0],)]
    assert (
        search_cells(create_user_case(softplus_with_one_fault), 300, known=known)[0].verdict
        == "wrong"
    )


def test_every_oracle_call_counts_against_the_budget():
    calls = []

    def call_oracle(x):
        calls.append(x)
        return OPERATIONS["softplus"].oracle(x)

    scorer = run_search(
        create_user_case(
            planted.thresholded_softplus, replace(OPERATIONS["softplus"], oracle=call_oracle)
        ),
        1000,
    )
    assert scorer.calls == len(calls) > 1.2 * len(get_tested_points(scorer))
    assert 1000 <= len(calls) < 1100


def test_a_budget_of_calls_repeats_and_a_seed_changes_it():
    first, again, other = (
        get_tested_points(run_search(create_user_case(planted.thresholded_softplus), 400, seed=s))
        for s in "001"
    )
    assert first.tobytes() == again.tobytes() != other.tobytes()


@pytest.mark.parametrize("dtype", FORMATS)
def test_points_respect_the_dtype_and_the_domain(dtype):
    points = get_tested_points(
        run_search(
            create_user_case(planted.thresholded_softplus, dtype=dtype),
            400,
            domain={"x": (-0.1, 25.3)},
        )
    )
    assert (FORMATS[dtype].round(points) == points).all()
    assert -0.1 <= points.min() < 0.1
    assert 20 < points.max() <= 25.3
    assert len(np.unique(points.view(np.int64))) == len(points)


def test_search_ends_when_a_domain_is_exhausted():
    scorer = run_search(
        create_user_case(planted.accurate_softplus, dtype="bfloat16"), 10**9, domain={"x": (1, 2)}
    )
    assert len(get_tested_points(scorer)) == 129


@pytest.mark.parametrize(
    "name",
    [
        "cross_entropy",
        "probit_nll",
        "poisson_nll",
        "binomial.log_prob",
        "multinomial.log_prob",
        "categorical.kl",
        "dirichlet.log_prob",
        "multivariate_normal.entropy",
    ],
)
def test_points_are_valid_where_arguments_must_agree(name):
    operation = OPERATIONS[name]
    scorer = run_search(create_user_case(lambda *arguments: np.ones(len(arguments[0])), name), 600)
    assert scorer.rounds
    assert not scorer.gaps
    for scored_round in scorer.rounds:
        batch = scored_round.observation.batch
        for index in range(len(batch)):
            operation.check_point(batch.get_point(index), float)
        for argument, values in zip(operation.arguments, batch.arguments, strict=True):
            if argument.name == "k":
                assert (values % 1 == 0).all()
            if argument.vector and argument.name in ("p", "p2"):
                assert values.sum(axis=1) == pytest.approx(1, abs=1e-15)


def test_an_input_that_raises_is_named_and_the_rest_are_judged():
    measured, gap = search_cells(create_user_case(planted.raise_in_range), 500)
    assert (measured.verdict, gap.verdict) == ("accurate", "crashed")
    assert 100 < float(gap.reason.removeprefix("ValueError: not that (at x=")[:-1]) < 200


def test_merged_chunks_keep_the_worst_witness():
    mild, severe = (
        create_search_result(
            run_search(create_user_case(planted.thresholded_softplus), 300, domain={"x": bounds})
        )
        for bounds in ((25, 30), (15, 24))
    )
    for merged in (mild + severe, severe + mild):
        (cell,) = merged.create_cells("search")
        assert cell.evidence.worst == severe.finite.evidence.worst
        assert cell.points == mild.finite.points + severe.finite.points
        low, high = cell.evidence.failing_range["x"]
        assert low < 21 < 25 < high


@pytest.mark.parametrize(
    ("name", "domain", "cause"),
    [
        ("logit", {"x": (2, 3)}, "between 0 and 1"),
        ("poisson_nll", {"k": (0.2, 0.8)}, "no float64 value of k"),
        ("binomial.log_prob", {"n": (1, 2), "x": (5, 9)}, "at most n"),
    ],
)
def test_an_empty_domain_is_rejected(name, domain, cause):
    with pytest.raises(InputError, match=cause):
        SearchSpace(OPERATIONS[name], FLOAT64, domain, "").require_points()


@pytest.mark.parametrize("framework", [name for name in AUTODIFF_FRAMEWORKS if name != "mxnet"])
def test_a_derivative_is_searched_and_its_reproducer_fails(framework):
    case = create_library_case(framework, "logsumexp", "textbook, max subtracted", "float64")
    cell = search_cells(case, 500, order=2)[-1]
    assert cell.verdict != "accurate"
    assert "AssertionError: expected" in run_script(cell.evidence.reproducer).stderr
