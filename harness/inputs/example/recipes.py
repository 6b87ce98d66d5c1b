"""The fixed inputs of an example call, each described as a recipe that is applied to it."""

import enum
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cumulant.harness.core.derivative import Arrays
from cumulant.harness.inputs.example.constraints import (
    ArrayRole,
    ExampleConstraints,
    find_class_axis,
    find_masked_entries,
)
from cumulant.harness.inputs.example.transforms import (
    Approach,
    Fill,
    LabelMargin,
    OneHot,
    Region,
    Resample,
    Scale,
    Shift,
    Sort,
    Tie,
    Transform,
)
from cumulant.reports.schema.grouping import group_by

_FACTORS = (4, 16, 64, 256, 1e-2, 1e-4, 1e-6, 1e-8)
_OFFSETS = (30, -30, 1000, -1000)
_PAIR_FACTORS, _PAIR_OFFSETS = (16, 256, 1e-4), (1000, -1000)
_COUNT_FACTORS = (2**8, 2**14, 2**20)
_MARGINS = (4, 7, 12, 20, -20)
_FRACTIONS = (1e-2, 1e-4, 0)
_MASKED_REGIONS = (Region.FIRST_HALF, Region.ALL_BUT_LAST, Region.LAST_ENTRY)
_LOGIT_NAME = re.compile(r"(?i)logit|score|^z$")
_MIN_BLOCKED_LENGTH = 256  # of a row that a kernel may process in blocks
_MAX_PAIR_COUNT = 15
_MAX_SEPARATE_ARRAYS = 4  # a larger pytree is transformed as a whole


class RecipeType(enum.StrEnum):
    """The band of a recipe in a cell."""

    EXAMPLE = "example"
    LABELS = "labels"
    CONFIDENT = "confident"
    LARGE = "large"
    TIES = "ties"
    SMALL = "small"
    SHIFTED = "shifted"
    SORTED = "sorted"
    MASKED = "masked"


@dataclass(frozen=True)
class Recipe:
    """An input: the example after `steps`, with the upstream gradients of `seed_variant`."""

    type: RecipeType
    steps: tuple[Transform, ...] = ()
    seed_variant: int = 0
    is_expected: bool = True  # whether the example gives reason to expect such an input

    def derive_values(self, example: Arrays, constraints: ExampleConstraints) -> Arrays | None:
        """Return the derived arrays, or None if they overflow or violate `constraints`."""
        values = example
        with np.errstate(all="ignore"):
            for step in self.steps:
                changed = list(values)
                for index in step.indices:
                    constraint = constraints.arrays[index]
                    array = step.transform_array(values[index], constraint, values)
                    changed[index] = constraint.project_values(np.asarray(array))
                    is_integer = changed[index].dtype.kind != "f"
                    if is_integer and (np.abs(changed[index].astype(float) - array) > 0.5).any():
                        return None
                    if (np.isinf(changed[index]) & np.isfinite(array)).any():
                        return None
                values = tuple(changed)
        return values if not self.steps or constraints.accepts_values(values) else None

    def describe_change(self, constraints: ExampleConstraints) -> str:
        """Return how this input differs from the example."""
        names = [constraint.argument.name for constraint in constraints.arrays]
        phrases = [
            step.describe_change(join_names(step.indices, constraints), names)
            for step in self.steps
        ]
        return f"the example with {', then '.join(phrases)}" if phrases else "the example itself"


def join_names(indices: Sequence[int], constraints: ExampleConstraints) -> str:
    """Return the names of the arrays at `indices`, or those of their arguments if they are many."""
    arguments = [constraints.arrays[index].argument for index in indices]
    is_long = len(indices) > _MAX_SEPARATE_ARRAYS
    return " and ".join(dict.fromkeys(item.group if is_long else item.name for item in arguments))


