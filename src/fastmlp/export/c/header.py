"""The complete header: the input's encoding, the networks, the outputs and the public functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmlp.export.c import syntax
from fastmlp.export.c.network import add_networks
from fastmlp.export.c.program import Program
from fastmlp.export.c.table import add_table_encoding
from fastmlp.export.precision import get_io_dtype
from fastmlp.model.architecture import Model
from fastmlp.predictor import Classes, Numbers, Predictor
from fastmlp.tables.encoding import TableEncoding
from fastmlp.tables.scaling import Scaling

PREAMBLE_TEMPLATE = """\
/* A neural network model, exported by fastmlp. C99 or C++; link with -lm. It uses no heap and keeps
   no state. For speed, compile with -O3 -march=native. */
#ifndef FASTMLP_@_H
#define FASTMLP_@_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define @_INPUTS {input_count}
#define @_OUTPUTS {output_count}

typedef {io_type} $_real;"""

ARRAY_PARAMETER = "const $_real input[@_INPUTS]"
OUTPUT_PARAMETER = "$_real output[@_OUTPUTS]"
JACOBIAN_PARAMETER = "$_real jacobian[@_OUTPUTS][@_INPUTS]"


def generate_header(source: Predictor | Model, name: str) -> str:
    """Return the header's source code, with identifiers prefixed by `name`."""
    predictor = Predictor(None, [source], Numbers()) if isinstance(source, Model) else source
    encoding, target, architecture = (
        predictor.encoding,
        predictor.target,
        predictor.models[0].architecture,
    )
    program, dtype = Program(), get_io_dtype(predictor)

    _add_scaling(program, encoding, dtype)
    if isinstance(encoding, TableEncoding):
        add_table_encoding(program, encoding)
    if isinstance(target, Numbers):
        output_count = _add_regression_outputs(program, target, architecture.output.units, dtype)
    else:
        output_count = _add_probabilities(program, target, architecture.output.units)
    add_networks(program, predictor.models)
    if isinstance(encoding, TableEncoding):
        input_count = len(encoding.schema.columns)
        _add_table_interface(program, encoding, target)
    else:
        input_count = architecture.inputs
        _add_interface(program, target, "", ARRAY_PARAMETER)

    parts = [
        PREAMBLE_TEMPLATE.format(
            input_count=input_count, output_count=output_count, io_type=syntax.C_TYPES[dtype.name]
        ),
        *program.interface,
        "/* The implementation. */",
        "\n".join(program.macros),
        *program.constants,
        *dict.fromkeys(program.functions),
        "#endif\n",
    ]
    prefix = syntax.make_identifier(name, "model")
    return "\n\n".join(parts).replace("$", prefix).replace("@", prefix.upper())


def _add_scaling(
    program: Program, encoding: Scaling | TableEncoding | None, dtype: np.dtype[Any]
) -> None:
    """Define `$_scale_input`, and its derivative `$_add_gradient` unless there is a table."""
    value, derivative = "inputs[i]", "derivative"
    if isinstance(encoding, Scaling):
        mean = program.add_constant("input_mean", encoding.mean.astype(dtype))
        scale = program.add_constant("input_scale", encoding.scale.astype(dtype))
        value, derivative = f"({value} - {mean}[i]) / {scale}[i]", f"{derivative} / {scale}[i]"
    program.add_function("$_real $_scale_input(const $_real *inputs, long i)", [f"return {value};"])
    if not isinstance(encoding, TableEncoding):
        program.add_function(
            "void $_add_gradient(\n"
            "    const $_real *inputs, long i, $_real derivative, $_real *gradient)",
            ["(void)inputs;", f"gradient[i] += {derivative};"],
        )


def _add_regression_outputs(
    program: Program, target: Numbers, unit_count: int, dtype: np.dtype[Any]
) -> int:
    """Define the counterpart of `Numbers.decode`, and return the length of `output`."""
    values, derivatives = [], []
    if target.scaling is not None:
        scale = program.add_constant("output_scale", target.scaling.scale.astype(dtype))
        mean = program.add_constant("output_mean", target.scaling.mean.astype(dtype))
        values.append(f"output[j] = output[j] * {scale}[j] + {mean}[j]")
        derivatives.append(f"jacobian[j][i] *= {scale}[j]")
    if target.floor is not None:
        floor = program.add_constant("floor", target.floor.astype(dtype))
        values.append(f"if (output[j] < {floor}[j]) output[j] = {floor}[j]")
        derivatives.append(f"if (output[j] <= {floor}[j]) jacobian[j][i] = 0")
    _add_decoding(
        program,
        [syntax.format_loop("@_UNIT_COUNT", statement) for statement in values],
        [syntax.format_loop("@_UNIT_COUNT", statement) for statement in derivatives],
    )
    return unit_count


