"""The graph oracle: a function's own formula, evaluated and differentiated in exact arithmetic."""

from cumulant.reference.graph.accuracy_loss import AccuracyLoss, locate_accuracy_loss
from cumulant.reference.graph.exact import ExactArray, Tolerance
from cumulant.reference.graph.nodes import Graph, Source
from cumulant.reference.graph.oracle import (
    compute_hvp,
    compute_jvp,
    compute_values,
    compute_vjp,
    satisfies_guards,
)
from cumulant.reference.graph.rounding import find_rounded_kinks, find_rounded_sorts

__all__ = [
    "AccuracyLoss",
    "ExactArray",
    "Graph",
    "Source",
    "Tolerance",
    "compute_hvp",
    "compute_jvp",
    "compute_values",
    "compute_vjp",
    "find_rounded_kinks",
    "find_rounded_sorts",
    "locate_accuracy_loss",
    "satisfies_guards",
]
