"""The GEMM epilogue: an element-wise operation applied while the sums are still in registers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastmlp.engines.compiled.codegen.intrinsics import Variable, switch
from fastmlp.engines.compiled.codegen.ir_values import (
    IRValue,
    Matrix,
    Pointer,
    Value,
    offset_matrix,
)
from fastmlp.engines.compiled.codegen.jit import inline_function
from fastmlp.model.activations import ACTIVATIONS

IDENTITY, RELU, MULTIPLY, RELU_BACKWARD = range(4)  # Indices into `_OPERATIONS`.
_OPERATIONS: tuple[Callable[[Value, Pointer], Value], ...] = (
    lambda total, factor: total,
    lambda total, factor: ACTIVATIONS["relu"].value(total),
    lambda total, factor: total * factor[0],
    lambda total, factor: total * ACTIVATIONS["relu"].derivative(factor[0], factor[0]),
)


class Epilogue(NamedTuple):
    """Describes out = operation(addend + A @ B).

    `MULTIPLY` multiplies by `factors`, and `RELU_BACKWARD` by the derivative of ReLUs whose outputs
    are `factors`. The other kinds do not read `factors`.
    """

    addend: Matrix  # A stride of 0 makes it a bias.
    out: Matrix
    kind: IRValue
    factors: Matrix


@inline_function
def offset_epilogue(epilogue: Epilogue, column: int) -> Epilogue:
    """Return the epilogue of the output columns from `column` on."""
    addend, out, kind, factors = epilogue
    return Epilogue(
        offset_matrix(addend, column),
        offset_matrix(out, column),
        kind,
        offset_matrix(factors, column),
    )


def emit_epilogue(
    epilogue: Epilogue,
    first_row: IRValue,
    columns: Sequence[IRValue],
    accumulators: list[list[Variable]],
) -> None:
    """Apply `epilogue` to a tile of `accumulators`, and store it at `first_row` and `columns`."""
    height = len(accumulators)
    for operation in switch(epilogue.kind, _OPERATIONS):
        for factors, row in zip(
            epilogue.factors.get_rows(first_row, height), accumulators, strict=True
        ):
            for j, accumulator in zip(columns, row, strict=True):
                accumulator.value = operation(accumulator.value, factors + j)
    for out, row in zip(epilogue.out.get_rows(first_row, height), accumulators, strict=True):
        for j, accumulator in zip(columns, row, strict=True):
            out[j] = accumulator.value