def _add_probabilities(program: Program, target: Classes, unit_count: int) -> int:
    """Define the labels and the probabilities, and return the length of `output`."""
    program.constants.append(
        syntax.format_string_array("labels", target.labels.astype(str).tolist())
    )
    if unit_count > 1 or target.multilabel:
        _add_decoding(program, [], [])
        return unit_count
    _add_decoding(
        program,
        ["output[1] = output[0];", "output[0] = 1 - output[1];"],
        ["jacobian[1][i] = jacobian[0][i];", "jacobian[0][i] = -jacobian[1][i];"],
    )
    return 2


def _add_decoding(program: Program, values: list[str], derivatives: list[str]) -> None:
    """Define functions that average over the members, and then run the given statements."""
    program.add_function(
        "void $_decode_outputs(const $_real *sums, $_real *output)",
        [syntax.format_loop("@_UNIT_COUNT", "output[j] = sums[j] / @_MEMBER_COUNT"), *values],
    )
    mean_loop = syntax.format_loop("@_UNIT_COUNT", "jacobian[j][i] /= @_MEMBER_COUNT")
    program.add_function(
        "void $_decode_derivatives(const $_real *output, $_real (*jacobian)[@_INPUTS], long i)",
        ["(void)output;", mean_loop, *derivatives],
    )


def _add_table_interface(
    program: Program, encoding: TableEncoding, target: Classes | Numbers
) -> None:
    """Define the functions that take a struct, and those that take an array if one suffices."""
    declaration = "double input_values[@_NETWORK_INPUT_COUNT + @_FEATURE_COUNT];"
    columns = encoding.schema.columns
    others = [index for index, each in enumerate(columns) if each.used and each.use != "number"]
    nan_loops = [syntax.format_loop("@_OUTPUTS", f"jacobian[j][{i}] = NAN") for i in others]
    encode = [declaration, "$_encode_row(input, input_values);"]
    _add_interface(program, target, "_row", "const $_row *input", encode, nan_loops)
    if not others:
        program.add_template("row_from_array")
        encode = [declaration, "$_encode_array(input, input_values);"]
        _add_interface(program, target, "", ARRAY_PARAMETER, encode)


def _add_interface(
    program: Program,
    target: Classes | Numbers,
    suffix: str,
    parameter: str,
    encode_statements: Sequence[str] = (),
    final_jacobian_statements: Sequence[str] = (),
) -> None:
    """Define the public functions for one type of `input`."""
    inputs = "input_values" if encode_statements else "input"
    meaning = "predictions" if isinstance(target, Numbers) else "probabilities"
    program.add_public_function(
        f"Fill `output` with the {meaning}.",
        f"void $_predict{suffix}({parameter}, {OUTPUT_PARAMETER})",
        [*encode_statements, f"$_compute_outputs({inputs}, output);"],
    )
    program.add_public_function(
        "Fill `output`, and jacobian[j][i] with the derivative of output j by input i.",
        f"void $_compute{suffix}_jacobian(\n"
        f"    {parameter}, {OUTPUT_PARAMETER}, {JACOBIAN_PARAMETER})",
        [
            *encode_statements,
            f"$_differentiate_outputs({inputs}, output, jacobian);",
            *final_jacobian_statements,
        ],
    )
    if isinstance(target, Classes) and not target.multilabel:
        program.add_public_function(
            "Return the index in $_labels of the most probable class.",
            f"int $_classify{suffix}({parameter})",
            [
                f"{OUTPUT_PARAMETER};",
                "int best = 0;",
                f"$_predict{suffix}(input, output);",
                syntax.format_loop(
                    len(target.labels), "if (output[j] > output[best]) best = (int)j"
                ),
                "return best;",
            ],
        )
