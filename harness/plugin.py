"""The pytest plugin. It loads with every pytest run, so it imports the harness only on demand."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from cumulant.harness.core import pytest_state


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option = parser.getgroup(
        "cumulant", "Cumulant's properties (names may be joined by commas)"
    ).addoption
    for name, default in (
        ("framework", "all that are installed"),
        ("operation", "all"),
        ("dtype", "the profile's"),
        ("mode", "the profile's"),
    ):
        add_option(
            f"--cumulant-{name}",
            action="append",
            default=[],
            metavar="NAME",
            help=f"default: {default}",
        )
    add_option("--cumulant-profile", metavar="NAME", help="quick, default or full")
    add_option("--cumulant-device", metavar="NAME", help="cpu or cuda")
    add_option(
        "--cumulant-out", type=Path, metavar="DIR", help="for the results of cumulant.properties"
    )
    add_option(
        "--cumulant-strict", action="store_true", help="fail on a library's finding, not xfail"
    )
    add_option(
        "--cumulant-baseline", type=Path, metavar="DIR", help="fail only what is worse than it"
    )
    add_option(
        pytest_state.UPDATE_OPTION, action="store_true", help="record this run in the baseline"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "cumulant(*operations, subjects=...): run for each subject, dtype and mode, as `case`",
    )
    config.pluginmanager.register(_ResultsCollector(config), "cumulant-collector")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := metafunc.definition.get_closest_marker("cumulant"):
        from cumulant.harness.property_testing.suite import create_cases

        options = dict(marker.kwargs)
        cases = options.pop("factory", create_cases)(metafunc.config, *marker.args, **options)
        metafunc.parametrize("case", cases, ids=str)


class _ResultsCollector:
    """Collects cells from test reports, which reach the main process under pytest-xdist too."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._parts: list[str] = []
        self._lines: list[str] = []
        self._is_compared = False

    def pytest_sessionstart(self) -> None:
        if pytest_state.get_cumulant_options(self._config):
            from cumulant.harness.property_testing.suite import get_plans

            get_plans(self._config)  # a misspelt name is one usage error, not one for each file

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # A property with no selected subject is removed, rather than skipped.
        items[:] = [
            item for item in items if not item.get_closest_marker("cumulant") or _get_case(item)
        ]
        for item in items:
            if (case := _get_case(item)) and case.operation.family:
                item.extra_keyword_matches.add("family-operation")  # for -k

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if any(map(_get_case, session.items)) and not hasattr(self._config, "workerinput"):
            from cumulant.harness.property_testing.suite import get_gate, get_plans

            for plan in get_plans(self._config):
                get_gate(self._config, plan)  # a missing or damaged baseline is a usage error

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        outer, pytest_state.current_test = pytest_state.current_test, pytest_state.RunningTest(item)
        try:
            return (yield)
        finally:
            pytest_state.current_test = outer

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "call" and (case := _get_case(item)):
            report.__dict__["cumulant_results"] = case.take_results()
        if call.when == "teardown" and (test := pytest_state.current_test):
            report.__dict__.update(cumulant_notes=test.notes, cumulant_is_gated=test.is_gated)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if part := getattr(report, "cumulant_results", None):
            self._parts.append(part)
        self._lines += getattr(report, "cumulant_notes", [])
        self._is_compared |= getattr(report, "cumulant_is_gated", False)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if hasattr(self._config, "workerinput"):
            return
        if self._parts:
            from cumulant.harness.property_testing.suite import save_results

            complete = exitstatus != pytest.ExitCode.INTERRUPTED
            lines, is_compared = save_results(self._config, self._parts, complete=complete)
            self._lines, self._is_compared = self._lines + lines, self._is_compared or is_compared
        option = self._config.option
        has_baseline_option = option.cumulant_baseline or option.cumulant_update_baseline
        if has_baseline_option and not (self._is_compared or exitstatus or option.collectonly):
            self._lines.append("Cumulant: no selected test was compared with the baseline")
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self._lines:
            terminalreporter.write_line(line)


def _get_case(item: pytest.Item) -> Any:
    """Return the property case that parametrizes `item`, or None."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    case = parameters.get("case")
    return case if item.get_closest_marker("cumulant") and hasattr(case, "take_results") else None
