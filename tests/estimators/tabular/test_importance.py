"""Permutation importance, with derived features, wide tables and held-out periods."""

import numpy as np
import pandas as pd
import pytest

from fastmlp import TabularClassifier
from fastmlp.data.dataset import Dataset
from fastmlp.estimators.tabular import importance
from fastmlp.estimators.tabular.ensemble import Member
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense
from fastmlp.tables.columns import Column
from fastmlp.tables.encoding import Curve, Projection, TableEncoding
from fastmlp.tables.lookups import Lookup
from fastmlp.tables.schema import Schema
from fastmlp.training.settings import Settings
from fastmlp.training.state import History


def compute_linear_importances(coefficients, features, column_count, **derived):
    """Return the importances of an exact linear model with one input for each of `features`."""
    columns = tuple(Column(f"x{index}", "number", "number") for index in range(column_count))
    curves = tuple(Curve(feature, np.zeros(1), np.zeros(1), 0.0) for feature in features)
    inputs = np.random.default_rng(0).normal(size=(4000, len(curves)))
    dataset = Dataset.from_arrays(inputs, inputs @ np.array(coefficients, float)[:, None])
    model = Model(Architecture((Dense(len(curves), 1, "identity"),)), np.append(coefficients, 0.0))
    training, validation = map(dataset.select_rows, np.arange(4000).reshape(2, -1))
    member = Member(model, Settings(), 0.0, 0, training, validation, History(loss=[0.0] * 100))
    encoding = TableEncoding(Schema(columns, True, 4000), curves, **derived)
    return importance.compute_importances([member], encoding, 1)


def test_importance_of_a_linear_model_is_its_squared_coefficient():
    importances = compute_linear_importances([1, 2, 0], [0, 1, 3], column_count=4)
    np.testing.assert_allclose(importances, [0.2, 0.8, 0, 0], atol=0.02)


def test_a_lookup_counts_for_each_source_column():
    lookup = Lookup((0, 2), None, np.arange(1), np.ones((1, 1)))
    importances = compute_linear_importances([0, 1], [1, 3], column_count=3, lookups=(lookup,))
    np.testing.assert_allclose(importances, [0.5, 0, 0.5], atol=1e-9)


def test_a_projection_is_divided_by_the_variance_that_each_column_contributes():
    projection = Projection(np.zeros(3), np.array([1.0, 1, 10]), np.array([[0], [1], [0.2]]))
    importances = compute_linear_importances([1], [3], column_count=3, projection=projection)
    np.testing.assert_allclose(importances, [0, 0.2, 0.8])


def test_predicted_value_count_is_linear_in_the_column_count(monkeypatch):
    engine_type, value_counts = type(importance.open_prediction_engine()), []
    predict = engine_type.predict

    def count_values(engine, model, inputs):
        value_counts[-1] += inputs.size
        return predict(engine, model, inputs)

    monkeypatch.setattr(engine_type, "predict", count_values)
    monkeypatch.setattr(importance, "MAX_COST_FRACTION", 0)
    for column_count in (100, 400):
        value_counts.append(0)
        compute_linear_importances([1] * column_count, range(column_count), column_count)
    assert value_counts[1] == pytest.approx(4 * value_counts[0], rel=0.05)


def test_held_out_periods_of_one_class_find_the_informative_column():
    rng, labels = np.random.default_rng(0), np.arange(800) // 400
    X = pd.DataFrame({"day": rng.permutation(800), "noise": rng.normal(size=800)})
    y = labels[X.day]
    X["signal"] = 4 * y + rng.normal(size=800)
    model = TabularClassifier(time_column="day", ignore=["day"], epochs=20, random_state=0)
    assert model.fit(X, y).feature_importances_[2] > 0.9
