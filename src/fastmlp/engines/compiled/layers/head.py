"""The network's head: from the output layer's z to its a, the losses and its δ.

Here z is transposed, so that SIMD lanes span the samples: one output then vectorizes as well as a
thousand, and softmax needs no reduction across lanes.
"""

from typing import NamedTuple

import numpy as np

from fastmlp.engines.compiled.codegen.basic_kernel import select_formulas
from fastmlp.engines.compiled.codegen.intrinsics import (
    Variable,
    for_range,
    if_then,
    intrinsic,
    switch,
)
from fastmlp.engines.compiled.codegen.ir_values import IRValue, Matrix, Pointer
from fastmlp.engines.compiled.codegen.jit import cast_pointer, get_pointer, inline_function
from fastmlp.engines.compiled.gemm.matrix_ops import fill_buffer, transpose_matrix
from fastmlp.engines.compiled.gemm.skinny_gemm import multiply_skinny
from fastmlp.engines.compiled.layers.elementwise import compute_activation
from fastmlp.engines.compiled.layers.inputs import InputDescriptor, read_float, read_integer
from fastmlp.engines.compiled.layers.records import (
    SKINNY,
    LayerLayout,
    MemoryLayout,
    RowBlock,
    ThreadWorkspace,
    get_bias,
    get_buffer_rows,
)
from fastmlp.model.losses import LOSSES, LossInputs
from fastmlp.model.primitives import exp, log, maximum, where


class HeadBuffers(NamedTuple):
    """The matrices are (outputs, samples)."""

    z: Matrix  # Overwritten with δ.
    a: Matrix
    derivative: Matrix
    y: Matrix
    sample_weights: IRValue


@inline_function
def compute_outputs(
    workspace: ThreadWorkspace, layout: MemoryLayout, layer: LayerLayout, rows: RowBlock
) -> HeadBuffers:
    """Return the head's buffers with z, a and the derivative of at most `HEAD_ROWS` rows."""
    stride = (rows.size + layout.lane_count - 1) & -layout.lane_count  # Full vectors.
    start, size = get_pointer(workspace.scratch, layout.head), layer.padded_unit_count * stride
    head = HeadBuffers(
        Matrix(start, stride),
        Matrix(get_pointer(start, size), stride),
        Matrix(get_pointer(start, 2 * size), stride),
        Matrix(get_pointer(start, 3 * size), stride),
        get_pointer(start, 4 * size),
    )
    if layer.kind == SKINNY:
        _compute_skinny_product(workspace, layout, layer, rows, head.z)
    else:
        z = get_buffer_rows(workspace, layer.a, layer.stride, rows)
        transpose_matrix(z, head.z, rows.size, layer.unit_count)
    if layout.has_softmax:
        _compute_softmax(head, layer.unit_count, rows.size, layer.delta >= 0)
    else:
        compute_activation(
            layer.activation_index, head.z, head.a, head.derivative, layer.unit_count, rows.size
        )
    return head


@inline_function
def compute_skinny_partial_product(
    workspace: ThreadWorkspace, layout: MemoryLayout, layer: LayerLayout, rows: RowBlock
) -> None:
    """Store a shard's x W in the layer's `a` buffer, as a `DENSE` layer would."""
    product = Matrix(get_pointer(workspace.scratch, layout.head), layout.row_block_size)
    _compute_skinny_product(workspace, layout, layer, rows, product)
    out = get_buffer_rows(workspace, layer.a, layer.stride, rows)
    transpose_matrix(product, out, layer.unit_count, rows.size)


@inline_function
def _compute_skinny_product(
    workspace: ThreadWorkspace,
    layout: MemoryLayout,
    layer: LayerLayout,
    rows: RowBlock,
    out: Matrix,
) -> None:
    """out = (x W + b)ᵀ."""
    x = get_buffer_rows(workspace, layer.x, layer.x_stride, rows)
    weights = Matrix(get_pointer(workspace.memory, layer.weights), layer.padded_input_count)
    bias = get_bias(workspace, layout, layer.bias).pointer
    multiply_skinny(x, weights, bias, out, rows.size, layer.input_count, layer.unit_count)


