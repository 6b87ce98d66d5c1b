"""Results files: read completely or rejected, and merged without loss."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from cumulant.reports.schema.results import Band, Cell, Environment, Evidence, Results, Run, Witness
from cumulant.reports.schema.verdicts import Verdict
from cumulant.reports.storage.files import add_results, read_results, read_results_files
from cumulant.reports.storage.header import ResultsError
from cumulant.reports.storage.speed_files import read_speeds


def create_results(
    operation="softplus", verdict=Verdict.NONFINITE, cpu="one", started="2027-01-01"
):
    numbers = {"expected": 0.1, "got": math.nan, "allowed": 5e-324, "ulps": math.inf}
    witness = Witness(
        arguments=([-math.inf, -0.0], math.inf),
        index=(1,),
        rows=9,
        position=3,
        layout="plain",
        **numbers,
    )
    evidence = Evidence(
        simplest=witness,
        worst=witness,
        failing_points=1,
        failing_range={"z": (-math.inf, 0.0)},
        reproducer=None,
    )
    cell = Cell(
        subject="ƒ",
        kind="user",
        operation=operation,
        order=0,
        dtype="float32",
        mode="reverse",
        regime="masked",
        verdict=verdict,
        bands=[Band("x", verdict, math.inf)],
        evidence=evidence,
    )
    return Results(
        environment=Environment(
            framework="jax", versions={"jax": "1"}, device="cpu", cpu=cpu, platform="Linux", seed=0
        ),
        runs=[Run(started=started, seconds=1.0, profile="quick", complete=True)],
        flushes_subnormals=[],
        cells=[cell],
    )


@pytest.fixture
def results_path(tmp_path):
    return add_results(tmp_path, create_results())


def test_numbers_round_trip_through_strict_json(results_path):
    path = results_path
    json.loads(path.read_bytes(), parse_constant=pytest.fail)
    assert repr(read_results(path)) == repr(create_results())


def test_results_file_resaved_by_an_editor_is_equal(results_path):
    path = results_path
    text = json.dumps(json.loads(path.read_bytes()), indent=2, ensure_ascii=False)
    path.write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    assert repr(read_results(path)) == repr(create_results())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "is cut short"),
        (lambda data: b"", "is cut short"),
        (lambda data: b"\x80\x04\x95", "not UTF-8"),
        (lambda data: b"[1, 2]", "is not a Cumulant results file"),
        (lambda data: b'{"name": "package"}', "is not a Cumulant results file"),
        (lambda data: data.replace(b'"version":1', b'"version":2'), "format version 2"),
        (lambda data: data.replace(b'"nonfinite"', b'"fine"'), r"is damaged.*cells\[0\].verdict"),
        (lambda data: data.replace(b'"order":0', b'"order":9'), r"is damaged.*cells\[0\].order"),
    ],
)
def test_damaged_file_is_rejected_by_name_and_kept(results_path, damage, message):
    path = results_path
    path.write_bytes(damaged := damage(path.read_bytes()))
    for read_or_write in (
        lambda: read_results_files([path.parent]),
        lambda: add_results(path.parent, create_results()),
    ):
        with pytest.raises(ResultsError, match=message) as caught:
            read_or_write()
        assert path.name in str(caught.value)
    assert path.read_bytes() == damaged


def test_parallel_runs_share_a_file(tmp_path):
    names = [f"operation{k}" for k in range(8)]
    with ThreadPoolExecutor(8) as pool:
        (path,) = set(pool.map(lambda name: add_results(tmp_path, create_results(name)), names))
    assert sorted(cell.operation for cell in read_results(path).cells) == names


def test_directories_merge_by_environment_and_the_later_run_wins(tmp_path):
    add_results(tmp_path / "a", create_results(verdict=Verdict.WRONG, started="2027-01-02"))
    add_results(tmp_path / "b", create_results())
    add_results(tmp_path / "b", create_results(cpu="another"))
    merged = {
        results.environment.cpu: results.cells
        for results in read_results_files([tmp_path, tmp_path / "b"])
    }
    verdicts = {cpu: [cell.verdict for cell in cells] for cpu, cells in merged.items()}
    assert verdicts == {"one": ["wrong"], "another": ["nonfinite"]}


@pytest.mark.parametrize("read_file", [read_results, read_speeds])
def test_oversized_file_is_rejected(tmp_path, read_file):
    with (path := tmp_path / "large.jsonl").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ResultsError, match="larger than the size limit"):
        read_file(path)
