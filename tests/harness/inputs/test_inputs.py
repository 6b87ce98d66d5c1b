"""The fixed inputs, and the cache of the oracle's results for them."""

import hashlib
import itertools
import time

import numpy as np
import pytest

from cumulant.harness import audit
from cumulant.harness.engine.engine import Engine
from cumulant.harness.oracle import table as oracle_table
from cumulant.harness.oracle.table import OracleTable
from cumulant.reference import OPERATIONS, UndecidedError
from cumulant.reference.core.formats import FORMATS
from tests.harness.support import get_batches

CORE_OPERATIONS = [name for name, operation in OPERATIONS.items() if not operation.family]
# One for each way in which a family's inputs are built.
SAMPLED_OPERATIONS = [
    *CORE_OPERATIONS,
    "binomial.entropy",
    "dirichlet.log_prob",
    "multivariate_normal.kl",
    "gamma.kl",
]


def get_points(operation, dtype, profile):
    batches = get_batches(operation, dtype, profile)
    return {(batch.counts, row.tobytes()) for batch in batches for row in batch.flat}


@pytest.mark.parametrize("framework", ["numpy", "mxnet"])  # the newest NumPy and the oldest
def test_fixed_inputs_are_bitwise_reproducible(framework):
    digest = hashlib.sha256()
    for operation in OPERATIONS:
        for dtype in FORMATS if operation in CORE_OPERATIONS else ["float32"]:
            for batch in get_batches(operation, dtype, "default"):
                digest.update(batch.flat.astype("<f8").tobytes())
    assert digest.hexdigest()[:16] == "737654fa92c56ac3"


@pytest.mark.parametrize("operation", SAMPLED_OPERATIONS)
def test_each_profile_contains_the_one_before(operation):
    quick, default, full = (
        get_points(operation, "float32", p) for p in ("quick", "default", "full")
    )
    assert quick < default < full


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("operation", SAMPLED_OPERATIONS)
def test_inputs_are_exact_in_their_dtype_and_start_with_everyday_ones(operation, dtype):
    batches = get_batches(operation, dtype, "full")
    assert batches[0].band_keys[0].regime == "everyday"
    for batch in batches:
        assert np.array_equal(FORMATS[dtype].round(batch.flat), batch.flat)


@pytest.mark.parametrize("operation", ["softplus", "log_ndtr"])
def test_the_middle_range_has_no_gap_as_wide_as_one(operation):
    x = np.sort(get_batches(operation, "float32", "default")[0].flat[:, 0])
    assert np.diff(x[abs(x) <= 128]).max() < 1


def test_long_regime_reaches_lengths_where_sums_absorb_terms():
    def get_max_length(profile):
        return max(sum(batch.counts) for batch in get_batches("softmax", "float32", profile))

    assert 2**16 < get_max_length("default") < 2**24 < get_max_length("full")


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CUMULANT_CACHE_DIR", str(tmp_path))
    return tmp_path


def compute_table_values():
    batch = get_batches("logit", "float32", "quick")[0]
    table = OracleTable(batch, 1, use_cache=True)
    table.save_to_cache()
    return table.get_expected(1, is_forward=False, points=np.arange(len(batch))).high


def disable_oracle(monkeypatch):
    def raise_undecided(*arguments):
        raise UndecidedError

    monkeypatch.setattr(oracle_table, "find_screen", lambda *arguments: None)
    monkeypatch.setattr(oracle_table, "compute_exact_entries", raise_undecided)


def test_populated_cache_needs_no_oracle_call(cache_directory, monkeypatch):
    expected_values = compute_table_values()
    disable_oracle(monkeypatch)
    assert np.array_equal(compute_table_values(), expected_values, equal_nan=True)


@pytest.mark.parametrize(
    "corrupt_bytes",
    [lambda data: b"", lambda data: data[:-99], lambda data: data[:500] + b"\1" * 8 + data[508:]],
)
def test_a_corrupt_entry_is_computed_again(cache_directory, corrupt_bytes):
    expected_values = compute_table_values()
    (entry,) = cache_directory.iterdir()
    entry.write_bytes(corrupt_bytes(entry.read_bytes()))
    assert np.array_equal(compute_table_values(), expected_values, equal_nan=True)


def test_an_undecided_oracle_is_neither_a_finding_nor_a_pass(monkeypatch):
    disable_oracle(monkeypatch)
    result = audit(np.negative, "softplus", framework="numpy", at=[1.0])
    assert (result.ok, result.findings) == (False, [])
    assert [cell.verdict for cell in result.cells] == ["undecided"]


def test_a_slow_table_sends_a_heartbeat_at_each_point(monkeypatch):
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)
    batch, heartbeats = get_batches("lgamma", "float32", "quick")[0], []
    engine = Engine([batch], 1, use_cache=False, send_heartbeat=lambda: heartbeats.append(1))
    expected = engine.get_table(batch).get_expected(
        1, is_forward=False, points=np.arange(len(batch))
    )
    assert len(heartbeats) == len(batch)
    expected.sensitivity(np.arange(5))
    assert len(heartbeats) == len(batch) + 5
