"""Creates the property cases of a pytest session, and saves their results."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from functools import partial

import msgspec
import pytest

from cumulant.harness.backends import BACKENDS
from cumulant.harness.bindings.textbook import MAX_SUBTRACTED, PLAIN
from cumulant.harness.core.pytest_state import UPDATE_OPTION, get_cumulant_options
from cumulant.harness.engine.results import combine_results
from cumulant.harness.gate.baseline import Gate, format_notes
from cumulant.harness.planning.plan import RunPlan, create_plans_from_settings
from cumulant.harness.planning.settings import Settings, load_settings
from cumulant.harness.property_testing.cases import OracleCase, PropertyCase
from cumulant.harness.property_testing.subject_cases import SubjectCase
from cumulant.reference import OPERATIONS
from cumulant.reference.core.formats import FORMATS
from cumulant.reference.core.names import InputError
from cumulant.reports.schema.baseline import is_gated
from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import Results
from cumulant.reports.storage.files import add_results
from cumulant.reports.storage.header import ResultsError

LIBRARY, ORACLE = "library", "oracle"
ALL_IMPLEMENTATIONS = (LIBRARY, PLAIN, MAX_SUBTRACTED)
_GATES = pytest.StashKey[dict[str, Gate | None]]()


@contextlib.contextmanager
def _convert_input_errors() -> Iterator[None]:
    """Raise pytest.UsageError in place of an error in the options, the settings or a baseline."""
    try:
        yield
    except (InputError, ResultsError) as error:
        raise pytest.UsageError(str(error)) from None


def get_settings(config: pytest.Config) -> Settings:
    """Return the project's settings, overridden by the options in `config`."""
    return load_settings(config.rootpath).apply_overrides(**get_cumulant_options(config))


def get_plans(config: pytest.Config) -> list[RunPlan]:
    """Return the plan for each framework that `config` selects."""
    with _convert_input_errors():
        return create_plans_from_settings(get_settings(config))


def get_gate(config: pytest.Config, plan: RunPlan) -> Gate | None:
    """Return the session's gate for the framework of `plan`, or None if it has no baseline."""
    gates = config.stash.setdefault(_GATES, {})
    if plan.framework not in gates:
        settings, gate = get_settings(config), None
        updating = config.option.cumulant_update_baseline
        with _convert_input_errors():
            if updating and not settings.baseline:
                raise InputError(f"{UPDATE_OPTION} needs --cumulant-baseline DIR")
            if settings.baseline and (keys := plan.get_gated_keys()):
                gate = Gate(
                    settings,
                    plan.framework,
                    is_user_function=False,
                    updating=updating,
                    update_option=UPDATE_OPTION,
                )
                gate.require_entries(keys)
        gates[plan.framework] = gate
    return gates[plan.framework]


def create_cases(
    config: pytest.Config,
    *operations: str,
    subjects: Collection[str] = (LIBRARY, ORACLE),
    orders: Sequence[int] = (0,),
) -> list[PropertyCase]:
    """Return the selected cases of `operations` (default: all) for `subjects` at `orders`."""
    plans, cases = get_plans(config), list[PropertyCase]()
    dtypes = [FORMATS[name] for name in plans[0].dtypes]
    strict = config.option.cumulant_strict
    orders = [order for order in orders if order <= plans[0].order]
    for name in plans[0].operations:
        if operations and name not in operations:
            continue
        for dtype, order in itertools.product(dtypes, orders):
            if ORACLE in subjects and order <= OPERATIONS[name].max_checked_order:
                cases.append(OracleCase(OPERATIONS[name], dtype, order, plans[0].profile))
            cases += [
                SubjectCase(plan, subject, dtype, mode, order, strict, partial(get_gate, config))
                for plan in plans
                if order <= BACKENDS[plan.framework].max_order
                for subject in plan.get_subjects(name)
                if (LIBRARY if subject.kind == "library" else subject.name) in subjects
                for mode in plan.modes
                if order in plan.get_orders(subject, mode)
            ]
    return cases


def save_results(
    config: pytest.Config, parts: Sequence[str], *, complete: bool
) -> tuple[list[str], bool]:
    """Save `parts`, each the JSON results of one test, and apply the gates.

    Returns the lines for the terminal summary, and whether any cell was compared with a baseline.
    `complete` is false after an interruption.
    """
    decoded = (msgspec.json.decode(part, type=Results, strict=False) for part in parts)
    by_framework = group_by(decoded, lambda results: results.environment.framework)
    output_directory = config.invocation_params.dir / get_settings(config).out
    plans = {plan.framework: plan for plan in get_plans(config)}
    lines, is_compared = [], False
    for framework, group in by_framework.items():
        combined = combine_results(group, complete=complete)
        try:
            lines.append(f"Cumulant saved {add_results(output_directory, combined)}")
            if any(is_gated(cell) and cell.verdict.is_measured for cell in combined.cells) and (
                gate := get_gate(config, plans[framework])
            ):
                lines += _apply_gate(gate, plans[framework], combined)
                is_compared = True
        except (InputError, ResultsError, OSError, pytest.UsageError) as error:
            pytest.exit(
                f"Cumulant could not save its results: {error}", pytest.ExitCode.USAGE_ERROR
            )
    return lines, is_compared


def _apply_gate(gate: Gate, plan: RunPlan, results: Results) -> list[str]:
    """Update `gate` with `results` or compare them, and return the lines to print."""
    if gate.updating:
        is_complete = results.runs[-1].complete
        return [gate.update_baseline(results.cells, results.environment)] if is_complete else []
    stale = plan.find_stale_keys(gate.baseline.entries)
    comparison = gate.compare_cells(results.cells, results.environment, stale=stale)
    return [*format_notes(comparison), comparison.conclusion]
