"""`cumulant report`."""

import gc
from pathlib import Path

import click

from cumulant.harness.accuracy.envelopes import compute_allowed_ulps
from cumulant.harness.cli.outputs import write_document
from cumulant.harness.engine.error_samples import create_definitions
from cumulant.harness.gate.saved_results import compare_saved_results
from cumulant.harness.planning.settings import load_settings
from cumulant.reference import OPERATIONS
from cumulant.reference.core.names import InputError, parse_path
from cumulant.reports.storage.files import read_results_files
from cumulant.reports.storage.speed_files import exclude_speed_only_paths, read_speed_files


@click.command("report")
@click.argument("sources", nargs=-1, type=parse_path, metavar="[DIR_OR_FILE]...")
@click.option("--out", type=parse_path, default="report.html", metavar="FILE", show_default=True)
@click.option("--baseline", type=parse_path, metavar="DIR", help="Show the gate's decision.")
@click.option(
    "--markdown",
    type=parse_path,
    metavar="FILE",
    help="Also write the findings as Markdown.",
)
@click.option("--csv", type=parse_path, metavar="FILE", help="Also write the findings as CSV.")
@click.option(
    "--not-measured",
    multiple=True,
    metavar="NAME=REASON",
    help="Name a framework that has no results, with the reason. May be repeated.",
)
def write_report(
    *,
    sources: tuple[Path, ...],
    out: Path,
    baseline: Path | None,
    markdown: Path | None,
    csv: Path | None,
    not_measured: tuple[str, ...],
) -> None:
    """Merge results into one HTML page that works offline. Default: those that `check` saved."""
    # Imported here, since they would slow down the start of every other command.
    from cumulant.reports.analysis.report_model import ReportModel
    from cumulant.reports.export.findings import render_findings_csv, render_findings_markdown
    from cumulant.reports.page import render_page

    _validate_output_paths({"--out": out, "--markdown": markdown, "--csv": csv})
    reasons = dict(map(_parse_not_measured, not_measured))
    gc.disable()  # millions of objects and no cycles: each collection would scan them all
    paths = sources or [load_settings().out]
    results = read_results_files(exclude_speed_only_paths(paths))
    comparisons, without_baseline = (
        compare_saved_results(load_settings().apply_overrides(baseline=baseline), results)
        if baseline
        else ([], [])
    )
    model = ReportModel(
        results,
        read_speed_files(paths),
        catalogue=create_definitions(OPERATIONS.values()),
        comparisons=comparisons,
        without_baseline=without_baseline,
        not_measured=reasons,
    )
    write_document(out, render_page(model, compute_allowed_ulps))
    for file, render in ((markdown, render_findings_markdown), (csv, render_findings_csv)):
        if file:
            write_document(file, render(model))
    for comparison in comparisons:
        click.echo(comparison.conclusion)
    summary = model.baseline or model.summary
    click.echo("\n".join(filter(None, [summary.headline, summary.detail])))
    for name, reason in reasons.items():
        click.echo(f"Not measured: {name}: {reason}")
    click.echo(f"Wrote {', '.join(str(file) for file in (out, markdown, csv) if file)}")


def _parse_not_measured(value: str) -> tuple[str, str]:
    """Return the name and the reason in one `value` of --not-measured, each on one line."""
    name, _, reason = (" ".join(part.split()) for part in value.partition("="))
    if not (name and reason):
        raise InputError(f"--not-measured must be NAME=REASON, not {value!r}")
    return name, reason


def _validate_output_paths(paths: dict[str, Path | None]) -> None:
    """Raise InputError if one of `paths`, by option, is a directory, results or a duplicate."""
    options: dict[Path, str] = {}
    for option, file in paths.items():
        if not file:
            continue
        if file.is_dir():
            raise InputError(f"{option} names a file to write, but {file} is a directory")
        if file.suffix.lower() in (".json", ".jsonl"):
            raise InputError(f"{option} names a file to write, and would overwrite results: {file}")
        if (other := options.setdefault(file.resolve(), option)) != option:
            raise InputError(f"{other} and {option} both name {file}")
