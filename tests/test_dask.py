"""Training and predicting on a cluster of processes, against the same on one machine."""

import json
import os
import pickle
import signal
import socket
import time
from itertools import chain

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster
from sklearn.datasets import make_classification

from fastmlp import MLPClassifier, MLPRegressor, Network, TabularClassifier, TabularRegressor
from fastmlp.cli import main
from fastmlp.data import cluster as cluster_module
from fastmlp.data.rows import load_fit_arguments
from fastmlp.data.shards import distribute_rows
from fastmlp.engines import load_kernels

pytestmark = [
    pytest.mark.usefixtures("client"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]


@pytest.fixture(scope="module")
def client():
    for dtype in ("float32", "float64"):
        load_kernels(dtype)  # Otherwise each worker might compile them.
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def classification_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 6))
    return X, (X[:, :3] + rng.normal(0, 0.3, (1000, 3))).argmax(axis=1)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=1200), "kind": rng.choice(list("abc"), 1200)})
    frame["day"] = pd.date_range("2020-01-01", periods=1200)
    value = frame["size"] + 2 * (frame["kind"] == "b") + rng.normal(0, 0.1, 1200)
    frame.loc[::50, "size"] = np.nan
    return frame, value


def to_dask_array(X):
    return da.from_array(X, chunks=(300, 4)[: X.ndim])


def flatten_tensors(tensors):
    return np.concatenate([tensor.ravel() for tensor in tensors])


def test_shards_are_balanced_samples_of_sorted_rows(client):
    X = np.arange(8000.0).reshape(-1, 2)
    shards, rows = distribute_rows(to_dask_array(X)), np.array([3999, 0, 7, 7])
    np.testing.assert_array_equal(shards[rows], X[rows])
    np.testing.assert_allclose(shards.run_on_shards(len), 2000, rtol=0.05)
    np.testing.assert_allclose(shards.run_on_shards(np.mean), X.mean(), rtol=0.05)
    assert (
        len({worker for holders in client.who_has(shards.futures).values() for worker in holders})
        == 2
    )


def test_full_batch_gradient_matches_local(classification_data):
    X, y = classification_data
    network = Network([6, 9, 3], ["tanh", "softmax"], loss="cross_entropy", weight_decay=0.01)
    actual, expected = (
        network.gradients(to_dask_array(X), to_dask_array(y)),
        network.gradients(X, y),
    )
    np.testing.assert_allclose(
        flatten_tensors(chain(*actual)), flatten_tensors(chain(*expected)), rtol=0, atol=1e-10
    )


@pytest.mark.parametrize("options", [{"momentum": 0.9}, {"solver": "adamw"}, {"solver": "lbfgs"}])
def test_full_batch_training_matches_local(classification_data, options):
    X, y = classification_data
    remote, local = (Network([6, 5, 1], weight_decay=0.01) for _ in range(2))
    actual = remote.train(
        to_dask_array(X), y / 2, 6, validation=(to_dask_array(X), y / 2), **options
    )
    expected = local.train(X, y / 2, 6, validation=(X, y / 2), **options)
    np.testing.assert_allclose(remote.model.parameters, local.model.parameters, rtol=0, atol=1e-10)
    np.testing.assert_allclose(actual.loss, expected.loss)
    np.testing.assert_allclose(actual.validation_loss, expected.validation_loss)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_weights_scaling_and_validation_rows_match_local(classification_data, scoring):
    X, y = (
        pd.DataFrame(50 * classification_data[0] + 7, columns=list("abcdef")),
        np.array(list("xyz"))[classification_data[1]],
    )
    weights = np.arange(len(y)) % 3
    options = {"standardize": True, "early_stopping": True, "class_weight": "balanced"}
    options |= {"batch_size": 900, "max_iter": 3, "scoring": scoring, "random_state": 0}
    remote = MLPClassifier(8, **options).fit(dd.from_pandas(X, 3), y, to_dask_array(weights))
    local = MLPClassifier(8, **options).fit(X, y, weights)
    np.testing.assert_allclose(
        flatten_tensors(remote.coefs_), flatten_tensors(local.coefs_), rtol=0, atol=1e-10
    )
    np.testing.assert_allclose(remote.validation_scores_, local.validation_scores_)
    assert list(remote.feature_names_in_) == list("abcdef")


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("order", ["shuffled", "sorted by class"])
def test_mini_batches_are_within_half_a_point_of_local_accuracy(solver, order):
    X, y = make_classification(50_000, 20, n_informative=10, n_classes=4, random_state=0)
    rows = np.arange(30_000) if order == "shuffled" else y[:30_000].argsort()
    remote, local = (
        MLPClassifier((48, 48), solver=solver, max_iter=10, random_state=0)
        .fit(inputs, y[rows])
        .score(X[30_000:], y[30_000:])
        for inputs in (da.from_array(X[rows], (5000, -1)), X[rows])
    )
    assert local > 0.7
    assert remote > local - 0.005