def generate_recipes(
    example: Arrays, constraints: ExampleConstraints, ignore_index: int | None = None
) -> list[Recipe]:
    """Return the recipes for `example`. Within a type, those nearer to the example come first.

    `ignore_index` is the label that the function is declared to ignore.
    """
    generator = _RecipeGenerator(example, constraints, ignore_index)
    recipes = [
        *generator.generate_resamples(),
        *generator.generate_label_changes(),
        *generator.generate_scales(),
        *generator.generate_ties(),
        *generator.generate_shifts(),
        *generator.generate_sorted_rows(),
        *generator.generate_masks(),
        *generator.generate_padding(),
    ]
    # Scaling has no effect on an example such as zeros, so it starts from other values too.
    if constant := tuple(i for i in generator.variables if len(np.unique(example[i])) == 1):
        recipes += [
            replace(recipe, steps=(Resample(constant), *recipe.steps))
            for recipe in recipes
            if any(example[i].size > 1 and i in recipe.steps[0].indices for i in constant)
        ]
    variants = [Recipe(RecipeType.EXAMPLE, seed_variant=variant) for variant in range(3)]
    return variants + sorted(dict.fromkeys(recipes), key=lambda r: list(RecipeType).index(r.type))


class _RecipeGenerator:
    def __init__(
        self, example: Arrays, constraints: ExampleConstraints, ignore_index: int | None
    ) -> None:
        self.example, self.constraints = example, constraints.arrays
        self.ignore_index = ignore_index
        self.variables = [i for i, item in enumerate(self.constraints) if item.role.is_continuous]
        indices = sorted(self.variables + self.find_indices(ArrayRole.COUNT))
        by_group = group_by(indices, lambda index: self.constraints[index].argument.group)
        self.groups: list[tuple[int, ...]] = []
        for members in by_group.values():
            is_large = len(members) > _MAX_SEPARATE_ARRAYS
            self.groups += [tuple(members)] if is_large else [(index,) for index in members]
        pairs = itertools.islice(itertools.combinations(self.groups, 2), _MAX_PAIR_COUNT)
        self.pairs = [first + second for first, second in pairs]
        self.all_indices = tuple(itertools.chain(*self.groups))
        # The variables that are activations, as opposed to a module's weights.
        self.activations = [
            group[0]
            for group in self.groups
            if len(group) == 1 and group[0] in self.variables
            if not self.constraints[group[0]].argument.is_parameter
            if self.constraints[group[0]].role is not ArrayRole.STRUCTURED_MATRIX
        ]

    def find_indices(self, *roles: ArrayRole, among: Sequence[int] | None = None) -> list[int]:
        indices = range(len(self.constraints)) if among is None else among
        return [index for index in indices if self.constraints[index].role in roles]

    def generate_resamples(self) -> Iterator[Recipe]:
        for index, constraint in enumerate(self.constraints):
            if constraint.is_declared:
                yield Recipe(RecipeType.EXAMPLE, (Resample((index,)),))
                for bound in filter(math.isfinite, (constraint.low, constraint.high)):
                    yield Recipe(RecipeType.LARGE, (Fill((index,), bound, Region.LAST_ENTRY),))

    def generate_label_changes(self) -> Iterator[Recipe]:
        if discrete := tuple(self.find_indices(ArrayRole.LABEL, ArrayRole.DISCRETE)):
            yield Recipe(RecipeType.LABELS, (Resample(discrete),))
        for index in discrete:
            labels = self.example[index]
            if class_count := self.constraints[index].class_count:
                # Labels of 0 and 1 among many classes may be a mask.
                for label in (0, class_count - 1 if labels.max() > 1 else 1):
                    yield Recipe(RecipeType.LABELS, (Fill((index,), label),))
            if (ignored := self.get_ignored_label(index)) is not None:
                for region in (Region.FIRST_HALF, Region.ALL):
                    yield Recipe(RecipeType.LABELS, (Fill((index,), ignored, region),))
        for margin, index, label_index in itertools.product(
            _MARGINS, self.activations, range(len(self.example))
        ):
            if index != label_index and self.is_labelled_by(index, label_index):
                yield Recipe(RecipeType.CONFIDENT, (LabelMargin((index,), label_index, margin),))

    def get_ignored_label(self, index: int) -> int | None:
        labels = self.example[index]
        if labels.dtype.kind != "i":
            return None
        is_label = self.constraints[index].role is ArrayRole.LABEL
        if labels.min() < 0 and (is_label or labels.min() == -100):
            return int(labels.min())
        return self.ignore_index if is_label or labels.max() > 1 else None

    def is_labelled_by(self, index: int, label_index: int) -> bool:
        shape, labels = self.example[index].shape, self.example[label_index]
        constraint = self.constraints[label_index]
        if self.constraints[index].role is ArrayRole.UNIT_VECTOR:
            return False
        if constraint.role is ArrayRole.LABEL:
            return find_class_axis(labels.shape, shape) is not None
        is_target = constraint.role is ArrayRole.SIMPLEX and constraint.is_target
        return labels.shape == shape and (is_target or self.is_binary(label_index))

    def is_binary(self, index: int) -> bool:
        is_discrete = self.constraints[index].role in (ArrayRole.DISCRETE, ArrayRole.LABEL)
        return is_discrete and bool(np.isin(self.example[index], (-1, 0, 1)).all())

    def generate_scales(self) -> Iterator[Recipe]:
        counts = self.find_indices(ArrayRole.COUNT)
        for factor in _FACTORS:
            pairs = self.pairs if factor in _PAIR_FACTORS else []
            for indices in [*self.groups, *pairs, self.all_indices]:
                recipe_type = RecipeType.LARGE if factor > 1 else RecipeType.SMALL
                excluded = self.find_indices(ArrayRole.UNIT_VECTOR) + (counts if factor < 1 else [])
                if indices := tuple(index for index in indices if index not in excluded):
                    yield Recipe(recipe_type, (Scale(indices, factor),))
        # A large count and a small rate keep the mean, so the terms of a log-probability cancel.
        rates = self.find_indices(ArrayRole.REAL, ArrayRole.PROBABILITY, among=self.activations)
        for factor, count, rate in itertools.product(_COUNT_FACTORS, counts, rates):
            if self.constraints[rate].low >= 0:
                steps = Scale((count,), factor), Scale((rate,), 1 / factor)
                yield Recipe(RecipeType.LARGE, steps)

    def generate_shifts(self) -> Iterator[Recipe]:
        shiftable = self.find_indices(ArrayRole.REAL, ArrayRole.PROBABILITY, among=self.activations)
        for offset in _OFFSETS:
            pairs = self.pairs if offset in _PAIR_OFFSETS else []
            for indices in [*self.groups, *pairs, self.all_indices]:
                if indices := tuple(index for index in indices if index in shiftable):
                    yield Recipe(RecipeType.SHIFTED, (Shift(indices, offset),))

    def generate_ties(self) -> Iterator[Recipe]:
        pairs = itertools.permutations(range(len(self.example)), 2)
        for fraction, (index, target) in itertools.product(_FRACTIONS, pairs):
            if index in self.activations and self.can_approach(index, target):
                yield Recipe(RecipeType.TIES, (Approach((index,), target, fraction),))
                if fraction == _FRACTIONS[1] and self.constraints[index].low < 0:
                    yield Recipe(RecipeType.TIES, (Approach((index,), target, fraction, -1),))
        for index in self.activations:
            for region in (Region.FIRST_HALF, Region.ALL) if self.example[index].ndim else ():
                yield Recipe(RecipeType.TIES, (Tie((index,), region),))
            # A positive number, such as a scale, is not expected to be exactly 0.
            if self.constraints[index].role is ArrayRole.REAL and self.constraints[index].low < 0:
                for region in (Region.FIRST_ROW, Region.ALL):
                    yield Recipe(RecipeType.TIES, (Fill((index,), 0, region),))

    def can_approach(self, index: int, target: int) -> bool:
        array, other = self.example[index], self.example[target]
        is_probability = self.constraints[index].role in (ArrayRole.PROBABILITY, ArrayRole.SIMPLEX)
        if is_probability and self.is_binary(target):
            return array.shape == other.shape
        is_table = array.ndim == other.ndim == 2 and array.shape[1] == other.shape[1]
        is_similar = array.shape == other.shape or is_table
        return is_similar and target in self.activations and index < target

    def generate_sorted_rows(self) -> Iterator[Recipe]:
        for index in self.find_indices(ArrayRole.REAL, among=self.activations):
            if self.example[index].ndim and self.example[index].shape[-1] >= _MIN_BLOCKED_LENGTH:
                for is_falling in (False, True):
                    steps = Sort((index,), is_falling), Scale((index,), 64)
                    yield Recipe(RecipeType.SORTED, steps)

    def generate_masks(self) -> Iterator[Recipe]:
        probabilities = self.find_indices(ArrayRole.PROBABILITY, ArrayRole.SIMPLEX)
        logits = [
            index
            for index in self.find_indices(
                ArrayRole.REAL, ArrayRole.LOG_SIMPLEX, among=self.activations
            )
            if self.constraints[index].low == -math.inf and self.example[index].ndim
            if self.may_be_masked(index)
        ]
        for region in _MASKED_REGIONS:
            for index in probabilities:
                yield Recipe(RecipeType.MASKED, (Fill((index,), 0, region),))
            for index in logits:
                shape = self.example[index].shape
                peers = tuple(i for i in logits if self.example[i].shape == shape)
                yield self.create_mask_recipe((index,), region)
                yield self.create_mask_recipe(peers, region)
        for index in self.find_indices(ArrayRole.PROBABILITY):
            yield Recipe(RecipeType.MASKED, (Fill((index,), 1, Region.LAST_ENTRY),))

    def may_be_masked(self, index: int) -> bool:
        """Return whether the array at `index` has a mask, or looks like logits."""
        constraint = self.constraints[index]
        return (
            constraint.is_declared
            or constraint.role is ArrayRole.LOG_SIMPLEX
            or bool(find_masked_entries(self.example[index]).any())
            or bool(_LOGIT_NAME.search(constraint.argument.name))
        )

    def create_mask_recipe(self, indices: tuple[int, ...], region: Region) -> Recipe:
        """Return a recipe that masks `region` of the logits, and moves the targets out of it."""
        logits = self.example[indices[0]]
        mask_values = logits[find_masked_entries(logits) & (logits < 0)]
        steps: list[Transform] = [Fill(indices, float(max(mask_values, default=-np.inf)), region)]
        for index, constraint in enumerate(self.constraints):
            targets = self.example[index]
            if constraint.role is ArrayRole.LABEL and constraint.class_count == logits.shape[-1]:
                label = 0 if region is Region.LAST_ENTRY else constraint.class_count - 1
                steps.append(Fill((index,), label))
            elif targets.shape == logits.shape and constraint.role is ArrayRole.SIMPLEX:
                steps.append(Fill((index,), 0, region))
            elif targets.shape == logits.shape and self.is_binary(index):
                is_one_hot = region is not Region.LAST_ENTRY and (targets.sum(-1) == 1).all()
                steps.append(OneHot((index,)) if is_one_hot else Fill((index,), 0, region))
        is_expected = all(
            self.constraints[index].is_declared or find_masked_entries(self.example[index]).any()
            for index in indices
        )
        return Recipe(RecipeType.MASKED, tuple(steps), is_expected=is_expected)

    def generate_padding(self) -> Iterator[Recipe]:
        """Yield recipes with extreme values at the positions that a mask or a label excludes."""
        for mask_index, mask in enumerate(self.example):
            value = self.get_ignored_label(mask_index)
            if value is None and not (self.is_binary(mask_index) and mask.min() >= 0):
                continue
            value = value or 0
            has_padding = (mask == value).any()
            prefix = () if has_padding else (Fill((mask_index,), value, Region.LAST_ENTRY),)
            for offset, index in itertools.product(
                _PAIR_OFFSETS, self.find_indices(ArrayRole.REAL, among=self.activations)
            ):
                if self.example[index].shape[: mask.ndim] == mask.shape:
                    shift = Shift((index,), offset, mask_index, value)
                    yield Recipe(RecipeType.MASKED, (*prefix, shift))
