import io
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fastmlp import MLPClassifier, MLPRegressor, Network, TabularClassifier, TabularRegressor
from fastmlp.export import write_c
from fastmlp.predictor import Numbers, Predictor
from fastmlp.tables.columns import Column
from fastmlp.tables.encoding import Curve, TableEncoding
from fastmlp.tables.schema import Schema

pytestmark = pytest.mark.filterwarnings("ignore:Left out as")
ROW_LOOP_TEMPLATE = """
for (int row = 0; row < {rows}; row++) {{
    {name}_real input[{macro}_INPUTS], output[{macro}_OUTPUTS];
    for (int j = 0; j < {macro}_INPUTS; j++) input[j] = ({name}_real)X[row][j];
    {name}_predict(input, output);
    for (int j = 0; j < {macro}_OUTPUTS; j++) printf("%.17g ", (double)output[j]);
    {extra_statement}
    puts("");
}}
puts("--");
"""
JACOBIAN_STATEMENT = """
    enum {{ INPUTS = sizeof input / sizeof *input, OUTPUTS = sizeof output / sizeof *output }};
    {name}_real same_output[OUTPUTS], jacobian[OUTPUTS][INPUTS];
    {name}_compute_jacobian(input, same_output, jacobian);
    if (memcmp(output, same_output, sizeof output)) return 1;
    for (int j = 0; j < OUTPUTS; j++)
        for (int i = 0; i < INPUTS; i++) printf("%.17g ", (double)jacobian[j][i]);
"""


@pytest.fixture
def predict_in_c(run_program):
    def predict_in_c(models, X, extra_statement=""):
        """Return each model's rows of outputs, followed by what `extra_statement` prints."""
        models_by_name = {f"net{index}": model for index, model in enumerate(models)}
        values = str(X.tolist()).translate(str.maketrans("[]", "{}")).replace("nan", "NAN")
        body = f"static const double X[][{X.shape[1]}] = {values};" + "".join(
            ROW_LOOP_TEMPLATE.format(
                rows=len(X),
                name=name,
                macro=name.upper(),
                extra_statement=extra_statement.format(name=name),
            )
            for name in models_by_name
        )
        blocks = run_program(models_by_name, body).split("--")[:-1]
        return [np.loadtxt(io.StringIO(block), ndmin=2) for block in blocks]

    return predict_in_c


def make_sensor_data():
    rng = np.random.RandomState(0)
    frame = pd.DataFrame({"volts": rng.randn(200), "spare": 0, "ticks": 1e12 + rng.randn(200)})
    y = frame.volts + frame.ticks - 1e12
    frame.loc[::9, "volts"] = np.nan
    return frame, y.to_numpy()


def make_predictor(*columns):
    """Return an untrained linear model of the first two features of `columns`."""
    points = np.array([-1000.0, 1000.0])
    curves = tuple(Curve(index, points, points, 0.5) for index in range(2))
    encoding = TableEncoding(Schema(columns, False, 1), curves)
    return Predictor(encoding, [Network([2, 1], "identity").model], Numbers())


