"""`cumulant report`: its options, its exports, and the error samples that it plots."""

import csv
import io

import msgspec
import numpy as np
import pytest

from cumulant.harness.accuracy.envelopes import compute_allowed_ulps
from cumulant.harness.engine import error_samples
from cumulant.reports.analysis.report_model import ReportModel
from cumulant.reports.export.findings import render_findings_csv, render_findings_markdown
from cumulant.reports.storage.files import add_results, read_results
from cumulant.reports.storage.header import ResultsError
from tests.harness.gate.support import run_command
from tests.harness.support import create_library_case, get_batches, measure_cells, run_cumulant
from tests.reports.support import create_cell, create_error_samples, create_evidence, create_results


def get_csv_rows(*cells):
    text = render_findings_csv(ReportModel([create_results(*cells)]))
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def test_the_csv_has_a_row_for_each_finding_with_its_cause():
    rows = get_csv_rows(
        create_cell("wrong"),
        create_cell("wrong", order=1),
        create_cell("imprecise", regime="tail"),
        create_cell(order=2),
    )
    assert [(row["cause"], row["order"]) for row in rows] == [
        ("1", "value"),
        ("1", "gradient"),
        ("2", "value"),
    ]
    assert (rows[0]["at"], rows[0]["got"], rows[0]["reproducer"]) == (
        "x=20.0",
        "1.0",
        "assert f(20.0) < 1\n",
    )


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\r=1", "＝1"])
def test_no_text_in_the_csv_is_a_formula(text):
    fault_evidence = create_evidence(actual=-2.0, reproducer=text, documented=text)
    (row,) = get_csv_rows(create_cell("wrong", subject=text, regime=text, evidence=fault_evidence))
    assert [row[key] for key in ("function", "regime", "documented", "reproducer")] == [
        f"'{text}"
    ] * 4
    assert row["got"] == "-2.0"


def test_the_markdown_lists_each_cause_and_escapes_names():
    name = "<b>@you|`x`"
    fault_evidence = create_evidence(reproducer="```\n# heading\n")
    cells = (
        create_cell("wrong", subject=name, evidence=fault_evidence),
        create_cell("wrong", subject="g", regime="tail"),
    )
    text = render_findings_markdown(
        ReportModel([create_results(*cells, complete=False, version="<i>")])
    )
    assert "2 root causes" in text
    assert "| `` <b>@you\\|`x` `` |" in text
    assert "\n    ```\n    # heading\n" in text
    assert "PyTorch \\<i\\> was interrupted" in text


def test_report_names_frameworks_that_were_not_measured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_results(tmp_path / "cumulant-results", create_results(create_cell()))
    options = "--not-measured", " mxnet = needs python==3.11\n<b>", "--not-measured", "jax=no wheel"
    run = run_command("report", "--markdown", "report.md", *options)
    assert "Not measured: mxnet: needs python==3.11 <b>\nNot measured: jax: no wheel" in run.stdout
    markdown = (tmp_path / "report.md").read_text("utf-8")
    assert "Not measured: ` mxnet `: ` needs python==3.11 <b> `" in markdown

    run = run_command("report", "--not-measured", "mxnet")
    assert run.exit_code == 2
    assert "must be NAME=REASON, not 'mxnet'" in run.stderr


def test_error_samples_cover_every_input_and_downsampling_keeps_failures(monkeypatch):
    def measure_softplus():
        case = create_library_case("numpy", "softplus", "textbook")
        return measure_cells(case, 0, get_batches("softplus", "float32", "default"))

    full_cells = measure_softplus()
    monkeypatch.setattr(error_samples, "_MAX_POINT_COUNT", 16)
    monkeypatch.setattr(error_samples, "_THINNED_POINT_COUNT", 8)
    assert any(cell.evidence for cell in full_cells)
    for full, thinned in zip(full_cells, measure_softplus(), strict=True):
        (x,), verdicts = full.trace.coordinates, np.frombuffer(full.trace.verdicts, np.uint8)
        assert len(x) == full.points - (full.regime == "zero")  # 0 and -0 are one coordinate
        assert (x[1:] > x[:-1]).all()
        assert max(thinned.trace.verdicts) == verdicts.max() == full.verdict.severity
        assert len(thinned.trace.verdicts) <= 16
        if full.evidence:
            assert verdicts[x == full.evidence.simplest.arguments[0]] == full.verdict.severity


def test_the_envelope_widens_where_the_problem_is_ill_conditioned():
    # Near a zero of lgamma, a step in x is many ULPs of the result.
    ((plain, near_zero),) = compute_allowed_ulps(
        "lgamma", "float32", 0, np.array([2.0**-10, 1 + 2.0**-10])
    )
    assert 16 <= plain < 32 < 1000 < near_zero
    assert compute_allowed_ulps("softmax", "float32", 0, np.ones(1)) is None


def test_merged_error_samples_keep_the_worst_verdict_of_each_input():
    assert error_samples.merge_error_samples(
        create_error_samples(0, "awa"), create_error_samples(1, "aan")
    ) == create_error_samples(0, "awan")


def test_invalid_error_samples_are_rejected_with_the_file_name(tmp_path):
    path = add_results(tmp_path, create_results(create_cell(trace=create_error_samples(0, "aaa"))))
    content = msgspec.json.decode(path.read_bytes())
    content["cells"][0]["trace"][2] = ""
    path.write_bytes(msgspec.json.encode(content))
    with pytest.raises(ResultsError, match=rf"{path.name} is damaged: the fields of a trace"):
        read_results(path)


def test_every_command_uses_the_configured_directory_and_one_subject_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text('[tool.cumulant]\nframework = "numpy"\nout = "kept"\n')
    (tmp_path / "mine.py").write_text("import numpy\nsoftplus = lambda x: numpy.logaddexp(x, 0)\n")
    for command in ("check", "bench"):
        run = run_cumulant(command, "mine.py:softplus", "--as", "softplus", "--profile", "quick")
        assert run.returncode == 0
    paths = sorted((tmp_path / "kept").glob("scipy*"), key=lambda path: path.suffix)
    assert [path.suffix for path in paths] == [".json", ".jsonl"]
    assert all('"mine:softplus"' in path.read_text("utf-8") for path in paths)
    assert run_command("report").exit_code == 0
    assert not (tmp_path / "cumulant-results").exists()
