"""Large, memory-mapped and on-disk arrays: no copy, and every row once per epoch, shuffled."""

import errno
import io
import tempfile
import tracemalloc
from functools import partial

import numpy as np
import pytest

from fastmlp import MLPClassifier, MLPRegressor, Network, TabularRegressor
from fastmlp.data import arrays
from fastmlp.data.batches import create_sampler
from fastmlp.data.dataset import Dataset
from fastmlp.data.disk import write_shuffled
from fastmlp.engines.arrays.engine import ArrayEngine
from fastmlp.estimators.tabular import training_data
from fastmlp.tables import encoding

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def memory_map(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "BUFFER_BYTES", 2**17)
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 2**10)

    def save_and_map(values):
        np.save(tmp_path / "X.npy", values)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    return save_and_map


def measure_peak_bytes(call):
    call()  # Exclude imports and kernel loading.
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("memory", [0, 2**40])
@pytest.mark.parametrize(
    "fit",
    [
        MLPRegressor(hidden_layer_sizes=4, max_iter=1).fit,
        MLPRegressor(hidden_layer_sizes=4, max_iter=1, standardize=True, early_stopping=True).fit,
        MLPRegressor(hidden_layer_sizes=4, max_iter=2, standardize=True, solver="lbfgs").fit,
        lambda X, y: Network([100, 4, 1]).train(X, y, 1, batch_size=100),
    ],
)
def test_memory_mapped_array_is_not_copied(memory_map, monkeypatch, fit, memory):
    monkeypatch.setattr(arrays, "get_usable_memory", lambda: memory)
    X = memory_map(np.random.default_rng(0).normal(size=(20_000, 100)).astype(np.float32))
    y = X[:, 0].copy()
    assert measure_peak_bytes(lambda: fit(X, y)) < X.nbytes / 4


def test_memory_mapped_table_is_encoded_to_disk(memory_map, monkeypatch):
    monkeypatch.setattr(training_data, "SAMPLE_ROW_COUNT", 2000)
    monkeypatch.setattr(encoding, "INPUT_BLOCK_SIZE", 2**15)
    monkeypatch.setattr("fastmlp.estimators.tabular.intervals.MAX_ROW_COUNT", 500)
    monkeypatch.setattr("fastmlp.estimators.tabular.importance.BLOCK_VALUE_COUNT", 2**15)
    X = memory_map(np.random.default_rng(0).normal(size=(40_000, 100)))
    y, model = (
        X[:, 0].copy(),
        TabularRegressor(preset="plain", hidden_layer_sizes=[8], epochs=3, random_state=0),
    )
    assert measure_peak_bytes(lambda: model.fit(X, y)) < X.nbytes / 4
    assert model.score(X[:1000], y[:1000]) > 0.9


def test_table_prediction_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(encoding, "INPUT_BLOCK_SIZE", 2**15)
    monkeypatch.setattr(encoding, "FEATURE_BLOCK_SIZE", 2**16)
    X = np.random.default_rng(0).normal(size=(40_000, 50))
    model = TabularRegressor(preset="plain", hidden_layer_sizes=[8], epochs=1).fit(
        X[:500], X[:500, 0]
    )
    assert measure_peak_bytes(lambda: model.predict(X)) < X.nbytes / 4


@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": True, "early_stopping": True}, {"solver": "lbfgs"}],
    ids=str,
)
def test_lazily_converted_integers_give_the_same_model(memory_map, monkeypatch, options):
    monkeypatch.setattr("fastmlp.data.rows.get_usable_memory", lambda: 0)
    monkeypatch.setattr("fastmlp.estimators.mlp.prediction.BLOCK_VALUE_COUNT", 2**14)
    X = np.random.default_rng(0).integers(4, size=(20_000, 100), dtype=np.uint8)
    floats, y = X.astype(np.float64), X[:, 0] / 2
    mlp = MLPRegressor(hidden_layer_sizes=4, max_iter=2, random_state=0, **options)
    assert measure_peak_bytes(lambda: mlp.fit(X, y).predict(X)) < floats.nbytes / 4
    from_integers = mlp.predict(X)
    np.testing.assert_allclose(from_integers, mlp.fit(floats, y).predict(floats), atol=1e-8)


def test_memory_grows_by_one_index_per_row():
    def measure_fit_peak(rows):
        X, y = np.zeros((rows, 2), np.float32), np.arange(rows) % 3
        return measure_peak_bytes(lambda: MLPClassifier(2, max_iter=2).fit(X, y))

    assert measure_fit_peak(600_000) - measure_fit_peak(300_000) < 8.1 * 300_000