@pytest.mark.parametrize("batch_size", [4, 50])
def test_heavy_rows_count_in_full_in_local_sgd(batch_size):
    is_heavy = np.arange(1000) % 50 == 0  # These have half of the weight.
    model = MLPRegressor(hidden_layer_sizes=(), solver="sgd", momentum=0, learning_rate="cosine")
    model.set_params(batch_size=batch_size, learning_rate_init=batch_size / 1000, random_state=0)
    model.set_params(max_iter=20).fit(
        to_dask_array(np.zeros((1000, 1))), 1.0 * is_heavy, np.where(is_heavy, 49, 1)
    )
    assert model.predict([[0]]) == pytest.approx(0.5, abs=0.05)


def test_tiny_batches_and_zero_weights(classification_data):
    X, y = classification_data[0], classification_data[0][:, 0]
    model = MLPRegressor(
        hidden_layer_sizes=16, batch_size=2, dropout=0.05, max_iter=4, random_state=0
    )
    model.fit(to_dask_array(X), np.where(np.arange(1000) % 2, y, 100), np.arange(1000) % 2)
    assert model.score(X, y) > 0.8


def test_predictions_are_lazy_and_match_local(classification_data):
    X, y = classification_data
    model = MLPClassifier(8, max_iter=3, random_state=0).fit(
        to_dask_array(X), np.array(list("xyz"))[y]
    )
    expected = model.predict(X), model.predict_proba(X)
    actual = model.predict(to_dask_array(X)), model.predict_proba(to_dask_array(X))
    invalid = model.predict(to_dask_array(np.vstack([X, np.full((1, 6), np.nan)])))
    assert model.score(to_dask_array(X), expected[0]) == 1
    model.fit(X, y)  # This must not affect the lazy predictions.
    for lazy, expected_values in zip(actual, expected, strict=True):
        assert (lazy.shape, lazy.dtype) == (expected_values.shape, expected_values.dtype)
        np.testing.assert_array_equal(lazy.compute(), expected_values)
    with pytest.raises(ValueError, match="NaN"):
        invalid.compute()


def test_classifier_fits_a_raw_frame(table):
    frame, value = table
    remote, labels = dd.from_pandas(frame, 4), dd.from_pandas(value, 4) > 1
    model = TabularClassifier(effort="fast", random_state=0).fit(remote, labels)
    is_held_out = ~np.isnan(model.oof_prediction_[:, 0])
    assert (model.oof_prediction_.argmax(axis=1) == (value > 1))[is_held_out].mean() > 0.9
    assert b"distributed" not in pickle.dumps(model)
    late = remote[remote["day"] > "2021-06-01"]  # Its first partition is empty.
    np.testing.assert_allclose(
        model.predict_proba(late).compute(), model.predict_proba(late.compute())
    )


@pytest.mark.filterwarnings("ignore:Column ")
def test_regressor_has_time_folds_importances_and_intervals(table):
    frame, value = table
    remote = dd.from_pandas(frame, 4)
    model = TabularRegressor(preset="plain", epochs=10, time_column="day", random_state=0).fit(
        remote, value
    )
    assert model.score(frame, value) > 0.9
    assert np.flatnonzero(~np.isnan(model.oof_prediction_)).tolist() == list(range(1050, 1200))
    assert model.feature_importances_.argmin() == 2
    actual = model.predict_interval(remote, coverage=0.8).compute()
    np.testing.assert_allclose(actual, model.predict_interval(frame, coverage=0.8))


