"""The networks of a model: their layers as records, their activations, and both passes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastmlp.engines.arrays.embedding import compute_scaled_tables
from fastmlp.export.c import syntax
from fastmlp.export.c.program import Program
from fastmlp.model.activations import ACTIVATIONS, NON_MONOTONIC_ACTIVATIONS
from fastmlp.model.architecture import Model
from fastmlp.model.layers import CHANNEL_COUNT, Dense, Embedding
from fastmlp.model.primitives import Array, Values, exp, log1p, maximum, minimum

MEMBER_FIELDS = dict.fromkeys(
    ["first_layer", "last_layer", "first_embedding", "input_count"], "long"
)
EMBEDDING_FIELDS = dict.fromkeys(["input", "start", "knot_count"], "long")
LAYER_FIELDS = {
    **dict.fromkeys(["*weights", "*bias"], "const $_weight"),
    **dict.fromkeys(["input_count", "unit_count", "first_unit"], "long"),
    "activation": "int",
    "residual": "$_weight",
}
# Unlike those of `ACTIVATIONS`, these compose monotonic steps, so rounding cannot reverse them.
MONOTONIC_FORMULAS: dict[str, Callable[[Values], Values]] = {
    "sigmoid": lambda z: 1 / (1 + exp(-z)),
    "softplus": lambda z: maximum(log1p(exp(minimum(z, 40))), z),
}


def add_networks(program: Program, models: Sequence[Model]) -> None:
    """Define `$_compute_outputs` and `$_differentiate_outputs` for the mean of `models`."""
    dtype, output = models[0].parameters.dtype, models[0].architecture.output
    members, layers, embeddings = [], list[Sequence[object]](), list[Sequence[object]]()
    tables, activations, knot_count = [], dict[str, int](), 0
    for model in models:
        architecture, views = model.architecture, model.views
        first_layer, first_embedding, first_unit = len(layers), len(embeddings), 0
        for index, (layer, tensors) in enumerate(zip(architecture.layers, views, strict=True)):
            if isinstance(layer, Embedding):
                table_by_input = _select_tables(model)
                for input_index, table in table_by_input.items():
                    embeddings.append((input_index, knot_count, len(table)))
                    tables.append(table)
                    knot_count += len(table)
                weights = views[1]["weights"].reshape(layer.inputs, CHANNEL_COUNT, -1)
                views[1]["weights"] = np.concatenate(weights[list(table_by_input)])
                continue
            is_softmax = layer.activation == "softmax"
            name = "softmax" if is_softmax else architecture.get_activation_key(index)
            arrays = {
                key: program.add_constant(f"{key}{len(layers)}", tensors[key]) for key in tensors
            }
            layers.append((
                arrays["weights"], arrays.get("bias", "NULL"), *tensors["weights"].shape,
                first_unit, activations.setdefault(name, len(activations)),
                syntax.format_number(layer.residual, dtype),
            ))  # fmt: skip
            first_unit += layer.units
        input_count = len(embeddings) - first_embedding or architecture.inputs
        members.append((first_layer, len(layers) - 1, first_embedding, input_count))

    dense_layers = [
        [layer for layer in model.architecture.layers if isinstance(layer, Dense)]
        for model in models
    ]
    max_unit_count = max(layer.units for each in dense_layers for layer in each)
    program.add_macros(
        UNIT_COUNT=output.units,
        MAX_LAYER_SIZE=_pad_length(max_unit_count),
        MAX_WIDTH=_pad_length(max(max_unit_count, *(each[0].inputs for each in dense_layers))),
        DERIVATIVE_COUNT=max(sum(layer.units for layer in each) for each in dense_layers),
        HAS_SOFTMAX=int(output.activation == "softmax"),
    )
    program.constants.append(f"typedef {syntax.C_TYPES[dtype.name]} $_weight;")
    program.add_records("layer", LAYER_FIELDS, layers)
    program.add_records("member", MEMBER_FIELDS, members)
    if embeddings:
        program.add_macros(CHANNEL_COUNT=CHANNEL_COUNT)
        program.add_constant("embedding_tables", np.concatenate(tables))
        program.add_records("embedding", EMBEDDING_FIELDS, embeddings)
    _add_activations(program, list(activations), dtype)
    for template in ("embedding" if embeddings else "dense_inputs", "forward", "backward"):
        program.add_template(template)


def _pad_length(length: int) -> int:
    """Round up a buffer's length. GCC warns of unrolled iterations beyond it that never run."""
    return -(-length // 8) * 8


def _select_tables(model: Model) -> dict[int, Array]:
    """Return each input's scaled table. Omit the all-zero ones, which a wide table has many of."""
    (layer, next_layer, *_), tensors = model.architecture.layers, model.views[0]
    assert isinstance(layer, Embedding)
    assert isinstance(next_layer, Dense)
    scaled = compute_scaled_tables(layer, tensors)
    tables = enumerate(np.split(scaled, layer.starts[1:-1]))
    return {i: table for i, table in tables if table.any() or i == 0 or next_layer.residual}


def _add_activations(program: Program, names: Sequence[str], dtype: np.dtype[Any]) -> None:
    """Define `$_apply_activation` and `$_differentiate_activation`, which switch over `names`."""
    # The others keep the C library's exp, so that they remain monotonic under rounding.
    vectorized = set(names) & set(NON_MONOTONIC_ACTIVATIONS if dtype == np.float32 else ())
    if vectorized:
        program.add_template("exp")
    value_cases, derivative_cases = [], []
    for index, name in enumerate(names):
        expressions = syntax.EXPRESSIONS | ({"exp": "$_exp({})"} if name in vectorized else {})
        value, derivative = _get_formulas("identity" if name == "softmax" else name)
        program.functions.append(
            syntax.format_formula(f"{name}_derivative", derivative, dtype, expressions)
        )
        derivative_loop = syntax.format_loop("count", f"result[j] = $_{name}_derivative(z[j])")
        if name == "softmax":  # The backward pass starts from its Jacobian.
            program.add_macros(EXP=f"exp{syntax.get_float_suffix(dtype)}")
            program.add_template("softmax")
            value_loop = "$_apply_softmax(z, count);"
        else:
            program.functions.append(
                syntax.format_formula(f"{name}_value", value, dtype, expressions)
            )
            value_loop = syntax.format_loop("count", f"z[j] = $_{name}_value(z[j])")
        value_cases.append(f"case {index}: {value_loop} break;")
        derivative_cases.append(f"case {index}: {derivative_loop} break;")
    start = ["const long count = layer->unit_count;", "switch (layer->activation) {", "default:"]
    program.add_function(
        "void $_apply_activation(const $_layer *layer, $_weight *z)", [*start, *value_cases, "}"]
    )
    program.add_function(
        "void $_differentiate_activation(const $_layer *layer, $_weight *z, $_weight *result)",
        [*start, *derivative_cases, "}"],
    )


def _get_formulas(name: str) -> tuple[Callable[[Values], Values], Callable[[Values], Values]]:
    """Return an activation's value and derivative, both as functions of z."""
    activation = ACTIVATIONS[name]
    value = MONOTONIC_FORMULAS.get(name, activation.value)
    return value, lambda z: activation.derivative(z, value(z))