@pytest.mark.parametrize("options", [{}, {"early_stopping": True}, {"solver": "lbfgs"}], ids=str)
def test_buffered_standardization_matches_in_memory(memory_map, monkeypatch, options):
    X = np.random.default_rng(0).normal(5, 3, size=(5000, 6))
    mlp = MLPRegressor(max_iter=3, standardize=True, random_state=0, **options)
    from_buffers = mlp.fit(memory_map(X), X[:, 0] ** 2).predict(X)
    monkeypatch.setattr(arrays, "BUFFER_BYTES", 2**30)
    np.testing.assert_allclose(from_buffers, mlp.fit(X, X[:, 0] ** 2).predict(X), rtol=1e-8)


@pytest.mark.parametrize("rows", [range(20_011), range(77, 20_000), np.arange(20_000)[::-3]])
def test_block_shuffle_yields_each_row_once_and_mixes_sorted_rows(memory_map, monkeypatch, rows):
    monkeypatch.setattr(arrays, "get_usable_memory", lambda: 0)
    X = memory_map(np.arange(20_011.0)[:, None])
    shuffle = partial(ArrayEngine().shuffle_rows, np.random.RandomState(0))
    sampler, epochs = create_sampler(Dataset(X, np.arange(20_011), None, rows), 200, shuffle), []
    for _ in range(2):
        batches = [sampler.take_batches(1).dataset for _ in range(sampler.batches_per_epoch)]
        assert all((b.inputs[b.row_indices, 0] == b.targets[b.row_indices]).all() for b in batches)
        assert all(0.3 < (b.targets[b.row_indices] < 10_000).mean() < 0.7 for b in batches[:-1])
        epochs.append(np.concatenate([b.targets[b.row_indices] for b in batches]))
        np.testing.assert_array_equal(np.sort(epochs[-1]), np.sort(rows))
    assert (epochs[0] != epochs[1]).mean() > 0.99


def write_numbered_rows(row_count, expected_count):
    blocks = [
        Dataset.from_arrays(ids[:, None] * np.ones(3), ids, ids / 2, ids % 5)
        for ids in np.array_split(np.arange(row_count), 7)
    ]
    return write_shuffled(blocks, expected_count, blocks[0], np.random.RandomState(0))


@pytest.mark.usefixtures("memory_map")
def test_write_shuffled_keeps_rows_aligned_in_random_order():
    with write_numbered_rows(10_000, 10_000) as dataset:
        inputs, targets, weights, _, groups = dataset.gather_rows(np.arange(10_000))
    np.testing.assert_array_equal(np.sort(targets), np.arange(10_000))
    np.testing.assert_array_equal([inputs[:, 2], 2 * weights], [targets, targets])
    np.testing.assert_array_equal(groups, targets % 5)
    assert abs(np.corrcoef(targets, np.arange(10_000))[0, 1]) < 0.03
    assert abs(np.corrcoef(targets[1:], targets[:-1])[0, 1]) < 0.03


@pytest.mark.usefixtures("memory_map")
def test_subset_of_rows_on_disk_is_selected_by_group():
    with write_numbered_rows(10_000, 10_000) as dataset:
        subset = dataset.select_rows(np.flatnonzero(dataset.groups[:] == 3))
        sampler = create_sampler(subset, 50, partial(ArrayEngine().shuffle_rows, np.random))
        batches = [sampler.take_batches(1).dataset for _ in range(sampler.batches_per_epoch)]
    targets = np.concatenate([batch.gather_targets()[0] for batch in batches])
    np.testing.assert_array_equal(np.sort(targets), np.arange(3, 10_000, 5))


def test_more_rows_than_expected_is_an_error():
    with pytest.raises(ValueError, match="changed while"), write_numbered_rows(101, 100):
        pass


@pytest.mark.usefixtures("memory_map")
def test_fewer_rows_than_expected_leave_no_gaps():
    with write_numbered_rows(700, 10_000) as dataset:
        assert dataset.row_count == 700
        np.testing.assert_array_equal(np.sort(dataset.targets[:]), np.arange(700))


def test_full_disk_error_names_tmpdir(monkeypatch):
    class FullDisk(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: io.BufferedRandom(FullDisk()))
    with pytest.raises(OSError, match=r"No space left.*TMPDIR"), write_numbered_rows(100, 100):
        pass
