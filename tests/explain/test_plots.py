import pickle
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from fastmlp import (
    Activation,
    MLPClassifier,
    MLPRegressor,
    Network,
    TabularClassifier,
    TabularRegressor,
)
from fastmlp.explain import plots
from fastmlp.explain.plots.canvas import NEGATIVE_COLOR, POSITIVE_COLOR
from fastmlp.training.state import History

X, Y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
POINTS = np.random.default_rng(0).uniform(-1, 1, (200, 2))
MLP_OPTIONS = {"hidden_layer_sizes": 4, "standardize": True, "random_state": 0, "solver": "lbfgs"}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


def get_texts(ax):
    return [text.get_text() for text in ax.texts]


def test_the_diagram_draws_unmasked_edges_by_sign_and_magnitude(ax):
    network = Network([3, 1], connections=[[[1, 0, 1]]])
    network.weights, network.biases = [[[2, 0, -1]]], [[0.5]]
    trace = network.trace([0.25, 1, 1], 1)
    plots.plot_network(network, trace, ax=ax)
    assert [line.get_color() for line in ax.lines] == [
        POSITIVE_COLOR,
        NEGATIVE_COLOR,
        POSITIVE_COLOR,
    ]
    assert np.all(np.diff([line.get_linewidth() for line in ax.lines]) < 0)
    assert {"+1", "0.25", "0.5", "δ -0.125"} <= set(get_texts(ax))


def test_large_and_tabular_networks_are_drawn_as_blocks(ax, tabular_network):
    plots.plot_network(Network([784, *range(50, 20, -1), 10]), ax=ax)
    assert {"784", "…", "Layer 32"} <= set(get_texts(ax))
    assert "embedding" in get_texts(plots.plot_network(tabular_network, ax=ax))


def test_an_activation_is_drawn_with_its_derivative(ax):
    value, derivative = plots.plot_activation("tanh", ax=ax).lines
    z = value.get_xdata()
    assert_allclose([value.get_ydata(), derivative.get_ydata()], [np.tanh(z), np.cosh(z) ** -2])


def test_learning_curves_show_a_cost_of_zero_and_keep_labels_as_text(ax):
    plots.plot_learning_curve(History([2, 1, 0], [3, 2, 2]), label=r"$\nonsense$", ax=ax)
    assert [list(line.get_ydata()) for line in ax.lines] == [[2, 1, 0], [3, 2, 2]]
    assert ax.get_yscale() == "linear"


def test_the_boundary_lies_where_z_is_0(ax):
    network = Network([2, 1])
    network.weights, network.biases = [[[1, 2]]], [[-2.5]]
    contour = plots.plot_decision_boundary(network, X, Y, ax=ax).collections[0]
    assert_allclose(contour.get_paths()[0].vertices @ [1, 2], 2.5, atol=1e-4)


def test_several_classes_each_get_their_region(ax):
    network = Network([2, 3], "softmax")
    network.weights = [[[-9, -9], [0, 9], [9, 0]]]
    regions = plots.plot_decision_boundary(network, X, [0, 1, 2, 2], ax=ax).images[0].get_array()
    assert [regions[0, 0], regions[-1, 0], regions[0, -1]] == [0, 1, 2]


def test_each_unit_is_an_image_on_its_own_scale(ax):
    network = Network([6, 2])
    network.weights = [[[1, 2, 4, 0, 0, -2], [0] * 6]]
    mosaic = plots.plot_weight_images(network, (2, 3), ax=ax).images[0].get_array()
    assert_array_equal(mosaic[1:3, 1:4], [[0.25, 0.5, 1], [0, 0, -0.5]])
    assert_array_equal(mosaic[1:3, 5:8], 0)


def test_gradient_sizes_are_l2_norms(ax):
    network = Network([2, 3, 2, 1])
    (line,) = plots.plot_gradient_sizes(network, X, Y, ax=ax).lines
    assert_allclose(line.get_ydata(), [np.linalg.norm(g) for g in network.gradients(X, Y)[0]])


