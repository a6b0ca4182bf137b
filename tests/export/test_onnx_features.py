"""The exported encoding of a table, compared with `TableEncoding` feature by feature."""

from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest

from fastmlp.estimators.tabular.derived_features import Supervision, fit_derived_features
from fastmlp.export.onnx.graph import Graph
from fastmlp.export.onnx.table import add_table_encoding
from fastmlp.tables.columns import Column
from fastmlp.tables.encoding import Curve, TableEncoding
from fastmlp.tables.frames import wrap_frame
from fastmlp.tables.hashing import combine_keys, hash_levels, hash_ngrams
from fastmlp.tables.schema import Schema

onnxruntime = pytest.importorskip("onnxruntime", reason="ONNX Runtime has no Python 3.15 build")

IDENTITY_POINTS = np.array([-1e6, 0, 1e6])
CELLS = [
    *("", " ", "\t\u3000\x1c", "NA", " n/a ", "?", "-200", "-200.0", "true", "a", "\n", "a\nb"),
    *("Oslo", "OSLO", " oslo ", "Oslo.", "Ｏｓｌｏ", "ＯＳＬＯ．"),
    *("Zürich", "ZÜRICH", "zürich.", "Zu\u0308rich", "ab", "AB", "Ab", " ab"),
    *("Acme Inc", "ACME INC.", "Ａｃｍｅ\u3000Ｉｎｃ", "7", "007", "07", "7.0"),
    *("8", "８", " 8.0\t", "9", "９", "+9.000", "-9.0005", "1,5", "1.5", "1e99", "1e999"),
    *("9" * 400, "0." + "3" * 198, "0." + "3" * 199, "1234567890123456789"),
    *("190Nm@ 2000rpm", "v1.2.3", "東京タワー 333m", "a\0b", "\x03", "...", "İı"),
    *("Very GOOD, not bad!?", "ÉCOLE école Straße", "Привет, МИР", "ok 👍👍"),
]
LEVELS = ("Oslo", "Zürich", "Acme Inc.", "ab", "AB", "7", "007", "8", "1.5")


def assert_features_match(encoding, X, inputs):
    """Compare all the features, through curves that leave their values unchanged."""
    feature_count = len(encoding.list_feature_sources())
    curves = [Curve(i, IDENTITY_POINTS, IDENTITY_POINTS, -0.25) for i in range(feature_count)]
    encoding, graph = replace(encoding, curves=tuple(curves)), Graph()
    graph.add_output("features", add_table_encoding(graph, encoding), [feature_count])
    model = graph.build_model()
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = encoding.encode(X)
    # The number of tokens in a batch sets its shapes, so empty and one-row batches are run too.
    for rows in (slice(None), slice(0), *(slice(i, i + 1) for i in range(min(len(X), 70)))):
        (actual,) = session.run(None, {name: values[rows] for name, values in inputs.items()})
        np.testing.assert_allclose(actual, expected[rows], atol=1e-8)


def get_string_inputs(frame):
    return {name: frame[name].fillna("").to_numpy(object) for name in frame}


@pytest.mark.parametrize("missing", [0.0, 0.1])
def test_codes_and_keys_of_levels_and_pairs_match(missing, make_lookup):
    frame = pd.DataFrame({"first": [*CELLS, None], "second": [None, *CELLS[::-1]]})
    columns = [
        Column(name, "text", "category", missing, categories=LEVELS, na=("-200",)) for name in frame
    ]
    first, second = (hash_levels(columns[i], wrap_frame(frame).get_values(i)) for i in range(2))
    lookups = make_lookup((0,), None, first), make_lookup((0, 1), None, combine_keys(first, second))
    encoding = TableEncoding(Schema(tuple(columns), True, 1), (), lookups)
    assert_features_match(encoding, frame, get_string_inputs(frame))


@pytest.mark.parametrize("tokenizer", ["words", "characters"])
@pytest.mark.parametrize("has_number", [False, True])
def test_ngram_scores_and_first_numbers_match(tokenizer, has_number, make_lookup):
    rng = np.random.RandomState(0)
    alphabet = np.array(sorted(set("".join(CELLS))), object)
    random_cells = ["".join(rng.choice(alphabet, rng.randint(12))) for _ in range(500)]
    frame = pd.DataFrame({"note": [None, *CELLS, *random_cells]})
    keys = hash_ngrams(wrap_frame(frame).get_values(0), tokenizer).keys
    schema = Schema((Column("note", "text", "text", has_number=has_number),), True, 1)
    encoding = TableEncoding(schema, (), (make_lookup((0,), tokenizer, keys),))
    assert_features_match(encoding, frame, get_string_inputs(frame))


@pytest.mark.parametrize("missing", [0.0, 0.1])
def test_keys_of_levels_in_a_numeric_matrix_match(missing, make_lookup):
    X = np.array([[np.nan, 0, -0.0, 7, 8, -8, 1.5, 2.0005, 1e-5, 1e15, -1e17, 2e18, 3e18]]).T
    column = Column("x0", "number", "category", missing, categories=("7", "1.5", "2" + "0" * 18))
    lookup = make_lookup((0,), None, hash_levels(column, wrap_frame(X).get_values(0)))
    assert_features_match(TableEncoding(Schema((column,), False, 1), (), (lookup,)), X, {"X": X})


def test_numeric_levels_beyond_int64_are_refused_by_column_name(make_lookup):
    column = Column("x0", "number", "category", categories=("1" + "0" * 20,))
    encoding = TableEncoding(Schema((column,), False, 1), (), (make_lookup((0,), None, [1, 2]),))
    with pytest.raises(ValueError, match=r"Column 'x0' has category codes of 2\*\*63"):
        add_table_encoding(Graph(), encoding)


def test_vectors_and_their_projection_match():
    rng = np.random.RandomState(0)
    vectors, sizes = rng.randn(60, 800) + 2 * rng.randn(60, 1), rng.randn(60)
    frame = pd.DataFrame({"size": sizes, "embedding": list(vectors)})
    schema, targets = Schema.infer(frame), vectors[:, :2] - vectors[:, :2].mean(axis=0)
    supervision = Supervision(targets, np.ones(60), np.arange(60) % 5)
    encoding, _ = fit_derived_features(
        schema, wrap_frame(frame), schema.transform(frame), supervision
    )
    assert encoding.projection is not None
    vectors[0], vectors[1], vectors[2, 5], sizes[3:6] = np.nan, 50, np.nan, [np.nan, 1e300, -1e300]
    frame = pd.DataFrame({"size": sizes, "embedding": [None, *vectors[1:]]})
    assert_features_match(encoding, frame, {"size": sizes, "embedding": vectors})
