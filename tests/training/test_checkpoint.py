"""A run that is killed and resumed ends with the weights of one that was never interrupted."""

import subprocess
import sys
import time
from contextlib import suppress
from itertools import count

import numpy as np
import pytest
from scipy import sparse

from fastmlp import MLPClassifier, MLPRegressor, Network, TabularClassifier, TabularRegressor, load
from fastmlp.data import arrays
from fastmlp.storage.container import build_container
from fastmlp.training import checkpoint, trainer

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(300, 4))
Y = X[:, 0] * X[:, 1] + X[:, 2]
LABELS = np.digitize(Y, [-0.5, 0.5])


class Killed(BaseException):
    pass


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Runs are 5 steps long, and each is written."""
    monkeypatch.setattr(trainer, "MAX_RUN_STEPS", 5)
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "MAX_WRITE_FRACTION", np.inf)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    return tmp_path / "run.checkpoint"


def run_until_killed(call, run_count, error=Killed):
    """Return the result of `call`, or None if it needs more than `run_count` runs of steps."""
    run_indices, build_steps = count(), trainer.Trainer._build_steps

    def build_steps_or_raise(*arguments):
        if next(run_indices) >= run_count:
            raise error
        return build_steps(*arguments)

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(trainer.Trainer, "_build_steps", build_steps_or_raise)
        return call()
    return None


def resume_until_finished(call, run_count):
    assert run_until_killed(call, run_count) is None
    return next(filter(None, (run_until_killed(call, run_count) for _ in range(200))))


@pytest.mark.parametrize(
    "options",
    [
        {"dropout": 0.2, "learning_rate": "cosine", "solver": "adamw"},
        {"early_stopping": True, "n_iter_no_change": 2, "learning_rate_init": 0.1},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.1, "n_iter_no_change": 1},
        {"solver": "sgd", "learning_rate": "invscaling", "momentum": 0, "batch_size": 150},
        {"standardize": True, "shuffle": False, "precision": "float32"},
    ],
    ids=str,
)
def test_mlp_resumes_after_any_run(path, options):
    def fit(file):
        settings = {"batch_size": 23, "max_iter": 12, "random_state": 0, **options}
        return MLPClassifier((8,), checkpoint=file, **settings).fit(X, LABELS)

    uninterrupted, resumed = fit(None), resume_until_finished(lambda: fit(path), 2)
    for name in ("loss_curve_", "validation_scores_", "n_iter_", "t_", "best_loss_"):
        assert getattr(resumed, name) == getattr(uninterrupted, name)
    assert not path.exists()
    for mlp in (
        uninterrupted,
        resumed,
    ):  # The solver and the random stream are as they would be, too.
        mlp.set_params(checkpoint=None, early_stopping=False, learning_rate="constant")
        mlp.partial_fit(X, LABELS)
    np.testing.assert_array_equal(
        resumed.network_.model.parameters, uninterrupted.network_.model.parameters
    )


def test_rows_on_disk_resume_within_a_buffer(path, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "BUFFER_BYTES", 6000)
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 450)
    monkeypatch.setattr(arrays, "get_usable_memory", lambda: 0)
    np.save(tmp_path / "X.npy", X)

    def fit(file):
        mlp = MLPRegressor(batch_size=7, max_iter=3, random_state=0, checkpoint=file)
        return mlp.fit(np.load(tmp_path / "X.npy", mmap_mode="r"), Y)

    np.testing.assert_array_equal(
        resume_until_finished(lambda: fit(path), 2).coefs_[0], fit(None).coefs_[0]
    )


@pytest.mark.parametrize(
    ("estimator_class", "y"), [(TabularRegressor, Y), (TabularClassifier, LABELS)]
)
def test_ensemble_members_resume(path, estimator_class, y):
    def fit(file, thread_count):
        return estimator_class(
            effort="fast", random_state=0, n_threads=thread_count, checkpoint=file
        ).fit(X, y)

    uninterrupted, resumed = fit(None, 1), resume_until_finished(lambda: fit(path, 2), 45)
    for actual, expected in zip(resumed.networks_, uninterrupted.networks_, strict=True):
        np.testing.assert_array_equal(actual.model.parameters, expected.model.parameters)
    assert resumed.histories_ == uninterrupted.histories_
    if estimator_class is TabularRegressor:
        np.testing.assert_array_equal(
            resumed.predict_interval(X), uninterrupted.predict_interval(X)
        )


def train_network(path, seed=0):
    net = Network([4, 6, 1], "tanh", dropout=0.1, random_state=seed)
    net.train(X, Y, 6, solver="adam", batch_size=32, schedule="cycles", checkpoint=path)
    return net


def test_network_resumes(path):
    resumed, uninterrupted = (
        resume_until_finished(lambda: train_network(path), 3),
        train_network(None),
    )
    np.testing.assert_array_equal(resumed.model.parameters, uninterrupted.model.parameters)
    assert resumed.history == uninterrupted.history


@pytest.mark.parametrize(
    "fit",
    [
        lambda path: train_network(path, None).forward(X),
        lambda path: MLPRegressor(max_iter=40, dropout=0.1, checkpoint=path).fit(X, Y).predict(X),
        lambda path: TabularRegressor(epochs=3, checkpoint=path).fit(X, Y).predict(X),
    ],
)
def test_unseeded_run_restores_the_first_rng_state(path, fit):
    run_until_killed(lambda: fit(path), 3)
    saved, first = path.read_bytes(), fit(path)
    path.write_bytes(saved)
    np.testing.assert_array_equal(fit(path), first)
    assert (fit(path) != first).any()


@pytest.mark.parametrize(
    ("options", "data", "cause"),
    [
        ({"alpha": 0.5}, (X, Y), "alpha=0.0001, not 0.5"),
        ({"random_state": 1}, (X, Y), "random_state=0, not 1"),
        ({}, (X[::-1], Y), "other X"),
        ({}, (sparse.csr_array(X), Y), "other X"),
        ({}, (X, Y + (np.arange(300) == 299)), "other y"),
        ({}, (X, Y, np.ones(300)), "other weights"),
    ],
)
def test_fingerprint_mismatch_names_the_difference(path, options, data, cause):
    mlp = MLPRegressor(random_state=0, checkpoint=path)
    run_until_killed(lambda: mlp.fit(X, Y), 3)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match=f"run.checkpoint is from a run with {cause}"):
        mlp.set_params(**options).fit(*data)
    assert path.read_bytes() == saved


def test_other_tables_and_starting_weights_are_refused(path):
    run_until_killed(lambda: TabularRegressor(checkpoint=path).fit(X, Y), 3)
    with pytest.raises(ValueError, match="other y"):
        TabularRegressor(checkpoint=path).fit(X, Y**2)
    path.unlink()
    run_until_killed(lambda: train_network(path), 3)
    with pytest.raises(ValueError, match="other starting weights"):
        train_network(path, seed=1)


def test_non_checkpoint_file_is_not_modified(path):
    Network([4, 1]).save(path)
    for content in (path.read_bytes(), b"notes", b""):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a fastmlp checkpoint"):
            train_network(path)
        assert path.read_bytes() == content


def test_unsupported_options_are_refused_and_leave_no_file(path):
    with pytest.raises(ValueError, match="L-BFGS cannot resume"):
        MLPRegressor(solver="lbfgs", checkpoint=path).fit(X, Y)
    with pytest.raises(ValueError, match="time limit"):
        TabularRegressor(time_limit=5, checkpoint=path).fit(X, Y)
    with pytest.raises(ValueError, match="checkpoint is for fit"):
        MLPRegressor(checkpoint=path).partial_fit(X, Y)
    with pytest.raises(FileNotFoundError):
        train_network(path / "nowhere")
    assert not path.exists()


def test_warm_start_from_other_weights_is_refused(path):
    mlp = MLPRegressor(max_iter=20, warm_start=True, random_state=0).fit(X, Y)
    run_until_killed(lambda: mlp.set_params(checkpoint=path).fit(X, Y), 3)
    with pytest.raises(ValueError, match="other starting weights"):
        mlp.fit(X, Y)


def test_renamed_field_is_a_mismatch(path):
    with checkpoint.open_checkpoint(path, {}) as store:
        store.verify_fingerprint("job", {"epochs": 5})
        with pytest.raises(ValueError, match="max_epochs=unset, not 9; epochs=5, not unset"):
            store.verify_fingerprint("job", {"max_epochs": 9})


def test_checkpoint_of_release_0_1_0_is_refused_and_kept(path):
    content = build_container(
        {"checkpoint": {"descent/facts": {"epochs": "6"}}}, {":left": np.array([55])}
    )
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"format version 1.*release that started it"):
        train_network(path)
    assert path.read_bytes() == content


def test_ctrl_c_keeps_the_file(path):
    with pytest.warns(UserWarning, match="interrupted"):
        run_until_killed(lambda: train_network(path), 7, KeyboardInterrupt)
    resumed = run_until_killed(lambda: train_network(path), 5)
    np.testing.assert_array_equal(resumed.model.parameters, train_network(None).model.parameters)


SCRIPT = """
import sys
import numpy as np
from fastmlp import Network
from fastmlp.training import checkpoint

