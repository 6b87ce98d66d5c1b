"""Infers from an example what each array stands for, and so which other values it may take."""

import enum
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from cumulant.harness.core.batch import Mask
from cumulant.harness.core.derivative import Arrays
from cumulant.harness.core.signature import ArrayArgument
from cumulant.harness.inputs.domains import ArgumentDomain
from cumulant.reference.core.formats import FORMATS, Floats
from cumulant.reference.core.names import InputError

_TARGET_NAME = re.compile(
    r"(?i)(^|_)(targets?|tgt|labels?|teacher|true|mask|old|ref|reference|adv|advantages?|rewards?"
    r"|returns|[yt](?=_?$))(_|$)"
)
_INDEX_NAME = re.compile(r"(?i)(^|_)(ids?|index|indices|idx|segments?|labels?|lengths?)(_|$)")
_MIN_ORDERED_SIZE = 4  # fewer entries are often ordered by chance
MASK_THRESHOLD = -1e9  # an entry at or below it is a finite substitute for −∞


class ArrayRole(enum.Enum):
    """What the entries of an array are."""

    REAL = enum.auto()  # within `low` and `high`
    PROBABILITY = enum.auto()
    SIMPLEX = enum.auto()  # sum to 1 along `axis`
    LOG_SIMPLEX = enum.auto()
    UNIT_VECTOR = enum.auto()
    STRUCTURED_MATRIX = enum.auto()  # symmetric or triangular
    COUNT = enum.auto()
    LABEL = enum.auto()  # indices of `class_count` classes
    DISCRETE = enum.auto()  # a mask, one-hot rows or other values from a set
    FIXED = enum.auto()

    @property
    def is_continuous(self) -> bool:
        """Whether an array in this role can be differentiated and perturbed."""
        return self.value < ArrayRole.COUNT.value

    @property
    def is_normalized(self) -> bool:
        """Whether the entries along an axis depend on each other."""
        return self in (ArrayRole.SIMPLEX, ArrayRole.LOG_SIMPLEX, ArrayRole.UNIT_VECTOR)


