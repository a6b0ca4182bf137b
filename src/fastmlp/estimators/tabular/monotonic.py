"""Monotonic constraints, which hold by construction.

Every input and unit has a direction: it rises with the constrained columns (1), falls (-1), or
does not depend on them (0). A weight between two directed units has the sign of their product, and
a unit of direction 0 has no weight from a directed one. A non-decreasing activation preserves each
direction, and the output's is 1. Falling units make concave shapes from a convex activation.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastmlp.engines.arrays.embedding import compute_unscaled_tables
from fastmlp.model.activations import NON_MONOTONIC_ACTIVATIONS
from fastmlp.model.architecture import Model
from fastmlp.model.layers import CHANNEL_COUNT, Embedding, Layer
from fastmlp.model.primitives import Array
from fastmlp.tables.frames import FrameAdapter
from fastmlp.tables.schema import Schema

DEFAULT_ACTIVATION = "relu"
UNIT_DIRECTIONS = (1, -1, 0)  # Repeated over a hidden layer.


def resolve_directions(estimator: Any, schema: Schema, table: FrameAdapter) -> Array:
    """Validate `estimator.monotonic_cst`, and return the direction of each of the features."""
    constraints, columns = estimator.monotonic_cst, schema.columns
    if constraints is None:
        return np.zeros(len(schema.features), np.int8)
    if isinstance(constraints, Mapping):
        pairs = [(table.find_column(key), value) for key, value in constraints.items()]
    elif hasattr(constraints, "keys"):  # Its labels would be ignored.
        raise ValueError("monotonic_cst must be a dict or a list. Convert it with to_dict().")
    elif len(pairs := list(enumerate(constraints))) != len(columns):
        raise ValueError(
            f"monotonic_cst has {len(pairs)} values, but X has {len(columns)} columns."
        )
    directions, last_values = np.zeros(len(columns), np.int8), dict(pairs)
    for index, value in pairs:
        name, use = columns[index].name, columns[index].use
        if np.ndim(value) or value not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst for {name!r} must be -1, 0 or 1, got {value!r}.")
        if last_values[index] != value:
            raise ValueError(f"monotonic_cst gives {name!r} two directions: by name and by index.")
        if value and use not in ("number", "constant", "empty", "identifier", "ignored"):
            raise ValueError(
                f"monotonic_cst constrains {name!r}, which is used as {use}. Only numbers and "
                "booleans can be constrained, so convert it to numbers in its order."
            )
        directions[index] = value
    if directions.any() and estimator.activation in NON_MONOTONIC_ACTIVATIONS:
        raise ValueError(
            f"monotonic_cst needs a non-decreasing activation, not {estimator.activation!r}. "
            "Use 'relu', 'elu' or 'tanh'."
        )
    if directions.any() and estimator.solver == "lbfgs":
        raise ValueError("monotonic_cst cannot be combined with solver='lbfgs'. Use 'adamw'.")
    return directions[[feature.column for feature in schema.features]]


def constrain_model(model: Model, input_directions: Array) -> Model:
    """Return an initialized `model` with the masks and signs that make it monotonic."""
    if not input_directions.any():
        return model
    architecture, layers = model.architecture, list[Layer]()
    signs = np.zeros(architecture.size, np.int8)
    pattern = UNIT_DIRECTIONS if not input_directions.all() else (1, -1)
    sources = input_directions
    for layer, tensors, tensor_signs in zip(
        architecture.layers, model.views, architecture.split(signs), strict=True
    ):
        if isinstance(layer, Embedding):
            _constrain_embedding(layer, tensors, tensor_signs, sources)
            layers.append(layer)
            sources = sources.repeat(CHANNEL_COUNT)
            continue
        directions = np.resize(1 if layer is architecture.output else pattern, layer.units)
        tensor_signs["weights"][:] = np.outer(sources, directions)
        weights, is_directed = tensors["weights"], sources != 0
        # Terms of one sign add up linearly, and not as a root of their count.
        weights[is_directed] = (abs(weights) * tensor_signs["weights"])[is_directed]
        weights[is_directed] /= is_directed.sum() ** 0.5
        layers.append(replace(layer, mask=~np.outer(is_directed, directions == 0)))
        sources = directions
    return Model(replace(architecture, layers=tuple(layers), signs=signs), model.parameters)


def _constrain_embedding(
    layer: Embedding, tensors: dict[str, Array], signs: dict[str, Array], directions: Array
) -> None:
    """Make each directed input's table a constant `base` plus non-negative increments."""
    for index in np.flatnonzero(directions):
        start, stop = layer.starts[index : index + 2]
        base = tensors["base"][start:stop]
        tensors["shift"][start + 1 : stop] = np.diff(base, axis=0)
        base[:] = (base[0] + base[-1]) / 2
        signs["shift"][start + 1 : stop] = signs["scale"][index] = 1


def remove_rounding_errors(model: Model) -> None:
    """Make a trained model satisfy its signs exactly, after its parameters were averaged."""
    architecture, signs = model.architecture, model.architecture.signs
    if signs is None:
        return
    model.parameters[model.parameters * signs < 0] = 0
    if isinstance(layer := architecture.layers[0], Embedding):
        tensors = model.views[0]
        tables = compute_unscaled_tables(layer, tensors)
        for index in np.flatnonzero(architecture.split(signs)[0]["scale"][:, 0]):
            rows = slice(*layer.starts[index : index + 2])
            tensors["base"][rows], tensors["shift"][rows] = np.maximum.accumulate(tables[rows]), 0
    model.architecture = replace(architecture, signs=None)
