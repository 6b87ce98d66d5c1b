"""Benchmarks. They run under `--benchmark-only`, if this file is named, or by `cumulant bench`."""

from typing import Any

import pytest

from cumulant.harness.bench.session import get_session
from cumulant.reports.schema.verdicts import Verdict


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    metafunc.parametrize(("framework", "workload"), get_session(metafunc.config).get_parameters())


@pytest.mark.benchmark(disable_gc=True)
def test_speed(
    pytestconfig: pytest.Config, benchmark: Any, framework: str, workload: dict[str, Any]
) -> None:
    timing = get_session(pytestconfig).run_benchmark(framework, workload, benchmark)
    if not timing.cost:
        assert timing.verdict is not Verdict.CRASHED, timing.reason
        pytest.skip(f"{timing.verdict}: {timing.reason}")