@inline_function
def compute_loss_and_delta(
    workspace: ThreadWorkspace,
    layout: MemoryLayout,
    layer: LayerLayout,
    data: InputDescriptor,
    rows: RowBlock,
    scale: float,
) -> None:
    """Store each row's loss and δ, both multiplied by its sample weight and `scale`."""
    head, unit_count = compute_outputs(workspace, layout, layer, rows), layer.unit_count
    y, stride = head.y
    if data.labels.address:
        labels = cast_pointer(head.sample_weights, np.int32)  # Before the weights overwrite them.
        for i in range(rows.size):
            label = read_integer(data.labels, rows.indices[i])
            labels[i] = label if 0 <= label < unit_count else -1
        _encode_one_hot(labels, head.y, unit_count, rows.size)
    else:
        for k in range(unit_count):
            for i in range(rows.size):
                y[k * stride + i] = read_float(data.targets, rows.indices[i], k)
    if data.sample_weights.address:
        for i in range(rows.size):
            head.sample_weights[i] = scale * read_float(data.sample_weights, rows.indices[i], 0)
    else:
        fill_buffer(head.sample_weights, scale, stride)
    losses = get_pointer(workspace.activations, layout.losses + rows.first_row)
    _compute_losses(
        layout.loss_index,
        layout.loss_setting,
        layout.has_softmax,
        head,
        losses,
        unit_count,
        rows.size,
    )
    padding = get_pointer(head.z.pointer, unit_count * stride)  # Becomes the padding of δ.
    fill_buffer(padding, 0, (layer.padded_unit_count - unit_count) * stride)
    transpose_matrix(
        head.z, get_buffer_rows(workspace, layer.delta, layer.stride, rows), unit_count, rows.size
    )


@intrinsic
def _encode_one_hot(
    labels: Pointer, out: Matrix, unit_count: IRValue, sample_count: IRValue
) -> None:
    """out[k, i] = (labels[i] == k). Scattering ones would serialize the labels' cache misses."""
    lane_count = out.pointer.lane_count
    for i in for_range(0, sample_count, lane_count):
        label = labels.with_lane_count(lane_count)[i]
        for k in for_range(0, unit_count):
            out.get_row(k)[i] = where(label.equals(k), out.pointer.broadcast(1), 0)


@intrinsic
def _compute_softmax(
    head: HeadBuffers, unit_count: IRValue, sample_count: IRValue, is_training: IRValue
) -> None:
    """a = e^z / Σ e^z. In training, z becomes log a, whose derivative is a too."""
    z, a = head.z, head.a
    for i in for_range(0, sample_count, z.pointer.lane_count):
        max_z, total = Variable(z.pointer[i]), Variable(z.pointer.broadcast(0))
        for k in for_range(1, unit_count):
            max_z.value = maximum(max_z.value, z.get_row(k)[i])
        for k in for_range(0, unit_count):
            a.get_row(k)[i] = exponential = exp(z.get_row(k)[i] - max_z.value)
            total.value += exponential
        reciprocal = 1 / total.value
        for k in for_range(0, unit_count):
            a.get_row(k)[i] = head.derivative.get_row(k)[i] = reciprocal * a.get_row(k)[i]
        with if_then(is_training):
            log_total = log(total.value)
            for k in for_range(0, unit_count):
                z.get_row(k)[i] = z.get_row(k)[i] - max_z.value - log_total


@intrinsic
def _compute_losses(
    loss_index: IRValue,
    loss_setting: IRValue,
    has_softmax: IRValue,
    head: HeadBuffers,
    out: Pointer,
    unit_count: IRValue,
    sample_count: IRValue,
) -> None:
    """Store each sample's weighted loss in `out`, and its δ in `head.z`."""
    for i in for_range(0, sample_count, out.lane_count):
        loss_sum, delta_sum = Variable(out.broadcast(0)), Variable(out.broadcast(0))
        for loss in switch(loss_index, select_formulas(LOSSES)):
            for k in for_range(0, unit_count):
                z, a, derivative, y = (matrix.get_row(k)[i] for matrix in head[:4])
                loss_inputs = LossInputs(z, a, derivative, y, out.broadcast(loss_setting))
                head.z.get_row(k)[i] = delta = head.sample_weights[i] * loss.delta(loss_inputs)
                loss_sum.value += loss.value(loss_inputs)
                delta_sum.value += delta
        out.store_masked(i, sample_count - i, head.sample_weights[i] * loss_sum.value)
        with if_then(has_softmax > 0):  # The normalizer depends on every z of the sample.
            for k in for_range(0, unit_count):
                head.z.get_row(k)[i] -= head.a.get_row(k)[i] * delta_sum.value
