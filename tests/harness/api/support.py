"""Helpers for the tests of example calls."""

from cumulant.harness.core.derivative import Derivative
from cumulant.harness.core.example_call import ExampleCall
from cumulant.harness.engine.example.binding import create_comparator
from cumulant.harness.engine.example.mismatch import ExampleSample
from cumulant.harness.inputs.example.seeds import ONES
from cumulant.reference.graph import Tolerance


def measure_entry(function, arguments, variable=None, entry=0):
    """Return the exact and the actual flat `entry` of the value, or of a gradient."""
    comparator = create_comparator(ExampleCall(function, arguments))
    derivative = Derivative() if variable is None else Derivative(1, (variable,))
    values = comparator.example
    seeds = comparator.create_seeds(ExampleSample(values, derivative, ONES))
    (exact,) = comparator.oracle.compute_results(values, derivative, seeds, Tolerance())
    (actual,) = comparator.subject.compute_results(values, derivative, seeds)
    return exact.values.flat[entry], actual.flat[entry]
