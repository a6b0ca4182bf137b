"""The table Jacobian with derived features, against finite differences."""

import numpy as np
import pandas as pd
import pytest

from fastmlp.estimators.tabular.jacobian import compute_table_jacobian
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense
from fastmlp.predictor import Numbers, Predictor
from fastmlp.tables.columns import Column
from fastmlp.tables.encoding import Curve, Projection, TableEncoding
from fastmlp.tables.frames import wrap_frame
from fastmlp.tables.hashing import hash_ngrams
from fastmlp.tables.lookups import Lookup
from fastmlp.tables.scaling import Scaling
from fastmlp.tables.schema import Schema


@pytest.mark.parametrize("activation", ["identity", "exp"])
def test_jacobian_matches_finite_differences_through_a_projection(activation):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "note": ["1 red", "2 blue", "3 red", "4 green"],
            "vector": list(rng.normal(size=(4, 2))),
            "direct": rng.normal(size=4),
            "projected": [0.1, -0.2, 3, np.nan],  # The third is clipped.
            "id": range(4),
        }
    )
    columns = (
        Column("note", "text", "text", has_number=True),
        Column("vector", "number", "vector", length=2),
        *(Column(name, "number", "number", 0.3, -9, 9) for name in ("direct", "projected")),
        Column("id", "number", "identifier"),
    )
    keys = np.unique(hash_ngrams(wrap_frame(X).get_values(0), "words").keys)
    x = np.array([-50.0, 50])
    encoding = TableEncoding(
        Schema(columns, True, 100),
        tuple(Curve(feature, x, x / 2, 0.0) for feature in (0, 1, 3, 5, 6, 7)),
        (Lookup((0,), "words", keys, rng.normal(size=(len(keys), 1))),),
        Projection(np.zeros(5), np.full(5, 2.0), rng.normal(size=(5, 2))),
    )
    architecture = Architecture((Dense(6, 4, "tanh"), Dense(4, 2, activation)))
    models = [Model(architecture, rng.normal(0, 0.5, architecture.size)) for _ in range(2)]
    target = Numbers(Scaling(np.zeros(2), np.array([3.0, 100])), np.full(2, -np.inf))
    predictor = Predictor(encoding, models, target, backend="arrays")

    jacobian = compute_table_jacobian(predictor, X, None)
    for index, name in [(2, "direct"), (3, "projected")]:
        low, high = (predictor.predict(X.assign(**{name: X[name] + h})) for h in (-1e-6, 1e-6))
        np.testing.assert_allclose(jacobian[..., index], (high - low) / 2e-6, atol=1e-5)
    assert jacobian[:2, :, 3].all()
    assert np.isnan(jacobian[..., :2]).all()
    assert not jacobian[..., 4].any()
