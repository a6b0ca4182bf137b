"""The C export of table models, compared with Python's features and predictions."""

import io
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fastmlp import Network, TabularClassifier, TabularRegressor
from fastmlp.export import write_c
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense, Embedding
from fastmlp.predictor import Numbers, Predictor
from fastmlp.tables.columns import Column
from fastmlp.tables.dates import CYCLE_DAYS
from fastmlp.tables.encoding import Curve, TableEncoding
from fastmlp.tables.frames import wrap_frame
from fastmlp.tables.hashing import combine_keys, hash_levels, hash_ngrams
from fastmlp.tables.schema import Schema

pytestmark = pytest.mark.filterwarnings("ignore::fastmlp.tables.messages.TableWarning")
OPTIMIZING_COMPILER = "cc -std=gnu99 -O3 -march=native"  # Unlike c99, gnu99 fuses multiply-adds.
FAST_OPTIONS = {"effort": "fast", "hidden_layer_sizes": (8, 8), "epochs": 8, "random_state": 0}
ROW_LOOP = """
for (size_t row = 0; row < sizeof rows / sizeof *rows; row++) {
    static double output[NET_OUTPUTS], jacobian[NET_OUTPUTS][NET_INPUTS];
    net_compute_row_jacobian(&rows[row], output, jacobian);
    net_predict_row(&rows[row], output);
    for (int j = 0; j < NET_OUTPUTS; j++) {
        printf("%.17g ", output[j]);
        for (int i = 0; i < NET_INPUTS; i++) printf("%.17g ", jacobian[j][i]);
    }
    puts("");
}
"""
LEVELS = (
    *("Oslo", "Zürich", "Acme Inc.", "ab", "AB", "7", "007", "8", "1.5", "-0.25", "1200", "0"),
    *("Straße", "Москва", "서울", "NA", "True", "10€", "9" * 25, "2024-03-04", '"); /* ??/ $@'),
)
CELLS = [
    *(None, "", " ", "\t\u3000\x1c", " NA", "na", " n/a ", "?", "-200", "-2e2", "Void.", "a\nb"),
    *("ＯＳＬＯ．", "Zu\u0308rich", "Ａｃｍｅ\u3000Ｉｎｃ", "acme \t inc", "STRASSE", "Ab", "07"),
    *("８", "+8.", "80e-1", "8e", "8e+", "8e000", "1,5", "1,500", ",5", "1,", "-,25", "-.250"),
    *("1.2E3", "1,200", "-0.0", "1", "TRUE.", "false", "10€.", "9" * 24 + "8", "9" * 25 + ".0"),
    *("9", " 9.0\t", "-9.0005", "2.0015", "1e99", "1e999", "999999999999999", "1e15", "9" * 400),
    *("0." + "3" * 198, "0." + "3" * 199, "190Nm@ 2000rpm", "v1.2.3", "東京タワー 333m", "\x03"),
    *("Very GOOD, not bad!?", "ÉCOLE école", "ok 👍👍", "İı", "...", "[`{@", "\u1109\u1165울"),
]


def format_cell(cell):
    if isinstance(cell, np.ndarray):
        return "{" + ", ".join(map(format_cell, cell)) + "}"
    if isinstance(cell, pd.Timestamp):
        return repr(cell.timestamp())
    return "NAN" if pd.isna(cell) else repr(float(cell))


def format_text(cell):
    if pd.isna(cell):
        return "NULL"
    return '"' + "".join(f"\\{byte:03o}" for byte in str(cell).encode()) + '"'


def wrap_predictor(predictor):
    return SimpleNamespace(to_c=partial(write_c, source=predictor))


@pytest.fixture
def predict_rows(run_program):
    def predict_rows(predictor, frame, compiler="cc -std=c99"):
        """Return the outputs and the Jacobians that C computes for the rows of `frame`."""
        columns = predictor.encoding.schema.columns
        fields = [
            map(format_text if column.use == "category" else format_cell, frame[column.name])
            for column in columns
            if column.used
        ]
        rows = ",\n".join("{" + ", ".join(row) + "}" for row in zip(*fields, strict=True))
        body = f"static const net_row rows[] = {{{rows}}};{ROW_LOOP}"
        printed = run_program({"net": wrap_predictor(predictor)}, body, compiler)
        values = np.loadtxt(io.StringIO(printed)).reshape(len(frame), -1, 1 + len(columns))
        return values[..., 0], values[..., 1:]

    return predict_rows


