"""Newton's method, with the step rule and the rounding of the iterates as parameters."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from cumulant.reference.core.formats import Floats


class NewtonIteration:
    """The state of one minimization from `start`, an array of floats or of mpmath numbers.

    `step_rule(gradient, hessian)` returns the step, or raises LinAlgError if there is none.
    `round_iterate` is applied to each new iterate. Call `find_minimum`, or call `take_step` to
    advance several iterations with derivatives that are computed in one batch.
    """

    def __init__(
        self,
        start: Any,
        step_rule: Callable[[Floats, Floats], Floats],
        round_iterate: Callable[[Any], Any] = np.asarray,
    ) -> None:
        self._step_rule, self._round_iterate = step_rule, round_iterate
        self.iterates = [start]
        self.hessians: list[Floats] = []  # one for each step taken
        self.has_failed = False

    @property
    def iterate(self) -> Any:
        """The latest finite iterate."""
        return self.iterates[-1]

    def take_step(self, gradient: Floats, hessian: Floats) -> Floats | None:
        """Advance from `gradient` and `hessian` at `iterate`, and return the step.

        If there is no step or the new iterate is not finite, set `has_failed` and return None.
        """
        with contextlib.suppress(np.linalg.LinAlgError):
            step = self._step_rule(gradient, hessian)
            iterate = self._round_iterate(self.iterate + step)
            if np.isfinite(iterate.astype(float)).all():
                self.iterates.append(iterate)
                self.hessians.append(hessian)
                return step
        self.has_failed = True
        return None

    def find_minimum(
        self,
        compute_derivatives: Callable[[Any], tuple[Floats, Floats]],
        has_converged: Callable[[Floats], bool | np.bool_],
        max_steps: int,
    ) -> bool:
        """Return whether `has_converged(step)` becomes true within `max_steps` steps.

        `compute_derivatives(iterate)` returns the gradient and the Hessian.
        """
        for _ in range(max_steps):
            if (step := self.take_step(*compute_derivatives(self.iterate))) is None:
                return False
            if has_converged(step):
                return True
        return False
