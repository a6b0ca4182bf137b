"""The forward and backward pass through all layers, for one row block."""

from fastmlp.engines.compiled.codegen.jit import get_pointer, inline_function
from fastmlp.engines.compiled.layers import dense, embedding, head, transposed_gradient
from fastmlp.engines.compiled.layers.dense import DropoutState
from fastmlp.engines.compiled.layers.inputs import InputDescriptor, gather_rows
from fastmlp.engines.compiled.layers.records import (
    BFLOAT16,
    CSR,
    EMBEDDING,
    HEAD_ROWS,
    REDUCTION,
    SKINNY,
    NetworkLayout,
    RowBlock,
    ThreadWorkspace,
    get_buffer_rows,
)


@inline_function
def run_forward_pass(
    workspace: ThreadWorkspace,
    network: NetworkLayout,
    data: InputDescriptor,
    rows: RowBlock,
    dropout: DropoutState,
    lookahead_count: int,
    start: int,
    stop: int,
) -> None:
    """Run `layers[start:stop]`. `lookahead_count` more indices follow those of `rows`."""
    layout, layers = network.memory, network.layers
    for index in range(start, stop):
        layer = layers[index]
        if layer.reads_inputs and layer.kind != CSR:  # CSR rows are read from `data`.
            x = gather_rows(workspace, layer, data.values, rows, lookahead_count)
        else:
            x = get_buffer_rows(workspace, layer.x, layer.x_stride, rows)
        a = get_buffer_rows(workspace, layer.a, layer.stride, rows)
        if layer.kind == EMBEDDING:
            embedding.interpolate_tables(
                embedding.get_tables(workspace.memory, network), x, a, rows.size
            )
        elif layer.kind == REDUCTION:
            dense.reduce_partial_products(workspace, layout, layer, rows, x)
        elif layer.kind != SKINNY:
            dense.compute_preactivation(workspace, layout, layer, data, rows, x)
        elif layout.shard_count:  # Otherwise the head computes this product.
            head.compute_skinny_partial_product(workspace, layout, layer, rows)
        if layer.calls_activation:
            dense.apply_activation(workspace, layout, layer, rows, dropout)


@inline_function
def compute_output_delta(
    workspace: ThreadWorkspace,
    network: NetworkLayout,
    data: InputDescriptor,
    rows: RowBlock,
    scale: float,
) -> None:
    """Store the losses of `rows` and the output layer's δ, multiplied by `scale`."""
    for start in range(0, rows.size, HEAD_ROWS):
        head_rows = RowBlock(
            get_pointer(rows.indices, start),
            min(HEAD_ROWS, rows.size - start),
            rows.first_row + start,
        )
        head.compute_loss_and_delta(
            workspace, network.memory, network.layers[-1], data, head_rows, scale
        )


@inline_function
def run_backward_pass(
    workspace: ThreadWorkspace,
    network: NetworkLayout,
    rows: RowBlock,
    chunk_size: int,
    start: int,
    stop: int,
) -> None:
    """Backpropagate the δ of layer `stop - 1` through the layers down to `start`."""
    layout, layers = network.memory, network.layers
    for index in range(stop - 1, start - 1, -1):
        layer = layers[index]
        if layer.kind == BFLOAT16:
            dense.pack_gradient_operands(workspace, layer, rows)
        if layer.delta_transposed_stride:
            transposed_gradient.transpose_delta(workspace, layer, rows)
        if not layer.reads_inputs and layer.kind != REDUCTION:
            dense.backpropagate_delta(workspace, layout, layer, layers[index - 1], rows, chunk_size)
