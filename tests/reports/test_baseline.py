"""The gate's rule, the baseline file format, and the exports of a comparison."""

import math
from xml.etree import ElementTree

import pytest

from cumulant.reports.analysis.comparison import (
    FAILED,
    NO_VERDICT,
    PASSED,
    compare_with_baseline,
    compare_without_baseline,
)
from cumulant.reports.analysis.result_comparison import compare_results
from cumulant.reports.export.ci import render_junit, render_markdown
from cumulant.reports.schema.baseline import (
    Baseline,
    create_entry,
    create_updated_entry,
    group_by_key,
)
from cumulant.reports.schema.results import Band, Cell, Diagnosis
from cumulant.reports.schema.verdicts import Verdict, get_worst_verdict
from cumulant.reports.storage.baseline_files import read_baseline, write_baseline
from cumulant.reports.storage.header import ResultsError
from tests.reports.support import create_evidence, create_results


def create_band(verdict="accurate", ratio=0.5, name="x 1..2", clear=True):
    clear_verdict = Verdict(verdict if clear else "imprecise")
    example = "" if verdict == "accurate" else "at x=1.5"
    return Band(name, Verdict(verdict), ratio, example, clear_verdict, ratio)


def create_cell(*bands, gap=None, regime="everyday", subject="f", kind="library", **fields):
    return Cell(
        subject=subject,
        kind=kind,
        operation="softplus",
        order=0,
        dtype="float32",
        mode="reverse",
        regime=regime,
        verdict=Verdict(gap) if gap else get_worst_verdict(band.verdict for band in bands),
        bands=list(bands),
        **fields,
    )


def compare_cells(old, new):
    return compare_with_baseline(
        "title", {key: create_entry(cells) for key, cells in group_by_key(old).items()}, new
    )


def get_change_types(comparison):
    return [change.kind for change in comparison.changes]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (create_band(), create_band("imprecise", 1.9), []),
        (create_band(), create_band("imprecise", 2.1), ["worse"]),
        (create_band("imprecise", 10), create_band("imprecise", 39), []),
        (create_band("imprecise", 10), create_band("imprecise", 41), ["worse"]),
        (create_band("imprecise", 200), create_band("wrong", 500, clear=False), []),
        (create_band("imprecise", 5e5), create_band("wrong", 5e5), ["worse"]),
        (create_band("wrong", math.inf), create_band("nonfinite", math.inf), ["worse"]),
        (create_band("nonfinite", math.inf), create_band("nonfinite", math.inf), []),
        (create_band("nonfinite", math.inf), create_band("wrong", 1e9), ["better"]),
        (create_band("imprecise", 1.5), create_band(), []),
        (create_band("imprecise", 5), create_band(), ["better"]),
        (create_band("wrong", 1000), create_band("wrong", 60), ["better"]),
    ],
)
def test_a_band_changes_only_beyond_the_margin(old, new, expected):
    assert get_change_types(compare_cells([create_cell(old)], [create_cell(new)])) == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (create_band(), create_band("imprecise", 3.9), []),
        (create_band(), create_band("imprecise", 4.1), ["worse"]),
        (create_band("wrong", 1e4), create_band("wrong", 3.9e5), []),
        (create_band("wrong", 1e4), create_band("wrong", 4.1e5), ["worse"]),
        (create_band("wrong", 1e300), create_band("nonfinite", math.inf), ["worse"]),
    ],
)
def test_a_family_has_a_wider_margin(old, new, expected):
    old, new = create_cell(old), create_cell(new)
    old.operation = new.operation = "beta.entropy"
    assert get_change_types(compare_cells([old], [new])) == expected


ACCURATE = create_cell(create_band(), create_band(name="x 2..3"))
WRONG = create_cell(create_band("wrong", 99), create_band(name="x 2..3"))
UNSUPPORTED, CRASHED = (create_cell(gap=gap, regime="all") for gap in ("unsupported", "crashed"))


