"""Checking that the caller's arrays cannot make a kernel access memory out of bounds."""

from typing import Any

import numpy as np

from fastmlp.engines.compiled.codegen.jit import Buffer
from fastmlp.engines.compiled.codegen.kernel_cache import get_kernel
from fastmlp.engines.compiled.layers.inputs import (
    NULL_ARRAY,
    RawDescriptor,
    get_csr_row_bounds,
    parse_descriptor,
    read_integer,
)
from fastmlp.model.architecture import Architecture
from fastmlp.model.layers import Dense
from fastmlp.model.primitives import Array


def check_input_shape(architecture: Architecture, inputs: Any) -> None:
    if inputs.shape[1:] != (architecture.inputs,):
        raise ValueError(
            f"inputs must have shape (rows, {architecture.inputs}), got {inputs.shape}."
        )


def build_descriptor(
    architecture: Architecture,
    inputs: Any,
    row_indices: Array,
    targets: Array | None = None,
    weights: Array | None = None,
) -> RawDescriptor:
    """Validate the arrays and return their addresses. The caller must keep them alive."""
    check_input_shape(architecture, inputs)
    row_count, entry_count = inputs.shape[0], 0
    target_shapes = (row_count,), (row_count, architecture.output.units)
    if targets is not None and targets.shape not in target_shapes:
        raise ValueError(f"targets must have a shape in {target_shapes}, got {targets.shape}.")
    if weights is not None and weights.shape != (row_count,):
        raise ValueError(f"weights must have shape ({row_count},), got {weights.shape}.")
    values, indices, indptr = inputs, None, None
    if not isinstance(inputs, np.ndarray):
        if inputs.format != "csr" or not isinstance(architecture.layers[0], Dense):
            raise TypeError(
                "Sparse inputs need the format 'csr' and a Dense first layer, "
                f"got {inputs.format!r} and {type(architecture.layers[0]).__name__}."
            )
        values, indices, indptr = inputs.data, inputs.indices, inputs.indptr
        if (values.ndim, indices.ndim, indptr.shape) != (1, 1, (row_count + 1,)):
            raise ValueError(
                f"inputs is a malformed CSR matrix of shape {inputs.shape}: data, indices and "
                f"indptr have the shapes {values.shape}, {indices.shape} and {indptr.shape}."
            )
        entry_count = min(len(values), len(indices))
    has_labels = targets is not None and targets.ndim == 1
    descriptor = (
        _describe_array(values, "f"),
        _describe_array(indices, "i"),
        _describe_array(indptr, "i"),
        _describe_array(None if has_labels else targets, "f"),
        _describe_array(targets if has_labels else None, "i"),
        _describe_array(weights, "f"),
    )
    kernel = get_kernel(find_invalid_row, row_indices.dtype)
    if (position := kernel(descriptor, row_indices, *inputs.shape, entry_count)) >= 0:
        raise ValueError(
            f"Row {row_indices[position]} of inputs is malformed: it has an index that is out of "
            f"range for the shape {inputs.shape}."
        )
    return descriptor


def _describe_array(array: Array | None, dtype_kind: str) -> tuple[int, ...]:
    """Return the fields of a `StridedArray`."""
    if array is None:
        return NULL_ARRAY
    if array.dtype.kind != dtype_kind or array.itemsize not in (4, 8) or not array.dtype.isnative:
        raise TypeError(f"dtype must be native {dtype_kind}4 or {dtype_kind}8, got {array.dtype}.")
    return (array.ctypes.data, array.itemsize, *array.strides, 0)[:4]


def find_invalid_row(
    raw_descriptor: RawDescriptor,
    row_indices: Buffer,
    row_count: int,
    column_count: int,
    entry_count: int,
) -> int:
    """Return the position in `row_indices` of the first row with an out-of-range index, or -1."""
    data, is_out_of_range = parse_descriptor(raw_descriptor), False
    for position in range(len(row_indices)):  # Without an early exit, this loop is vectorized.
        is_out_of_range |= (row_indices[position] < 0) | (row_indices[position] >= row_count)
    for position in range(len(row_indices) if is_out_of_range or data.csr_indptr.address else 0):
        if not 0 <= row_indices[position] < row_count:
            return position
        if data.csr_indptr.address:
            start, stop = get_csr_row_bounds(data, row_indices[position])
            if not 0 <= start <= stop <= entry_count:
                return position
            for entry in range(start, stop):
                if not 0 <= read_integer(data.csr_indices, entry) < column_count:
                    return position
    return -1
