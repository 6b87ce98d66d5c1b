"""A finding names a stable function only where that was measured to pass."""

import copy

import numpy as np
import pytest
from msgspec.structs import replace

from cumulant.harness import audit
from cumulant.harness.planning.plan import create_plans
from cumulant.reports.analysis.drop_ins import create_drop_in_finder
from cumulant.reports.analysis.findings import get_findings
from cumulant.reports.schema.results import Band, Cell
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.files import read_results_files
from tests.harness.support import run_cumulant
from tests.reports.support import get_page_index

FAILING = Cell(
    subject="theirs",
    kind="library",
    operation="softplus",
    order=2,
    dtype="float32",
    mode="reverse",
    regime="right-tail",
    verdict=Verdict.WRONG,
    points=10,
    bands=[Band("x 8..10", Verdict.WRONG, 9.0)],
)
PASSING = replace(FAILING, subject="ours", kind="stable", verdict=Verdict.ACCURATE)


@pytest.mark.parametrize(
    "change",
    [
        {"operation": "sigmoid"},
        {"order": 1},
        {"dtype": "float64"},
        {"mode": "forward"},
        {"regime": "left-tail"},
        {"kind": "textbook"},
        {"verdict": Verdict.IMPRECISE},
        {"verdict": Verdict.UNSUPPORTED},
        {"points": 9},
        {"bands": []},
        {"generated": True},
    ],
    ids=str,
)
def test_any_other_cell_is_no_evidence(change):
    assert create_drop_in_finder([FAILING, PASSING])(FAILING) == "ours"
    assert create_drop_in_finder([FAILING, replace(PASSING, **change)])(FAILING) is None


def test_a_function_with_no_equivalent_call_gets_no_drop_in():
    assert create_drop_in_finder([PASSING])(replace(FAILING, subject="torch.logcumsumexp")) is None


def test_each_form_of_a_drop_in_must_pass():
    variant = replace(PASSING, subject="ours (class indices)")
    assert create_drop_in_finder([variant, PASSING])(FAILING) == "ours"
    assert not create_drop_in_finder([PASSING, replace(variant, verdict=Verdict.WRONG)])(FAILING)


def test_a_crash_beside_a_pass_is_no_evidence():
    assert (
        create_drop_in_finder([PASSING, replace(PASSING, verdict=Verdict.CRASHED)])(FAILING) is None
    )


def test_the_quick_profile_omits_drop_ins():
    def get_subject_names(profile):
        (survey,) = create_plans(frameworks=["numpy"], operations=["softplus"], profile=profile)
        return {step.subject for job in survey.create_jobs() for step in job.tasks}

    assert get_subject_names("default") - get_subject_names("quick") == {
        "cumulant.stable.numpy.softplus"
    }


def test_a_survey_names_it_in_the_summary_and_the_page(tmp_path):
    run = run_cumulant("check", "-f", "numpy", "-o", "softplus,log_softmax", cwd=tmp_path)
    assert "accurate here: cumulant.stable.numpy.softplus" in run.stdout
    (results,) = read_results_files([tmp_path / "cumulant-results"])
    causes = [cause for each in get_page_index(results)["operations"] for cause in each["causes"]]
    page_drop_ins = {row.get("dropIn") for cause in causes for row in cause["findings"]}
    assert "cumulant.stable.numpy.log_softmax" in page_drop_ins
    findings = get_findings(results.cells, results.environment)
    drop_ins = {finding.regime: finding.drop_in for finding in findings}
    assert drop_ins["dominant"]
    advice = "replace scipy.special.log_softmax(x, axis) with log_softmax(x, axis)"
    assert any(advice in str(finding) for finding in findings)
    assert drop_ins["long"] is None  # where `default` does not measure it


def test_a_users_finding_names_it_only_if_it_passes_there(monkeypatch):
    def naive_softplus(x):
        return np.log(1 + np.exp(x))

    def get_drop_ins():
        result = copy.deepcopy(audit(naive_softplus, "softplus", framework="numpy"))
        return {finding.drop_in for finding in result.findings}

    assert get_drop_ins() == {"cumulant.stable.numpy.softplus"}
    monkeypatch.setattr("cumulant.stable.numpy.softplus", naive_softplus)
    assert get_drop_ins() == {None}


def test_a_users_finding_keeps_it_in_the_results_file(tmp_path):
    (tmp_path / "mine.py").write_text("import numpy as np\nf = lambda x: np.log(1 + np.exp(x))\n")
    run = run_cumulant("check", "mine.py:f", "--as", "softplus", "-f", "numpy", cwd=tmp_path)
    assert "accurate here: cumulant.stable.numpy.softplus" in run.stdout
    (results,) = read_results_files([tmp_path / "cumulant-results"])
    assert {cell.kind for cell in results.cells} == {"user"}
    assert get_findings(results.cells, results.environment)[0].drop_in
