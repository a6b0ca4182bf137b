"""device="gpu" on every trainer, against the same fit on the CPU."""

import os
import pickle
import subprocess
import sys

import dask.array as da
import jax
import numpy as np
import pytest

from fastmlp import MLPClassifier, MLPRegressor, Network, TabularClassifier, TabularRegressor
from fastmlp.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(200, 3))
y = (X[:, 0] * X[:, 1] > 0).astype(int)
ESTIMATOR_CLASSES = [MLPClassifier, MLPRegressor, TabularClassifier, TabularRegressor]


def assert_devices_agree(fit):
    np.testing.assert_allclose(fit("gpu"), fit("cpu"), rtol=0, atol=1e-7)


@pytest.mark.usefixtures("gpu")
def test_network_reads_a_refilled_array():
    def fit(device):
        network, rows = Network([3, 4, 1], device=device), X.copy()
        network.train(rows, y, epochs=3)
        rows *= 2
        network.step(rows, y)
        rows += 1
        network.weights[0][...] = 0.5
        network.step(rows, y)
        return network.forward(X)

    assert_devices_agree(fit)


@pytest.mark.usefixtures("gpu")
def test_partial_fit_reads_a_refilled_array():
    def fit(device):
        model, rows = MLPRegressor(hidden_layer_sizes=4, random_state=0, device=device), X.copy()
        model.partial_fit(rows, y)
        rows *= 2
        return model.partial_fit(rows, y).predict(X)

    assert_devices_agree(fit)


@pytest.mark.usefixtures("gpu")
def test_ensemble_matches_the_cpu_ensemble():
    options = {"effort": "fast", "precision": "float64", "random_state": 0}
    assert_devices_agree(
        lambda device: TabularClassifier(device=device, **options).fit(X, y).predict_proba(X)
    )


@pytest.mark.usefixtures("gpu")
def test_fitted_model_needs_no_jax(tmp_path):
    model = MLPClassifier(4, max_iter=5, early_stopping=True, device="gpu").fit(X, y)
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(model))
    script = (
        "import pickle, sys; sys.modules['jax'] = None; import fastmlp;"
        "pickle.load(open('model.pickle', 'rb')).save('model.fastmlp');"
        "print(fastmlp.load('model.fastmlp').predict_proba([[1.0, 2, 3]])[0, 1])"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert float(output) == pytest.approx(model.predict_proba([[1.0, 2, 3]])[0, 1])


@pytest.mark.usefixtures("gpu")
def test_callbacks_and_scorers_see_the_current_weights():
    def fit(device):
        options = {"early_stopping": True, "scoring": "neg_log_loss", "random_state": 0}
        model = MLPClassifier(4, max_iter=4, device=device, **options).fit(X, y)
        scores, model.early_stopping = model.validation_scores_, False
        model.fit(X, y, callbacks=[lambda _: model.coefs_[0][0].fill(0)])
        return np.concatenate([scores, model.coefs_[0].ravel()])

    assert_devices_agree(fit)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(
    ("options", "callbacks", "expected_count"),
    [
        ({}, None, 1),
        ({"early_stopping": True}, None, 1),
        ({"early_stopping": True, "scoring": "neg_log_loss"}, None, 4),
        ({}, [lambda _: None], 4),
    ],
)
def test_weights_are_downloaded_only_when_needed(monkeypatch, options, callbacks, expected_count):
    shapes, device_get = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda x: shapes.append(x.shape) or device_get(x))
    monkeypatch.setattr("fastmlp.engines.gpu.engine.GpuEngine.max_run_rows", len(X))
    MLPClassifier(4, max_iter=4, device="gpu", **options).fit(X, y, callbacks=callbacks)
    assert shapes == [(21,)] * expected_count + [(2, 21)]  # Adam's moments are downloaded once.


def run_script(script, cache_home, **variables):
    """Return the words that `script` prints in a new process. Any warning is an error."""
    prefixes = "JAX_COMPILATION_", "JAX_PERSISTENT_", "JAX_ENABLE_COMPILATION_", "XLA_PYTHON_"
    environment = {name: x for name, x in os.environ.items() if not name.startswith(prefixes)}
    environment |= {"XDG_CACHE_HOME": str(cache_home)} | variables
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    return subprocess.check_output(command, env=environment, text=True).split()


def test_second_process_compiles_nothing(tmp_path):
    script = """
import jax, numpy as np
from fastmlp import Network
events, get_devices = [], jax.devices
jax.devices = lambda _: get_devices()
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.split("/")[-1]))
X = np.eye(4)
Network([4, 3, 4], device="gpu").train(X, X, epochs=2, validation=(X, X))
print(events.count("compile_requests_use_cache"), events.count("cache_hits"))
"""
    request_count, hit_count = run_script(script, tmp_path)
    assert int(request_count) > int(hit_count) == 0
    assert run_script(script, tmp_path) == [request_count, request_count]


PRINT_JAX_SETTINGS = """
import os, jax
from fastmlp.engines import EngineConfig
jax.devices = lambda _: [
    print(
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"],
        jax.config.jax_compilation_cache_dir,
        float(jax.config.jax_persistent_cache_min_compile_time_secs),
    )
]
EngineConfig(device="gpu").open_engine()
"""


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "false {} 0.0"),
        ({"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "1"}, "false {} 1.0"),
        ({"JAX_ENABLE_COMPILATION_CACHE": "false"}, "false None 1.0"),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true", "JAX_COMPILATION_CACHE_DIR": "x"}, "true x 1.0"),
    ],
)
def test_jax_defaults_apply_before_the_device_lookup_unless_set(tmp_path, variables, expected):
    expected = expected.format(tmp_path / "fastmlp" / "jax").split()
    assert run_script(PRINT_JAX_SETTINGS, tmp_path, **variables) == expected


def test_unwritable_cache_directory_disables_the_cache(tmp_path):
    (tmp_path / "fastmlp").touch()  # File permissions would not stop the root user.
    assert run_script(PRINT_JAX_SETTINGS, tmp_path) == ["false", "None", "1.0"]


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="this machine has a GPU")
@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_missing_gpu_is_an_error(estimator_class):
    with pytest.raises(ValueError, match="needs a GPU, and JAX finds none"):
        estimator_class(device="gpu").fit(X, y)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="this machine has a GPU")
def test_cli_reports_a_missing_gpu_before_reading_the_file(capsys):
    assert main(["train", "absent.csv", "--target", "y", "--device", "gpu"]) == 1
    assert "needs a GPU" in capsys.readouterr().err


def test_missing_jax_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match=r"pip install 'fastmlp\[gpu\]'"):
        Network([3, 1], device="gpu").train(X, y)


def test_other_devices_and_bfloat16_are_refused():
    with pytest.raises(ValueError, match="Choose from cpu, gpu"):
        Network([3, 1], device="cuda")
    with pytest.raises(ValueError, match="does not offer bfloat16"):
        MLPClassifier(device="gpu", precision="bfloat16").fit(X, y)


def test_dask_data_needs_a_client_to_train_but_not_to_predict():
    model = MLPClassifier(4, max_iter=2).fit(X, y)
    np.testing.assert_array_equal(model.predict(da.from_array(X, 64)), model.predict(X))
    with pytest.raises(ValueError, match=r"needs a distributed\.Client"):
        model.fit(da.from_array(X), y)
