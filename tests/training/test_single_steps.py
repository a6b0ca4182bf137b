"""`Network.step` and `partial_fit` keep an engine open, which must not change any result."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastmlp import MLPRegressor, Network
from fastmlp.engines.compiled import engine as compiled


def run_random_steps(seed):
    """Take steps with random changes between them. Return all costs and final parameters."""
    rng, costs = np.random.default_rng(seed), []
    mask = rng.random((5, 3)) < 0.7
    net = Network(
        [3, 5, 2],
        ["relu", "softmax"],
        loss="cross_entropy",
        connections=[mask, None],
        dropout=0.2 * (seed % 2),
        precision=["float64", "float32"][seed // 2 % 2],
    )
    row_count, are_labels, learning_rate = 4, False, 0.3
    for change in rng.integers(12, size=60):
        match change:
            case 0:
                row_count = int(rng.integers(1, 6))
            case 1:
                are_labels = not are_labels
            case 2:
                net.weight_decay = rng.random() / 10
            case 3:
                net.train_biases = not net.train_biases
            case 4:
                net.weights[0][...] = rng.normal(size=(5, 3))
            case 5:
                net.train(np.eye(3), [0, 1, 0], epochs=2, solver="adam")
            case 6:
                net.train(np.eye(3), [0, 1, 0], epochs=2, momentum=0.9)
            case 8:
                learning_rate = rng.random()
            case 7:
                net = pickle.loads(pickle.dumps(net))
        X, labels = rng.normal(size=(row_count, 3)), rng.integers(2, size=row_count)
        costs.append(net.step(X, labels if are_labels else np.eye(2)[labels], learning_rate))
    return np.concatenate([costs, net.history.loss, net.model.parameters])


@pytest.mark.parametrize("seed", range(8))
def test_reused_launch_matches_a_new_launch_bitwise(monkeypatch, seed):
    actual = run_random_steps(seed)
    monkeypatch.setattr(compiled, "MAX_COPIED_INPUT_SIZE", 0)
    monkeypatch.setattr("fastmlp.network.MAX_STEPPER_INPUT_SIZE", 0)
    assert_array_equal(actual, run_random_steps(seed))


@pytest.mark.parametrize(("precision", "rate"), [("float64", 1e300), ("float32", 1e39)])
def test_diverging_step_is_rolled_back(precision, rate):
    net, reference = (Network([1, 5, 1], "identity", precision=precision) for _ in range(2))
    assert net.step([1], [2]) == reference.step([1], [2])
    with pytest.raises(ValueError, match="learning rate"):
        net.step([1e10], [2], rate)
    assert net.step([3], [1]) == reference.step([3], [1])
    assert_array_equal(net.model.parameters, reference.model.parameters)


def run_partial_fits():
    """Call `partial_fit` with refilled arrays, and with writes to `coefs_` between the calls."""
    rng, X, y = np.random.default_rng(0), np.empty((9, 3)), np.empty(9)
    mlp = MLPRegressor(hidden_layer_sizes=5, dropout=0.1, random_state=0)
    for index in range(20):
        X[...], y[...] = rng.normal(size=(9, 3)), rng.normal(size=9)
        mlp.partial_fit(X, y, sample_weight=rng.random(9) if index % 8 > 3 else None)
        if index == 5:
            mlp.coefs_[0][...] = 0.5
        if index == 10:
            mlp.coefs_ = [2 * weights for weights in mlp.coefs_]
        yield mlp


def test_open_engine_of_partial_fit_matches_a_new_engine_bitwise():
    *_, actual = run_partial_fits()
    for expected in run_partial_fits():
        expected._partial_fit_session = None
    assert actual.loss_curve_ == expected.loss_curve_
    assert_array_equal(actual.coefs_[0], expected.coefs_[0])


def test_consecutive_steps_reuse_their_launch(monkeypatch):
    launches, create_launch = [], compiled.KernelLaunch
    monkeypatch.setattr(
        compiled, "KernelLaunch", lambda *args: launches.append(args) or create_launch(*args)
    )
    network, mlp = Network([2, 3, 1]), MLPRegressor(hidden_layer_sizes=3)
    for value in range(5):
        network.step([value, 1], [0.5], learning_rate=0.1 * value)
        mlp.partial_fit([[value, 1.0]], [0.5])
    assert len(launches) == 3  # `partial_fit` has one on the caller's arrays, and one on copies.