@pytest.mark.parametrize(
    ("old", "new", "expected", "status"),
    [
        ([ACCURATE], [create_cell(create_band())], ["worse"], FAILED),
        ([ACCURATE, create_cell(create_band(), regime="tie")], [ACCURATE], ["worse"], FAILED),
        ([ACCURATE, create_cell(create_band(), regime="size")], [ACCURATE], [], PASSED),
        ([ACCURATE], [UNSUPPORTED], ["worse"], FAILED),
        ([UNSUPPORTED], [CRASHED], ["worse"], FAILED),
        ([UNSUPPORTED], [UNSUPPORTED], [], NO_VERDICT),
        ([UNSUPPORTED], [WRONG], ["appeared"], PASSED),
        ([], [WRONG], ["not accurate"], FAILED),
        (
            [ACCURATE],
            [ACCURATE, create_cell(gap="crashed", subject="g")],
            ["no verdict"],
            NO_VERDICT,
        ),
        (
            [ACCURATE],
            [ACCURATE, create_cell(create_band("wrong", 9), regime="law", generated=True)],
            [],
            PASSED,
        ),
        (
            [ACCURATE],
            [ACCURATE, create_cell(create_band("wrong", 9), subject="g", kind="textbook")],
            [],
            PASSED,
        ),
    ],
)
def test_removed_and_added_measurements_are_classified(old, new, expected, status):
    comparison = compare_cells(old, new)
    assert (get_change_types(comparison), comparison.exit_status) == (expected, status)


@pytest.mark.parametrize(
    ("recorded_verdict", "new", "status"),
    [
        ("accurate", create_cell(create_band(), regime="size"), PASSED),
        ("accurate", create_cell(create_band("imprecise", 1.5), regime="size"), PASSED),
        ("accurate", create_cell(create_band("imprecise", 9), regime="size"), FAILED),
        ("imprecise", create_cell(create_band("imprecise", 1e4), regime="size"), PASSED),
        ("imprecise", create_cell(create_band("wrong", 1e4, clear=False), regime="size"), PASSED),
        ("imprecise", create_cell(create_band("wrong", 1e4), regime="size"), FAILED),
        ("wrong", create_cell(create_band("imprecise", 1e4), regime="size"), PASSED),
        ("nonfinite", create_cell(create_band("wrong", 1e4), regime="cotangent"), FAILED),
        ("wrong", create_cell(create_band("wrong", 9), regime="cotangent"), FAILED),
        ("wrong", create_cell(create_band("wrong", 9), regime="pinned"), FAILED),
        ("accurate", create_cell(gap="unsupported", regime="size"), PASSED),
        ("accurate", create_cell(gap="unsupported", regime="rank-3", kind="user"), PASSED),
        ("accurate", create_cell(gap="unsupported", regime="strided"), FAILED),
        ("accurate", create_cell(gap="crashed", regime="size", kind="user"), FAILED),
    ],
)
def test_a_new_regime_fails_only_with_a_new_type_of_fault(recorded_verdict, new, status):
    old = create_cell(create_band(recorded_verdict, 0.5 if recorded_verdict == "accurate" else 9))
    assert compare_cells([old], [old, new]).exit_status == status
    assert compare_cells([old, new], [old, new]).exit_status != FAILED


@pytest.mark.parametrize(("ratio", "expected"), [(21.3, []), (30, ["worse"])])
def test_a_16_bit_error_is_not_worse_for_being_relabelled(ratio, expected):
    old, new = create_cell(create_band("imprecise", 21.3)), create_cell(create_band("wrong", ratio))
    old.dtype = new.dtype = "bfloat16"
    assert get_change_types(compare_cells([old], [new])) == expected


