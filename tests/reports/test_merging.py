"""Which saved cells remain after a later run."""

from cumulant.reports.analysis.findings import get_findings
from cumulant.reports.storage.merging import merge_results
from tests.reports.support import create_cell, create_evidence, create_results


def merge_cells(saved_cells, later_cells, later_profile="quick"):
    saved = create_results(*saved_cells, profile="default")
    merged = merge_results(saved, create_results(*later_cells, profile=later_profile))
    return [(cell.regime, cell.verdict, cell.profile) for cell in merged.cells]


def test_smaller_profile_keeps_regimes_that_it_did_not_measure():
    assert merge_cells([create_cell(), create_cell("wrong", regime="long")], [create_cell()]) == [
        ("long", "wrong", "default"),
        ("everyday", "accurate", "quick"),
    ]


def test_smaller_profile_does_not_refute_a_failure():
    assert merge_cells([create_cell("wrong")], [create_cell()]) == [
        ("everyday", "wrong", "default"),
        ("everyday", "accurate", "quick"),
    ]


def test_failure_in_two_profiles_keeps_both_cells_and_is_one_finding():
    cell = create_cell("wrong", evidence=create_evidence())
    merged = merge_results(
        create_results(cell, profile="default"), create_results(cell, profile="quick")
    )
    assert [cell.profile for cell in merged.cells] == ["default", "quick"]
    (finding,) = get_findings(merged.cells, merged.environment)
    assert finding.cell.profile == "default"


def test_equal_profile_replaces_all_but_pinned_inputs():
    saved_cells = [create_cell("wrong", regime=name) for name in ("everyday", "long", "pinned")]
    assert merge_cells(saved_cells, [create_cell()], "default") == [
        ("pinned", "wrong", "default"),
        ("everyday", "accurate", "default"),
    ]


def test_cells_of_another_version_of_a_function_are_dropped():
    def create_user_cell(subject, digest, regime):
        return create_cell(kind="user", subject=subject, source_digest=digest, regime=regime)

    saved_cells = [
        create_user_cell("m:f (x=0.0..1.0)", "1", "edited"),
        create_user_cell("m:g", "1", "other"),
    ]
    merged = merge_cells(saved_cells, [create_user_cell("m:f", "2", "new")])
    assert [regime for regime, _, _ in merged] == ["other", "new"]
