"""Which of the reader's input ranges contains a failure, and how regimes are defined."""

import math

import numpy as np
import pytest

from cumulant.reference import OPERATIONS
from cumulant.reports.analysis.failures import find_failures, summarize_ranges
from cumulant.reports.analysis.findings import format_witness
from cumulant.reports.analysis.input_ranges import (
    INPUT_RANGES,
    find_interval_range,
    find_point_range,
    find_regime_range,
)
from cumulant.reports.analysis.regime_definitions import define_regimes
from cumulant.reports.analysis.report_model import ReportModel
from cumulant.reports.schema.results import Band
from cumulant.reports.schema.verdicts import Verdict
from tests.harness.support import create_library_case, get_batches, measure_cells
from tests.reports.support import (
    create_cell,
    create_evidence,
    create_results,
    create_sweep_cell,
    create_witness,
)


def get_verdicts(*cells):
    """Return the initial of the verdict in each input range, and then that of the gap."""
    (series,) = ReportModel([create_results(*cells)]).series[cells[0].operation]
    return ["".join((verdict or "-")[0] for verdict in row) for row in summarize_ranges(series)]


def create_band_cell(regime, band_name, *arguments, **overrides):
    """Return a cell that is wrong only at `arguments`, in the band `band_name`."""
    witness = create_witness(arguments=arguments)
    band = Band(band_name, Verdict.WRONG, 9.0, format_witness("xy", witness))
    evidence = create_evidence(simplest=witness, worst=witness)
    return create_cell("wrong", regime=regime, bands=[band], evidence=evidence, **overrides)


@pytest.mark.parametrize(
    ("numbers", "name"),
    [
        ([-7.9, 0.001], "everyday"),
        ([0.0], "32"),
        ([12.0], "32"),
        ([1.0, -math.inf], "32"),
        ([-32.0], "128"),
        ([1000.0], "1024"),
        ([1.0, 1e-9], "finite"),
        ([-math.inf], "all"),
        ([1.0, math.inf], "all"),
    ],
)
def test_a_point_belongs_to_the_narrowest_range_that_contains_it(numbers, name):
    assert INPUT_RANGES[find_point_range(numbers)].name == name


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (create_band_cell("right-tail", "x 8..12", 11.0), "awwwww"),
        (create_band_cell("left-tail", "x -36..-32", -32.0), "aawwww"),
        (create_band_cell("masked", "kept 8..1024", [500.0, -math.inf]), "awwwww"),
        (create_band_cell("near-fit", "x 16..32", 20.0, 5e8), "aaaaww"),
        (create_band_cell("p-near-one", "1-p 1.11e-16..5.96e-08", 1 - 1e-12), "aaaaww"),
        (create_band_cell("infinite", "x -inf, y 0", -math.inf, 0.0), "aaaaaw"),
        (create_band_cell("subnormal", "x/smallest normal 0.007812..1", 1e-39), "aaaaww"),
        (create_band_cell("pole", "x -8..-1", -1.0), "aaaaww"),
        (create_band_cell("moments", "p", 1 - 1e-9, generated=True), "aaaaww"),
        (create_band_cell("edge", "p 1", 1.0), "awwwww"),
        (create_band_cell("every-input", "x 2..4", 3.0, exhaustive=True), "wwwwww"),
        (create_band_cell("given", "x=1e30", 1e30), "wwwwww"),
        (create_band_cell("cotangent", "signs 1", 2.0), "wwwwww"),
        (create_band_cell("unexpected", "masked", 2.0, advisory=True), "aaaaaa"),
    ],
)
def test_a_failing_band_counts_from_the_first_range_that_it_may_reach(cell, expected):
    assert get_verdicts(create_cell(), cell)[0] == expected


@pytest.mark.parametrize(("x", "expected"), [(-3.0, "aaaaww"), (-3.01, "awwwww")])
def test_an_input_that_rounds_to_a_pole_is_beyond_the_bounded_ranges(x, expected):
    cell = create_band_cell("near-pole", "x-pole 5.96e-08..0.0625", x, operation="trigamma")
    assert get_verdicts(create_cell(operation="trigamma"), cell)[0] == expected


