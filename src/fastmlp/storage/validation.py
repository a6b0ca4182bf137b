"""Consistency checks across a predictor's components. Required because kernels check no bounds."""

from collections.abc import Sequence
from typing import Any

from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense, Embedding
from fastmlp.posterior import Posterior
from fastmlp.predictor import Baseline, Classes, Numbers, Predictor
from fastmlp.tables.encoding import Curve, TableEncoding
from fastmlp.tables.scaling import Scaling


def validate_predictor(kind: str, predictor: Predictor) -> None:
    """Raise ValueError unless `predictor` is a consistent model of the class named `kind`."""
    check_condition(predictor.models, "networks is empty")
    _validate_kind(kind, predictor)
    encoding, intervals = predictor.encoding, predictor.intervals
    architecture = predictor.models[0].architecture
    output_count = architecture.output.units
    _validate_target(predictor.target, architecture.output)
    if isinstance(encoding, Scaling):
        check_length("encoding.mean", encoding.mean, architecture.inputs)
    if predictor.posterior is not None:
        check_condition(kind == "MLPRegressor", f"posterior must be null for kind={kind!r}")
        _validate_posterior(predictor.posterior, architecture)
    if isinstance(encoding, TableEncoding):
        _validate_feature_indices(encoding.curves, len(encoding.list_feature_sources()))
        _validate_members(predictor.models, encoding.curves, output_count)
        if predictor.baseline is not None:
            _validate_baseline(predictor.baseline, predictor.models)
        if intervals is not None:
            check_condition(intervals.models, "intervals.networks is empty")
            _validate_feature_indices(intervals.curves, output_count)
            _validate_members(intervals.models, encoding.curves + intervals.curves, output_count)
            check_length("a row of intervals.ratios", intervals.ratios[0], output_count)
            check_length("intervals.log_scales", intervals.log_scales, output_count)
            if intervals.shape:
                models, minimums = intervals.shape
                check_length("intervals.shape.minimums", minimums, output_count)
                bin_count = max(1, models[0].architecture.output.units // output_count)
                curves = encoding.curves + intervals.curves
                _validate_members(models, curves, bin_count * output_count)
            shape = len(encoding.schema.columns), output_count
            check_condition(
                intervals.variances is None or intervals.variances.shape == shape,
                f"intervals.variances must have shape {shape}",
            )


def check_condition(condition: Any, message: str) -> None:
    """Raise ValueError with `message` if `condition` is false."""
    if not condition:
        raise ValueError(f"{message}.")


def check_length(name: str, values: Any, expected_length: int) -> None:
    """Raise ValueError unless `values` is None or has `expected_length` items."""
    if values is not None and len(values) != expected_length:
        raise ValueError(f"{name} has length {len(values)}, expected {expected_length}.")


def _validate_kind(kind: str, predictor: Predictor) -> None:
    target, layers = predictor.target, predictor.models[0].architecture.layers
    is_tabular = isinstance(predictor.encoding, TableEncoding)
    is_single_network = len(predictor.models) == 1 and not is_tabular
    is_mlp = is_single_network and all(isinstance(layer, Dense) and layer.bias for layer in layers)
    if isinstance(target, Classes):
        is_valid = {
            "MLPClassifier": is_mlp,
            "TabularClassifier": is_tabular and not target.multilabel,
        }
    else:
        is_valid = {
            "Network": is_single_network,
            "MLPRegressor": is_mlp,
            "TabularRegressor": is_tabular and bool(target.scaling) and target.floor is not None,
        }
    check_condition(
        is_valid.get(kind), f"networks, encoding and target are invalid for kind={kind[:40]!r}"
    )
    check_condition(
        not predictor.intervals or kind == "TabularRegressor",
        f"intervals must be null for kind={kind!r}",
    )


def _validate_target(target: Classes | Numbers, output_layer: Dense) -> None:
    if isinstance(target, Classes):
        is_binary = output_layer.units == 1 and not target.multilabel
        check_condition(
            len(target.labels) in ((1, 2) if is_binary else (output_layer.units,)),
            f"target.labels has {len(target.labels)} labels for {output_layer.units} outputs",
        )
        expected = "sigmoid" if is_binary or target.multilabel else "softmax"
        check_condition(
            output_layer.activation == expected,
            f"the output activation is {output_layer.activation!r}, expected {expected!r}",
        )
    else:
        check_length(
            "target.scaling.mean", target.scaling and target.scaling.mean, output_layer.units
        )
        check_length("target.floor", target.floor, output_layer.units)


def _validate_baseline(baseline: Baseline, models: Sequence[Model]) -> None:
    for model in models:
        first_layer, output_count = model.architecture.layers[0], model.architecture.output.units
        width = first_layer.units if isinstance(first_layer, Embedding) else first_layer.inputs
        shapes = [(len(models), width), (output_count, first_layer.inputs), (output_count,)]
        check_condition(
            [tensor.shape for tensor in baseline] == shapes, f"baseline must have shapes {shapes}"
        )


def _validate_posterior(posterior: Posterior, architecture: Architecture) -> None:
    check_condition(
        posterior.parameter_indices[-1] < architecture.size,
        f"posterior.parameter_indices has an index outside range({architecture.size})",
    )
    for name in ("noise_variances", "target_variances"):
        check_length(f"posterior.{name}", getattr(posterior, name), architecture.output.units)
    for name in ("low", "high"):
        check_length(f"posterior.{name}", getattr(posterior, name), architecture.inputs)


def _validate_feature_indices(curves: Sequence[Curve], feature_count: int) -> None:
    check_condition(
        all(0 <= curve.feature < feature_count for curve in curves),
        f"curves.feature has an index outside range({feature_count})",
    )


def _validate_members(models: Sequence[Model], curves: Sequence[Curve], output_count: int) -> None:
    """Check that each ensemble member takes one input per curve and has the same output layer."""
    value_ranges = [
        (min(curve.y.min(), curve.missing), max(curve.y.max(), curve.missing)) for curve in curves
    ]
    activation = models[0].architecture.output.activation
    for model in models:
        first_layer, output_layer = model.architecture.layers[0], model.architecture.output
        check_length("curves", curves, first_layer.inputs)
        check_condition(
            (output_layer.activation, output_layer.units) == (activation, output_count),
            f"every network must have {output_count} outputs with activation {activation!r}",
        )
        if isinstance(first_layer, Embedding):
            bounds = zip(value_ranges, first_layer.knots, strict=True)
            check_condition(
                all(low >= 0 and high < knot_count for (low, high), knot_count in bounds),
                "curves.y or curves.missing is out of range for the embedding's knots",
            )