def test_checkpoint_verifies_sharded_data(classification_data, tmp_path, monkeypatch):
    monkeypatch.setattr("fastmlp.training.checkpoint.MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("fastmlp.training.checkpoint.MAX_WRITE_FRACTION", np.inf)
    (X, y), options = classification_data, {"max_iter": 4, "random_state": 0}
    model = MLPClassifier(8, checkpoint=tmp_path / "run", **options)
    with pytest.raises(ZeroDivisionError):
        model.fit(to_dask_array(X), y, callbacks=[lambda epoch: 1 / (3 - epoch.number) < 0])
    with pytest.raises(ValueError, match="other X"):
        model.fit(to_dask_array(X + 1), y)
    uninterrupted = MLPClassifier(8, **options).fit(
        to_dask_array(X), y, callbacks=[lambda _: False]
    )
    model.fit(to_dask_array(X), y, callbacks=[lambda _: False])
    np.testing.assert_array_equal(
        flatten_tensors(model.coefs_), flatten_tensors(uninterrupted.coefs_)
    )


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda X, y: (to_dask_array(X), y[1:]), "1000.*999"),
        (lambda X, y: (to_dask_array(np.where(X > 3, np.nan, X)), y), "NaN"),
        (lambda X, y: (to_dask_array(X[:, 0]), y), "needs rows and columns"),
        (lambda X, y: (to_dask_array(X)[:0], y[:0]), "X has no rows"),
    ],
)
@pytest.mark.parametrize("fit", [MLPRegressor().fit, Network([6, 1]).train])
def test_bad_input_is_refused(classification_data, fit, corrupt, message):
    with pytest.raises(ValueError, match=message):
        fit(*corrupt(*classification_data))


@pytest.mark.parametrize("estimator_class", [MLPClassifier, TabularClassifier])
def test_gpu_is_refused(classification_data, estimator_class):
    with pytest.raises(ValueError, match="workers train on CPUs"):
        estimator_class(device="gpu").fit(
            to_dask_array(classification_data[0]), classification_data[1]
        )


def test_cli_trains_on_the_workers(client, table, tmp_path, capsys):
    frame, value = table
    frame.assign(value=value).to_csv(tmp_path / "table.csv", index=False)
    arguments = [
        "train",
        str(tmp_path / "table.csv"),
        "--target",
        "value",
        "--preset",
        "plain",
        "--epochs",
        "8",
        "--json",
    ]
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert main([*arguments, "--scheduler", client.scheduler.address]) == 0
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(after[worker] > before[worker] + 8 for worker in before)
    assert json.loads(capsys.readouterr().out)["scores"][0]["model"]["r2"] > 0.9


@pytest.mark.parametrize("is_listening", [False, True], ids=["closed", "silent"])
def test_unresponsive_scheduler_times_out(monkeypatch, capsys, is_listening):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        assert main(["train", "--demo", "digits", "--scheduler", address]) == 1
    assert f"No Dask scheduler answers at {address} within 0.2 s" in capsys.readouterr().err


def test_local_polars_frame_is_distributed_for_fit(table):
    frame, value = pl.from_pandas(table[0]), table[1]
    model = TabularRegressor(epochs=10, random_state=0).fit(distribute_rows(frame), value)
    assert model.score(frame, value) > 0.9


