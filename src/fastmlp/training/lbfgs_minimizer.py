"""L-BFGS (Liu and Nocedal, 1989) on a flat vector.

It takes the steps of SciPy's L-BFGS-B without bounds, which scikit-learn uses, up to rounding. The
two-loop recursion is several times faster than that method's compact matrices.
"""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg.blas import daxpy, ddot, idamax

from fastmlp.model.primitives import Array
from fastmlp.training.line_search import MAX_STEP, Trial, search_line

MEMORY_SIZE = 10  # The iterations from which the curvature is estimated.
EPSILON = float(np.finfo(np.float64).eps)


class LbfgsMinimizer:
    """`point`, `cost` and `gradient` are those of the last accepted iteration."""

    def __init__(self, evaluate: Callable[[Array], tuple[float, Array]], point: Array) -> None:
        """`evaluate` returns the cost and a new float64 gradient array."""
        self._evaluate, self.point, self.is_converged = evaluate, point, False
        self.cost, self.gradient = evaluate(point)
        self._history: deque[tuple[Array, Array, float]] = deque(maxlen=MEMORY_SIZE)  # s, y, s·y

    def iterate_steps(self, gradient_tolerance: float, cost_tolerance: float) -> Iterator[None]:
        """Yield after each iteration, until a tolerance is met or no step lowers the cost."""
        is_first = True
        while abs(self.gradient[idamax(self.gradient)]) > gradient_tolerance:
            cost, direction = self.cost, self._compute_direction()
            step = min(1 / np.linalg.norm(direction), MAX_STEP) if is_first else 1.0
            if self._take_step(direction, float(step)):
                yield
                if cost - self.cost <= cost_tolerance * max(abs(cost), abs(self.cost), 1):
                    break
                is_first = False
            elif self._history:
                self._history.clear()
            else:
                return
        self.is_converged = True

    def _compute_direction(self) -> Array:
        direction, coefficients = -self.gradient, []
        for s, y, curvature in reversed(self._history):
            coefficients.append(ddot(s, direction) / curvature)
            daxpy(y, direction, a=-coefficients[-1])
        if self._history:
            _, y, curvature = self._history[-1]
            direction *= curvature / (ddot(y, y) or np.inf)
        for s, y, curvature in self._history:
            daxpy(s, direction, a=coefficients.pop() - ddot(y, direction) / curvature)
        return direction

    def _take_step(self, direction: Array, initial_step: float) -> bool:
        """Search along `direction`, and return whether a step was accepted."""
        point, gradient = self.point, self.gradient

        def evaluate_step(step: float) -> Trial:
            nonlocal point, gradient
            point = daxpy(direction, self.point.copy(), a=step)
            cost, gradient = self._evaluate(point)
            return Trial(step, cost, ddot(gradient, direction))

        start = Trial(0.0, self.cost, ddot(self.gradient, direction))
        if not (trial := search_line(evaluate_step, start, initial_step)):
            return False
        curvature = (trial.slope - start.slope) * trial.step
        if curvature > EPSILON * -start.slope * trial.step:
            direction *= trial.step
            self._history.append((direction, gradient - self.gradient, curvature))
        self.point, self.cost, self.gradient = point, trial.cost, gradient
        return True
