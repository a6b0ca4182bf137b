"""The file format: version 1 stays readable, and invalid files are rejected."""

import copy
import hashlib
import json
import pickle
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from fastmlp import Network, load, storage
from fastmlp.storage import container

FIXTURES = Path(__file__).parent / "version_1"
KINDS = ["Network", "MLPClassifier", "MLPRegressor", "TabularClassifier", "TabularRegressor"]
FUZZ_VALUES = [
    *(None, True, 0, 1, -1, 2, 7, 2**31, 10**400, 0.0, 0.5, -1.0, 1e308, float("nan")),
    *("", "softmax", "exp", "embedding", "date", "category", "U9999999", "O", *KINDS),
    *([], [[]], [1, "a"], {}, {"$": "tuple", "value": 1}, {"$": [], "value": []}),
]
pytestmark = pytest.mark.filterwarnings("ignore:Column .* of values are")


def load_example(kind):
    expected = json.loads((FIXTURES / f"{kind}.json").read_text())
    rows = expected["rows"]
    return pd.DataFrame(rows) if isinstance(rows, dict) else rows, expected["answers"]


def read_fixture(kind):
    with safe_open(FIXTURES / f"{kind}.fastmlp", "np") as file:
        names = set(file.keys()) - {"checksum"}
        return json.loads(file.metadata()["fastmlp"]), {
            name: file.get_tensor(name) for name in sorted(names)
        }


def write_with_checksum(path, description, tensors):
    """Write a file with a valid checksum, implemented from docs/model-file.md alone."""
    text = description if isinstance(description, str) else json.dumps(description)
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"\n{name} {tensor.dtype} {list(tensor.shape)}\n".encode() + tensor.tobytes())
    tensors = {name: tensor.copy() for name, tensor in tensors.items()}
    checksum = np.frombuffer(digest.digest(), np.uint8)
    save_file({**tensors, "checksum": checksum}, path, {"fastmlp": text})
    return path


def iterate_fields(tree):
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(item, dict | list):
            yield from iterate_fields(item)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fastmlp"


@pytest.mark.parametrize("kind", KINDS)
def test_version_1_files_still_predict_the_same(kind):
    model, (X, predictions) = load(FIXTURES / f"{kind}.fastmlp"), load_example(kind)
    assert type(model).__name__ == kind
    for method, expected in predictions.items():
        actual = getattr(model, method)(X)
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-4)
        else:
            assert actual.tolist() == expected


def test_reading_and_predicting_load_no_heavy_library():
    code = """if True:
        import sys, numpy
        from fastmlp.storage import read
        read(sys.argv[1]).predictor.predict_interval(numpy.array([[1, "Oslo"]], object), 0.9)
        print({"sklearn", "scipy", "numba", "pandas", "matplotlib", "onnx"} & set(sys.modules))
    """
    command = [sys.executable, "-c", code, FIXTURES / "TabularRegressor.fastmlp"]
    assert subprocess.check_output(command, text=True).strip() == "set()"


def test_parameters_of_other_releases_are_ignored(path):
    description, tensors = read_fixture("MLPRegressor")
    description["parameters"] = {"alpha": 0.5, "from_the_future": 1}
    model = load(write_with_checksum(path, description | {"a_later_note": []}, tensors))
    assert (model.alpha, model.max_iter) == (0.5, 200)


def test_a_file_truncated_anywhere_is_rejected(path):
    data = (FIXTURES / "Network.fastmlp").read_bytes()
    for length in [*range(0, len(data), 7), len(data) - 1]:
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="truncated" if length > 9 else "not a fastmlp model"):
            load(path)


def test_a_flipped_bit_is_rejected(path):
    data, rng = (FIXTURES / "Network.fastmlp").read_bytes(), random.Random(0)
    for byte_index in range(0, len(data), 3):
        changed = bytes([data[byte_index] ^ 1 << rng.randrange(8)])
        path.write_bytes(data[:byte_index] + changed + data[byte_index + 1 :])
        with pytest.raises(ValueError, match="Cannot load"):
            load(path)


def test_foreign_files_are_rejected(path):
    for data in (pickle.dumps(Network([1, 1])), b"a,b\n1,2\n3,4\n", b'{"weights": [1, 2, 3]}'):
        path.write_bytes(data)
        with pytest.raises(ValueError, match="not a fastmlp model"):
            load(path)
    save_file({"weights": np.zeros(3)}, path)
    with pytest.raises(ValueError, match="a safetensors file, but not a fastmlp model"):
        load(path)


def test_a_newer_file_is_rejected_before_its_tensors_are_read(path):
    save_file({"weights": np.zeros(3, np.float16)}, path, {"fastmlp": '{"version": 3}'})
    with pytest.raises(ValueError, match=r"version 3.*Upgrade fastmlp"):
        load(path)


def test_a_description_over_the_limit_is_rejected_unread(path):
    path.write_bytes((container.MAX_HEADER_BYTES + 1).to_bytes(8, "little") + b'{"')
    with pytest.raises(ValueError, match="the limit is 33,554,432"):
        load(path)


