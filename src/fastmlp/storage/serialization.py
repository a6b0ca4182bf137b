"""Conversion of each component of a predictor to and from JSON. The keys are the file format.

Each deserializer validates its own component. `validation` checks them against each other.
"""

import re
from typing import Any

import numpy as np

from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense, Embedding, Layer
from fastmlp.model.primitives import Array
from fastmlp.posterior import Posterior
from fastmlp.predictor import Baseline, Classes, Numbers, Predictor
from fastmlp.quantiles import ErrorShape, Intervals
from fastmlp.storage.fields import FieldReader
from fastmlp.storage.json_values import from_json, to_json
from fastmlp.tables.encoding import Curve, Projection, TableEncoding
from fastmlp.tables.hashing import TOKEN_PATTERNS
from fastmlp.tables.lookups import Lookup
from fastmlp.tables.scaling import Scaling
from fastmlp.tables.schema import Schema

JsonObject = dict[str, Any]

LABEL_DTYPE = re.compile(r"b1|[iu][1248]|f[248]|[US]\d{1,7}|[Mm]8\[[A-Za-z]{1,2}\]|O")
MAX_LABEL_BYTES = 2**28  # NumPy pads every label to the length of the longest.
MAX_VECTOR_VALUE_COUNT = 2**20  # Each is a feature, so a small file could take gigabytes to load.


def serialize_predictor(predictor: Predictor) -> JsonObject:
    return {
        "encoding": predictor.encoding and _serialize_encoding(predictor.encoding),
        "networks": [_serialize_model(model) for model in predictor.models],
        "target": _serialize_target(predictor.target),
        "intervals": predictor.intervals and _serialize_intervals(predictor.intervals),
        "posterior": _serialize_posterior(predictor.posterior, predictor.models),
        "baseline": predictor.baseline and predictor.baseline._asdict(),
    }


def deserialize_predictor(fields: FieldReader) -> Predictor:
    return Predictor(
        _deserialize_encoding(fields.get_object("encoding"))
        if fields.has_value("encoding")
        else None,
        [_deserialize_model(network) for network in fields.get_objects("networks")],
        _deserialize_target(fields.get_object("target")),
        _deserialize_intervals(fields.get_object("intervals"))
        if fields.has_value("intervals")
        else None,
        backend="arrays",  # Reading a file and predicting must not import Numba.
        posterior=_deserialize_posterior(fields.get_object("posterior"))
        if fields.has_value("posterior")
        else None,
        baseline=_deserialize_baseline(fields.get_object("baseline"))
        if fields.has_value("baseline")
        else None,
    )


def _serialize_model(model: Model) -> JsonObject:
    return {
        "layers": [_serialize_layer(layer) for layer in model.architecture.layers],
        "loss": model.architecture.loss,
        "loss_setting": float(model.architecture.loss_setting),
        "parameters": model.parameters,
    }


def _deserialize_model(fields: FieldReader) -> Model:
    layers = tuple(_deserialize_layer(layer) for layer in fields.get_objects("layers"))
    architecture = Architecture(
        layers, fields.get_value("loss", str), fields.get_finite_float("loss_setting")
    )
    is_residual = isinstance(layers[0], Dense) and layers[0].residual
    fields.check_field("layers", not is_residual, "must not begin with a residual layer")
    model = Model(architecture, fields.get_finite_tensor("parameters"))
    model.apply_masks()
    return model


def _serialize_layer(layer: Layer) -> JsonObject:
    if isinstance(layer, Embedding):
        return {
            "type": "embedding",
            "knots": np.array(layer.knots, np.int64),
            "ordered": np.array(layer.ordered, np.uint8),
        }
    return {
        "type": "dense",
        "inputs": int(layer.inputs),
        "units": int(layer.units),
        "activation": str(layer.activation),
        "bias": bool(layer.bias),
        "mask": None if layer.mask is None else layer.mask.astype(np.uint8),
        "dropout": float(layer.dropout),
        "residual": float(layer.residual),
    }


