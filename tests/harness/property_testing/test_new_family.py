"""The manual's example: one file adds a family, and the properties find it."""

import re
from pathlib import Path

from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.files import read_results_files

DOCS = Path(__file__).parents[3] / "docs"
EXAMPLE = (DOCS / "examples" / "rayleigh.py").read_text(encoding="utf-8")


def run_documented_command(pytester, source, *options):
    """Run the manual's command on the family in `source`, with the extra `options`."""
    page = (DOCS / "adding-a-family.md").read_text(encoding="utf-8")
    (command,) = re.findall(r"^python -m pytest (.*)$", page, re.MULTILINE)
    (pytester.path / "rayleigh.py").write_text(source, encoding="utf-8")
    quick = "--cumulant-framework", "numpy", "--cumulant-profile", "quick"
    return pytester.runpytest_subprocess(*command.split(), *quick, "-v", *options)


def get_property_names(run, outcome):
    return set(re.findall(rf"::test_(\w+)\[oracle-rayleigh\S+ {outcome}", run.stdout.str()))


def test_every_property_that_applies_finds_the_family(pytester):
    run = run_documented_command(pytester, EXAMPLE)
    assert run.ret == 0
    assert "skipped" not in run.parseoutcomes()
    assert get_property_names(run, "PASSED") == {
        "moments_match_the_oracle",
        "the_log_partition_generates_the_cumulants",
        "density_equals_normalized_kernel",
        "the_hessian_is_symmetric_and_semidefinite",
        "a_minimal_form_has_a_definite_hessian",
        "the_mean_and_the_variance_are_those_of_the_density",
        "the_entropy_follows_from_the_log_partition",
        "the_entropy_is_the_mean_negative_log_density",
        "the_divergence_follows_from_the_log_partition",
        "the_divergence_is_the_mean_log_ratio",
        "bregman_divergence_is_nonnegative",
        "the_divergence_is_never_negative",
        "member_maximizes_entropy_for_its_moments",
        "maximum_likelihood_matches_moments",
        "likelihood_ratio_depends_only_on_summed_statistic",
        "an_update_adds_the_sufficient_statistics",
        "prior_equals_its_conjugate_family_after_change_of_variables",
    }
    (results,) = read_results_files([pytester.path / "cumulant-results"])
    verdicts = {cell.regime: cell.verdict for cell in results.cells}
    assert verdicts["normalizes"] is verdicts["conjugate-jacobian"] is Verdict.ACCURATE
    assert verdicts["everyday"] is Verdict.ACCURATE


def test_errors_in_the_definition_fail(pytester):
    replacements = {
        "-log(-2 * eta)": "-log(-eta)",
        "kappa + 1": "kappa",
        "def mean(": "def unused(",
    }
    source = EXAMPLE
    for right, wrong in replacements.items():
        source = source.replace(right, wrong)
    run = run_documented_command(
        pytester, source, "-k", "oracle- and (generates or change_of_variables or the_variance)"
    )
    assert get_property_names(run, "FAILED") == {
        "the_log_partition_generates_the_cumulants",
        "prior_equals_its_conjugate_family_after_change_of_variables",
        "the_mean_and_the_variance_are_those_of_the_density",
    }
