"""Reducing the outputs with the framework gives the results of NumPy, and transfers few rows."""

import msgspec
import numpy as np
import pytest

from cumulant.harness.backends import load_backend
from cumulant.harness.inputs.ordinals import OrdinalRange, decode_ordinals, encode_ordinals
from cumulant.harness.sweep import plan as sweep_plan
from cumulant.harness.sweep import work
from cumulant.harness.sweep.blocks import BlockProcessor, JaxBlockProcessor, TorchBlockProcessor
from cumulant.reference.core.formats import FORMATS
from cumulant.reports.schema.sweeps import FailureRange
from cumulant.reports.schema.verdicts import Verdict
from tests.harness.sweep import planted
from tests.harness.sweep.local import create_plan, sweep_in_process

FLOAT32 = FORMATS["float32"]
PROCESSOR_TYPES = {"numpy": BlockProcessor, "torch": TorchBlockProcessor, "jax": JaxBlockProcessor}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def sweep_with_processor(monkeypatch, processor_type, plan):
    """Return the cells of `plan` with `processor_type`, and the bytes that it transferred."""
    processor, sizes = processor_type(load_backend(plan.framework, plan.device)), []

    def record_sizes(method):
        return lambda *arguments: sizes.append((result := method(*arguments)).nbytes) or result

    for owner, name in ((processor.device, "to_host"), (processor, "reduce_rows")):
        monkeypatch.setattr(owner, name, record_sizes(getattr(owner, name)))
    monkeypatch.setattr(work, "get_block_processor", lambda backend: processor)
    return sweep_in_process(plan), sum(sizes)


@pytest.mark.parametrize("framework", PROCESSOR_TYPES)
@pytest.mark.parametrize("first", [0, 0x3F800000 - 9000, -9000, ~0x7F7FFFFF])
def test_blocks_contain_consecutive_floats(framework, first):
    processor, span = PROCESSOR_TYPES[framework](load_backend(framework)), OrdinalRange(first, 9000)
    with load_backend(framework).apply_settings(FLOAT32):
        blocks = [
            processor.create_inputs(FLOAT32, span, range(k, k + 4096)) for k in (0, 4096, 8192)
        ]
        sample = processor.create_inputs(FLOAT32, span, range(0, 3 * 4096, 3), wraps=True)
    inputs, padding = np.split(np.concatenate(blocks), [9000])
    assert (np.nextafter(inputs[:-1], np.float32("inf")) == inputs[1:]).all()
    assert (padding == inputs[-1]).all()
    assert (encode_ordinals(FLOAT32, inputs) == first + np.arange(9000)).all()
    assert (decode_ordinals(FLOAT32, first + np.arange(9000)) == inputs).all()
    assert (np.asarray(sample) == inputs[3 * np.arange(4096) % 9000]).all()


@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize("device", DEVICES)
def test_framework_reductions_give_the_cells_of_numpy(monkeypatch, framework, device):
    options = {"framework": framework, "device": device}
    plan = create_plan(":softplus_with_every_fault", "softplus", 1.2, 1.3, **options)
    cells, _ = sweep_with_processor(monkeypatch, PROCESSOR_TYPES[framework], plan)
    expected, _ = sweep_with_processor(monkeypatch, BlockProcessor, plan)
    assert msgspec.json.encode(cells) == msgspec.json.encode(expected)

    value, gradient, _ = (cell.sweep.stretches for cell in cells)
    assert {stretch.verdict for stretch in value} == {"imprecise", "wrong", "nonfinite"}
    assert FailureRange(1.296875, 1.296875, Verdict.NONFINITE, 1, 1) in value
    assert FailureRange(planted.FAULTY_INPUT, planted.FAULTY_INPUT, Verdict.WRONG, 1, 1) in gradient


@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize("device", DEVICES)
def test_accurate_outputs_stay_on_the_device(monkeypatch, framework, device):
    monkeypatch.setattr(sweep_plan, "_BLOCK_SIZE", 2**20)  # one block, as on a GPU
    plan = create_plan("library", "softplus", 1.2, 1.3, framework=framework, device=device)
    cells, byte_count = sweep_with_processor(monkeypatch, PROCESSOR_TYPES[framework], plan)
    assert [cell.verdict for cell in cells] == ["accurate"] * 3
    assert 0 < byte_count < 0.05 * 4 * 3 * plan.input_count


@pytest.mark.framework("torch")
def test_reused_output_buffer_does_not_change_earlier_blocks():
    plan = create_plan(":softplus_into_one_buffer", "softplus", 1.2, 1.3, framework="torch")
    assert plan.input_count > 2 * plan.block_size
    value, gap, *_ = sweep_in_process(plan)
    assert (value.verdict, gap.verdict) == (Verdict.ACCURATE, Verdict.CRASHED)
