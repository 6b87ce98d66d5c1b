"""The executor returns the same results after worker failures and interruptions."""

import itertools

import pytest

from cumulant.harness.execution.checkpoint import Checkpoint
from cumulant.harness.execution.executor import ChunkExecutor
from cumulant.harness.execution.pool import WorkerFailure
from cumulant.reference.core.names import InputError
from tests.harness.execution.fake_work import SquaringWork

SQUARES = [(k, float(k * k)) for k in range(12)]


def test_killed_or_hung_worker_loses_one_attempt(tmp_path):
    for name in ("kill-3", "hang-5", "always-7"):
        (tmp_path / name).touch()
    with ChunkExecutor(work := SquaringWork(tmp_path), jobs=2, timeout=2) as executor:
        results = list(executor.run_chunks(range(12)))
    assert results.pop(7) == (7, WorkerFailure("the process was killed by SIGKILL"))
    assert results == SQUARES[:7] + SQUARES[8:]
    assert sorted(work.read_attempts()) == sorted([*range(12), 3, 5, 7])


def test_run_resumes_and_consumes_few_chunks_ahead(tmp_path):
    work = SquaringWork(tmp_path)
    with ChunkExecutor(work, jobs=1) as executor:
        executor.open_checkpoint(tmp_path, int, float, restart=False)
        assert list(itertools.islice(executor.run_chunks(itertools.count()), 5)) == SQUARES[:5]
    assert len(work.read_attempts()) < 5 + 16
    with ChunkExecutor(work, jobs=1) as executor:
        executor.open_checkpoint(tmp_path, int, float, restart=False)
        assert list(executor.run_chunks(range(12))) == SQUARES
        executor.discard_checkpoint()
    assert [work.read_attempts().count(k) for k in range(5)] == [1] * 5
    assert not list(tmp_path.glob(".checkpoint*"))


def test_one_changed_chunk_discards_the_whole_checkpoint(tmp_path):
    work = SquaringWork(tmp_path)
    (tmp_path / "changed-2").touch()
    for _ in range(2):
        with ChunkExecutor(work, jobs=1) as executor:
            executor.open_checkpoint(tmp_path, int, float, restart=False)
            assert list(executor.run_chunks(range(4))) == SQUARES[:4]
    assert "outputs have changed" in executor.restart_reason
    assert work.read_attempts() == [0, 1, 2, 3] * 2


def test_workers_with_different_identities_are_rejected(tmp_path):
    (tmp_path / "kill-1").touch()
    with ChunkExecutor(SquaringWork(tmp_path), jobs=1) as executor:
        (tmp_path / "version").write_text("edited")
        with pytest.raises(InputError, match="two workers differ"):
            list(executor.run_chunks(range(3)))


def read_records(checkpoint):
    return {key: checkpoint.read_value(key, float) for key in checkpoint.iterate_keys(int)}


def test_truncated_or_damaged_checkpoint_returns_only_correct_results(tmp_path):
    checkpoint = Checkpoint(tmp_path, "work")
    for chunk, result in SQUARES[:3]:
        checkpoint.write_value(chunk, result)
    checkpoint.close_database(keep=True)
    content = checkpoint.path.read_bytes()
    variants = [content[:size] for size in range(0, len(content), 512)]
    variants += [
        content[:index] + bytes([byte ^ 1]) + content[index + 1 :]
        for index, byte in enumerate(content)
        if byte
    ]
    record_counts = set()
    for variant in variants:
        checkpoint.path.write_bytes(variant)
        checkpoint = Checkpoint(tmp_path, "work")
        records = read_records(checkpoint)
        assert records.items() <= set(SQUARES)
        checkpoint.write_value(11, 121.0)
        assert read_records(checkpoint) == records | {11: 121.0}
        checkpoint.close_database(keep=True)
        record_counts.add(len(records))
    assert {0, 3} <= record_counts


def test_open_checkpoint_cannot_be_opened_again(tmp_path):
    checkpoint = Checkpoint(tmp_path, "work")
    checkpoint.write_value(1, 1.0)
    with pytest.raises(InputError, match="already in progress"):
        Checkpoint(tmp_path, "work")
    checkpoint.close_database(keep=True)
    checkpoint = Checkpoint(tmp_path, "work")
    assert read_records(checkpoint) == {1: 1.0}
    checkpoint.close_database(keep=False)
