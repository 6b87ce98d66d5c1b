"""Tests of the report model and the page's data. tests/reports/page/browser tests the page."""

import re
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from cumulant.reports.analysis.causes import select_top_causes
from cumulant.reports.analysis.findings import get_findings
from cumulant.reports.analysis.formatting import format_short_results, merge_equal_runs
from cumulant.reports.analysis.ranges import find_safe_range
from cumulant.reports.analysis.report_model import ReportModel
from cumulant.reports.page import render_page
from cumulant.reports.page.property_descriptions import PROPERTY_STATEMENTS
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.merging import merge_results
from tests.reports.support import (
    create_benchmark_results,
    create_cell,
    create_error_samples,
    create_evidence,
    create_results,
    create_sweep_cell,
    create_timing,
    get_page_index,
    unpack_page,
)


def create_model(*cells, **overrides):
    return ReportModel([create_results(*cells, **overrides)])


def get_series(*cells):
    (series,) = create_model(*cells).series["softplus"]
    return series


def get_safe_range(*cells, tolerated="accurate"):
    return find_safe_range(get_series(*cells), Verdict(tolerated))


def create_sampled_cell(first, verdicts, **overrides):
    """Return a cell with samples from `first` on. `verdicts` has their initials."""
    verdict = "accurate" if set(verdicts) == {"a"} else "wrong"
    return create_cell(verdict, trace=create_error_samples(first, verdicts), **overrides)


def get_ranked_subjects(*cells):
    return [cause.subjects[0] for cause in create_model(*cells).causes]


def test_the_summary_counts_each_function_once_and_no_textbook_formula():
    summary = create_model(
        create_cell("wrong"),
        create_cell("wrong", order=1),
        create_cell(subject="far"),
        create_cell("nonfinite", subject="far", regime="huge"),
        create_cell(subject="accurate"),
        create_cell("wrong", subject="accurate", regime="unexpected", advisory=True),
        create_cell(subject="partial"),
        create_cell("crashed", subject="partial", order=1),
        create_cell("wrong", subject="textbook", kind="textbook"),
    ).summary
    assert summary.headline == (
        "1 of 4 library functions is wrong or not finite on inputs within ±128 "
        "(float32, values and gradients)."
    )
    assert "1 is without a full verdict" in summary.detail
    assert "every dtype, derivative and input, 2 of 4 library functions are wrong" in summary.detail


def test_the_summary_is_of_the_newest_release_and_of_user_functions_first():
    old, new = create_results(create_cell("wrong"), version="2.7"), create_results(create_cell())
    assert ReportModel([new, old]).summary.tone == "good"
    model = create_model(create_cell(), create_cell("imprecise", kind="user", subject="f"))
    assert model.summary.headline.startswith("Your function is imprecise on")
    assert model.summary.detail.startswith("The library function is accurate on")


@pytest.mark.parametrize(
    "model",
    [
        ReportModel([]),
        create_model(),
        create_model(create_cell("crashed")),
        create_model(create_cell(), create_cell("undecided", regime="huge")),
        create_model(create_cell(), complete=False),
        create_model(create_cell(), create_cell("wrong", order=2)),
        create_model(create_cell(generated=True, regime="moments")),
        create_model(create_sweep_cell(low=1.0, high=2.0)),
    ],
)
def test_an_incomplete_measurement_is_not_summarized_as_a_pass(model):
    assert model.summary.tone == "unsure"


@pytest.mark.parametrize("verdict", [verdict for verdict in Verdict if not verdict.is_measured])
def test_a_gap_and_a_failure_are_both_summarized(verdict):
    gap, failure = create_cell(verdict, regime="edge"), create_cell("wrong", regime="huge")
    assert get_series(gap).verdict_summary == (None, None, verdict)
    assert get_series(gap, create_cell()).verdict_summary == ("accurate", "accurate", verdict)
    assert get_series(gap, create_cell(), failure).verdict_summary == ("wrong", "accurate", verdict)


def test_a_counterexample_counts_against_a_function_that_passed_the_fixed_inputs():
    series = get_series(create_cell(), create_cell("wrong", generated=True, regime="moments"))
    assert series.verdict_summary == ("wrong", "accurate", None)


def test_orders_dtypes_modes_releases_and_aliases_share_a_cause():
    settings = [{}, {"order": 1}, {"dtype": "float64"}, {"mode": "reverse-compiled"}]
    cells = [create_cell("wrong", subject=name, **setting) for name in "fg" for setting in settings]
    cells.append(create_cell("wrong", subject="other", evidence=create_evidence(actual=2.0)))
    causes = ReportModel([create_results(*cells, version=version) for version in "12"]).causes
    assert sorted(sorted(cause.subjects) for cause in causes) == [["f", "g"], ["other"]]
    assert sum(len(cause.occurrences) for cause in causes) == 18


