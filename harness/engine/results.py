"""Builds the `Results` of a run."""

import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from cumulant.harness.engine.error_samples import create_definitions
from cumulant.reference.core.operation import Operation
from cumulant.reports.schema.results import Cell, Environment, Results, Run


class ResultsBuilder:
    """Times one run, starting at construction, and builds its `Results`.

    `profile` is the name of a profile, "sweep" or "search". The definitions of `operations` are
    stored with the results. `allow` is the value of the setting of that name.
    """

    def __init__(
        self, profile: str, operations: Iterable[Operation] = (), allow: str | None = None
    ) -> None:
        self._profile, self._allow = profile, allow
        self._definitions = create_definitions(operations)
        self._start_timestamp = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._start_time = time.monotonic()

    def build_results(
        self,
        environment: Environment,
        cells: Iterable[Cell],
        flushes_subnormals: Iterable[str],
        *,
        complete: bool = True,
        source_digest: str | None = None,
    ) -> Results:
        """Return the results of the run so far, which measured `cells` in `environment`.

        `flushes_subnormals` has items such as "float32 reverse". `complete` is false for an
        interrupted run. `source_digest` identifies the code of a user's function.
        """
        seconds = round(time.monotonic() - self._start_time, 2)
        run = Run(
            started=self._start_timestamp, seconds=seconds, profile=self._profile, complete=complete
        )
        settings = {"profile": self._profile, "allow": self._allow}  # of fixed inputs only
        return Results(
            environment=environment,
            runs=[run],
            flushes_subnormals=sorted(set(flushes_subnormals)),
            cells=[
                replace(cell, source_digest=source_digest, **({} if cell.generated else settings))
                for cell in cells
            ],
            definitions=self._definitions,
        )


def combine_results(parts: Sequence[Results], *, complete: bool) -> Results:
    """Return `parts`, which share an environment and a profile, as the results of one run."""
    runs = [part.runs[0] for part in parts]
    run = replace(
        min(runs, key=lambda run: run.started),
        seconds=round(sum(run.seconds for run in runs), 1),
        complete=complete,
    )
    return replace(
        parts[0],
        runs=[run],
        flushes_subnormals=sorted({item for part in parts for item in part.flushes_subnormals}),
        cells=[cell for part in parts for cell in part.cells],
    )