@dataclass(frozen=True)
class ArrayConstraint:
    """What every derived input keeps of one array of the example."""

    argument: ArrayArgument
    role: ArrayRole
    low: float = -math.inf
    high: float = math.inf
    axis: int = -1
    class_count: int = 0
    choices: tuple[float, ...] = ()  # the user's set of values
    is_declared: bool = False  # whether the bounds are the user's
    is_target: bool = False  # whether it is data, which is seldom differentiated

    @property
    def description(self) -> str:
        """The dtype, the role and the bounds, as a report prints them."""
        is_bounded = math.isfinite(self.low) or math.isfinite(self.high)
        bounds = f", from {self.low:g} to {self.high:g}" if is_bounded else ""
        return f"{self.argument.dtype}, {self.role.name.lower().replace('_', ' ')}{bounds}"

    def project_values(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return `values` normalized, clipped and rounded to satisfy this constraint."""
        if self.role is ArrayRole.SIMPLEX:
            values = values / values.sum(self.axis, keepdims=True)
        elif self.role is ArrayRole.LOG_SIMPLEX:
            values = values - logsumexp(values, self.axis, keepdims=True)
        elif self.role is ArrayRole.UNIT_VECTOR:
            values = values / np.linalg.norm(values, axis=self.axis, keepdims=True)
        elif self.role is ArrayRole.COUNT:
            values = np.rint(values)
        if self.is_declared:
            values = np.clip(values, self.low, self.high)
        if not (dtype := self.argument.float_format):
            return np.asarray(values).astype(self.argument.dtype)
        # Some frameworks read a subnormal input as zero.
        threshold = min(dtype.smallest_normal, FORMATS["float32"].smallest_normal)
        return np.asarray(np.where(np.abs(values) < threshold, 0.0, dtype.round(values)))


@dataclass(frozen=True)
class ExampleConstraints:
    """The constraint of each array, and the pairs of indices (i, j) with array i ≤ array j."""

    arrays: tuple[ArrayConstraint, ...]
    ordered_pairs: tuple[tuple[int, int], ...]
    has_masked_rows: bool = False  # whether a whole row may be −∞, which has no softmax

    def accepts_values(self, values: Arrays) -> bool:
        """Return whether `values` are within their bounds, in order and not wholly masked."""
        if not self.has_masked_rows and _has_masked_row(values):
            return False
        return all(
            ((array >= constraint.low) & (array <= constraint.high)).all()
            for constraint, array in zip(self.arrays, values, strict=True)
        ) and all((values[i] <= values[j]).all() for i, j in self.ordered_pairs)


def infer_constraints(
    arguments: Sequence[ArrayArgument], values: Arrays, domains: Mapping[int, ArgumentDomain]
) -> ExampleConstraints:
    """Return the constraints that `values` show. `domains` overrides them, by argument index."""
    floats = [i for i, item in enumerate(arguments) if item.float_format and not item.is_fixed]
    # An example such as zeros has only whole numbers, yet something must be the variable.
    variables = [i for i in floats if arguments[i].requires_grad or arguments[i].is_parameter]
    variables += [i for i in floats if not _is_integer_valued(values[i])]
    candidates = [i for i in floats if not _TARGET_NAME.search(arguments[i].name)]
    if not set(variables) & set(candidates):
        variables += candidates[:1] or ([] if variables else floats[:1])
    primary = min(set(variables) & set(candidates) or variables, default=0)

    constraints = []
    for index, (argument, array) in enumerate(zip(arguments, values, strict=True)):
        if argument.is_fixed or not array.size:
            constraint = ArrayConstraint(argument, ArrayRole.FIXED)
        elif index in variables:
            constraint = _infer_continuous(argument, array)
            is_data = index not in candidates or constraint.role is ArrayRole.SIMPLEX
            is_target = is_data and index != primary and not argument.requires_grad
            constraint = replace(constraint, is_target=is_target)
        else:
            constraint = _infer_discrete(argument, array, [values[i].shape for i in variables])
        if index in domains:
            constraint = _apply_domain(constraint, array, domains[index])
        constraints.append(constraint)
    ordered_pairs = _find_ordered_pairs(constraints, values)
    return ExampleConstraints(tuple(constraints), ordered_pairs, _has_masked_row(values))


def find_masked_entries(values: NDArray[Any]) -> Mask:
    """Return which entries of `values` are infinite or a finite substitute for −∞."""
    is_masked = (values <= MASK_THRESHOLD) | (values == -FORMATS["float16"].max_value)
    mask: Mask = np.isinf(values) | (is_masked & ~is_masked.all())
    return mask


def find_class_axis(label_shape: tuple[int, ...], shape: tuple[int, ...]) -> int | None:
    """Return the axis of `shape` that labels of `label_shape` index: the last, or torch's 1."""
    axes = (len(shape) - 1, 1) if len(shape) == len(label_shape) + 1 else ()
    return next((axis for axis in axes if shape[:axis] + shape[axis + 1 :] == label_shape), None)


def _has_masked_row(values: Arrays) -> bool:
    return any((np.atleast_1d(array) == -np.inf).all(-1).any() for array in values if array.size)


def _is_integer_valued(values: Floats) -> bool:
    """Large negative numbers, such as 16-bit log-probabilities, are whole by rounding alone."""
    is_label_or_count = (values >= -1) | (values == -100)
    return bool((is_label_or_count & (values == np.rint(values)) & np.isfinite(values)).all())


def _infer_continuous(argument: ArrayArgument, values: Floats) -> ArrayConstraint:
    assert argument.float_format
    is_constant = values.size > 1 and values.min() == values.max()
    if (is_constant and values.max() in (0, 1)) or (argument.is_parameter and values.size > 1):
        return ArrayConstraint(argument, ArrayRole.REAL)
    low = 0.0 if values.min() >= 0 and values.any() else -math.inf
    high = 0.0 if values.max() <= 0 and values.any() else math.inf
    tolerance = max(2 * argument.float_format.eps, 1e-5)
    for axis in dict.fromkeys([values.ndim - 1, 1, 0]):
        if not 0 <= axis < values.ndim or values.shape[axis] < 2:
            continue
        if low == 0 and np.allclose(values.sum(axis), 1, 0, tolerance):
            return ArrayConstraint(argument, ArrayRole.SIMPLEX, 0, 1, axis)
        # The rounding of a log-probability grows with its magnitude.
        if high == 0 and np.allclose(logsumexp(values, axis), 0, 0, 4 * tolerance):
            return ArrayConstraint(argument, ArrayRole.LOG_SIMPLEX, high=0, axis=axis)
        if np.allclose(np.linalg.norm(values, axis=axis), 1, 0, tolerance):
            return ArrayConstraint(argument, ArrayRole.UNIT_VECTOR, -1, 1, axis)
    if values.ndim > 1 and values.shape[-1] == values.shape[-2] > 1 and not is_constant:
        forms = values.swapaxes(-1, -2), np.tril(values), np.triu(values)
        if any(np.allclose(values, form, tolerance, 0) for form in forms):
            return ArrayConstraint(argument, ArrayRole.STRUCTURED_MATRIX)
    if low == 0 and values.max() <= 1:
        return ArrayConstraint(argument, ArrayRole.PROBABILITY, 0, 1)
    return ArrayConstraint(argument, ArrayRole.REAL, low, high)


def _infer_discrete(
    argument: ArrayArgument, values: NDArray[Any], variable_shapes: Sequence[tuple[int, ...]]
) -> ArrayConstraint:
    largest = int(values.max())
    if largest > 1 and values.min() >= 0 and not _INDEX_NAME.search(argument.name):
        has_classes = any(
            (axis := find_class_axis(values.shape, shape)) is not None and largest < shape[axis]
            for shape in variable_shapes
        )
        is_elementwise = values.shape in variable_shapes and not has_classes
        if is_elementwise or (argument.float_format and not has_classes):
            return ArrayConstraint(argument, ArrayRole.COUNT, low=0)
    is_mask = argument.dtype == "bool" or "mask" in argument.name.lower()
    for shape in () if is_mask else variable_shapes:
        axis = find_class_axis(values.shape, shape)
        # Beside a weight matrix, the axis may be a hidden size, and the classes may be fewer.
        lengths = {n for other in variable_shapes for n in other if n not in values.shape}
        if axis is not None and shape[axis] == min(
            (n for n in {*lengths, shape[axis]} if n > largest), default=0
        ):
            return ArrayConstraint(argument, ArrayRole.LABEL, class_count=shape[axis])
    return ArrayConstraint(argument, ArrayRole.DISCRETE)


def _apply_domain(
    constraint: ArrayConstraint, values: NDArray[Any], domain: ArgumentDomain
) -> ArrayConstraint:
    argument = constraint.argument
    dtype = argument.float_format or FORMATS["float64"]
    low, high = dtype.round([domain.low, domain.high]).tolist()
    if not (is_inside := domain._replace(low=low, high=high).contains_values(values, dtype)).all():
        raise InputError(
            f"the example's {argument.name} has the value {values[~is_inside].flat[0]:g}, which is "
            f"outside its domain {domain}"
        )
    role = constraint.role
    if domain.values:
        role = ArrayRole.DISCRETE
    elif argument.float_format and role in (ArrayRole.PROBABILITY, ArrayRole.DISCRETE):
        role = ArrayRole.PROBABILITY if low >= 0 and high <= 1 else ArrayRole.REAL
    return replace(
        constraint, role=role, low=low, high=high, choices=domain.values, is_declared=True
    )


def _find_ordered_pairs(
    constraints: Sequence[ArrayConstraint], values: Arrays
) -> tuple[tuple[int, int], ...]:
    indices = [
        index
        for index, constraint in enumerate(constraints)
        if constraint.role in (ArrayRole.REAL, ArrayRole.PROBABILITY, ArrayRole.COUNT)
        if not constraint.argument.is_parameter and not constraint.is_declared
    ]
    return tuple(
        (i, j)
        for i, j in itertools.permutations(indices, 2)
        if values[i].shape == values[j].shape and values[i].size >= _MIN_ORDERED_SIZE
        if (values[i] <= values[j]).all() and (values[i] != values[j]).any()
        # A probability below a positive number, or a rate below a count, is a coincidence.
        if constraints[i].role is constraints[j].role
    )