@pytest.fixture(params=["sort", "merge"])
def reordered(request):
    """A Dask frame whose row order differs between evaluations, as ties are broken by arrival."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"key": rng.integers(20, size=2000), "a": rng.normal(size=2000)})
    frame = frame.assign(b=rng.normal(size=2000), y=2 * frame["a"], weight=1.0)
    frame.loc[::4, ["y", "weight"]] = 100, 0  # Misaligned weights would train on these targets.
    frame = dd.from_pandas(frame.assign(group=np.sign(frame["a"]), id=np.arange(2000)), 6)
    if request.param == "sort":
        return frame.sort_values("key")
    return frame.merge(dd.from_pandas(pd.DataFrame({"key": range(20)}), 3), broadcast=False)


def test_fit_arguments_share_one_evaluation():
    frame = dd.from_pandas(pd.DataFrame({"id": range(500)}), 3)
    frame = frame.map_partitions(lambda rows: rows.sample(frac=1)).assign(y=lambda f: 2 * f["id"])
    subset = frame[frame["id"] > 99]
    X, y, weights, X_val, y_val = load_fit_arguments(
        frame[["id"]], frame["y"], frame["y"] + 1, subset[["id"]], subset["y"]
    )
    np.testing.assert_array_equal([y, weights - 1], [2 * X[:]["id"]] * 2)
    np.testing.assert_array_equal(y_val, 2 * X_val["id"])


@pytest.mark.parametrize(
    "model",
    [
        MLPRegressor(hidden_layer_sizes=8, max_iter=8, learning_rate_init=0.03, batch_size=32),
        TabularRegressor(hidden_layer_sizes=[8], epochs=8, learning_rate=0.01),
    ],
    ids=["mlp", "tabular"],
)
def test_reordered_frame_stays_aligned_with_weights_and_validation_rows(reordered, model):
    valid, columns = reordered[reordered["weight"] > 0], ["a", "b"]
    model.set_params(random_state=0).fit(
        reordered[columns],
        reordered["y"],
        reordered["weight"],
        X_val=valid[columns],
        y_val=valid["y"],
    )
    local = valid.compute()
    expected = model.score(local[columns], local["y"])
    assert expected > 0.9  # Misaligned rows score about 0.
    assert model._get_histories()[0].validation_loss[-1] < 0.1
    score = model.score(reordered[columns], reordered["y"], reordered["weight"])
    assert score == pytest.approx(expected)


def test_reordered_frame_stays_aligned_with_groups(reordered):
    model = TabularClassifier(
        preset="plain", hidden_layer_sizes=[8], epochs=8, learning_rate=0.02, random_state=0
    )
    model.fit(reordered[["a"]], reordered["a"] > 0, groups=reordered["group"])
    # The held-out group is the class a > 0, or its complement, so training sees one class only.
    is_held_out = ~np.isnan(model.oof_prediction_[:, 0])
    assert 0.4 < is_held_out.mean() < 0.6
    history = model.histories_[0]
    assert (np.diff(history.loss) < 0).all()
    assert (np.diff(history.validation_loss) > 0).all()
    model.fit(reordered[["a"]], reordered["a"] > 0, groups=reordered["key"])
    assert model.score(reordered[["a"]], reordered["a"] > 0) > 0.95


def test_reordered_frame_stays_aligned_for_a_network(reordered):
    valid, network = reordered[reordered["weight"] > 0], Network([2, 1], "identity")
    X, y = valid[["a", "b"]], valid["y"]
    history = network.train(X, y, 10, solver="lbfgs", validation=(X, y))
    np.testing.assert_allclose(network.weights[0], [[2, 0]], atol=1e-6)
    assert history.validation_loss[-1] < 1e-10


def test_recomputed_frame_in_another_order_is_refused(client):
    frame = dd.from_pandas(pd.DataFrame({"id": range(500)}), 2)
    shards = distribute_rows(frame.map_partitions(lambda rows: rows.sample(frac=1)))
    shards.run_on_shards(len)
    client.restart_workers(list(client.nthreads()))
    with pytest.raises(ValueError, match="no longer match y"):
        shards.run_on_shards(len)
    client.wait_for_workers(2)


def test_losing_every_worker_times_out(classification_data, monkeypatch):
    monkeypatch.setattr(cluster_module, "WORKER_TIMEOUT_SECONDS", 0.5)
    X, y = classification_data
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, dashboard_address=None, **options) as cluster, Client(cluster):

        def remove_workers(epoch):
            cluster.scale(0)
            while cluster.scheduler.workers:
                time.sleep(0.01)

        with pytest.raises(TimeoutError, match=r"no worker for 0\.5 s"):
            MLPClassifier(8).fit(to_dask_array(X), y, callbacks=[remove_workers])


def test_killing_a_worker_does_not_change_the_weights(client, classification_data):
    X, y = classification_data
    before = client.run(os.getpid)

    def kill_worker(epoch):
        if epoch.number == 2:
            os.kill(next(iter(before.values())), getattr(signal, "SIGKILL", signal.SIGTERM))

    uninterrupted, disrupted = (
        MLPClassifier(8, max_iter=5, random_state=0).fit(to_dask_array(X), y, callbacks=[callback])
        for callback in (lambda _: False, kill_worker)
    )
    np.testing.assert_array_equal(
        flatten_tensors(disrupted.coefs_), flatten_tensors(uninterrupted.coefs_)
    )
    client.wait_for_workers(2)
    assert client.run(os.getpid) != before


def test_level_means_of_sharded_rows_are_out_of_fold(client):
    rng = np.random.default_rng(0)
    shops = rng.integers(400, size=3000)
    frame = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "x": rng.normal(size=3000)})
    y = rng.normal(size=400)[shops] + rng.normal(size=3000)
    local, remote = (
        TabularRegressor(effort="fast", epochs=5, random_state=0).fit(X, y).oof_prediction_
        for X in (frame, dd.from_pandas(frame, 4))
    )
    assert np.nanmean((remote - y) ** 2) == pytest.approx(np.nanmean((local - y) ** 2), rel=0.05)
