"""The directions in which a point is uncertain, each with its step size."""

from collections.abc import Iterator

import numpy as np

from cumulant.harness.core.batch import Batch, Ints
from cumulant.reference.core.operation import PerturbationType

Perturbation = tuple[list[int], float]  # the columns of a flattened point, and their step


def generate_perturbations(batch: Batch, points: Ints) -> Iterator[list[Perturbation]]:
    """Yield the perturbations of each of `points` of `batch`."""
    numbers, ulp = batch.flat[points], batch.dtype.ulp
    arguments = [
        argument
        for argument in batch.operation.arguments
        for _ in range(argument.get_width(batch.length))
    ]
    types = np.array([argument.perturbation for argument in arguments])
    is_hard_target = (types == PerturbationType.TARGET) & np.isin(numbers, (0, 1))
    is_exact = (types == PerturbationType.EXACT) | np.isinf(numbers) | is_hard_target
    steps = ulp(np.where(types == PerturbationType.LOGIT, np.maximum(np.abs(numbers), 1), numbers))
    steps[numbers == [argument.support.high for argument in arguments]] *= -1

    # Subtracting the largest logit is exact, so an offset excuses nothing in the differences.
    is_logit = (types == PerturbationType.SOFTMAX_LOGIT) & ~is_exact
    logits = np.where(is_logit, numbers, -np.inf)
    maximum = logits.max(axis=1, keepdims=True)
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.where(is_logit, ulp(np.maximum(maximum - numbers, 1)), steps)
    is_maximum = np.equal.outer(logits.argmax(axis=1), np.arange(len(arguments)))
    is_single = np.resize(batch.counts, len(arguments)) == 1
    steps[is_exact | (is_logit & is_maximum & is_single)] = 0

    offsets = ulp(maximum[:, 0]).tolist()
    for row_steps, is_shifted, offset in zip(steps.tolist(), is_logit, offsets, strict=True):
        perturbations = [([column], step) for column, step in enumerate(row_steps) if step]
        columns = is_shifted.nonzero()[0].tolist()
        yield [*perturbations, (columns, offset)] if columns else perturbations