def _deserialize_layer(fields: FieldReader) -> Layer:
    if fields.get_choice("type", "dense", "embedding") == "embedding":
        return Embedding(
            tuple(fields.get_tensor("knots", 1, ("int64",)).tolist()),
            tuple((fields.get_tensor("ordered", 1, ("uint8",)) > 0).tolist()),
        )
    return Dense(
        inputs=fields.get_value("inputs", int),
        units=fields.get_value("units", int),
        activation=fields.get_value("activation", str),
        bias=fields.get_value("bias", bool),
        mask=fields.get_tensor("mask", 2, ("uint8",)) > 0 if fields.has_value("mask") else None,
        dropout=fields.get_finite_float("dropout"),
        residual=fields.get_finite_float("residual"),
    )


def _serialize_encoding(encoding: Scaling | TableEncoding) -> JsonObject:
    if isinstance(encoding, Scaling):
        return {"type": "scaling", **_serialize_scaling(encoding)}
    return {
        "type": "table",
        "schema": encoding.schema.to_dict(),
        "curves": _serialize_curves(encoding.curves),
        "lookups": [
            lookup._asdict() | {"columns": to_json(list(lookup.columns))}
            for lookup in encoding.lookups
        ],
        "projection": encoding.projection and encoding.projection._asdict(),
    }


def _deserialize_encoding(fields: FieldReader) -> Scaling | TableEncoding:
    if fields.get_choice("type", "scaling", "table") == "scaling":
        return _deserialize_scaling(fields)
    schema = Schema.from_dict(fields.get_value("schema", dict))
    fields.check_field("schema", schema.rows < 2**63, "must have rows < 2**63")
    for column in schema.columns:
        is_in_range = column.use != "date" or max(-column.low, column.high) < 2**63
        is_valid = is_in_range and len(set(column.parts)) == len(column.parts)
        fields.check_field(
            "schema",
            is_valid,
            f"has an invalid date range or repeated parts in column {column.name!r}",
        )
        fields.check_field(
            "schema",
            column.has_number is False
            or (column.has_number is True and column.use in ("category", "text")),
            f"has an invalid has_number in column {column.name!r}",
        )
    fields.check_field(
        "schema",
        sum(column.length for column in schema.columns) <= MAX_VECTOR_VALUE_COUNT,
        f"must have at most {MAX_VECTOR_VALUE_COUNT:,} vector values per row",
    )
    lookups = fields.get_objects("lookups") if fields.has_value("lookups") else []
    return TableEncoding(
        schema,
        _deserialize_curves(fields.get_object("curves")),
        tuple(_deserialize_lookup(lookup, schema) for lookup in lookups),
        _deserialize_projection(fields.get_object("projection"), len(schema.features))
        if fields.has_value("projection")
        else None,
    )


def _deserialize_lookup(fields: FieldReader, schema: Schema) -> Lookup:
    indices, tokenizer = tuple(fields.get_list("columns", int)), None
    column_counts, uses = [1, 2], ["category"]
    if fields.has_value("tokenizer"):
        tokenizer = fields.get_choice("tokenizer", *TOKEN_PATTERNS)
        column_counts, uses = [1], ["category", "text"]
    fields.check_field(
        "columns",
        len(indices) in column_counts
        and all(0 <= i < len(schema.columns) and schema.columns[i].use in uses for i in indices),
        f"must be the indices of {' or '.join(map(str, column_counts))} columns with use in {uses}",
    )
    keys, values = fields.get_tensor("keys", 1, ("int64",)), fields.get_finite_tensor("values", 2)
    is_increasing = len(keys) and (keys[1:] > keys[:-1]).all()
    fields.check_field("keys", is_increasing, "must be non-empty and strictly increasing")
    fields.check_field(
        "values", values.size and len(values) == len(keys), "must have one non-empty row per key"
    )
    return Lookup(indices, tokenizer, keys, values)


