"""Lookups and projections in the model file."""

import copy
import json
import random

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

from fastmlp import storage
from fastmlp.estimators.tabular.derived_features import Supervision, fit_derived_features
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense
from fastmlp.predictor import Classes, Predictor
from fastmlp.tables.encoding import Curve, TableEncoding
from fastmlp.tables.frames import wrap_frame
from fastmlp.tables.schema import Schema
from tests.storage.test_format import mutate_file, write_with_checksum

pytestmark = pytest.mark.filterwarnings("ignore:Column .* of values are")


@pytest.fixture(scope="module")
def table():
    rng, row_count = np.random.default_rng(0), 600
    shops, is_positive = rng.integers(40, size=row_count), rng.random(row_count) < 0.5
    words = rng.choice(list("abcdefghijk"), (row_count, 5))
    adjectives = np.where(is_positive, "excellent", "terrible")
    X = pd.DataFrame(
        {
            "shop": [f"s{shop}" for shop in shops],
            "review": [" ".join(row) for row in np.column_stack([adjectives, words])],
            "embedding": list(rng.normal(size=(row_count, 800)) + is_positive[:, None]),
        }
    )
    return X, 1.0 * is_positive + shops % 2


@pytest.fixture(scope="module")
def saved(table, tmp_path_factory):
    """A logistic model of the derived features, and the path of its file."""
    (X, y), rng = table, np.random.default_rng(0)
    schema = Schema.infer(X)
    supervision = Supervision((y - y.mean())[:, None], np.ones(len(y)), np.arange(len(y)) % 5)
    fitted, _ = fit_derived_features(schema, wrap_frame(X), schema.transform(X), supervision)
    assert {lookup.tokenizer for lookup in fitted.lookups} == {None, "words"}
    features, x = range(len(schema.features), len(fitted.list_feature_sources())), np.r_[-9.0, 9]
    curves = tuple(Curve(feature, x, x, 0.0) for feature in features)
    encoding = TableEncoding(fitted.schema, curves, fitted.lookups, fitted.projection)
    architecture = Architecture((Dense(len(curves), 1, "sigmoid"),), "cross_entropy")
    model = Model(architecture, rng.normal(size=architecture.size))
    predictor = Predictor(encoding, [model], Classes(np.arange(2)), backend="arrays")
    path = tmp_path_factory.mktemp("model") / "model.fastmlp"
    storage.write(path, storage.Stored("TabularClassifier", predictor))
    return predictor, path


def read_contents(path):
    with safe_open(path, "np") as file:
        names = sorted(set(file.keys()) - {"checksum"})
        return json.loads(file.metadata()["fastmlp"]), {n: file.get_tensor(n) for n in names}


def test_a_loaded_model_computes_the_same_inputs_and_stores_no_word(table, saved):
    (X, _), (predictor, path) = table, saved
    loaded = storage.read(path).predictor
    np.testing.assert_array_equal(loaded.encoding.encode(X), predictor.encoding.encode(X))
    assert b"excellent" not in path.read_bytes()


@pytest.mark.parametrize(
    ("name", "transform", "message"),
    [
        ("lookups.0.keys", lambda t: t[::-1], "keys must be non-empty and strictly increasing"),
        ("lookups.0.keys", lambda t: t[:0], "keys must be non-empty and strictly increasing"),
        ("lookups.0.values", lambda t: t[1:], "values must have one non-empty row per key"),
        ("lookups.0.values", lambda t: t * np.nan, "values contains NaN"),
        ("projection.center", lambda t: t[1:], "center has shape"),
        ("projection.weights", lambda t: t[:, :0], "weights has shape"),
        ("projection.limit", lambda t: -t, "limit must not be negative"),
        ("curves.feature", lambda t: t + 1, "feature has an index outside"),
    ],
)
def test_invalid_tensors_are_rejected(name, transform, message, saved, tmp_path):
    description, tensors = read_contents(saved[1])
    tensors[f"encoding.{name}"] = transform(tensors[f"encoding.{name}"])
    with pytest.raises(ValueError, match=message):
        storage.read(write_with_checksum(tmp_path / "model.fastmlp", description, tensors))


@pytest.mark.parametrize(
    "fields",
    [
        *({"columns": columns} for columns in ([], [-1], [2], [3], [0, 1])),
        *({"columns": [1], "tokenizer": tokenizer} for tokenizer in (None, "sentences")),
    ],
)
def test_a_lookup_of_unsuitable_columns_is_rejected(fields, saved, tmp_path):
    description, tensors = read_contents(saved[1])
    description["encoding"]["lookups"][0] |= fields
    with pytest.raises(ValueError, match=r"lookups\.0\.(columns|tokenizer) must be"):
        storage.read(write_with_checksum(tmp_path / "model.fastmlp", description, tensors))


def test_vectors_over_the_limit_are_rejected(saved, tmp_path):
    description, tensors = read_contents(saved[1])
    columns = description["encoding"]["schema"]["columns"]
    columns.append(columns[2] | {"name": "long", "length": 2**20 - 1})
    with pytest.raises(ValueError, match="at most 1,048,576 vector values"):
        storage.read(write_with_checksum(tmp_path / "model.fastmlp", description, tensors))


def test_a_fuzzed_encoding_is_rejected_or_predicts(table, saved, tmp_path):
    rng, original, X, loaded_count = random.Random(0), read_contents(saved[1]), table[0][:3], 0
    for _ in range(300):
        description, tensors = copy.deepcopy(original)
        mutate_file(description["encoding"], tensors, rng)
        try:
            stored = storage.read(write_with_checksum(tmp_path / "model", description, tensors))
            assert stored.predictor.predict(X).shape == (3,)
            loaded_count += 1
        except ValueError as error:  # The mutation may have changed the expected columns.
            assert "Cannot load" in str(error) or "olumn" in str(error)  # noqa: PT017
    assert 10 < loaded_count < 200
