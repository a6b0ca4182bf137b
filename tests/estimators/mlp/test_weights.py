"""Writing to `coefs_` and `intercepts_` takes effect."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from fastmlp import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.RandomState(3).normal(size=(40, 3))
y = X.argmax(axis=1)
ONES = [np.ones((3, 2)), np.ones((2, 1))]


@pytest.fixture
def mlp():
    options = {"solver": "sgd", "momentum": 0, "max_iter": 2, "random_state": 0}
    return MLPRegressor(hidden_layer_sizes=2, activation="identity", **options).partial_fit(X, y)


def test_writes_in_place_by_item_and_of_the_whole_list(mlp):
    mlp.intercepts_ = [[0, 0], [5]]
    mlp.coefs_[0] = ONES[0]
    mlp.coefs_[1][:] = 3
    expected = 6 * X.sum(axis=1) + 5
    assert_allclose(mlp.predict(X), expected)
    loss = mlp.set_params(alpha=0).partial_fit(X, y).loss_
    assert loss == pytest.approx(((expected - y) ** 2).mean() / 2)


def test_a_list_read_earlier_can_be_assigned_back(mlp):
    before, saved = mlp.predict(X), mlp.coefs_
    mlp.coefs_ = ONES
    assert not np.allclose(mlp.predict(X), before)
    mlp.coefs_ = saved
    assert_array_equal(mlp.predict(X), before)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([ONES[0], np.ones((1, 2))], r"\(2, 1\), but got shape \(1, 2\)"),
        ([ONES[0], np.nan * ONES[1]], "NaN"),
        (ONES[:1], "needs 2 arrays"),
    ],
)
def test_invalid_weights_raise_and_preserve_state(mlp, values, message):
    before = mlp.predict(X)
    with pytest.raises(ValueError, match=message):
        mlp.coefs_ = values
    assert_array_equal(mlp.predict(X), before)


def test_replacing_the_weights_from_a_callback_raises(mlp):
    with pytest.raises(ValueError, match="during training"):
        mlp.fit(X, y, callbacks=[lambda epoch: setattr(mlp, "coefs_", ONES)])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_unfitted_estimator_predicts_and_trains_from_assigned_weights(mlp, method):
    unfitted = clone(mlp.set_params(warm_start=True))
    unfitted.coefs_ = mlp.coefs_
    with pytest.raises(NotFittedError):
        unfitted.predict(X)
    unfitted.intercepts_ = mlp.intercepts_
    assert_array_equal(unfitted.predict(X), mlp.predict(X))
    with pytest.raises(ValueError, match="expecting 3 features"):
        unfitted.predict(X[:, :2])
    assert_allclose(
        getattr(unfitted, method)(X, y).predict(X), getattr(mlp, method)(X, y).predict(X)
    )


@pytest.mark.parametrize("labels", [np.array(list("abc"))[y], y > 0, X > 0])
def test_assigned_weights_and_classes_make_a_classifier(labels):
    source, unfitted = MLPClassifier(4, max_iter=2).fit(X, labels), MLPClassifier()
    for name in ("coefs_", "intercepts_", "classes_", "out_activation_"):
        setattr(unfitted, name, getattr(source, name))
    assert_array_equal(unfitted.predict_proba(X), source.predict_proba(X))
    assert_array_equal(unfitted.predict(X), source.predict(X), strict=True)
