import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmlp import Network


@pytest.mark.parametrize(
    ("initializer", "deviation"),
    [("he", (2 / 200) ** 0.5), ("glorot", (2 / 300) ** 0.5), ("zeros", 0), (0.3, 0.3), (2, 2)],
)
def test_weights_have_the_stated_deviation_and_biases_are_zero(initializer, deviation):
    network = Network([200, 100], initializer=initializer)
    assert_allclose(np.sqrt(np.mean(network.weights[0] ** 2)), deviation, rtol=0.02)
    assert not network.biases[0].any()


def test_a_masked_layer_counts_only_its_connections():
    mask = np.tile(np.eye(4), (100, 50))  # Each unit has 50 inputs, and each input 100 units.
    weights = Network([200, 400], connections=[mask], initializer="glorot").weights[0]
    assert_allclose(weights[mask == 1].std(), (2 / 150) ** 0.5, rtol=0.02)
    assert not weights[mask == 0].any()


def test_hidden_units_that_start_at_zero_stay_equal():
    network = Network([2, 3, 1], initializer="zeros")
    network.train([[0, 1], [1, 0], [1, 1]], [1, 1, 0], 50)
    assert network.weights[0].any()
    assert_allclose(network.weights[0], network.weights[0][[0, 0, 0]])


@pytest.mark.parametrize("initializer", ["xavier", -1, np.nan, True, [0.1]], ids=repr)
def test_an_invalid_initializer_raises_value_error(initializer):
    with pytest.raises(ValueError, match="initializer"):
        Network([2, 1], initializer=initializer)
