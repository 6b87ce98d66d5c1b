"""The mathematics: every operation with its domain, its regimes and its mpmath oracle."""

from cumulant.reference.core.precision import UndecidedError
from cumulant.reference.evaluation import evaluate
from cumulant.reference.families import FAMILIES
from cumulant.reference.operations import OPERATIONS, find_operation
from cumulant.reference.user_defined.definition import define

__all__ = ["FAMILIES", "OPERATIONS", "UndecidedError", "define", "evaluate", "find_operation"]