def split_jacobian(rows, input_count):
    """Return the outputs and the Jacobians that `JACOBIAN_STATEMENT` printed."""
    outputs, jacobians = np.hsplit(rows, [rows.shape[1] // (1 + input_count)])
    return outputs, jacobians.reshape(len(rows), -1, input_count)


def test_networks_and_their_jacobians_match_in_one_program(
    networks, precision, predict_in_c, assert_close
):
    X = np.random.RandomState(0).normal(0, 2, (50, 3))
    # These widths are around those of the unrolled loops.
    networks.append(Network([3, 7, 9, 31, 33, 72, 2], "silu", precision=precision))
    for network, rows in zip(networks, predict_in_c(networks, X, JACOBIAN_STATEMENT), strict=True):
        (outputs, jacobians), expected = split_jacobian(rows, 3), network.jacobian(X)
        assert_close(outputs, network.forward(X))
        np.testing.assert_allclose(jacobians, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_jacobians_match_finite_differences_in_c(predict_in_c):
    X, step = np.random.RandomState(0).normal([0, 5, -300], [1, 3, 100], (20, 3)), 1e-5
    options = {"activation": "tanh", "standardize": True, "max_iter": 5, "random_state": 0}
    models = [
        MLPRegressor(**options).fit(X, X[:, :2] ** 2),
        MLPClassifier(**options).fit(X, X[:, 0] > 0),
        MLPClassifier(**options).fit(X, np.arange(20) % 3),
    ]
    shifts = step * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    results = predict_in_c(models, np.concatenate(X + shifts[:, None]), JACOBIAN_STATEMENT)
    for rows in results:
        outputs, jacobians = split_jacobian(rows, 3)
        _, upper, lower = np.split(outputs.reshape(7, len(X), -1), [1, 4])
        differences = np.moveaxis(upper - lower, 0, -1) / (2 * step)
        np.testing.assert_allclose(jacobians[: len(X)], differences, rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(split_jacobian(results[0], 3)[1][: len(X)], models[0].jacobian(X))


def test_the_vectorized_exp_is_accurate_over_the_range_of_float32(predict_in_c):
    network = Network([1, 1], "silu", bias=False, precision="float32")
    network.weights[0] = [[1.0]]
    z = np.float32([*np.linspace(-80, 80, 1001), -88, -89, -3e38, 3e38, 0]).astype(float)
    (actual,) = predict_in_c([network], z[:, None])
    np.testing.assert_allclose(actual[:, 0], z * expit(z), rtol=5e-7, atol=1e-35)


def test_mlps_match_predict(mlp, predict_in_c, assert_close):
    model, X = mlp
    expected = model.predict(X)
    if isinstance(model, MLPRegressor):
        assert_close(predict_in_c([model], X)[0], expected.reshape(len(X), -1))
    elif expected.ndim == 2:
        assert_close(predict_in_c([model], X)[0], model.predict_proba(X))
    else:
        (actual,) = predict_in_c([model], X, extra_statement='printf("%d", net0_classify(input));')
        assert_close(actual[:, :-1], model.predict_proba(X))
        assert (model.classes_[actual[:, -1].astype(int)] == expected).all()


@pytest.mark.filterwarnings("ignore:Column .* of values are")
def test_a_single_tabular_network_matches_predict(predict_in_c, assert_close):
    (frame, y), options = (
        make_sensor_data(),
        {"preset": "plain", "hidden_layer_sizes": (8,), "epochs": 30, "random_state": 0},
    )
    regressor = TabularRegressor(**options).fit(frame, np.stack([y, np.maximum(y, 0)], axis=1))
    classifier = TabularClassifier(**options).fit(frame, y > 0)
    frame.volts *= 3
    frame.loc[:2, "ticks"] = [np.nan, 0, 1e300]
    numbers, probabilities = predict_in_c([regressor, classifier], frame.to_numpy())
    assert_close(numbers, regressor.predict(frame))
    assert_close(probabilities, classifier.predict_proba(frame))


def test_na_codes_are_missing_values_of_their_own_column(predict_in_c, assert_close):
    volts = Column("volts", "number", "number", na=("-200", "99,5", "inf", "nan", "offline"))
    predictor = make_predictor(volts, replace(volts, name="ticks", na=()))
    X = np.array([[-200, 1], [99.5, 1], [np.nan, 1], [-199, -200], [3, 99.5]])
    (actual,) = predict_in_c([SimpleNamespace(to_c=partial(write_c, source=predictor))], X)
    assert_close(actual[:, 0], predictor.predict(X))
    assert actual[0] == actual[1] == actual[2]


def test_small_networks_compile_without_warnings_when_optimized(run_program):
    """The optimizer checks the bounds of loops that it unrolls, unless it knows the input."""
    networks = {"net": Network([1, 1]), "net_max": Network([2, 3, 1], "silu", precision="float32")}
    body = "".join(
        f"{{ volatile {name}_real x = 1; {name}_real input[2] = {{x, x}}, output[1];"
        f'{name}_predict(input, output); printf("%g ", (double)output[0]); }}'
        for name in networks
    )
    printed = run_program(networks, body, "cc -std=c99 -O3 -march=native")
    expected = [networks["net"].forward([1])[0], networks["net_max"].forward([1, 1])[0]]
    np.testing.assert_allclose(np.array(printed.split(), float), expected, rtol=1e-4)


def test_names_and_labels_are_escaped(run_program):
    frame, y = make_sensor_data()
    frame.columns = ['*/ "; int x; /*', "??/\n#error $", "größe %s\\"]
    labels = np.array(['"); puts("', "é1\\0??="])[(y > 0).astype(int)]
    model = TabularClassifier(preset="plain", hidden_layer_sizes=(2,), epochs=1).fit(frame, labels)
    body = """
        for (int j = 0; j < 3; j++) printf("%s|", model_2_door_columns[j]);
        for (int j = 0; j < 2; j++) printf("%s|", model_2_door_labels[j]);
    """
    printed = run_program({"2 door": model, "门": Network([1, 1]), "窗": Network([2, 1])}, body)
    assert printed.split("|")[:-1] == [*frame.columns, *model.classes_]
