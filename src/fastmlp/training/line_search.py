"""The line search of Moré and Thuente (1994), with the constants that SciPy's L-BFGS-B uses."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

DECREASE_FACTOR, CURVATURE_FACTOR = 1e-3, 0.9  # Of the strong Wolfe conditions.
INTERVAL_TOLERANCE = 0.1  # The relative width at which the bracket is not narrowed further.
SHRINK_FACTOR = 0.66  # A bracket that shrinks less than this in two trials is bisected.
MIN_EXTRAPOLATION, MAX_EXTRAPOLATION = 1.1, 4.0
MAX_STEP, MAX_TRIAL_COUNT = 1e10, 20


class Trial(NamedTuple):
    """The cost at a step along the search direction, and its derivative by the step."""

    step: float
    cost: float
    slope: float

    def subtract_slope(self, slope: float) -> Trial:
        return Trial(self.step, self.cost - self.step * slope, self.slope - slope)


def search_line(evaluate_step: Callable[[float], Trial], start: Trial, step: float) -> Trial | None:
    """Return the last trial, which is acceptable, or None if `MAX_TRIAL_COUNT` trials find none."""
    if not start.slope < 0:
        return None
    trial = best = other = start
    is_bracketed, is_first_stage = False, True
    required_slope, widths = DECREASE_FACTOR * start.slope, (2 * MAX_STEP, MAX_STEP)
    bounds = 0.0, (1 + MAX_EXTRAPOLATION) * step

    def is_bracket_exhausted() -> bool:
        is_narrow = bounds[1] - bounds[0] <= INTERVAL_TOLERANCE * bounds[1]
        return is_bracketed and (is_narrow or not bounds[0] < step < bounds[1])

    for _ in range(MAX_TRIAL_COUNT):
        trial = trial if trial.step == step else evaluate_step(step)
        has_decreased = trial.cost <= start.cost + step * required_slope
        is_flat = abs(trial.slope) <= -CURVATURE_FACTOR * start.slope
        if (has_decreased and (is_flat or step == MAX_STEP)) or is_bracket_exhausted():
            return trial
        is_first_stage &= not (has_decreased and trial.slope >= 0)
        # The first stage minimizes the cost minus the required decrease.
        offset = required_slope * (is_first_stage and trial.cost <= best.cost and not has_decreased)
        points = [point.subtract_slope(offset) for point in (best, other, trial)]
        with np.errstate(all="ignore"):
            step = _choose_step(points[0], points[1], points[2], is_bracketed, bounds)
        if points[2].cost > points[0].cost:
            other, is_bracketed = trial, True
        elif points[2].slope * points[0].slope < 0:
            best, other, is_bracketed = trial, best, True
        else:
            best = trial
        if is_bracketed:
            width = abs(other.step - best.step)
            if width >= SHRINK_FACTOR * widths[0]:
                step = (best.step + other.step) / 2
            widths = widths[1], width
            bounds = min(best.step, other.step), max(best.step, other.step)
        else:
            advance = step - best.step
            bounds = step + MIN_EXTRAPOLATION * advance, step + MAX_EXTRAPOLATION * advance
        step = best.step if is_bracket_exhausted() else min(max(0.0, step), MAX_STEP)
    return None


def _choose_step(
    best: Trial, other: Trial, trial: Trial, is_bracketed: bool, bounds: tuple[float, float]
) -> float:
    """Return the next step, by the paper's four cases. `best` and `other` end the interval."""
    advance, cubic = trial.step - best.step, _minimize_cubic(trial, best)
    if trial.cost > best.cost:
        curvature = np.divide(best.cost - trial.cost, advance) + best.slope
        quadratic = best.step + best.slope / curvature / 2 * advance
        is_cubic_nearer = abs(cubic - best.step) < abs(quadratic - best.step)
        return cubic if is_cubic_nearer else (cubic + quadratic) / 2

    def get_distance(step: float) -> float:
        return abs(step - trial.step)

    secant = trial.step - np.divide(trial.slope, trial.slope - best.slope) * advance
    if trial.slope * best.slope < 0:
        return max(secant, cubic, key=get_distance)
    bound = bounds[int(advance > 0)]
    if abs(trial.slope) >= abs(best.slope):
        return _minimize_cubic(trial, other) if is_bracketed else bound
    if not (cubic - trial.step) * advance > 0:  # The cubic has no minimum beyond the trial.
        cubic = bound
    if not is_bracketed:
        return min(max(max(secant, cubic, key=get_distance), bounds[0]), bounds[1])
    limit = trial.step + SHRINK_FACTOR * (other.step - trial.step)
    return (min if advance > 0 else max)(limit, min(secant, cubic, key=get_distance))


def _minimize_cubic(a: Trial, b: Trial) -> float:
    """Return the minimizer of the cubic that interpolates `a` and `b`, or NaN if it has none."""
    theta = np.divide(3 * (a.cost - b.cost), b.step - a.step) + a.slope + b.slope
    scale = np.max(np.abs([theta, a.slope, b.slope]))  # Avoids overflow.
    root = scale * np.sqrt((theta / scale) ** 2 - (a.slope / scale) * (b.slope / scale))
    gamma = math.copysign(root, b.step - a.step)
    ratio = (gamma - a.slope + theta) / np.float64(2 * gamma - a.slope + b.slope)
    return a.step + ratio * (b.step - a.step)
