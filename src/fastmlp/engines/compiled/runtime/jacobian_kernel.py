"""The derivatives of the output layer's z by the inputs of the first dense layer.

Activations are transposed here: SIMD lanes span (row, output) pairs, and the weights are the GEMM's
left operand. That operand may have any strides, so neither pass packs or transposes the weights.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastmlp.engines.compiled.codegen.host import CACHE_LINE_BYTES, PANEL_VECTORS, VECTOR_BYTES
from fastmlp.engines.compiled.codegen.ir_values import Matrix
from fastmlp.engines.compiled.codegen.jit import Buffer, get_pointer, jit_function
from fastmlp.engines.compiled.codegen.kernel_cache import get_kernel
from fastmlp.engines.compiled.codegen.prefetch import QUEUE_BYTES, clear_prefetches
from fastmlp.engines.compiled.gemm.epilogue import IDENTITY, Epilogue
from fastmlp.engines.compiled.gemm.matrix_ops import fill_buffer, multiply_elementwise
from fastmlp.engines.compiled.gemm.microkernel import multiply_panel
from fastmlp.engines.compiled.layers.elementwise import compute_activation, scale_and_add
from fastmlp.engines.compiled.runtime.planning import build_record_array
from fastmlp.model.activations import ACTIVATIONS
from fastmlp.model.architecture import Architecture, Model
from fastmlp.model.layers import Dense
from fastmlp.model.primitives import Array

PANEL_BYTES = PANEL_VECTORS * VECTOR_BYTES


class DenseRecord(NamedTuple):
    input_count: int
    unit_count: int
    weights: int  # Offsets in the flat parameter vector.
    bias: int  # -1 if absent.
    activation_index: int
    residual_scale: float


class JacobianPlan(NamedTuple):
    layers: Array  # Of `DenseRecord`.
    input_count: int
    max_width: int
    scratch_bytes: int


_plans: WeakKeyDictionary[Architecture, JacobianPlan] = WeakKeyDictionary()


def differentiate_dense_layers(model: Model, inputs: Array) -> tuple[Array, Array]:
    """Return z, (rows, outputs), and ∂z/∂inputs, (rows, outputs, inputs), after any embedding."""
    architecture, dtype = model.architecture, model.parameters.dtype
    plan = _plans.get(architecture) or _plans.setdefault(architecture, _build_plan(architecture))
    if inputs.shape[1:] != (plan.input_count,) or len(model.parameters) != architecture.size:
        raise ValueError(f"inputs must have shape (rows, {plan.input_count}), got {inputs.shape}.")
    z = np.empty((len(inputs), architecture.output.units), dtype)
    jacobian = np.empty((*z.shape, plan.input_count), dtype)
    scratch = np.empty(plan.scratch_bytes // dtype.itemsize, dtype)
    get_kernel(differentiate_rows, dtype)(
        plan.layers,
        plan.max_width,
        model.parameters,
        inputs.astype(dtype, "C"),
        scratch,
        z,
        jacobian,
    )
    return z, jacobian


def _build_plan(architecture: Architecture) -> JacobianPlan:
    offsets = {tensor[:2]: tensor.start for tensor in architecture.tensors}
    records = [
        DenseRecord(
            layer.inputs,
            layer.units,
            offsets[index, "weights"],
            offsets.get((index, "bias"), -1),
            list(ACTIVATIONS).index(architecture.get_activation_key(index)),
            layer.residual,
        )
        for index, layer in enumerate(architecture.layers)
        if isinstance(layer, Dense)
    ]
    max_width = max(max(record[:2]) for record in records)
    panel_row_count = 2 * max_width + sum(record.unit_count for record in records)
    scratch_bytes = CACHE_LINE_BYTES + QUEUE_BYTES + panel_row_count * PANEL_BYTES
    layers = build_record_array(DenseRecord, records)
    return JacobianPlan(layers, records[0].input_count, max_width, scratch_bytes)


def differentiate_rows(
    layers: Buffer,
    max_width: int,
    parameters: Buffer,
    inputs: Buffer,
    scratch: Buffer,
    z: Buffer,
    jacobian: Buffer,
) -> None:
    """Fill `z` and `jacobian`, one panel of (row, output) pairs at a time."""
    itemsize, output_count = scratch.itemsize, z.shape[1]
    queue = get_pointer(scratch, -np.int64(scratch.ctypes.data) % CACHE_LINE_BYTES // itemsize)
    clear_prefetches(queue)
    for first in range(0, z.size, PANEL_BYTES // itemsize):
        count = min(PANEL_BYTES // itemsize, z.size - first)
        n = (count + VECTOR_BYTES // itemsize - 1) & -(VECTOR_BYTES // itemsize)  # Full vectors.
        x = get_pointer(queue, QUEUE_BYTES // itemsize)
        a, derivative = get_pointer(x, max_width * n), get_pointer(x, 2 * max_width * n)
        for pair in range(n):  # The padding repeats the last pair.
            row = (first + min(pair, count - 1)) // output_count
            for i in range(inputs.shape[1]):
                x[i * n + pair] = inputs[row, i]

        for index in range(len(layers)):
            layer = layers[index]
            for j in range(layer.unit_count):
                bias = parameters[layer.bias + j] if layer.bias >= 0 else 0.0
                fill_buffer(get_pointer(a, j * n), bias, n)
            weights = Matrix(get_pointer(parameters, layer.weights), 1)
            _add_product(
                weights, layer.unit_count, x, a, layer.unit_count, layer.input_count, n, queue
            )
            if index < len(layers) - 1:
                size, output, slopes = layer.unit_count * n, Matrix(a, 0), Matrix(derivative, 0)
                compute_activation(layer.activation_index, output, output, slopes, 1, size)
                if layer.residual_scale:
                    shared_size = min(layer.input_count * n, size)
                    scale_and_add(output, layer.residual_scale, Matrix(x, 0), shared_size, 1, size)
                    scale_and_add(slopes, layer.residual_scale, slopes, 0, 1, size)
                x, a, derivative = a, x, get_pointer(derivative, size)

        delta, gradient = derivative, x  # The gradient is by the current layer's output.
        fill_buffer(delta, 0, output_count * n)
        for pair in range(count):
            row, output_index = divmod(first + pair, output_count)
            z[row, output_index], delta[output_index * n + pair] = a[output_index * n + pair], 1
        for index in range(len(layers) - 1, -1, -1):
            layer = layers[index]
            if index < len(layers) - 1:
                delta = get_pointer(delta, -layer.unit_count * n)
                multiply_elementwise(Matrix(delta, 0), Matrix(gradient, 0), 1, layer.unit_count * n)
            shortcut_count = layer.unit_count if layer.residual_scale else 0
            fill_buffer(
                get_pointer(gradient, shortcut_count * n),
                0,
                (layer.input_count - shortcut_count) * n,
            )
            weights = Matrix(get_pointer(parameters, layer.weights), layer.unit_count)
            _add_product(weights, 1, delta, gradient, layer.input_count, layer.unit_count, n, queue)
        for pair in range(count):
            row, output_index = divmod(first + pair, output_count)
            for i in range(inputs.shape[1]):
                jacobian[row, output_index, i] = gradient[i * n + pair]


@jit_function
def _add_product(
    a: Matrix, a_column_stride: int, b: Buffer, out: Buffer, m: int, k: int, n: int, queue: Buffer
) -> None:
    """out += a @ b, where `b` and `out` are contiguous panels of `n` columns."""
    sums = Matrix(out, n)
    multiply_panel(
        a, a_column_stride, Matrix(b, n), Epilogue(sums, sums, IDENTITY, sums), m, k, n, queue
    )
