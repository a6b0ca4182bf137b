"""The Levenberg-Marquardt solver, against finite differences and closed-form solutions."""

import tracemalloc

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from fastmlp import Activation, Network
from fastmlp.data.dataset import Dataset
from fastmlp.engines.arrays.engine import ArrayEngine
from fastmlp.engines.arrays.row_gradients import BLOCK_ROW_COUNT
from fastmlp.training.least_squares import LeastSquares
from fastmlp.training.monitor import DivergenceError
from fastmlp.training.settings import Settings

X = np.random.default_rng(0).uniform(-1, 1, (150, 2))
Y = np.c_[np.sin(2 * X[:, 0]) * X[:, 1], np.exp(X[:, 0] * X[:, 1])]
MASK = np.arange(16).reshape(8, 2) % 3 > 0


def create_network(**options):
    return Network([2, 8, 8, 2], ["tanh", "tanh", "identity"], **options)


@pytest.mark.parametrize("row_count", [1, BLOCK_ROW_COUNT, BLOCK_ROW_COUNT + 1])
@pytest.mark.parametrize("output_activation", ["identity", "sigmoid", "softmax"])
def test_the_matrix_and_the_gradient_match_finite_differences(row_count, output_activation):
    rng = np.random.default_rng(row_count)
    activations = ["tanh", "gelu", output_activation]
    options = {"bias": [True, False, True], "residual": True, "connections": [MASK, None, None]}
    model = Network([2, 8, 3, 2], activations, **options).model
    inputs, targets, weights = (rng.random((2 * row_count, *shape)) for shape in ([2], [2], []))
    dataset = Dataset(inputs, targets, weights, np.arange(1, 2 * row_count, 2))
    problem = LeastSquares(ArrayEngine(), model, dataset, Settings("lm"))
    point, root_weights = problem.get_point(), np.sqrt(weights[1::2] / weights[1::2].mean())

    def compute_residuals(point):
        errors = problem.evaluate_point(point).outputs - targets[1::2]
        return (root_weights[:, None] * errors).ravel()

    steps = 1e-6 * np.eye(len(point))
    jacobian = np.array(
        [compute_residuals(point + h) - compute_residuals(point - h) for h in steps]
    )
    jacobian /= 2e-6
    assert len(point) == model.architecture.size - np.count_nonzero(~MASK)
    matrix = problem.compute_gauss_newton(point)
    np.testing.assert_allclose(matrix, np.tril(jacobian @ jacobian.T), atol=1e-6)
    gradient = problem.backpropagate_residuals(*map(problem.evaluate_point, (point, point + 0.1)))
    np.testing.assert_allclose(gradient, jacobian @ compute_residuals(point + 0.1), atol=1e-6)


def test_a_linear_network_converges_to_the_ridge_solution():
    network = Network([2, 2], "identity", weight_decay=0.1)
    history = network.train(X, Y, solver="lm")
    centered = X - X.mean(axis=0)
    expected = np.linalg.solve(centered.T @ centered + 0.1 * len(X) * np.eye(2), centered.T @ Y)
    np.testing.assert_allclose(network.weights[0], expected.T, atol=1e-7)
    assert len(history.loss) < 20


@pytest.mark.parametrize(
    "options",
    [{}, {"residual": True}, {"connections": [MASK, None, None]}, {"precision": "float32"}],
    ids=lambda options: "".join(options),
)
def test_it_is_far_more_precise_than_lbfgs(options):
    network, reference = create_network(**options), create_network(**options)
    network.train(X, Y, 60, solver="lm")
    reference.train(X, Y, 600, solver="lbfgs")
    assert network.cost(X, Y) < reference.cost(X, Y) / 100
    if "connections" in options:
        assert not network.model.views[0]["weights"][~MASK.T].any()


def test_the_history_holds_the_falling_cost_and_the_validation_loss():
    network = create_network(weight_decay=1e-4, frozen_layers=[1])
    history = network.train(X, Y, 8, solver="lm", validation=(X[:9], Y[:9]))
    assert len(history.loss) == 8
    assert (np.diff(history.loss) < 0).all()
    assert history.loss[-1] == pytest.approx(network.cost(X, Y))
    assert history.penalty[-1] == pytest.approx(5e-5 * sum((w**2).sum() for w in network.weights))
    expected = network.cost(X[:9], Y[:9]) - history.penalty[-1]
    assert history.validation_loss[-1] == pytest.approx(expected)


def test_frozen_tensors_do_not_change():
    network = create_network(frozen_layers=[0], train_biases=False)
    weights, biases = network.weights.copy(), network.biases.copy()
    network.train(X, Y, 5, solver="lm")
    assert list(map(np.array_equal, weights, network.weights, strict=True)) == [True, False, False]
    np.testing.assert_equal(network.biases.copy(), biases)


def test_class_indices_and_custom_activations_train():
    network = Network([2, 6, 3], [Activation("sine", np.sin, np.cos), "softmax"])
    labels = np.digitize(X.sum(axis=1), [-0.4, 0.4])
    network.train(X, labels, 20, solver="lm")
    assert (network.forward(X).argmax(axis=1) == labels).all()


def test_a_callback_can_write_the_weights_and_stop():
    network, initial = create_network(), create_network().model.parameters

    def reset_weights(epoch):
        if epoch.number == 20:
            network.model.parameters[:] = initial
        return epoch.number == 21

    losses = network.train(X, Y, solver="lm", callbacks=[reset_weights]).loss
    assert len(losses) == 21
    assert losses[20] > 10 * losses[19]


def test_the_result_does_not_depend_on_the_thread_count():
    networks = [Network([2, 20, 20, 2], "tanh", n_threads=count) for count in (1, 2)]
    for count, network in enumerate(networks, 1):
        with threadpool_limits(count):
            network.train(np.tile(X, (4, 1)), np.tile(Y, (4, 1)), 3, solver="lm")
    np.testing.assert_array_equal(*(network.model.parameters for network in networks))


def test_memory_does_not_hold_the_jacobian():
    network, inputs, targets = create_network(), np.tile(X, (200, 1)), np.tile(Y, (200, 1))
    network.train(X, Y, 1, solver="lm")
    tracemalloc.start()
    network.train(inputs, targets, 1, solver="lm")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < targets.nbytes * network.model.architecture.size / 8


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (Network([2, 70, 70, 2]), "5,000 trainable parameters.* 5,322.*lbfgs"),
        (create_network(loss="huber"), "squared_error.*huber"),
        (create_network(dropout=0.1), "dropout=0"),
    ],
)
def test_unsupported_networks_are_refused(network, message):
    with pytest.raises(ValueError, match=message):
        network.train(X, Y, solver="lm")


def test_an_overflowing_cost_is_reported_as_divergence():
    with pytest.raises(DivergenceError):
        create_network().train(X, 1e200 * Y, solver="lm")


def test_a_dask_array_is_refused():
    distributed, array = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
    with (
        distributed.Client(processes=False, n_workers=1, dashboard_address=None),
        pytest.raises(ValueError, match="not a Dask collection"),
    ):
        create_network().train(array.from_array(X), Y, solver="lm")
