"""A non-finite weight is refused, also where an engine skips it because its input is 0."""

import pickle

import numpy as np
import pytest
from scipy import sparse

from fastmlp import MLPRegressor, Network

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("row_count", [1, 5, 100])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_an_estimator_refuses_a_weight_written_in_place(value, row_count, convert):
    mlp = MLPRegressor(hidden_layer_sizes=(128,), max_iter=1).fit(np.eye(200), np.arange(200))
    X = convert(np.zeros((row_count, 200)))
    mlp.predict(X)
    mlp.coefs_[0][3, 4] = value
    for estimator in (mlp, mlp, pickle.loads(pickle.dumps(mlp))):
        with pytest.raises(ValueError, match="weights contain NaN or infinity"):
            estimator.predict(X)


def test_a_write_through_an_earlier_view_is_detected():
    network = Network([3, 40, 1])
    row = network.weights[0][2]
    expected = network.forward([0, 1, 1])
    row[0] = np.nan
    with pytest.raises(ValueError, match="weights contain NaN or infinity"):
        network.forward([0, 1, 1])
    row[0] = 0
    np.testing.assert_array_equal(network.forward([0, 1, 1]), expected)


def test_the_scan_stops_when_no_view_is_left():
    network = Network([3, 40, 1])
    network.weights[0][2, 0] = 1
    network.forward([0, 1, 1])
    assert network.model._is_checked
