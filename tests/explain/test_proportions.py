"""Wilson's interval against SciPy's."""

import numpy as np
import pytest
from scipy.stats import binomtest

from fastmlp.explain.proportions import compute_wilson_interval


@pytest.mark.parametrize(("success_count", "row_count"), [(0, 5), (1, 1), (7, 20), (990, 1000)])
def test_equal_weights_give_scipys_interval(success_count, row_count):
    outcomes = np.arange(row_count + 3) < success_count
    weights = 2.5 * (np.arange(row_count + 3) < row_count)  # Rows of weight 0 do not count.
    expected = binomtest(success_count, row_count).proportion_ci(method="wilson")
    assert compute_wilson_interval(outcomes, weights) == pytest.approx(tuple(expected), abs=1e-12)
