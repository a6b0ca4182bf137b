"""The working memory and the caches of a prediction."""

import tracemalloc

import numpy as np

from fastmlp import TabularRegressor
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense
from fastmlp.predictor import Classes, Predictor
from fastmlp.tables import encoding
from fastmlp.tables.schema import Schema


def test_memory_of_predicted_labels_does_not_grow_with_the_class_count(monkeypatch):
    monkeypatch.setattr(encoding, "INPUT_BLOCK_SIZE", 2**16)
    rng, class_count = np.random.default_rng(0), 500
    X, x = rng.normal(size=(10_000, 2)), np.array([-9.0, 9])
    curves = tuple(encoding.Curve(feature, x, x, 0.0) for feature in range(2))
    architecture = Architecture((Dense(2, class_count, "softmax"),), "cross_entropy")
    predictor = Predictor(
        encoding.TableEncoding(Schema.infer(X), curves),
        [Model(architecture, rng.normal(size=architecture.size)) for _ in range(2)],
        Classes(np.arange(class_count)),
        backend="arrays",
    )
    tracemalloc.start()
    try:
        labels = predictor.predict(X)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < len(X) * class_count * 8 / 10
    np.testing.assert_array_equal(labels[-500:], predictor.compute_outputs(X[-500:]).argmax(axis=1))


def test_one_row_follows_changes_to_the_members():
    rng = np.random.default_rng(0)
    rows = [{"x": rng.normal(), "town": f"town {rng.integers(40)}"} for _ in range(400)]
    y = [row["x"] + int(row["town"][5:]) for row in rows]
    model = TabularRegressor(effort="fast", epochs=2, random_state=0).fit(rows, y)
    encoding, network = model._predictor.encoding, model.networks_[0]
    assert encoding.lookups
    changes = (
        lambda: np.negative(network.weights[-2], out=network.weights[-2]),
        lambda: np.negative(network.weights[-1], out=network.weights[-1]),
        lambda: network.step(encoding.encode(rows), np.zeros(len(rows)), 0.1),
    )
    for change in changes:
        previous = model.predict(rows[0])
        change()
        assert previous != model.predict(rows[0]) == model.predict(rows)[0]
