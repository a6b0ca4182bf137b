import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastmlp import MLPRegressor, Network

X, Y = np.eye(2), np.array([0.0, 1.0])
COPY_FUNCTIONS = {
    "method": lambda tensors: tensors.copy(),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda tensors: pickle.loads(pickle.dumps(tensors)),
}


@pytest.mark.parametrize("copy_tensors", COPY_FUNCTIONS.values(), ids=COPY_FUNCTIONS)
@pytest.mark.parametrize("name", ["weights", "biases", "coefs_", "intercepts_"])
def test_a_copy_is_a_snapshot_that_can_be_assigned_back(name, copy_tensors):
    if name.endswith("_"):
        model = MLPRegressor(hidden_layer_sizes=3, activation="tanh", random_state=0).partial_fit(
            X, Y
        )
        train_step = model.partial_fit
    else:
        model = Network([2, 3, 1])
        train_step = model.step
    expected = [array.tolist() for array in getattr(model, name)]
    snapshot = copy_tensors(getattr(model, name))
    train_step(X, Y)
    assert [array.tolist() for array in snapshot] == expected
    assert getattr(model, name)[0].tolist() != expected[0]
    setattr(model, name, snapshot)
    assert_array_equal(getattr(model, name)[0], expected[0])