checkpoint.MIN_INTERVAL_SECONDS, checkpoint.MAX_WRITE_FRACTION = 0, np.inf
X = np.random.default_rng(0).normal(size=(2000, 4))
net = Network([4, 16, 1], "tanh", dropout=0.1)
net.train(
    X, X[:, 0] * X[:, 1], 400, solver="adam", batch_size=50, schedule="cosine",
    callbacks=[lambda epoch: print(epoch.number, flush=True)],
    checkpoint=sys.argv[2] if sys.argv[2:] else None,
)
net.save(sys.argv[1])
"""


def test_killed_process_resumes(tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path / "resumed", tmp_path / "checkpoint"]
    first_epochs = []
    for delay in (0.001, 0.004):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            epochs = [int(process.stdout.readline()) for _ in range(20)]
            time.sleep(delay)
            process.kill()
        first_epochs.append(epochs[0])
    assert not (tmp_path / "resumed").exists()
    first_epochs.append(
        int(subprocess.run(command, check=True, capture_output=True).stdout.split()[0])
    )
    subprocess.run([*command[:3], tmp_path / "whole"], check=True, capture_output=True)
    assert first_epochs[0] == 1
    assert (np.diff(first_epochs) >= 19).all()
    resumed, uninterrupted = load(tmp_path / "resumed"), load(tmp_path / "whole")
    np.testing.assert_array_equal(resumed.model.parameters, uninterrupted.model.parameters)
