"""Kernels check no bounds: they must stay in their buffers, and never get invalid input."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from scipy import sparse

from fastmlp.data.dataset import Dataset
from fastmlp.engines.arrays.engine import ArrayEngine
from fastmlp.engines.compiled import engine as compiled
from fastmlp.engines.compiled.engine import CompiledEngine
from fastmlp.engines.compiled.runtime import workspace
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense, Embedding
from fastmlp.training.job import TrainingJob
from fastmlp.training.loop import TrainingSession
from fastmlp.training.settings import Settings
from fastmlp.training.state import State


def protect_page(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        page_noaccess, previous = 1, ctypes.byref(ctypes.c_uint32())
        assert ctypes.windll.kernel32.VirtualProtect(*page, page_noaccess, previous)
    else:
        assert ctypes.CDLL(None).mprotect(*page, 0) == 0


def copy_between_guard_pages(array, align_to_end=True):
    """Return a copy between protected pages, so that an out-of-bounds access crashes."""
    page_size = mmap.PAGESIZE
    size = -(-array.nbytes // page_size) * page_size
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page_size), np.uint8)
    for offset in (0, page_size + size):
        protect_page(memory.ctypes.data + offset)
    start = page_size + (size - array.nbytes) * align_to_end
    copy = np.ndarray(array.shape, array.dtype, memory, start, order="CF"[np.isfortran(array)])
    copy[...] = array
    return copy


@pytest.mark.parametrize("align_to_end", [False, True])
@pytest.mark.parametrize("seed", range(400, 550))
def test_kernels_access_no_memory_out_of_bounds(request, monkeypatch, seed, align_to_end):
    def add_guard_pages(array):
        return None if array is None else copy_between_guard_pages(array, align_to_end)

    monkeypatch.setattr(
        workspace, "allocate_aligned_zeros", lambda *shape: add_guard_pages(np.zeros(*shape))
    )
    monkeypatch.setattr(compiled, "STEP_WORK", 1)
    monkeypatch.setattr(compiled, "CALL_WORK", 1)
    monkeypatch.setattr(compiled, "MAX_COPIED_INPUT_SIZE", 0)  # A copy has no guard pages.
    dtype = [np.float32, np.float64][seed // 2 % 2]
    fixture = "case" if seed < 480 else "make_relu_case" if seed < 520 else "make_sharded_case"
    generated = request.getfixturevalue(fixture)(seed, dtype)
    inputs, *other_arrays = generated.dataset
    if sparse.issparse(inputs):
        inputs.data, inputs.indices, inputs.indptr = map(
            add_guard_pages, (inputs.data, inputs.indices, inputs.indptr)
        )
    dataset = Dataset(
        inputs if sparse.issparse(inputs) else add_guard_pages(inputs),
        *map(add_guard_pages, other_arrays),
    )
    model = Model(generated.model.architecture, add_guard_pages(generated.model.parameters))
    engine, settings = CompiledEngine([model], 1 + seed % 5), Settings(max_epochs=1, batch_size=40)
    TrainingSession(
        engine, [TrainingJob(dataset, settings, State(np.random.RandomState(0)))]
    ).run_jobs()
    engine.compute_gradient(model, dataset)
    expected = ArrayEngine().predict(model, generated.dataset.inputs)
    np.testing.assert_allclose(engine.predict(model, dataset.inputs), expected, 1e-3, 1e-4)


def build_linear_model():
    architecture = Architecture((Dense(3, 2, "softmax"),), "cross_entropy")
    return Model(architecture, np.linspace(-1, 1, architecture.size))


def test_unaligned_read_only_and_repeated_rows():
    values = np.arange(15.0).reshape(5, 3)
    unaligned = np.frombuffer(b"\0" + values.tobytes(), offset=1).reshape(5, 3)
    for inputs in (unaligned, unaligned[:, ::-1], np.broadcast_to(values[1], (5, 3))):
        expected = ArrayEngine().predict(build_linear_model(), inputs.copy())
        np.testing.assert_allclose(CompiledEngine().predict(build_linear_model(), inputs), expected)


@pytest.mark.parametrize(
    "corrupt_matrix",
    [
        lambda X: X.indices.__setitem__(1, 3),
        lambda X: X.indices.__setitem__(1, -1),
        lambda X: X.indptr.__setitem__(1, 10**6),
        lambda X: X.indptr.__setitem__(0, -5),
        lambda X: setattr(X, "indptr", X.indptr[:-1]),
        lambda X: setattr(X, "data", X.data[:-1]),
    ],
)
def test_a_malformed_sparse_matrix_is_refused(corrupt_matrix):
    X = sparse.csr_array(np.ones((4, 3)))
    corrupt_matrix(X)
    with pytest.raises(ValueError, match="malformed"):
        CompiledEngine().compute_gradient(
            build_linear_model(), Dataset.from_arrays(X, np.zeros(4, int))
        )


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"inputs": np.ones((4, 2))},
        {"inputs": np.ones((4, 3), np.float16)},
        {"inputs": np.ones((4, 3), ">f8" if sys.byteorder == "little" else "<f8")},
        {"targets": np.ones((4, 3))},
        {"targets": np.ones(3, int)},
        {"weights": np.ones(3)},
        {"row_indices": np.array([4])},
        {"row_indices": np.array([-1])},
        {"row_indices": np.array([], int)},
    ],
)
def test_invalid_arrays_are_refused(invalid_fields):
    dataset = Dataset.from_arrays(np.ones((4, 3)), np.zeros(4, int))._replace(**invalid_fields)
    with pytest.raises((TypeError, ValueError)):
        CompiledEngine().compute_gradient(build_linear_model(), dataset)


def test_any_position_stays_within_its_table():
    architecture = Architecture((Embedding((3,), (True,)), Dense(4, 1, "identity")))
    model = Model(architecture, np.linspace(-1, 1, architecture.size))
    actual = CompiledEngine().predict(model, np.array([[np.nan], [-np.inf], [np.inf], [1e300]]))
    expected = ArrayEngine().predict(model, np.array([[0.0], [0], [2], [2]]))
    np.testing.assert_allclose(actual, expected)


def test_subnormals_are_flushed_inside_a_call_only():
    model = Model(Architecture((Dense(1, 1, "identity", bias=False),)), np.full(1, 0.5, np.float32))
    tiny = np.full((1, 1), np.finfo(np.float32).tiny)
    assert CompiledEngine().predict(model, tiny) == 0
    CompiledEngine().compute_gradient(model, Dataset.from_arrays(tiny, tiny))
    assert (tiny / 2 * 2).tobytes() == tiny.tobytes()
