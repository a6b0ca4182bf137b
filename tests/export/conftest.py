import shutil
import subprocess
import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from fastmlp import MLPClassifier, MLPRegressor, Network
from fastmlp.model.activations import ELEMENTWISE_ACTIVATIONS
from fastmlp.tables.lookups import Lookup

X = np.random.RandomState(0).normal([0, 5, -300], [1, 3, 100], (80, 3))
MLPS = {
    "two classes": (MLPClassifier, np.where(X[:, 0] > 0, "yes", "no")),
    "three classes": (MLPClassifier, X[:, 0].round().clip(-1, 1).astype(int) * 7),
    "booleans": (MLPClassifier, X[:, 0] > 0),
    "one class": (MLPClassifier, np.full(80, "only")),
    "multilabel": (MLPClassifier, (X - X.mean(axis=0) > 0).astype(int)),
    "one target": (MLPRegressor, 1000 + X[:, 0]),
    "two targets": (MLPRegressor, X[:, :2] ** 2),
}

WARNING_FLAGS = ["-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]


@pytest.fixture
def run_program(tmp_path):
    def run_program(models, body, compiler="cc -std=c99"):
        """Compile and run one program that includes a header for each model, twice."""
        command = [*compiler.split(), *WARNING_FLAGS, "main.c", "-o", "main", "-lm"]
        if not shutil.which(command[0]):
            pytest.skip(f"The compiler {command[0]} is not installed.")
        for name, model in models.items():
            model.to_c(tmp_path / f"{name}.h")
        includes = "".join(f'#include "{name}.h"\n' for name in [*models, *models])
        program = f"#include <stdio.h>\n{includes}int main(void) {{ {body} return 0; }}\n"
        (tmp_path / "main.c").write_text(program, "utf-8")
        subprocess.run(command, cwd=tmp_path, check=True)
        return subprocess.check_output([tmp_path / "main"]).decode()

    return run_program


@pytest.fixture
def make_lookup():
    def make_lookup(columns, tokenizer, keys):
        """Return a lookup with random values for `keys`, except for a few that stay unknown."""
        rng, keys = np.random.RandomState(0), np.unique(keys)
        keys = keys[rng.rand(len(keys)) < 0.9]
        return Lookup(columns, tokenizer, keys, rng.randn(len(keys), 2).astype(np.float32))

    return make_lookup


@pytest.fixture
def assert_close():
    def assert_outputs_close(actual, expected):
        """Compare to 1e-4 of each output's range, or of its magnitude if it is constant."""
        assert actual.shape == expected.shape
        scale = np.maximum(np.ptp(expected, axis=0), 1e-2 * abs(expected).max(axis=0))
        assert (abs(actual - expected) <= 1e-4 * scale + 1e-12).all()

    return assert_outputs_close


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    return request.param


@pytest.fixture
def networks(precision):
    """Every activation, skip connections that pad and truncate, masks and bias-free layers."""
    mask = np.random.RandomState(0).rand(4, 3) < 0.6
    return [
        *(
            Network([3, 6, 2], [name, "tanh" if name == "exp" else name], precision=precision)
            for name in ELEMENTWISE_ACTIVATIONS
        ),
        Network(
            [3, 4, 7, 7, 2, 3],
            ["tanh", "gelu", "identity", "relu", "softmax"],
            bias=[True, False, True, True, False],
            connections=[mask, None, None, None, None],
            residual=True,
            dropout=0.2,
            precision=precision,
        ),
        Network([3, 1], "identity", precision=precision),
    ]


@pytest.fixture(params=MLPS)
def mlp(request, precision):
    """A fitted estimator, and its rows."""
    estimator_class, y = MLPS[request.param]
    options = {
        "hidden_layer_sizes": (5,),
        "learning_rate_init": 0.05,
        "max_iter": 10,
        "random_state": 0,
    }
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return estimator_class(standardize=True, **options).fit(X.astype(precision), y), X
