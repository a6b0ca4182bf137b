"""The L-BFGS minimizer against SciPy's L-BFGS-B."""

import numpy as np
import pytest
from scipy.optimize import minimize, rosen, rosen_der

from fastmlp.training.lbfgs_minimizer import LbfgsMinimizer

OBJECTIVES = {
    "rosenbrock": lambda x: (rosen(x), rosen_der(x)),
    "oscillating": lambda x: (np.sum(x * x / 20 + np.sin(3 * x)), x / 10 + 3 * np.cos(3 * x)),
    "flat": lambda x: (np.log1p(x @ x), 2 * x / (1 + x @ x)),
    "kinked": lambda x: (np.abs(x).sum(), np.sign(x)),
    "concave": lambda x: (np.sum(x**4 / 1e4 - x * x), x**3 / 2500 - 2 * x),
}


def record_points(objective, points):
    return lambda x: (points.append(x.copy()), objective(x))[1]


@pytest.mark.parametrize("objective", OBJECTIVES.values(), ids=OBJECTIVES)
@pytest.mark.parametrize("seed", range(20))
def test_the_first_evaluations_are_at_scipys_points(objective, seed):
    start = np.random.default_rng(seed).normal(0, 10.0 ** (seed % 4 - 2), 7)
    actual, expected, options = [], [], {"gtol": 1e-5, "ftol": 1e-9}
    minimize(
        record_points(objective, expected), start, jac=True, method="L-BFGS-B", options=options
    )
    list(LbfgsMinimizer(record_points(objective, actual), start).iterate_steps(1e-5, 1e-9))
    np.testing.assert_allclose(actual[:16], expected[:16], rtol=1e-6, atol=1e-7)


def test_it_converges_to_the_minimum():
    minimizer = LbfgsMinimizer(OBJECTIVES["rosenbrock"], np.zeros(30))
    list(minimizer.iterate_steps(1e-8, 0))
    assert minimizer.is_converged
    np.testing.assert_allclose(minimizer.point, 1, atol=1e-7)


def test_a_failed_line_search_keeps_the_last_accepted_point():
    minimizer = LbfgsMinimizer(lambda x: (x.sum(), -np.ones(2)), np.zeros(2))  # Wrong sign.
    assert list(minimizer.iterate_steps(0, 0)) == []
    assert not minimizer.is_converged
    assert minimizer.point.tolist() == [0, 0]
