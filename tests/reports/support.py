"""Factories of results records, and readers of the data in a report page."""

import base64
import gzip
import json
import re

import numpy as np
from msgspec.structs import replace

from cumulant.reports.analysis.report_model import ReportModel
from cumulant.reports.page import render_page
from cumulant.reports.schema.error_samples import ErrorSamples
from cumulant.reports.schema.results import Band, Cell, Environment, Evidence, Results, Run, Witness
from cumulant.reports.schema.speed import (
    FORMAT,
    BenchmarkResults,
    Cost,
    EstimateInterval,
    SpeedHeader,
    Timing,
    Workload,
)
from cumulant.reports.schema.sweeps import EnvelopeLevel, FailureRange, Sweep
from cumulant.reports.schema.verdicts import MEASURED_VERDICTS, Verdict


def create_witness(x=20.0, actual=1.0, **overrides):
    values = {"expected": 0.25, "got": actual, "allowed": 1e-6, "ulps": 1234.0}
    default = Witness(arguments=(x,), index=(), rows=8, position=3, layout="plain", **values)
    return replace(default, **overrides)


def create_evidence(x=20.0, actual=1.0, **overrides):
    default = Evidence(
        simplest=create_witness(x, actual),
        worst=create_witness(30.0, actual=7.5),
        failing_points=3,
        failing_range={"x": (20.0, 30.0)},
        reproducer="assert f(20.0) < 1\n",
    )
    return replace(default, **overrides)


def create_error_samples(first, verdicts):
    """Return samples at `first`, `first` + 1 and so on. `verdicts` has their initials."""
    severities = bytes("aiwn".index(letter) for letter in verdicts)
    inputs = first + np.arange(len(verdicts), dtype="<f8")
    ulps = bytes(16 + 30 * severity for severity in severities)
    return ErrorSamples(1.0, [inputs.tobytes()], ulps, bytes([32]) * len(verdicts), severities)


def create_cell(verdict="accurate", **overrides):
    verdict = Verdict(verdict)
    is_failing = verdict in MEASURED_VERDICTS[1:]
    ratio = 100.0 if is_failing else 0.5
    band = Band("x 1..2", verdict, ratio, "at x=1.5" if is_failing else "", verdict, ratio)
    default = Cell(
        subject="torch.softplus",
        kind="library",
        operation="softplus",
        order=0,
        dtype="float32",
        mode="reverse",
        regime="everyday",
        verdict=verdict,
        points=10 if verdict.is_measured else 0,
        bands=[band] if verdict.is_measured else [],
        evidence=create_evidence() if is_failing else None,
        reason=None if verdict.is_measured else f"why it is {verdict}",
    )
    return replace(default, **overrides)


def create_sweep_cell(*failure_ranges, low=-np.inf, high=np.inf, safe=None, **overrides):
    """Return a sweep's cell that is wrong in each (low, high) pair of `failure_ranges`."""
    sweep = Sweep(
        low=low,
        high=high,
        inputs=1000,
        excused=0,
        stretches=[FailureRange(*ends, Verdict.WRONG, 2, 2) for ends in failure_ranges],
        safe=safe,
        peak=None,
        envelope=[EnvelopeLevel(*ends, 1e6, Verdict.WRONG) for ends in failure_ranges],
    )
    regime = "sweep" if low == -np.inf else f"sweep {low}..{high}"
    fields = {"regime": regime, "generated": True, "exhaustive": True, "sweep": sweep}
    return create_cell("wrong" if failure_ranges else "accurate", **fields | overrides)


def create_results(*cells, version="2.13.0", complete=True, profile="quick", **overrides):
    environment = Environment(
        framework="torch",
        versions={"torch": version, "numpy": "2.4.6"},
        device="cpu",
        cpu="AMD EPYC",
        platform="Linux x86_64",
        seed=7,
    )
    run = Run(started="2026-03-04T05:06:07+00:00", seconds=1, profile=profile, complete=complete)
    environment = replace(environment, **overrides)
    return Results(environment=environment, runs=[run], flushes_subnormals=[], cells=list(cells))


def create_timing(subject, seconds, verdict="accurate", kind="library", size=1000):
    cost = Cost(
        seconds=EstimateInterval(seconds, seconds, seconds),
        rounds=31,
        compile_seconds=None,
        peak_bytes=None,
        ratio=EstimateInterval(1, 1, 1),
    )
    workload = Workload("softplus", "float32", "reverse", 1, 0, size, subject)
    return Timing(workload=workload, kind=kind, verdict=Verdict(verdict), error=9.0, cost=cost)


def create_benchmark_results(*timings, **overrides):
    header = SpeedHeader(
        format=FORMAT, environment=create_results(**overrides).environment, threads=1
    )
    return BenchmarkResults(header, {timing.workload: timing for timing in timings})


def unpack_page(page):
    """Return the decoded data in `page`: the index, and then each operation's part."""
    packed = re.findall(r'<script type="text/plain"[^>]*>([^<]*)<', page)
    return [json.loads(gzip.decompress(base64.b64decode(item))) for item in packed]


def get_page_index(*all_results, timings=()):
    return unpack_page(render_page(ReportModel(all_results, timings)))[0]