@pytest.mark.parametrize(("verdict", "status"), [("wrong", PASSED), ("imprecise", FAILED)])
def test_a_wrong_derivative_may_become_unsupported(verdict, status):
    old, new = (
        create_cell(create_band(verdict, 99), kind="user"),
        create_cell(gap="unsupported", regime="all"),
    )
    old.order = new.order = 2
    other = create_cell(create_band(), kind="user")
    assert compare_cells([other, old], [other, new]).exit_status == status


def record_cells(tmp_path, *cells, old=None):
    entries = old.entries if old else {}
    new = {
        key: create_updated_entry(entries.get(key), group)
        for key, group in group_by_key(cells).items()
    }
    write_baseline(path := tmp_path / "torch-quick.txt", Baseline(["torch 2.1"], new))
    return path


TAIL_BANDS = [
    create_band("nonfinite", math.inf, "x 96..inf"),
    create_band("imprecise", 100, "x 8..16"),
    create_band("imprecise", 110, "x 16..32"),
    create_band("imprecise", 900, "x 32..64"),
    create_band(name="x 64..88"),
    create_band("nonfinite", math.inf, "x 88..96"),
]
BASELINE_TEXT = """\
cumulant baseline 1
library torch 2.1

[softplus float32 reverse order 0] f
bands everyday 6
imprecise 110 everyday: x 8..32
imprecise 900 everyday: x 32..64
nonfinite inf everyday: x 88..inf

end
"""


def test_merged_adjacent_faults_do_not_mask_a_regression(tmp_path):
    path = record_cells(tmp_path, create_cell(*TAIL_BANDS))
    assert path.read_text() == BASELINE_TEXT
    entries = read_baseline(path).entries
    assert get_change_types(compare_with_baseline("", entries, [create_cell(*TAIL_BANDS)])) == []
    for index, name in ((1, "x 8..16"), (4, "x 64..88")):
        bands = [*TAIL_BANDS[:index], create_band("imprecise", 500, name), *TAIL_BANDS[index + 1 :]]
        (change,) = compare_with_baseline("", entries, [create_cell(*bands)]).changes
        assert (change.kind, change.text.split(":")[0]) == ("worse", name)


def test_an_update_preserves_notes(tmp_path):
    path = record_cells(tmp_path, create_cell(*TAIL_BANDS))
    text = BASELINE_TEXT.replace("x 8..32\n", "x 8..32\nreason: it cancels\n")
    path.write_text(text.replace("88..inf\n", "88..inf\nlink: https://example.org/1\n"))
    record_cells(
        tmp_path, create_cell(create_band("wrong", 7, "x 16..32")), old=read_baseline(path)
    )
    assert path.read_text().splitlines()[4:8] == [
        "  link: https://example.org/1",
        "bands everyday 1",
        "wrong 7 everyday: x 16..32",
        "  reason: it cancels",
    ]


def test_parsing_ignores_case_whitespace_and_line_endings(tmp_path):
    expected = read_baseline(path := record_cells(tmp_path, create_cell(*TAIL_BANDS)))
    text = BASELINE_TEXT.replace("imprecise ", "Imprecise\t").replace("\n", " \r\n\r\n  ")
    path.write_bytes(text.encode("utf-8-sig"))
    assert read_baseline(path) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: expected the header"),
        (
            BASELINE_TEXT.replace("baseline 1", "baseline 2"),
            "line 1: the file has format version 2",
        ),
        (BASELINE_TEXT.replace("bands", "<<<<<<< HEAD\nbands"), "line 5: a merge conflict"),
        (BASELINE_TEXT.replace("imprecise 900", "imprecize 900"), "line 7: expected"),
        (BASELINE_TEXT.replace("900", "nan"), "line 7: expected a ratio"),
        (BASELINE_TEXT.replace("900 everyday", "900 evryday"), "line 7: the regime 'evryday'"),
        (
            BASELINE_TEXT.replace("end", BASELINE_TEXT.splitlines()[3] + "\nend"),
            "line 10: duplicate heading",
        ),
    ],
)
def test_an_invalid_baseline_is_rejected_with_its_line_number(tmp_path, text, message):
    (path := tmp_path / "b.txt").write_text(text)
    with pytest.raises(ResultsError, match=f"b.txt, {message}"):
        read_baseline(path)


