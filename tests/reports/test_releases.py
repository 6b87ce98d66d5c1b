"""Releases are compared on the inputs that both ran, with one answer in every output."""

import csv
import io

import pytest
from msgspec.structs import replace

from cumulant.reports.analysis.comparison import FAILED, NO_VERDICT, PASSED
from cumulant.reports.analysis.report_model import ReportModel
from cumulant.reports.analysis.result_comparison import compare_results
from cumulant.reports.export.findings import render_findings_csv, render_findings_markdown
from cumulant.reports.schema.results import Band
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.files import add_results
from tests.harness.gate.support import run_command
from tests.reports.support import (
    create_cell,
    create_error_samples,
    create_evidence,
    create_results,
    get_page_index,
)

ACCURATE, WRONG = create_cell(), create_cell("wrong")
OTHER_WRONG_BAND = Band("x 2..4", Verdict.WRONG, 100.0, "at x=3", Verdict.WRONG, 100.0)


def compare_cells(old_cells, new_cells, old_profile="quick", new_profile="quick"):
    comparison = compare_results(
        create_results(*old_cells, version="1", profile=old_profile),
        create_results(*new_cells, version="2", profile=new_profile),
    )
    return sorted(change.kind for change in comparison.changes), comparison.exit_status


def test_each_upgrade_has_its_own_changes():
    cells = {"10.0": ACCURATE, "2.7": ACCURATE, "2.13": WRONG}
    model = ReportModel([create_results(cell, version=version) for version, cell in cells.items()])
    kinds = [[change.kind for change in upgrade.changes] for upgrade in model.upgrades]
    assert kinds == [["better"], ["worse"]]


@pytest.mark.parametrize("verdict", ["wrong", "unsupported", "crashed"])
def test_a_regime_that_only_one_release_ran_is_not_a_change(verdict):
    cell = create_cell(verdict, regime="long")
    assert compare_cells([ACCURATE], [ACCURATE, cell]) == (["appeared"], PASSED)
    assert compare_cells([ACCURATE, cell], [ACCURATE]) == (["vanished"], PASSED)


def test_a_band_that_only_one_release_ran_is_not_a_change():
    wider = replace(WRONG, bands=[*ACCURATE.bands, OTHER_WRONG_BAND])
    assert compare_cells([ACCURATE], [wider]) == ([], PASSED)
    assert compare_cells([wider], [ACCURATE]) == ([], PASSED)


@pytest.mark.parametrize("regime", ["everyday", "all"])
def test_a_crash_on_inputs_that_the_old_release_ran_is_worse(regime):
    assert compare_cells([ACCURATE], [create_cell("crashed", regime=regime)]) == (["worse"], FAILED)


def test_a_fix_holds_in_a_larger_profile_but_not_in_a_smaller_one():
    larger = {"points": 99}
    assert compare_cells([WRONG], [replace(ACCURATE, **larger)], "quick", "full")[0] == ["better"]
    assert compare_cells([replace(WRONG, **larger)], [ACCURATE], "full", "quick")[0] == ["vanished"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, (["appeared"], NO_VERDICT)),
        ({"trace": create_error_samples(0.5, "aw")}, (["appeared"], NO_VERDICT)),
        ({"trace": create_error_samples(0, "aw")}, (["worse"], FAILED)),
        ({"evidence": create_evidence(failing_points=90)}, (["worse"], FAILED)),
    ],
)
def test_a_failure_in_a_larger_profile_is_worse_only_at_a_shared_input(overrides, expected):
    old = replace(ACCURATE, trace=create_error_samples(0, "aaa"))
    new = replace(WRONG, points=99, **overrides)
    assert compare_cells([old], [new], "quick", "full") == expected


def test_now_accurate_is_said_only_of_a_whole_cell():
    old = create_results(replace(WRONG, bands=[*WRONG.bands, OTHER_WRONG_BAND]))
    partly_fixed = replace(WRONG, bands=[*ACCURATE.bands, OTHER_WRONG_BAND])
    (change,) = compare_results(old, create_results(partly_fixed)).changes
    assert change.text.endswith("now within tolerance; elsewhere in this regime it is wrong")
    (change,) = compare_results(create_results(WRONG), create_results(ACCURATE)).changes
    assert change.text.endswith("now accurate")


@pytest.mark.parametrize(
    ("later", "profile", "fixed_in"),
    [
        (ACCURATE, "default", "v2"),
        (replace(ACCURATE, points=99), "full", "v2"),
        (replace(ACCURATE, points=3), "quick", ""),
        (replace(ACCURATE, bands=[]), "default", ""),
        (create_cell("crashed"), "default", ""),
    ],
)
def test_the_csv_marks_a_cause_whose_inputs_a_later_release_passed(later, profile, fixed_in):
    old = create_results(WRONG, version="1", profile="default")
    model = ReportModel([old, create_results(later, version="2", profile=profile)])
    (row,) = csv.DictReader(io.StringIO(render_findings_csv(model), newline=""))
    assert row["fixed_in"] == fixed_in


def test_diff_the_markdown_and_the_page_agree_after_a_larger_run_of_one_operation(tmp_path):
    old = create_results(WRONG, replace(ACCURATE, operation="ndtr"), version="1")
    new = create_results(
        replace(ACCURATE, points=99),
        create_cell("unsupported", regime="long"),
        replace(WRONG, operation="ndtr"),
        version="2",
    )
    new.runs.append(replace(new.runs[0], profile="full"))
    paths = [add_results(tmp_path / name, each) for name, each in (("old", old), ("new", new))]
    counts = "1 worse, 1 better, 1 appeared"
    run = run_command("diff", *paths)
    assert (run.exit_code, counts in run.stdout) == (FAILED, True)
    assert counts in render_findings_markdown(ReportModel([old, new]))
    (upgrade,) = get_page_index(old, new)["upgrades"]
    assert [change["kind"] for change in upgrade["changes"]] == ["worse", "better"]