def test_invalid_arguments_raise_value_error(ax, tabular_network):
    wide, classifier = Network([20, 1]), MLPClassifier(max_iter=1).fit(X, Y)
    for draw, arguments, message in [
        (plots.plot_activation, ["softmax"], "Choose from"),
        (plots.plot_decision_boundary, [wide, X, Y], "has 20"),
        (plots.plot_weight_images, [wide], "Give shape"),
        (plots.plot_weight_images, [tabular_network], "embedding"),
        (plots.plot_network, [MLPClassifier()], "fitted fastmlp estimator, got MLPClassifier"),
        (plots.plot_learning_curve, [TabularRegressor()], "fitted"),
        (plots.plot_decision_boundary, [MLPClassifier(), X, Y], "fitted"),
        (plots.plot_decision_boundary, [classifier, X, [0, 1, 2, 3]], "not in classes_"),
        (plots.plot_decision_boundary, [classifier, X, Y[1:]], r"shape \(3, 2\)"),
        (plots.plot_network, [wide, wide.trace(np.ones(20), 1)], "Print it"),
        (plots.plot_network, [Network([2, 1]), wide.trace(np.ones(20), 1)], r"\[20, 1\]"),
        (plots.plot_network, [Network([2, 1]), Network([2, 1]).trace(X, Y)], "but has 4"),
        (partial(plots.plot_network, weight_labels="name"), [wide], "weight_labels must be"),
        (partial(plots.plot_network, weight_labels="names"), [wide], "weight_labels can be drawn"),
        (plots.plot_hidden_units, [wide, X], "has 20"),
        (plots.plot_hidden_units, [Network([2, 1]), X], "no hidden layer"),
        (plots.plot_hidden_units, [Network([2, 2, 1]), np.ones((3, 3))], r"shape \(rows, 2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw(*arguments, ax=ax)
    with pytest.raises(ValueError, match="must be a Network"):
        plots.animate_training(classifier, X, Y)
    with pytest.raises(ValueError, match="at least 2"):
        plots.animate_training(Network([2, 1]), X, Y, frames=1)


def test_overlaid_activations_are_all_visible_and_named(ax):
    for name in ("sigmoid", "tanh", "relu"):
        plots.plot_activation(name, ax=ax)
    low, high = ax.get_ylim()
    assert low < -1 < 4 < high < 7
    assert ax.get_title() == "sigmoid, tanh, relu"
    assert len({line.get_label() for line in ax.lines}) == 6
    assert len({line.get_color() for line in ax.lines}) == 3


@pytest.mark.parametrize(
    ("plot", "large_arguments", "small_arguments"),
    [
        (plots.plot_activation, ["exp"], ["sigmoid"]),
        (plots.plot_learning_curve, [History([9, 5, 1])], [History([3, 2])]),
        (plots.plot_gradient_sizes, [Network([2, 3, 3, 1]), X, Y], [Network([2, 3, 1]), X, Y]),
        (plots.plot_network, [Network([2, 6, 3, 1])], [Network([2, 1])]),
        (plots.plot_network, [Network([20, 6, 3, 1])], [Network([20, 1])]),
        (
            plots.plot_decision_boundary,
            [Network([2, 1]), np.multiply(X, 9), Y],
            [Network([2, 1]), X, Y],
        ),
        (plots.plot_weight_images, [Network([16, 8])], [Network([4, 1])]),
    ],
)
def test_an_overlay_does_not_crop_the_previous_plot(plot, large_arguments, small_arguments, ax):
    previous_view = plot(*large_arguments, ax=ax).viewLim.frozen()
    view = plot(*small_arguments, ax=ax).viewLim
    assert (view.min <= previous_view.min).all()
    assert (view.max >= previous_view.max).all()


def test_gradient_sizes_exclude_weight_decay(ax):
    sizes = [2, *[4] * 30, 1]
    network = Network(sizes, weight_decay=1e-4)
    (line,) = plots.plot_gradient_sizes(network, X, Y, ax=ax).lines
    assert_allclose(line.get_ydata(), list(map(np.linalg.norm, Network(sizes).gradients(X, Y)[0])))
    assert line.get_ydata()[0] < 1e-10
    assert network.weight_decay == 1e-4


@pytest.mark.parametrize(
    ("estimator_class", "y"),
    [
        (MLPClassifier, np.where(POINTS[:, 0] > 0, "yes", "no")),
        (MLPClassifier, np.digitize(POINTS[:, 0], [-0.3, 0.3]) * 5),
        (MLPRegressor, 50 * POINTS[:, 0] + 7),
    ],
)
def test_gradient_sizes_of_an_mlp_match_finite_differences(estimator_class, y, ax):
    X = 100 * POINTS + 30
    model = estimator_class(**MLP_OPTIONS, activation="tanh", max_iter=2).fit(X, y)

    def compute_loss(index, offset):
        model.coefs_[0][index] += offset
        if estimator_class is MLPRegressor:
            loss = np.mean((model.predict(X) - y) ** 2) / (2 * y.var())
        else:
            loss = -np.log(model.predict_proba(X)[y[:, None] == model.classes_]).mean()
        model.coefs_[0][index] -= offset
        return loss

    gradient = [
        (compute_loss(index, 1e-6) - compute_loss(index, -1e-6)) / 2e-6
        for index in np.ndindex(2, 4)
    ]
    (line,) = plots.plot_gradient_sizes(model, X, y, ax=ax).lines
    assert line.get_ydata()[0] == pytest.approx(np.linalg.norm(gradient), rel=1e-5)


@pytest.mark.filterwarnings("error", "ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("library", [None, pd, pl])
@pytest.mark.parametrize(
    "model",
    [
        MLPClassifier(**MLP_OPTIONS),
        MLPRegressor(**MLP_OPTIONS),
        TabularClassifier(effort="fast", random_state=0),
        TabularRegressor(effort="fast", random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_boundary_of_an_estimator_is_in_the_units_of_its_inputs(model, library, ax):
    X = 100 * POINTS + 500
    y = np.where(X[:, 0] > 500, "yes", "no") if hasattr(model, "predict_proba") else X[:, 0]
    X = library.DataFrame({"width": X[:, 0], "height": X[:, 1]}) if library else X
    contour = plots.plot_decision_boundary(model.fit(X, y), X, y, ax=ax).collections[0]
    assert_allclose(contour.get_paths()[0].vertices[:, 0], 500, atol=15)
    assert ax.get_xlabel() == ("width" if library else "$x_1$")


def test_the_regions_of_a_multiclass_estimator_follow_its_classes(ax):
    y = np.array(["c", "a", "b"])[np.digitize(POINTS[:, 0], [-0.3, 0.3])]
    model = MLPClassifier(**MLP_OPTIONS).fit(POINTS, y)
    regions = plots.plot_decision_boundary(model, POINTS, y, ax=ax).images[0].get_array()
    assert regions[100, [40, 100, 160]].tolist() == [2, 0, 1]


def test_an_mlp_is_plotted_through_its_network_and_history(ax):
    model = MLPRegressor(hidden_layer_sizes=3, max_iter=4, random_state=0).fit(POINTS, POINTS[:, 0])
    assert (
        plots.plot_learning_curve(model, ax=ax).lines[0].get_ydata().tolist() == model.loss_curve_
    )
    assert "Layer 2\nrelu" in get_texts(plots.plot_network(model, ax=Figure().subplots()))
    image = plots.plot_weight_images(model, (1, 2), ax=Figure().subplots()).images[0]
    weights = model.coefs_[0][:, 0]
    assert_allclose(image.get_array()[1, 1:3], weights / abs(weights).max())


def test_an_ensemble_has_two_learning_curves_per_member_and_one_legend(ax):
    model = TabularRegressor(effort="fast", random_state=0).fit(POINTS, POINTS[:, 0])
    plots.plot_learning_curve(model, ax=ax)
    assert len(ax.lines) == 2 * len(model.networks_)
    assert ax.get_legend_handles_labels()[1] == ["training", "validation"]
    assert "embedding" in get_texts(plots.plot_network(model, ax=Figure().subplots()))
    with pytest.raises(ValueError, match="Network or an MLP, got TabularRegressor"):
        plots.plot_gradient_sizes(model, POINTS, POINTS[:, 0], ax=ax)


@pytest.mark.parametrize("is_last_call_only", [False, True])
def test_learning_curves_show_true_epochs_and_comparable_losses(is_last_call_only, ax):
    network = Network([2, 3, 1], weight_decay=0.01)
    network.train(X, Y, 300)
    history = network.train(X, Y, 100, validation=(X, Y))
    if not is_last_call_only:
        network.train(X, Y, 50)
        history = pickle.loads(pickle.dumps(network))
    training, validation = plots.plot_learning_curve(history, ax=ax).lines
    assert list(training.get_xdata()) == list(
        range(301, 401) if is_last_call_only else range(1, 451)
    )
    assert list(validation.get_xdata()) == list(range(301, 401))
    # The training loss precedes an epoch's step, and the validation loss follows it.
    training_loss = dict(training.get_xydata())
    expected = [training_loss[epoch] for epoch in range(302, 401)]
    assert_allclose(validation.get_ydata()[:-1], expected, rtol=1e-9)


def test_a_learning_curve_without_validation_shows_the_cost(ax):
    history = Network([2, 1], weight_decay=0.1).train(X, Y, 3)
    assert list(plots.plot_learning_curve(history, ax=ax).lines[0].get_ydata()) == history.loss


def test_weight_names_follow_the_source_units_and_labels_lie_on_their_edges():
    network = Network([3, 3, 1], bias=[False, True])
    w = np.arange(1.0, 13.0)
    network.weights, network.biases[1] = [w[:9].reshape(3, 3).T, w[None, 9:]], [-0.5]
    names, values = (
        plots.plot_network(network, weight_labels=kind, ax=Figure((8, 5)).subplots())
        for kind in ("names", "values")
    )
    assert get_texts(names)[:13] == [*(f"$w_{{{n}}}$" for n in range(1, 13)), "$b_{1}$"]
    assert get_texts(values)[:13] == [*map(str, range(1, 13)), "-0.5"]
    for line, text in zip(names.lines, names.texts, strict=False):
        x, y = text.get_position()
        assert y == pytest.approx(np.interp(x, *line.get_data()))
    assert values.lines[3].get_ydata().tolist() == [0, 1]  # w4 is from input 2 to hidden unit 1.
    values.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in values.texts[:13]]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


@pytest.mark.parametrize(("sizes", "arrow_count"), [([2, 3, 3, 2, 1], 5), ([2, *[20] * 9, 1], 1)])
def test_shortcuts_are_drawn_for_units_and_for_blocks(sizes, arrow_count, ax):
    def count_shortcuts():
        return sum(patch.get_linestyle() == "--" for patch in ax.patches)

    plots.plot_network(Network(sizes), ax=ax)
    assert count_shortcuts() == 0
    plots.plot_network(Network(sizes, residual=True), ax=ax)
    assert count_shortcuts() == arrow_count


def test_a_custom_activation_is_plotted_by_name(ax):
    activation = Activation(r"$\sine$", np.sin, np.cos)
    value, derivative = plots.plot_activation(activation, ax=ax).lines
    z = value.get_xdata()
    assert_allclose([value.get_ydata(), derivative.get_ydata()], [np.sin(z), np.cos(z)])
    assert ax.get_title() == r"\$\sine\$"
    network = Network([2, 2, 1], activation)
    texts = get_texts(plots.plot_network(network, network.trace([0, 1]), ax=ax))
    assert "Layer 2\n" + ax.get_title() in texts
    assert not any("δ" in text for text in texts)  # The trace has only the forward pass.
    plots.plot_hidden_units(network, X, ax=ax)


def test_hidden_units_are_drawn_over_the_unscaled_inputs(ax):
    rows = POINTS * [100, 1] + [500, 0]
    model = MLPRegressor(**MLP_OPTIONS, activation="tanh", max_iter=3).fit(rows, POINTS[:, 0])
    *panels, _ = plots.plot_hidden_units(model, rows, units=3, ax=ax).child_axes
    left, right, bottom, top = panels[0].images[0].get_extent()
    assert left < 400 < 600 < right
    corners = np.array([[left, top], [right, bottom]])
    standardized = (corners - rows.mean(axis=0)) / rows.std(axis=0)
    expected = np.tanh(standardized @ model.coefs_[0] + model.intercepts_[0])
    actual = [panel.images[0].get_array()[[-1, 0], [0, -1]] for panel in panels]
    assert_allclose(np.transpose(actual), expected[:, :3])


def test_a_deep_network_shows_five_hidden_layers(ax):
    panels = plots.plot_hidden_units(Network([2, *[1] * 9, 1]), X, ax=ax).child_axes[::2]
    assert [panel.get_ylabel().split()[1] for panel in panels] == ["2", "4", "6", "8", "10"]


@pytest.mark.parametrize("input_count", [1, 2, 3])
def test_an_animation_shows_the_epochs_of_one_training_call(input_count, tmp_path):
    inputs, targets = np.tile(POINTS[:9], 2)[:, :input_count], POINTS[:9, 0] > 0
    network, expected = Network([input_count, 2, 1]), Network([input_count, 2, 1])
    initial_cost, epochs, titles = network.cost(inputs, targets), [], []
    options = {"solver": "adam", "schedule": "cosine", "callbacks": [epochs.append]}
    animation = plots.animate_training(network, inputs, targets, 101, 0.1, frames=3, **options)
    assert len(epochs) == 101
    expected.train(inputs, targets, 101, 0.1, **options)

    def record_title(index, frame_count):
        titles.append(pyplot.gcf().axes[0].get_title())

    animation.save(tmp_path / "training.gif", "pillow", dpi=30, progress_callback=record_title)
    pyplot.close()
    assert Image.open(tmp_path / "training.gif").n_frames == 3
    assert titles == [
        f"Epoch 0: J = {initial_cost:.3g}",
        f"Epoch 48: J = {expected.history.loss[48]:.3g}",
        f"Epoch 101: J = {expected.cost(inputs, targets):.3g}",
    ]
    assert_array_equal(network.model.parameters, expected.model.parameters)
