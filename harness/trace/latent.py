"""Varies the recorded rows of a chain, to find the growth of its inputs that makes it fail."""

import contextlib
import enum
import itertools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cumulant.harness.capture import CaptureError
from cumulant.harness.inputs.example.constraints import find_masked_entries
from cumulant.harness.trace.arrays import ArrayLibrary
from cumulant.harness.trace.codegen import capture_chain, generate_program
from cumulant.harness.trace.nodes import (
    ChainNode,
    LeafRole,
    get_leaves,
    get_precision,
    substitute_values,
)
from cumulant.reference.core.formats import FORMATS, Floats
from cumulant.reference.graph import Tolerance, compute_vjp

FACTORS = (2, 4, 8, 16, 32, 64)
_MAX_SEPARATE_ARRAYS = 3


class VariationType(enum.Enum):
    """How the inputs move. Each value is the phrase for their name and the factor."""

    GROWTH = "once {} grow {} times"
    MARGIN = "once the labelled entries of {} grow {} times"
    RISE = "once a common positive offset makes {} {} times as large"
    FALL = "once a common negative offset makes {} {} times as large"
    DECAY = "once {} shrink {} times"


# A larger result can hide an error again, so growth is probed twice.
_PROBE_FACTORS = dict.fromkeys(VariationType, (64,)) | {
    VariationType.GROWTH: (8, 64),
    VariationType.MARGIN: (2, 4),
}


class Variation(NamedTuple):
    """A change of `leaves` by `factor`."""

    type: VariationType
    factor: int
    leaves: tuple[ChainNode, ...]

    @property
    def scaled_quantity(self) -> str:
        """The name of what `factor` multiplies or divides."""
        if self.type in (VariationType.RISE, VariationType.FALL):
            return "common offset"
        return "labelled entries" if self.type is VariationType.MARGIN else "inputs"

    @property
    def description(self) -> str:
        """The condition, as in "once the results of addmm grow 4 times"."""
        names = {leaf.site.source.operation for leaf in self.leaves}
        is_named = len(names) == 1 and all(x.role is LeafRole.ACTIVATION for x in self.leaves)
        name = f"the results of {min(names)}" if is_named and min(names) else "its inputs"
        name = "its inputs" if re.search("convert_element_type|to_copy", name) else name
        return self.type.value.format(name, self.factor)


class ChainVariator:
    """Creates the variations of the restricted chain that ends at `root`."""

    def __init__(self, library: ArrayLibrary, root: ChainNode) -> None:
        self._library, self._root = library, root
        values = {leaf: library.read_array(leaf.value) for leaf in get_leaves(root)}
        self._values = {leaf: x for leaf, x in values.items() if _is_variable(leaf, x)}
        self._labels: dict[ChainNode, Any] = {}
        self._groups: dict[object, list[ChainNode]] = {}
        for leaf in sorted(self._values, key=lambda leaf: -leaf.size):
            self._groups.setdefault(leaf.group, []).append(leaf)
        # In 32 bits, the loss of a confident row is too small for its error to be significant.
        if root.size == 1 and not root.is_backward and get_precision(root).bits == 16:
            with contextlib.suppress(CaptureError):
                self._labels = self._find_labels()

    def _find_labels(self) -> dict[ChainNode, Any]:
        """Return the mask of the labelled logits in each leaf that holds logits.

        In a row of logits, the gradient of the loss is negative at the label and nowhere else.
        """
        program = generate_program(self._library, self._root)
        leaves = list(program.leaves.values())
        candidates = [x for x, *others in self._groups.values() if x.shape and not others]
        gradients = compute_vjp(
            capture_chain(self._library, program),
            [self._library.read_array(leaf.value) for leaf in leaves],
            [np.ones(self._root.shape)],
            list(map(leaves.index, candidates)),
            Tolerance(absolute=math.inf),
        )
        masks = zip(candidates, (gradient.values < 0 for gradient in gradients), strict=True)
        return {leaf: mask for leaf, mask in masks if mask.sum(-1).max() == 1 < mask.shape[-1]}

    @property
    def variables(self) -> tuple[ChainNode, ...]:
        """The leaves that training can change."""
        return tuple(self._values)

    def list_variations(self, is_accurate: Callable[[ChainNode], bool]) -> list[Variation]:
        """Return the variations that may fail, nearest first, of all variables and of a few alone.

        A series of factors is omitted if the chain `is_accurate` at its probes.
        """
        selections = [self.variables] if self._values else []
        if len(self._groups) > 1:
            selections += list(map(tuple, self._groups.values()))[:_MAX_SEPARATE_ARRAYS]
        variations = []
        for variation_type, leaves in itertools.product(VariationType, selections):
            probes = (Variation(variation_type, x, leaves) for x in _PROBE_FACTORS[variation_type])
            if not all(root and is_accurate(root) for root in map(self.apply_variation, probes)):
                variations += [Variation(variation_type, factor, leaves) for factor in FACTORS]
        return sorted(variations, key=lambda variation: variation.factor)

    def apply_variation(self, variation: Variation) -> ChainNode | None:
        """Return the root of the varied chain, or None if a leaf would change sign or overflow."""
        changed = {}
        for leaf in variation.leaves:
            values, factor = self._values[leaf], variation.factor
            arrays = [self._values[view] for view in self._groups[leaf.group]]
            entries = np.concatenate([x[~find_masked_entries(x)] for x in arrays])
            offset = (factor - 1) * np.abs(entries).max(initial=0)
            if variation.type is VariationType.GROWTH:
                moved = values * factor
            elif variation.type is VariationType.DECAY:
                moved = values / factor
            elif variation.type is VariationType.MARGIN and leaf in self._labels:
                moved = values + offset * self._labels[leaf]
            elif variation.type is VariationType.RISE and (entries > 0).any():
                moved = values + offset
            elif variation.type is VariationType.FALL and (entries < 0).any():
                moved = values - offset
            else:
                continue
            moved = np.where(is_masked := find_masked_entries(values), values, moved)
            if (np.abs(moved[~is_masked]) > FORMATS[leaf.dtype].max_value).any():
                return None
            changed[leaf] = self._library.create_array(moved, leaf.dtype, leaf.device)
        return substitute_values([self._root], changed)[0] if changed else None


def _is_variable(leaf: ChainNode, values: Floats) -> bool:
    """Return whether training can change `values`, unlike labels, masks and probabilities."""
    if leaf.role is not LeafRole.INPUT:
        return leaf.role is LeafRole.ACTIVATION
    values = values[~find_masked_entries(values)]
    is_discrete = (values == np.rint(values)).all() or len(np.unique(values)) <= 2
    return not is_discrete and not ((values >= 0) & (values <= 1)).all()
