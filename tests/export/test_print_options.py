"""The contents of a written file do not depend on NumPy's print options."""

import numpy as np
import pytest

from fastmlp import MLPClassifier, MLPRegressor, Network, TabularRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = 1e6 + np.random.default_rng(0).normal(size=(60, 2))
FLOAT_LABELS = 1234567890123456.0 + (X[:, 0] > 1e6)
BUILDERS = {
    "network": lambda: Network([2, 3, 1], "gelu", precision="float32"),
    "scaling": lambda: MLPRegressor(hidden_layer_sizes=3, max_iter=1, standardize=True).fit(
        X, X[:, 0]
    ),
    "labels": lambda: MLPClassifier(3, max_iter=1).fit(X, FLOAT_LABELS),
    "table": lambda: TabularRegressor(preset="plain", hidden_layer_sizes=[3], epochs=1).fit(
        X, X[:, 0]
    ),
}


@pytest.mark.parametrize("method", ["to_c", "to_onnx", "save"])
@pytest.mark.parametrize("name", BUILDERS)
def test_files_are_identical_under_any_print_options(name, method, tmp_path):
    write, path = getattr(BUILDERS[name](), method), tmp_path / "model"
    write(path)
    expected = path.read_bytes()
    with np.printoptions(legacy="1.13", precision=2, suppress=True, floatmode="fixed", sign="+"):
        write(path)
        assert np.get_printoptions()["legacy"] == "1.13"
    assert path.read_bytes() == expected