def test_causes_rank_by_kind_and_then_by_how_ordinary_the_input_is():
    huge = replace(create_evidence(1e30), worst=create_evidence(1e30).simplest)
    assert get_ranked_subjects(
        create_cell("wrong", subject="textbook", kind="textbook"),
        create_cell("wrong", subject="huge", regime="huge", evidence=huge),
        create_cell("wrong", subject="tail", regime="tail"),
        create_cell("wrong", subject="everyday"),
        create_cell("imprecise", subject="user", kind="user"),
    ) == ["user", "everyday", "tail", "huge", "textbook"]


def test_causes_rank_by_the_use_of_the_function_and_the_size_of_the_error():
    def create_fault(subject, operation, actual=1.0):
        evidence = create_evidence(actual=actual)
        evidence.worst = evidence.simplest
        return create_cell("wrong", subject=subject, operation=operation, evidence=evidence)

    assert get_ranked_subjects(
        create_fault("distribution", "geometric.entropy"),
        create_fault("tf.experimental.f", "logaddexp"),
        create_fault("small error", "cross_entropy", 0.2501),
        create_fault("large error", "cross_entropy"),
    ) == ["large error", "small error", "tf.experimental.f", "distribution"]


def test_the_terminal_and_the_page_rank_a_long_vector_and_a_property_after_an_ordinary_input():
    results = create_results(
        create_cell("wrong", subject="long", operation="cross_entropy", regime="long"),
        create_cell("wrong", subject="property", regime="moments", generated=True),
        create_cell("wrong", subject="tail", regime="tail"),
    )
    findings = get_findings(results.cells, results.environment)
    assert [finding.subject for finding in findings] == ["tail", "long", "property"]
    assert get_ranked_subjects(*results.cells) == ["tail", "long", "property"]


def test_the_top_causes_prefer_another_operation_to_a_second_cause():
    cells = [create_cell("wrong", regime=regime) for regime in ("everyday", "tail")]
    causes = create_model(*cells, create_cell("imprecise", operation="ndtr")).causes
    assert select_top_causes(causes, 2) == [causes[0], causes[2]]
    assert select_top_causes(causes, 5) == causes


def test_releases_are_sorted_and_equal_versions_are_distinguished():
    versions = "2.13.0+cpu", "2.7.1", "2.13.0rc1"
    all_results = [create_results(create_cell(), version=version) for version in versions]
    all_results.append(create_results(create_cell(), version="2.7.1", cpu="Apple M2"))
    names = [release.name.removeprefix("PyTorch ") for release in ReportModel(all_results).releases]
    assert names == ["2.7.1 (AMD EPYC)", "2.7.1 (Apple M2)", "2.13.0rc1", "2.13.0+cpu"]


def test_a_library_built_on_a_framework_is_a_separate_release():
    cells = create_cell(subject="jax.f"), create_cell("wrong", subject="numpyro.f")
    model = create_model(*cells, versions={"jax": "1", "numpyro": "2"})
    assert [release.name for release in model.releases] == ["JAX 1", "NumPyro 2"]
    assert model.causes[0].primary.release.library == "NumPyro"


def test_the_safe_range_is_the_run_with_the_most_everyday_inputs():
    cells = create_sampled_cell(0, "waiaaa"), create_sampled_cell(-9, "a" * 9, regime="left")
    assert get_safe_range(*cells) == (3, 5, False)
    assert get_safe_range(*cells, tolerated="imprecise") == (1, 5, False)
    assert get_safe_range(create_sampled_cell(0, "wawn")) is None


@pytest.mark.parametrize(
    ("other_cells", "expected"),
    [
        ([], (0, 9, False)),
        ([create_sampled_cell(2.5, "w", regime="search", generated=True)], (3, 9, False)),
        ([create_sampled_cell(7, "w", regime="broadcast")], (0, 6, False)),
        ([create_sweep_cell((6.25, 6.5), low=0.0, high=8.0)], (0, 6, False)),
        ([create_sweep_cell((6.25, 6.5), safe=(-99.0, 6.2))], (-99, 6.2, True)),
    ],
)
def test_any_known_failure_ends_the_safe_range(other_cells, expected):
    assert get_safe_range(create_sampled_cell(0, "a" * 10), *other_cells) == expected


