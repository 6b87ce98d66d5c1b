"""The manual's examples, run as they are printed."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from cumulant.harness.cli import main
from cumulant.harness.inputs.pinned import load_pins
from cumulant.harness.planning.settings import load_settings
from cumulant.reference import evaluate
from cumulant.reports.storage.baseline_files import read_baseline
from cumulant.reports.storage.files import read_results_files
from tests.harness.gate.support import run_command
from tests.harness.support import run_cumulant

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
SCRIPT_PATTERN = r"\b(?:benchmarks|docs|tests)/[\w/]+\.py"
LOSSES = """import torch

def softplus(x):
    return torch.log(1 + torch.exp(x))
"""


def get_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.S | re.M)


def find_python_block(page, text):
    """Return the only Python block of `page` that contains `text`."""
    (block,) = (block for block in get_code_blocks(page, "python") if text in block)
    return block


def get_commands(page, program):
    """Return the arguments and the documented output lines of each call of `program` in `page`."""
    matches = re.findall(rf"^\$ {program} (.*)\n((?:[^$`].*\n)*)", PAGES[page], re.M)
    return [(shlex.split(line, comments=True), output.splitlines()) for line, output in matches]


def get_all_arguments(program):
    """Return the arguments of each call of `program` in the manual."""
    return [words for page in PAGES for words, _ in get_commands(page, program)]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_link_target_exists():
    pattern = r"\]\((?!http)([^)#]*)#?([^)]*)\)"
    links = [(page, *link) for page, text in PAGES.items() for link in re.findall(pattern, text)]
    assert len(links) > len(PAGES)
    for page, target, anchor in links:
        directory = ROOT if page == "README.md" else ROOT / "docs"
        path = directory / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_every_path_in_the_architecture_page_exists():
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", PAGES["architecture.md"])
    assert len(paths) > 40
    assert [p for p in paths if not ((ROOT / p).exists() or (ROOT / "harness" / p).exists())] == []


def test_documented_commands_parse(working_directory):
    Path("train.py").touch()  # `cumulant trace` requires its script to exist
    commands = get_all_arguments("cumulant")
    assert len(commands) > 15
    for name, *rest in commands:
        assert main.get_command(None, name).make_context(name, rest).params


def test_oracle_and_list_print_the_documented_output():
    commands = [command for page in PAGES for command in get_commands(page, "cumulant")]
    commands = [(words, lines) for words, lines in commands if words[0] in ("oracle", "list")]
    assert any(lines for _, lines in commands)
    for words, lines in commands:
        result = CliRunner().invoke(main, words)
        assert (result.exit_code, bool(result.stdout.strip())) == (0, True), words
        assert all(line in result.stdout for line in lines)


def test_other_documented_commands_name_real_options_targets_and_scripts(pytestconfig):
    pytest_options = {word for words in get_all_arguments("pytest") for word in words}
    cumulant_options = [word for word in pytest_options if word.startswith("--cumulant")]
    assert len(cumulant_options) > 3
    for option in cumulant_options:
        pytestconfig.getoption(option)  # raises ValueError for an unknown one
    targets = [words[0] for words in get_all_arguments("make")]
    assert set(targets) <= set(re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text()))
    scripts = {path for text in PAGES.values() for path in re.findall(SCRIPT_PATTERN, text)}
    assert len(scripts) > 10
    assert [path for path in scripts if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("text", ["import audit", "import evaluate"])
def test_verdict_examples_print_the_documented_output(text, capsys):
    script = find_python_block("verdicts.md", text)
    exec(script, {})
    assert f"{script}```\n\n```text\n{capsys.readouterr().out}```" in PAGES["verdicts.md"]


@pytest.mark.framework("torch")
def test_first_drop_in_example_computes_a_gradient():
    exec(get_code_blocks("stable.md", "python")[0], namespace := {})
    assert namespace["logits"].grad.isfinite().all()


def test_kernel_page_quotes_the_example_that_is_tested():
    source = (ROOT / "docs/examples/test_triton_cross_entropy.py").read_text("utf-8")
    assert find_python_block("kernels.md", "def test_cross_entropy") in source


def test_sweep_example_prints_the_documented_ranges(working_directory):
    Path("losses.py").write_text(*get_code_blocks("sweeps.md", "python"))
    words, (_, subject, verdict, *_) = get_commands("sweeps.md", "cumulant")[0]
    # The range is narrowed, and the inputs at which failures end depend on the processor.
    run = run_command(*words[:-1], "--range=-8..-7.9", "--jobs", "1")
    assert run.exit_code == 1
    assert f"{subject}\n{verdict.partition(',')[0]}" in run.stdout
    assert "at x=-8.0: expected 0.00033540637289576885" in run.stdout


def test_search_example_finds_the_overflow_and_pins_it(working_directory):
    Path("losses.py").write_text(*get_code_blocks("search.md", "python"))
    (search, lines), *_, (pin, _), (check, _) = get_commands("search.md", "cumulant")
    check += ["--profile", "quick", "--dtype", "float64", "--jobs", "1"]
    assert run_command(*check, "--update-baseline").exit_code == 0
    run = run_command(*search, "--calls", "1000", "--jobs", "1")
    assert (run.exit_code, lines[0].partition(" over ")[0] in run.stdout) == (1, True)
    assert run_command(*pin).exit_code == 0
    run = run_command(*check)
    assert (run.exit_code, "pinned" in run.stdout) == (1, True)


def test_documented_files_are_valid(working_directory):
    _, baseline, witnesses = get_code_blocks("gate.md", "text")
    Path("baseline.txt").write_text(baseline, "utf-8")
    (entry,) = read_baseline(Path("baseline.txt")).entries.values()
    assert len(entry.faults) == 3
    Path("torch-witnesses.txt").write_text(witnesses, "utf-8")
    assert len(load_pins(Path(), "torch")) == 1
    Path("pyproject.toml").write_text(*get_code_blocks("own-function.md", "toml"))
    assert load_settings().dtype == ("float32", "bfloat16")


@pytest.mark.framework("torch")
def test_catalogue_example_fails_and_then_passes_with_a_baseline(tmp_path):
    (tmp_path / "losses.py").write_text(LOSSES)
    test = find_python_block("own-function.md", "def test_softplus")
    (tmp_path / "test_losses.py").write_text(f"from losses import softplus\n{test}")

    commands = get_commands("own-function.md", "cumulant")
    words, lines = next(command for command in commands if "--as" in command[0])
    run = run_cumulant(*words, cwd=tmp_path)
    assert (run.returncode, bool(lines)) == (1, True)
    assert all(line.strip(" 1.") in run.stdout for line in lines)

    (record, _), (gate, _) = get_commands("own-function.md", "pytest")
    for words, status in ([], 1), (record, 0), (gate, 0):
        command = [sys.executable, "-m", "pytest", *words]
        assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == status


def test_gate_example_passes_and_then_fails(tmp_path):
    (source,) = get_code_blocks("gate.md", "python")
    (tmp_path / "losses.py").write_text(source)
    (record, _), (gate, _) = get_commands("gate.md", "cumulant")[:2]
    assert run_cumulant(*record, cwd=tmp_path).returncode == 0
    assert run_cumulant(*gate, cwd=tmp_path).returncode == 0
    (tmp_path / "losses.py").write_text(source.replace("log1p(", "log(1 + "))
    run = run_cumulant(*gate, cwd=tmp_path)
    assert (run.returncode, "was accurate, now imprecise" in run.stdout) == (1, True)


def test_define_examples_have_their_closed_form_values():
    exec(find_python_block("own-function.md", "def focal"), namespace := {})
    assert float(evaluate(namespace["focal"], 0.0, 1)) == pytest.approx(math.log(2) / 4)
    exec(find_python_block("own-function.md", "def z_loss"), namespace)
    assert float(evaluate(namespace["z_loss"], [0.0, 0.0])) == pytest.approx(math.log(2) ** 2)


def test_adding_an_operation_to_the_catalogue(tmp_path):
    for directory in ("harness", "reference", "reports", "stable"):
        shutil.copytree(ROOT / directory, tmp_path / "cumulant" / directory)
    for block in get_code_blocks("architecture.md", "python"):
        path = tmp_path / "cumulant" / block.splitlines()[0].removeprefix("# ")
        path.write_text(f"{path.read_text('utf-8')}\n{block}", "utf-8")

    ((words, _),) = get_commands("architecture.md", "cumulant")
    run = run_cumulant(*words, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert run.returncode == 0, run.stderr
    (results,) = read_results_files([tmp_path / "cumulant-results"])
    assert {cell.verdict for cell in results.cells if cell.order == 0} == {"accurate"}
