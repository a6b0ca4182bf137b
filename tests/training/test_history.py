import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmlp import Network
from fastmlp.training import trainer
from fastmlp.training.state import History

X, Y = np.eye(4), [0, 1, 1, 0]


def compute_penalty(network):
    return network.weight_decay / 2 * sum((weights**2).sum() for weights in network.weights)


@pytest.mark.parametrize("max_run_steps", [1, 100])
def test_the_penalty_is_averaged_over_the_batches_of_an_epoch(max_run_steps, monkeypatch):
    monkeypatch.setattr(trainer, "MAX_RUN_STEPS", max_run_steps)
    network = Network([4, 3, 1], weight_decay=0.1)
    history = network.train(X, Y, 3, learning_rate=0, batch_size=1)
    assert_allclose(history.penalty, [compute_penalty(network)] * 3)


def test_the_penalty_of_lbfgs_is_that_of_the_accepted_weights():
    network = Network([4, 3, 1], weight_decay=0.1)
    history = network.train(X, Y, 3, solver="lbfgs")
    assert history.penalty[-1] == pytest.approx(compute_penalty(network))


def test_a_pickle_without_the_optional_fields_gets_defaults():
    history = History([3.0, 2.0, 1.0], [5.0, 4.0])
    del history.penalty, history.validation_epochs
    history = pickle.loads(pickle.dumps(history))
    assert (history.penalty, history.validation_epochs) == ([0, 0, 0], [2, 3])


def test_the_repr_summarizes_long_curves():
    assert repr(History(np.linspace(1, 0.5, 5000).tolist(), [2.0])) == (
        "History(loss=[1, ..., 0.5] (5,000 epochs), validation_loss=[2.0], validation_score=[])"
    )