def make_feature_predictor(columns, lookups=()):
    """Return a predictor whose outputs are the features, with -0.25 for NaN."""
    encoding = TableEncoding(Schema(tuple(columns), True, 1), (), tuple(lookups))
    count, points = len(encoding.list_feature_sources()), np.array([-1e10, -1e3, 0, 1e16])
    curves = tuple(Curve(index, points, points, -0.25) for index in range(count))
    network = Network([count, count], "identity", bias=False, precision="float64")
    network.weights[0] = np.eye(count)
    return Predictor(replace(encoding, curves=curves), [network.model], Numbers())


def generate_spellings(rng, count):
    """Yield levels in random case, width and spacing, random numbers and random text."""
    alphabet = sorted(set("".join(CELLS[1:])))
    for _ in range(count):
        level = LEVELS[rng.integers(len(LEVELS))].replace(" ", rng.choice([" ", "  ", "\xa0"]))
        characters = [rng.choice([each, each.upper(), each.lower()]) for each in level]
        if level.isascii() and rng.random() < 0.3:
            characters = [chr(ord(c) + 0xFEE0) if c > " " else c for c in characters]
        yield rng.choice(["", " ", "\t"]) + "".join(characters) + rng.choice(["", ".", " ", "0"])
        yield "".join(rng.choice(list("00001258.,-+e "), rng.integers(1, 7)))
        yield "".join(rng.choice(alphabet, rng.integers(1, 12)))


def generate_table(rng, row_count):
    """Return a frame with every kind of column that exports, and a target that depends on each."""
    shops, plans = rng.zipf(1.2, row_count) % 60, rng.integers(3, size=row_count)
    seconds = rng.integers(1.6e9, 1.7e9, row_count)
    frame = pd.DataFrame({
        "debt": rng.lognormal(size=row_count),
        "unit": "kg",
        "is_new": rng.random(row_count) < 0.3,
        "plan": np.array(["Basic", "Plus", "Café"], object)[plans],
        "shop": [f"{['north', 'south'][shop % 2]} shop {chr(0x430 + shop)}" for shop in shops],
        "opened": pd.to_datetime(seconds, unit="s", utc=True).tz_convert("Europe/Oslo"),
        "position": list(rng.normal(size=(row_count, 2))),
    })  # fmt: skip
    y = np.log(frame.debt) + frame.is_new + plans + 2 * (shops % 2) + np.sin(seconds / 13_751)
    for name in ("debt", "plan", "shop", "opened"):
        frame.loc[rng.random(row_count) < rng.choice([0, 0.1]), name] = None
    return frame, y.to_numpy() + np.stack(frame.position)[:, 0]


@pytest.mark.parametrize("missing", [0.0, 0.1])
def test_category_features_match_for_random_spellings(missing, predict_rows, make_lookup):
    cells = [*CELLS, *LEVELS, *generate_spellings(np.random.default_rng(int(10 * missing)), 300)]
    cells = [cell and str(cell) for cell in cells]
    frame = pd.DataFrame({"first": cells, "second": cells[::-1]}, dtype=object)
    column = Column("first", "text", "category", missing, categories=LEVELS, na=("-200", "void"))
    columns = [column, replace(column, name="second", categories=LEVELS[:3], has_number=True)]
    values = [wrap_frame(frame).get_values(index) for index in range(2)]
    first, second = map(hash_levels, columns, values, strict=True)
    lookups = [
        make_lookup((0,), None, first),
        make_lookup((0, 1), None, combine_keys(first, second)),
        make_lookup((0,), "words", hash_ngrams(values[0], "words").keys),
        make_lookup((1,), "characters", hash_ngrams(values[1], "characters").keys),
    ]
    predictor = make_feature_predictor(columns, lookups)
    actual, _ = predict_rows(predictor, frame)
    expected = predictor.encoding.compute_features(wrap_frame(frame))
    np.testing.assert_allclose(actual, np.nan_to_num(expected, nan=-0.25), rtol=1e-9, atol=1e-7)