def test_truncation_is_detected_at_every_offset(tmp_path):
    for length in range(len(BASELINE_TEXT) - 1):
        (path := tmp_path / "b.txt").write_text(BASELINE_TEXT[:length])
        with pytest.raises(ResultsError, match=r"b.txt, line \d"):
            read_baseline(path)


def test_a_diff_fails_only_on_what_both_sides_ran():
    old = create_results(ACCURATE, create_cell(create_band(), subject="gone"))
    new = create_results(ACCURATE, create_cell(create_band("wrong", 9), subject="new"))
    assert (get_change_types(compare_results(old, new)), compare_results(old, new).exit_status) == (
        ["appeared", "vanished"],
        0,
    )
    assert compare_results(old, create_results(WRONG)).exit_status == FAILED
    assert compare_results(old, create_results(ACCURATE, complete=False)).exit_status == NO_VERDICT
    assert (
        compare_results(
            old, create_results(create_cell(create_band(), subject="other"))
        ).exit_status
        == NO_VERDICT
    )


def test_junit_counts_each_outcome_and_escapes_names():
    name = "<b>&\x1b`|"
    known = create_cell(create_band("wrong", 9), subject="known")
    old = [ACCURATE, known, create_cell(create_band(), subject=name)]
    new = [
        ACCURATE,
        known,
        create_cell(create_band("wrong", 9), subject=name),
        create_cell(gap="crashed", subject="g"),
    ]
    comparison = compare_cells(old, new)
    (suite,) = ElementTree.fromstring(render_junit([comparison]).encode())
    counts = [suite.get(total) for total in ("tests", "failures", "errors", "skipped")]
    assert counts == ["4", "1", "1", "1"]
    assert "at x=1.5" in suite.find("testcase/failure").text
    assert "| `` <b>&\x1b`\\|: value of softplus" in render_markdown([comparison])


def test_a_recorded_crash_of_a_user_function_never_passes():
    crash = create_cell(gap="crashed", regime="all", kind="user")
    assert get_change_types(compare_cells([crash], [crash])) == ["no verdict"]
    assert (
        compare_cells([crash], [create_cell(create_band("wrong", 9), kind="user")]).exit_status
        == FAILED
    )


def test_an_advisory_cell_fails_nothing():
    advisory = create_cell(create_band("wrong", 9), regime="far", kind="user", advisory=True)
    advisory.evidence = create_evidence()
    assert compare_cells([ACCURATE], [ACCURATE, advisory]).exit_status == PASSED
    comparison = compare_without_baseline("title", [ACCURATE, advisory], [Verdict.ACCURATE])
    assert (get_change_types(comparison), comparison.exit_status) == (["finding"], PASSED)
    assert "<skipped" not in render_junit([comparison])


def test_a_change_shows_the_diagnosis():
    wrong = create_cell(create_band("wrong", 99), create_band(name="x 2..3"), kind="user")
    wrong.evidence = create_evidence(
        diagnosis=Diagnosis(derivation="scaled", suggestion="use log1p")
    )
    for old_cells in ([], [ACCURATE]):
        (change,) = compare_cells(old_cells, [wrong]).changes
        assert "use log1p" in str(change)


@pytest.mark.parametrize(
    ("subject", "status"), [("tf.keras.ops.softplus", PASSED), ("tf.math.softplus", FAILED)]
)
def test_only_a_function_added_to_the_survey_may_be_missing_from_the_baseline(subject, status):
    faulty = create_cell(create_band("wrong", 99), subject=subject)
    assert compare_cells([ACCURATE], [ACCURATE, faulty]).exit_status == status
    accurate = create_cell(create_band(), subject=subject)
    assert compare_cells([accurate], [faulty]).exit_status == FAILED