def _deserialize_projection(fields: FieldReader, feature_count: int) -> Projection:
    center, limit = fields.get_finite_tensor("center"), fields.get_finite_tensor("limit")
    weights = fields.get_finite_tensor("weights", 2)
    for name, tensor in {"center": center, "limit": limit, "weights": weights}.items():
        fields.check_field(
            name,
            tensor.size and len(tensor) == feature_count,
            f"has shape {tensor.shape}, expected an entry for each of {feature_count} features",
        )
    fields.check_field("limit", (limit >= 0).all(), "must not be negative")
    return Projection(center, limit, weights)


def _serialize_scaling(scaling: Scaling) -> JsonObject:
    return {"mean": scaling.mean, "scale": scaling.scale}


def _deserialize_scaling(fields: FieldReader) -> Scaling:
    mean, scale = fields.get_finite_tensor("mean"), fields.get_finite_tensor("scale")
    is_valid = scale.shape == mean.shape and (scale > 0).all()
    fields.check_field("scale", is_valid, "must have one positive value per mean")
    return Scaling(mean, scale)


def _serialize_curves(curves: tuple[Curve, ...]) -> JsonObject:
    return {
        "feature": np.array([curve.feature for curve in curves], np.int64),
        "missing": np.array([curve.missing for curve in curves], np.float64),
        "points": np.array([len(curve.x) for curve in curves], np.int64),
        "x": np.concatenate([curve.x for curve in curves], dtype=np.float64),
        "y": np.concatenate([curve.y for curve in curves], dtype=np.float64),
    }


def _deserialize_curves(fields: FieldReader) -> tuple[Curve, ...]:
    features = fields.get_tensor("feature", 1, ("int64",)).tolist()
    points = fields.get_tensor("points", 1, ("int64",)).tolist()
    missing, x, y = (fields.get_finite_tensor(name) for name in ("missing", "x", "y"))
    fields.check_field(
        "points",
        len(features) == len(points) == len(missing)
        and sum(points) == len(x) == len(y)
        and min(points, default=0) > 0,
        "must have a positive count per curve, summing to the length of x and y",
    )
    offsets = np.cumsum(points)[:-1]
    curves = tuple(
        map(
            Curve,
            features,
            np.split(x, offsets),
            np.split(y, offsets),
            missing.tolist(),
            strict=True,
        )
    )
    is_increasing = all((curve.x[1:] > curve.x[:-1]).all() for curve in curves)
    fields.check_field("x", is_increasing, "must be strictly increasing within each curve")
    return curves


def _serialize_target(target: Classes | Numbers) -> JsonObject:
    if isinstance(target, Numbers):
        scaling = target.scaling and _serialize_scaling(target.scaling)
        return {"type": "numbers", "scaling": scaling, "floor": target.floor}
    return {
        "type": "classes",
        "labels": to_json(target.labels),
        "dtype": target.labels.dtype.str[1:],
        "multilabel": bool(target.multilabel),
    }


def _deserialize_target(fields: FieldReader) -> Classes | Numbers:
    if fields.get_choice("type", "classes", "numbers") == "classes":
        return Classes(_deserialize_labels(fields), fields.get_value("multilabel", bool))
    floor = fields.get_tensor("floor") if fields.has_value("floor") else None
    fields.check_field("floor", floor is None or (floor < np.inf).all(), "contains NaN or infinity")
    return Numbers(
        _deserialize_scaling(fields.get_object("scaling")) if fields.has_value("scaling") else None,
        floor,
    )


def _deserialize_labels(fields: FieldReader) -> Array:
    values, dtype_name = from_json(fields.get_value("labels", list)), fields.get_value("dtype", str)
    fields.check_field(
        "dtype",
        LABEL_DTYPE.fullmatch(dtype_name),
        f"is not a supported label dtype: {dtype_name[:40]!r}",
    )
    try:
        is_within_limit = np.dtype(dtype_name).itemsize * len(values) <= MAX_LABEL_BYTES
        fields.check_field("labels", is_within_limit, f"must not exceed {MAX_LABEL_BYTES:,} bytes")
        fields.check_field("labels", not any(map(np.ndim, values)), "must be scalars")
        labels = np.array(values, dtype_name)
        is_unique = len(set(labels.tolist())) == len(labels)
    except (TypeError, OverflowError) as error:
        raise ValueError(f"{fields.path}labels are not of dtype {dtype_name}.") from error
    fields.check_field("labels", is_unique, "must be unique")
    return labels


