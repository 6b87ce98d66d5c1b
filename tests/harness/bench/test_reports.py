"""Timings as they are stored, gated and shown."""

import re

import pytest
from msgspec.structs import replace

from cumulant.harness.bench.baseline import SpeedGate
from cumulant.harness.bench.plan import BenchmarkPlan
from cumulant.reports.analysis.speed_gate import compare_timings
from cumulant.reports.schema.results import Environment
from cumulant.reports.schema.speed import (
    FORMAT,
    BenchmarkResults,
    Cost,
    EstimateInterval,
    SpeedHeader,
    Timing,
    Workload,
)
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.header import ResultsError
from cumulant.reports.storage.speed_files import add_speeds, read_speeds

ENVIRONMENT = Environment(
    framework="torch", versions={"torch": "2"}, device="cpu", cpu="x", platform="y", seed=0
)


def create_timing(subject="f", verdict="accurate", seconds=1e-3, ratio=2.0, width=0.01, size=1000):
    cost = Cost(
        seconds=EstimateInterval(seconds, seconds, seconds),
        rounds=31,
        compile_seconds=None,
        peak_bytes=None,
        ratio=EstimateInterval(ratio * (1 - width), ratio, ratio * (1 + width)),
    )
    workload = Workload("softplus", "float32", "reverse", 1, 0, size, subject)
    error = 0.5 if verdict == "accurate" else float("inf")
    return Timing(
        workload=workload, kind="library", verdict=Verdict(verdict), error=error, cost=cost
    )


def create_speeds(*timings):
    header = SpeedHeader(format=FORMAT, environment=ENVIRONMENT, threads=1)
    return BenchmarkResults(header, {timing.workload: timing for timing in timings})


@pytest.mark.parametrize(
    ("current", "is_slower"),
    [
        (create_timing(ratio=2.5), True),
        (create_timing(ratio=2.1), False),  # significant, but small
        (create_timing(ratio=2.5, width=0.3), False),  # large, but not significant
        (create_timing(seconds=1.0), False),  # a slower machine
    ],
)
def test_slowdown_must_exceed_tolerance_and_confidence_interval(current, is_slower):
    assert (
        bool(compare_timings(create_speeds(create_timing()), create_speeds(current), 0.12).slower)
        == is_slower
    )


def test_workload_that_no_longer_runs_is_reported():
    unsupported = replace(create_timing(), cost=None, verdict=Verdict.UNSUPPORTED)
    assert compare_timings(
        create_speeds(create_timing()), create_speeds(unsupported), 0.12
    ).untimed == [unsupported]


@pytest.mark.parametrize(("later", "is_slower"), [((2.5, 2.5), True), ((2.5, 2.0), False)])
def test_slowdown_must_recur_in_each_process(tmp_path, later, is_slower):
    def create_runner(*ratios):
        remaining = iter(ratios)
        return lambda plan: create_speeds(create_timing(ratio=next(remaining)))

    plan = BenchmarkPlan(
        framework="torch", workloads=[create_timing().workload], seconds=0, inputs="quick"
    )
    SpeedGate(tmp_path, plan, updating=True).update_baseline(
        create_speeds(create_timing(ratio=1.0)), create_runner(2.0, 2.1)
    )
    gate = SpeedGate(tmp_path, plan, updating=False)
    comparison = gate.compare_with_baseline(
        create_speeds(create_timing(ratio=2.5)), create_runner(*later), 0.12
    )
    assert comparison.slower == ({create_timing().workload: 1.25} if is_slower else {})


def test_speed_file_keeps_earlier_timings_and_accepts_crlf(tmp_path):
    add_speeds(tmp_path, create_speeds(create_timing("f"), create_timing("g", "nonfinite")))
    path = add_speeds(tmp_path, create_speeds(create_timing("f", seconds=2.0)))
    path.write_text("\ufeff" + path.read_text().replace("\n", "\r\n\r\n"), "utf-8")
    assert read_speeds(path) == create_speeds(
        create_timing("f", seconds=2.0), create_timing("g", "nonfinite")
    )
    for damaged in (path.read_bytes()[:-20], b"", b"{}", b"\xff"):
        path.write_bytes(damaged)
        with pytest.raises(ResultsError, match=re.escape(path.name)):
            read_speeds(path)