def test_a_subnormal_float16_input_is_within_the_bounded_ranges():
    cell = create_band_cell("subnormal", "x/smallest normal 0.1..1", 1e-5, dtype="float16")
    assert get_verdicts(cell)[0] == "-wwwww"


def test_a_sweep_counts_where_its_failures_are():
    sweep = create_sweep_cell((200.0, 201.0), evidence=create_band_cell("", "", 200.0).evidence)
    assert get_verdicts(sweep) == ["aaawww", "------"]
    assert get_verdicts(create_sweep_cell(low=40.0, high=50.0)) == ["--aaaa", "nnnnnn"]


def test_a_gap_counts_from_the_first_range_of_its_regime():
    assert get_verdicts(create_cell(), create_cell("crashed", regime="far-left"))[1] == "----cc"


def test_the_numbers_of_a_band_example_exclude_counts_seeds_and_entries():
    witness = create_witness(arguments=([0.5, -20.0],), counts=(1, 65536), index=(999,))
    witness.seeds, witness.layout = (1e9,), "first-axis"
    band = Band("gap 8..24", Verdict.WRONG, 9.0, format_witness(["z2"], witness))
    *_, failure = find_failures(create_cell("wrong", regime="long", bands=[band]))
    assert failure[2:] == ("z2 = [0.5] + [-20] * 65536", [0.5, -20.0], 0.25, 1.0)


@pytest.mark.parametrize(
    ("operation", "x", "expected"), [("softplus", 6.0, "32"), ("log_beta", 0.0, "finite")]
)
def test_a_generated_witness_has_its_own_range_and_not_that_of_the_worst(operation, x, expected):
    worst = create_witness(1e16)
    band = Band("n=3", Verdict.WRONG, 9.0, format_witness("x", worst))
    fields = {"operation": operation, "bands": [band], "evidence": create_evidence(x, worst=worst)}
    simplest, *_ = find_failures(create_cell("wrong", regime="moments", generated=True, **fields))
    assert INPUT_RANGES[simplest.range_index].name == expected


def test_no_band_of_the_catalogue_is_in_a_narrower_range_than_its_regime():
    bands = {
        (regime.name, *sorted((band.sign * band.low, band.sign * band.high)))
        for operation in OPERATIONS.values()
        for regime in operation.regimes
        for band in regime.bands
        # A row may also be masked by weights of 0, and a pole may have any magnitude.
        if regime.name not in ("all-masked", "pole")
    }
    assert len(bands) > 500
    assert not [
        (regime, low, high)
        for regime, low, high in bands
        if find_regime_range(regime) > max(find_interval_range(low, high), 1)
    ]


def test_each_range_has_the_worst_verdict_of_the_measured_points_in_it():
    case = create_library_case("numpy", "softplus", "textbook")
    cells = measure_cells(case, 0, get_batches("softplus", "float32", "default"))
    x = np.abs(np.concatenate([cell.trace.coordinates[0] for cell in cells]))
    severities = np.concatenate([np.frombuffer(cell.trace.verdicts, np.uint8) for cell in cells])
    expected = "".join(
        "aiwn"[severities[(x >= input_range.low) & (x < input_range.high)].max()]
        for input_range in INPUT_RANGES
    )
    assert len(set(expected)) > 1
    assert get_verdicts(*cells)[0] == expected


def test_a_regime_is_defined_by_the_extent_of_its_bands():
    case = create_library_case("numpy", "softplus", "textbook")
    definitions = define_regimes(
        measure_cells(case, 0, get_batches("softplus", "float32", "quick"))
    )
    assert definitions["everyday"] == "|x| from 1/16 to 8"
    assert definitions["left-tail"] == "x from −1024 to −8"
    assert definitions["far-right"] == "x from 1024 to ∞"
    assert definitions["infinite"] == "x = −∞ or ∞"