def _deserialize_baseline(fields: FieldReader) -> Baseline:
    return Baseline(*map(fields.get_finite_tensor, Baseline._fields, (2, 2, 1), strict=True))


def _serialize_posterior(posterior: Posterior | None, models: list[Model]) -> JsonObject | None:
    if posterior is None or not posterior.describes_model(models[0]):
        return None
    return vars(posterior) | {"factor": posterior.factor[np.tri(len(posterior.factor), dtype=bool)]}


def _deserialize_posterior(fields: FieldReader) -> Posterior:
    indices = fields.get_tensor("parameter_indices", 1, ("int64",))
    is_increasing = len(indices) and indices[0] >= 0 and (indices[1:] > indices[:-1]).all()
    fields.check_field("parameter_indices", is_increasing, "must be strictly increasing from 0 up")
    count, triangle = len(indices), fields.get_finite_tensor("factor")
    fields.check_field(
        "factor",
        len(triangle) == count * (count + 1) // 2,
        f"must be the lower triangle of a matrix with {count} rows",
    )
    factor = np.zeros((count, count), order="F")  # As LAPACK returned it, for the same rounding.
    factor[np.tri(count, dtype=bool)] = triangle
    names = "noise_variances", "target_variances", "low", "high"
    vectors = {name: fields.get_finite_tensor(name) for name in names}
    for name in names[:2]:
        fields.check_field(name, (vectors[name] >= 0).all(), "must not be negative")
    checksum, alpha = fields.get_value("checksum", int), fields.get_finite_float("alpha")
    return Posterior(checksum, alpha, indices, factor, **vectors)


def _serialize_intervals(intervals: Intervals) -> JsonObject:
    return {
        "curves": _serialize_curves(intervals.curves),
        "networks": [_serialize_model(model) for model in intervals.models],
        "ratios": intervals.ratios,
        "row_count": intervals.row_count,
        "variances": intervals.variances,
        "log_scales": intervals.log_scales,
        "shape": intervals.shape
        and {
            "networks": [_serialize_model(model) for model in intervals.shape.models],
            "minimums": intervals.shape.minimums,
        },
    }


def _deserialize_intervals(fields: FieldReader) -> Intervals:
    ratios = fields.get_finite_tensor("ratios", ndim=2)
    fields.check_field(
        "ratios",
        len(ratios) > 1 and (ratios[1:] >= ratios[:-1]).all(),
        "must have at least 2 rows, in ascending order",
    )
    models = tuple(_deserialize_model(network) for network in fields.get_objects("networks"))
    row_count = variances = log_scales = None
    if fields.has_value("row_count"):
        row_count = fields.get_value("row_count", int)
        fields.check_field("row_count", 2 <= row_count < 2**63, "must be in range(2, 2**63)")
    if fields.has_value("variances"):
        variances = fields.get_finite_tensor("variances", ndim=2)
        fields.check_field("variances", (variances >= 0).all(), "must not be negative")
    if fields.has_value("log_scales"):
        log_scales = fields.get_finite_tensor("log_scales")
        fields.check_field("log_scales", (log_scales > 0).all(), "must be positive")
    curves = _deserialize_curves(fields.get_object("curves"))
    shape = _deserialize_shape(fields.get_object("shape")) if fields.has_value("shape") else None
    return Intervals(curves, models, ratios, row_count, variances, log_scales, shape)


def _deserialize_shape(fields: FieldReader) -> ErrorShape:
    models = tuple(_deserialize_model(network) for network in fields.get_objects("networks"))
    fields.check_field("networks", models, "must not be empty")
    minimums = fields.get_tensor("minimums")
    fields.check_field("minimums", (minimums < np.inf).all(), "contains NaN or infinity")
    return ErrorShape(models, minimums)