def test_a_description_over_the_limit_is_not_written(path, monkeypatch):
    stored = storage.read(FIXTURES / "Network.fastmlp")
    monkeypatch.setattr(container, "MAX_HEADER_BYTES", 5000)
    with pytest.raises(ValueError, match=r"Cannot save.*the limit is 5,000"):
        storage.write(path, replace(stored, table={"notes": "x" * 5000}))
    assert not path.exists()


def test_deep_nesting_is_rejected(path):
    with pytest.raises(ValueError, match="nested too deeply"):
        load(write_with_checksum(path, "[" * 100_000 + "]" * 100_000, {}))


@pytest.mark.parametrize(
    ("name", "transform", "message"),
    [
        ("networks.0.parameters", lambda t: t[:-1], "the vector has shape"),
        ("networks.1.parameters", lambda t: t * np.nan, "NaN or infinity"),
        ("networks.0.layers.0.knots", lambda t: t[::-1], "out of range for the embedding"),
        ("networks.0.layers.0.knots", lambda t: t * 2**40, "the limit is"),
        ("encoding.curves.feature", lambda t: t + 1, "feature has an index outside"),
        ("encoding.curves.feature", lambda t: t - 1, "feature has an index outside"),
        ("encoding.curves.points", lambda t: t + 1, "positive count per curve"),
        ("encoding.curves.x", lambda t: -t, "strictly increasing"),
        ("encoding.curves.missing", lambda t: t + 1000, "out of range for the embedding"),
        ("target.scaling.scale", lambda t: 0 * t, "positive"),
        ("target.floor", lambda t: t.repeat(2), "floor has length 2, expected 1"),
        ("intervals.curves.feature", lambda t: t + 1, "feature has an index outside"),
        ("intervals.ratios", lambda t: t.repeat(2, axis=1), "ratios has length 2, expected 1"),
        ("importances", lambda t: t[1:], "importances has length 1, expected 2"),
    ],
)
def test_inconsistent_components_are_rejected_despite_a_valid_checksum(
    name, transform, message, path
):
    description, tensors = read_fixture("TabularRegressor")
    with pytest.raises(ValueError, match=message):
        load(write_with_checksum(path, description, tensors | {name: transform(tensors[name])}))


@pytest.mark.parametrize("kind", ["Network", "MLPRegressor"])
@pytest.mark.parametrize("parameters", [{"n_threads": -1}, {"weight_decay": -(10**400)}])
def test_invalid_parameters_are_rejected(kind, parameters, path):
    description, tensors = read_fixture(kind)
    with pytest.raises(ValueError, match="Cannot load"):
        load(write_with_checksum(path, description | {"parameters": parameters}, tensors))


def test_networks_cannot_share_a_tensor(path):
    description, tensors = read_fixture("TabularClassifier")
    description["networks"] *= 100
    with pytest.raises(ValueError, match="has no tensor"):
        load(write_with_checksum(path, description, tensors))


def mutate_file(description, tensors, rng):
    if rng.random() < 0.7:
        parent, key = rng.choice(list(iterate_fields(description)))
        if rng.random() < 0.15:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(rng.choice(FUZZ_VALUES))
        return
    name = rng.choice(list(tensors))
    tensor = tensors[name]
    tensors[name] = rng.choice(
        [
            *(tensor[:0], tensor[1:], tensor[::-1], tensor[None], tensor.repeat(2, axis=0)),
            *(tensor + 1, tensor * 0, -tensor, tensor * 100, tensor + np.nan, tensor > 0),
            rng.choice(list(tensors.values())),
        ]
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_a_fuzzed_file_is_rejected_or_predicts(kind, path):
    rng, (X, predictions), original, loaded_count = (
        random.Random(0),
        load_example(kind),
        read_fixture(kind),
        0,
    )
    for _ in range(300):
        description, tensors = copy.deepcopy(original)
        mutate_file(description, tensors, rng)
        try:
            model = load(write_with_checksum(path, description, tensors))
        except ValueError as error:
            assert "Cannot load" in str(error)  # noqa: PT017
            continue
        loaded_count += 1
        try:
            shapes = [getattr(model, method)(X).shape for method in predictions]
        except ValueError as error:  # The mutation may have changed the expected columns.
            assert "olumn" in str(error)  # noqa: PT017
        else:
            assert shapes == [np.shape(prediction) for prediction in predictions.values()]
    assert 10 < loaded_count < 200


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no RLIMIT_FSIZE.")
def test_a_full_disk_leaves_the_previous_model_intact(path):
    Network([2, 1]).save(path)
    original_bytes = path.read_bytes()
    code = """if True:
        import resource, sys
        from fastmlp import Network
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        Network([100, 100]).save(sys.argv[1])
    """
    process = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert process.stderr.splitlines()[-1].startswith("OSError")
    assert path.read_bytes() == original_bytes
    assert list(path.parent.iterdir()) == [path]