def test_invalid_utf8_is_an_unseen_level_and_cleared_fields_are_missing(run_program):
    columns = [
        Column("town", "text", "category", 0.1, categories=LEVELS),
        Column("position", "number", "vector", length=2),
    ]
    body = r"""
        const char *towns[] = {"Z\xc3", "\xf0\x9f", "\x80Oslo", "Z\xfcrich"};
        double output[NET_OUTPUTS];
        net_row row = {"Oslo", {1, 2}};
        net_clear_row(&row);
        for (int j = 0; j <= 4; row.town = towns[j++ % 4]) {
            net_predict_row(&row, output);
            printf("%g %g %g|", output[0], output[1], output[2]);
        }
    """
    printed = run_program({"net": wrap_predictor(make_feature_predictor(columns))}, body)
    assert printed == "1 -0.25 -0.25|" + "0 -0.25 -0.25|" * 4


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_calendar_parts_match(zone, predict_rows):
    seconds = np.random.default_rng(0).integers(-2e9, 4e9, 300).tolist()
    seconds += [1710054000 + offset for offset in (-1, 0, 1)]  # New York's clocks change.
    dates = pd.to_datetime([*seconds, 951782400, None], unit="s", utc=True)
    frame = pd.DataFrame({"day": dates.tz_convert(zone)})
    predictor = make_feature_predictor(
        [Column("day", "date", "date", parts=tuple(CYCLE_DAYS), zone=zone)]
    )
    expected = np.nan_to_num(predictor.encoding.compute_features(wrap_frame(frame)), nan=-0.25)
    np.testing.assert_allclose(predict_rows(predictor, frame)[0], expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("seed", "options", "compiler"),
    [
        (0, {"hidden_layer_sizes": (40, 40)}, OPTIMIZING_COMPILER),
        (1, {"loss": "poisson", "activation": "mish"}, "c++ -x c++ -std=c++11"),
        (2, {"preset": "plain", "n_estimators": 2, "precision": "float64"}, "cc -std=c99"),
    ],
)
def test_regressors_and_their_jacobians_match_on_random_tables(
    seed, options, compiler, predict_rows, assert_close
):
    rng = np.random.default_rng(seed)
    frame, y = generate_table(rng, 600)
    targets = np.column_stack([y - y.min(), np.maximum(y - 3, 0)])  # The second reaches its floor.
    model = TabularRegressor(**FAST_OPTIONS | options).fit(frame, targets)
    assert model._get_predictor().encoding.lookups or "preset" in options
    frame, _ = generate_table(rng, 100)
    frame.loc[:2, "debt"], frame.loc[:2, "plan"] = [np.nan, -5, 1e300], ["CAFÉ ", "Gold", None]
    outputs, jacobians = predict_rows(model._get_predictor(), frame, compiler)
    assert_close(outputs, model.predict(frame))
    np.testing.assert_allclose(jacobians, model.jacobian(frame), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("class_count", [2, 3])
def test_classifiers_match(class_count, predict_rows, assert_close):
    frame, y = generate_table(np.random.default_rng(class_count), 400)
    model = TabularClassifier(**FAST_OPTIONS).fit(frame, pd.qcut(y, class_count, labels=False))
    outputs, _ = predict_rows(model._get_predictor(), frame[:100])
    assert_close(outputs, model.predict_proba(frame[:100]))


def test_a_wide_table_and_its_projection_match(predict_rows, assert_close):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=100)
    frame = pd.DataFrame(rng.normal(size=(100, 800)) + factors[:, None]).add_prefix("x")
    model = TabularRegressor(**FAST_OPTIONS).fit(frame, factors)
    assert model._get_predictor().encoding.projection
    frame = frame[:6] * np.array([[1.01], [0.9], [3], [-50], [1.1], [1.1]])
    frame.iloc[4:, ::3] = np.nan
    outputs, jacobians = predict_rows(model._get_predictor(), frame)
    assert_close(outputs[:, 0], model.predict(frame))
    np.testing.assert_allclose(jacobians, model.jacobian(frame), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("compiler", ["cc -std=c99", OPTIMIZING_COMPILER])
def test_interpolation_is_monotonic_under_rounding(compiler, predict_rows):
    """Values of unlike magnitudes make start + (end - start) differ from end."""
    rng = np.random.default_rng(0)
    x, rows = np.sort(rng.lognormal(0, 8, (2, 200)) * rng.choice([-1, 1], (2, 200)))
    layers = Embedding((200,), (False,)), Dense(4, 1, "identity", bias=False)
    model = Model(architecture := Architecture(layers), np.zeros(architecture.size, np.float32))
    model.views[0]["base"][:, 0], model.views[0]["scale"][:] = rows, 1
    model.views[1]["weights"][0] = 1
    schema = Schema((Column("x", "number", "number"),), True, 1)
    frame = pd.DataFrame({"x": np.sort([*x, *np.nextafter(x, -np.inf), *np.nextafter(x, np.inf)])})
    linear = Model(Architecture((Dense(1, 1, "identity", bias=False),)), np.ones(1))
    for y, member in ((np.arange(200.0), model), (rows, linear), (-rows, linear)):
        predictor = Predictor(TableEncoding(schema, (Curve(0, x, y, 0.0),)), [member], Numbers())
        outputs, _ = predict_rows(predictor, frame, compiler)
        assert (np.sign(y[-1]) * np.diff(outputs[:, 0]) >= 0).all()


@pytest.mark.parametrize("estimator_class", [TabularRegressor, TabularClassifier])
def test_monotonic_constraints_hold_between_close_values(estimator_class, predict_rows):
    frame, y = generate_table(np.random.default_rng(0), 400)
    model = estimator_class(monotonic_cst={"debt": 1}, **FAST_OPTIONS).fit(frame, y > 2)
    knots = model._get_predictor().encoding.curves[0].x
    debts = np.sort(np.outer(knots, 1 + np.array([-1e-6, -1e-7, -1e-15, 0, 1e-7, 1e-6])), None)
    sweep = frame.loc[np.arange(3).repeat(len(debts))].assign(debt=np.tile(debts, 3))
    outputs, _ = predict_rows(model._get_predictor(), sweep, OPTIMIZING_COMPILER)
    steps = np.diff(outputs[:, -1].reshape(3, -1))
    assert steps.min() >= 0 < steps.max()


@pytest.mark.parametrize("compiler", ["cc -std=gnu99", "c++ -x c++"])
def test_any_column_name_gives_a_distinct_field(compiler, run_program):
    field_by_name = {
        "Loan Amount": "loan_amount_2",
        "loan_amount": "loan_amount",
        "NAN": "nan",
        "class": "class_",
        "Class": "class_2",
        "linux": "linux_",
        "stdin": "stdin_",
        "2nd": "column_2nd",
        "Größe (€)": "grosse",
        "门": "u95e8",
        "": "column",
        "*/ int x; /* ??/\n#error $@\\": "int_x_error",
    }
    predictor = make_feature_predictor(Column(name, "number", "number") for name in field_by_name)
    body = "net_row row; double output[NET_OUTPUTS];"
    body += "".join(f"row.{field} = {i};" for i, field in enumerate(field_by_name.values()))
    body += "net_predict_row(&row, output);"
    body += 'for (int j = 0; j < NET_OUTPUTS; j++) printf("%g ", output[j]);'
    printed = run_program({"net": wrap_predictor(predictor)}, body, compiler)
    assert printed.split() == [str(index) for index in range(len(field_by_name))]


def test_text_is_refused_by_column_name(tmp_path):
    predictor = make_feature_predictor([Column("note", "text", "text", has_number=True)])
    with pytest.raises(ValueError, match=r"use='text': 'note'.*ONNX.*ignore"):
        write_c(tmp_path / "model.h", predictor)
    assert not list(tmp_path.iterdir())
