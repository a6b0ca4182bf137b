"""The kernels that serve few rows, against the engine's prediction and NumPy."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastmlp.engines import build_interpolator, open_prediction_engine, pack_ensemble
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense, Embedding
from fastmlp.predictor import Numbers, Predictor
from fastmlp.tables.encoding import Curve, evaluate_curves

POSITIONS = np.random.default_rng(1).uniform(-1, 8, (40, 3)).astype(np.float32)


def build_members(unit_counts=(19, 19, 19)):
    rng, embedding = np.random.default_rng(0), Embedding((7, 2, 5), (True, True, False))
    architectures = [
        Architecture((embedding, Dense(12, count, "silu"), Dense(count, 2, "identity")))
        for count in unit_counts
    ]
    return [Model(each, rng.normal(size=each.size).astype(np.float32)) for each in architectures]


def predict_each(models, rows):
    engine = open_prediction_engine()
    return np.stack([engine.predict(model, POSITIONS)[rows] for model in models])


@pytest.mark.parametrize("row_count", [1, 2, 16])
def test_packed_members_equal_a_large_batch(row_count):
    models = build_members()
    outputs, is_finite = pack_ensemble(models).try_predict(POSITIONS[:row_count])
    assert is_finite
    np.testing.assert_array_equal(outputs, predict_each(models, slice(row_count)))


def test_a_write_to_any_parameter_is_served():
    models = build_members()
    ensemble = pack_ensemble(models)
    for index in range(models[1].architecture.size):
        for row in (index % 5, 5 + index % 7):
            ensemble.try_predict(POSITIONS[[row]])
            models[1].parameters[index] += 0.25
            actual = ensemble.try_predict(POSITIONS[[row]])[0]
            np.testing.assert_array_equal(actual, predict_each(models, [row]))


def test_non_finite_inputs_are_reported():
    assert not pack_ensemble(build_members()).try_predict(np.array([[0, np.nan, 0]]))[1]


@pytest.mark.parametrize("unit_counts", [(19, 19), (19, 40)])
def test_a_predictor_and_its_copies_average_the_members(unit_counts):
    models = build_members(unit_counts)
    predictor = Predictor(None, models, Numbers())
    expected = predict_each(models, [0]).mean(axis=0, dtype=float)
    np.testing.assert_array_equal(predictor.predict(POSITIONS[:1]), expected)
    copies = copy.deepcopy(predictor), pickle.loads(pickle.dumps(predictor))
    models[0].parameters[:] = 0
    for each in copies:
        np.testing.assert_array_equal(each.predict(POSITIONS[:1]), expected)


def test_threads_share_a_packed_ensemble():
    models, rows = build_members((300,) * 4), np.arange(2000) % len(POSITIONS)
    ensemble = pack_ensemble(models)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda row: ensemble.try_predict(POSITIONS[[row]])[0], rows))
    np.testing.assert_array_equal(np.concat(results, axis=1), predict_each(models, rows))


@pytest.mark.parametrize("row_count", [1, 63, 64, 200])
def test_interpolator_equals_numpy(row_count):
    rng = np.random.default_rng(row_count)
    curves = [
        Curve(size % 3, np.sort(rng.normal(size=size)), rng.normal(size=size), 9.0)
        for size in (1, 2, 3, 4, 7, 8, 9, 160)
    ]
    knots = np.concat([curve.x for curve in curves[:-1]])
    values = [*knots, *rng.normal(size=50), *[np.nan, np.inf, -np.inf, 1e308] * 3]
    features = rng.choice(values, (row_count, 3))
    actual = build_interpolator(curves, np.dtype(np.float32))(features)
    np.testing.assert_array_equal(actual, evaluate_curves(curves, features, np.float32))
    with pytest.raises(ValueError, match="needs 3 columns, got 2"):
        build_interpolator(curves, np.dtype(np.float32))(features[:, :2])