def test_a_sweep_sets_the_safe_range_only_where_no_other_cell_fails():
    sweep, fixed = create_sweep_cell(safe=(-np.inf, np.inf)), create_sampled_cell(0, "a" * 10)
    assert get_safe_range(sweep, fixed) == (-np.inf, np.inf, True)
    failing = create_sampled_cell(7, "w", regime="size-1")
    assert get_safe_range(sweep, fixed, failing) == (0, 6, False)
    later_sweep = create_sweep_cell((2.0, 3.0), low=1.0, high=4.0, safe=(3.5, 4.0))
    assert get_safe_range(sweep, later_sweep) == (3.5, 4, True)
    assert get_safe_range(create_sweep_cell(low=1.0, high=2.0, safe=(1.0, 2.0))) == (1, 2, True)


def test_an_exhaustive_safe_range_ends_at_one_of_its_own_samples():
    exhaustive = create_sampled_cell(0, "aaaw", regime="every", exhaustive=True)
    assert get_safe_range(create_sampled_cell(0.5, "aaa"), exhaustive) == (0, 2, True)


@pytest.mark.parametrize(("x", "verdict"), [(2.5, "wrong"), (12.5, "accurate")])
def test_a_fault_between_the_everyday_inputs_is_an_everyday_fault(x, verdict):
    search = create_sampled_cell(x, "w", regime="search", generated=True)
    for cell in (search, create_sweep_cell((x, x + 0.01))):
        series = get_series(create_sampled_cell(1, "aaaa"), cell)
        assert series.verdict_summary == ("wrong", verdict, None)
        assert (series.everyday_ulps[1] > 1000) == (verdict == "wrong")


@pytest.mark.parametrize(
    ("regime", "origin"), [("search, finite results", "search"), ("generated", "example")]
)
def test_a_generated_cell_of_another_command_is_not_a_property(regime, origin):
    results = create_results(create_cell("wrong", regime=regime, generated=True))
    (operation,) = get_page_index(results)["operations"]
    assert (operation["causes"][0]["origin"], operation["propertyRows"]) == (origin, [])


def test_a_later_sweep_replaces_those_within_its_range():
    inside = create_sweep_cell((2.0, 3.0), low=1.0, high=4.0)
    overlapping = create_sweep_cell((5.0, 9.0), low=5.0, high=9.0)
    gradient, later = replace(inside, order=1), create_sweep_cell(low=0.0, high=8.0)
    merged = merge_results(create_results(inside, overlapping, gradient), create_results(later))
    assert merged.cells == [overlapping, gradient, later]


def test_a_drop_in_is_named_only_where_it_was_measured_and_has_its_overhead():
    cells = [create_cell("wrong", regime=regime) for regime in ("everyday", "long")]
    timings = create_benchmark_results(
        create_timing("torch.softplus", 1e-3), create_timing("stable.f", 3e-3, kind="stable")
    )
    results = create_results(*cells, create_cell(subject="stable.f", kind="stable"))
    (operation,) = get_page_index(results, timings=[timings])["operations"]
    drop_ins = {
        cause["regime"]: cause["findings"][0].get("dropIn") for cause in operation["causes"]
    }
    assert drop_ins == {"everyday": "stable.f", "long": None}
    assert operation["overheads"]["PyTorch"]["ratio"] == 3


@pytest.mark.parametrize("actual", [1.0000001, 1 + 2**-52, 0.99, -1.0, 1e300, float("nan")])
def test_a_wrong_result_is_never_formatted_like_the_exact_one(actual):
    expected_text, actual_text = format_short_results(1.0, actual)
    assert expected_text != actual_text


def test_equal_runs_of_a_long_vector_are_merged():
    text = "z=[0] * 1 + [-2] * 64 + [-2] * 32 + [-2], y=[1, 1]"
    assert merge_equal_runs(text) == "z=[0] + [-2] * 97, y=[1, 1]"


def test_a_finding_that_releases_share_is_stored_once():
    cells = [
        create_cell("wrong", subject=f"f{n}", evidence=create_evidence(n + 0.5)) for n in range(50)
    ]
    changed = [replace(cells[0], evidence=create_evidence(reproducer="new")), *cells[1:]]
    all_results = [create_results(*cells, version=str(n)) for n in range(5)]
    all_results.append(create_results(*changed, version="9"))
    _, details = unpack_page(render_page(ReportModel(all_results)))
    assert sorted(len(row["releases"]) for row in details["findings"]) == [1, 5] + [6] * 49


def test_every_documented_property_has_a_statement():
    manual = (Path(__file__).parents[2] / "docs" / "properties.md").read_text("utf-8")
    documented = set(re.findall(r"`([a-z-]+)`", "".join(re.findall(r"(?m)^\| `[^|]+", manual))))
    assert len(documented) > 30
    assert documented <= {name for group in PROPERTY_STATEMENTS.values() for name in group}
