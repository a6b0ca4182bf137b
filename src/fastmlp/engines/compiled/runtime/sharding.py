"""Tensor parallelism, for steps that would exchange much data between cores (Shoeybi et al., 2019).

A shard has a range of every hidden layer's units, with their biases and their outgoing weights, and
in the first layer their incoming weights too. No other task reads its weights or its activations.

After the first layer, a shard's product is only one term of x W. So for each hidden layer, a shard
has two records: one computes its units, and one its partial product of the next layer. From the
second layer on, the first of them is a `REDUCTION` of all shards' partial products. The records are
ordered by layer and then by shard, and end with the output layer's reduction.

The shard count does not depend on the thread count, so neither does the order of any sum. With more
threads than shards, and enough rows, the threads divide the rows instead and each runs all records.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastmlp.engines.compiled.codegen.host import PANEL_VECTORS
from fastmlp.engines.compiled.layers.records import (
    REDUCTION,
    SKINNY,
    LayerLayout,
    MemoryLayout,
    ParameterBlock,
)
from fastmlp.engines.compiled.runtime.partition import ArenaAllocator, round_up, split_tensor
from fastmlp.model.architecture import Architecture
from fastmlp.model.layers import Dense
from fastmlp.model.primitives import Array

MAX_SHARD_COUNT = 16
MAX_SMALL_BATCH_SIZE = 64  # A larger batch has two shards, as more threads can divide its rows.
SHARD_WIDTH = 128  # The fewest units of a shard, beyond two shards: each adds to the total time.
MIN_SHARDED_WIDTH = 96
MIN_PARAMETERS_PER_SUM = 2  # For each element of a batch's partial products.
# Beyond both limits, the exchange is a small part of a step, and stealing blocks balances the load.
MAX_MEMORY_BOUND_ROWS, MAX_SHARDED_WORK = 128, 2**26  # The work is parameters times rows.


class Shard(NamedTuple):
    layers: list[LayerLayout]  # Two records for each hidden layer, then the output layer's.
    unit_ranges: list[range]  # For each layer of the network.


def choose_shard_count(architecture: Architecture, batch_size: int) -> int:
    """Return a power of 2, or 0 if shards would cost more than they save."""
    first_layer, *layers = architecture.layers
    if not layers or any(isinstance(each, Dense) and each.residual for each in architecture.layers):
        return 0
    size, sum_count = architecture.size, sum(layer.units for layer in layers)
    # The mean count of hidden units, per column that every shard reads or writes in full.
    width = size // (first_layer.inputs + sum_count)
    if width < MIN_SHARDED_WIDTH or size < MIN_PARAMETERS_PER_SUM * batch_size * sum_count:
        return 0
    if batch_size > MAX_MEMORY_BOUND_ROWS and size * batch_size > MAX_SHARDED_WORK:
        return 0
    count = max(2, width // SHARD_WIDTH) if batch_size <= MAX_SMALL_BATCH_SIZE else 2
    return min(MAX_SHARD_COUNT, 1 << (count.bit_length() - 1))


def split_layers(
    layers: list[LayerLayout],
    shard_count: int,
    row_count: int,
    lane_count: int,
    activations: ArenaAllocator,
) -> list[Shard]:
    """Return the shards of `layers`, and allocate their activations and partial products.

    In a shared buffer, hardware prefetching would run from a shard's columns into the next one's.
    """
    first_layer, line_size = layers[0], activations.alignment
    products = [activations.allocate(shard_count * row_count * each.stride) for each in layers[1:]]
    # The first layer's weights are split between panels.
    alignments = [max(line_size, PANEL_VECTORS * lane_count), *[line_size] * (len(layers) - 2)]
    shards = []
    for index in range(shard_count):
        unit_ranges = [
            _get_unit_range(layer.unit_count, alignment, index, shard_count)
            for layer, alignment in zip(layers[:-1], alignments, strict=True)
        ]
        unit_ranges.append(range(layers[-1].unit_count))
        stride = round_up(len(unit_ranges[0]), line_size) | line_size  # An odd count of lines.
        records = [
            _select_units(first_layer, unit_ranges[0], lane_count)._replace(
                weights=first_layer.weights + unit_ranges[0].start * first_layer.padded_input_count,
                x=activations.allocate(row_count * first_layer.x_stride),
                a=activations.allocate(row_count * stride),
                delta=activations.allocate(row_count * stride),
                stride=stride,
            )
        ]
        for layer, product, (inputs, units) in zip(
            layers[1:], products, pairwise(unit_ranges), strict=True
        ):
            records += [
                _select_inputs(layer, inputs, lane_count)._replace(
                    x=records[-1].a,
                    x_stride=records[-1].stride,
                    a=product + index * row_count * layer.stride,
                ),
                _select_units(layer, units, lane_count)._replace(
                    kind=REDUCTION,
                    x=product + units.start,
                    x_stride=layer.stride,
                    a=activations.allocate(row_count * layer.stride),
                ),
            ]
        shards.append(Shard(records, unit_ranges))
    return shards


def interleave_layers(shards: list[Shard]) -> list[LayerLayout]:
    """Return the records in the order in which they run."""
    records: list[LayerLayout] = []
    for start in range(0, len(shards[0].layers) - 1, 2):
        for shard in shards:
            units, product = shard.layers[start : start + 2]
            records += units, product._replace(delta_transposed_stride=0)  # The reductions do that.
    return [*records, shards[0].layers[-1]]


def _get_unit_range(unit_count: int, alignment: int, index: int, shard_count: int) -> range:
    """Return the units of shard `index`. In a narrow layer, some shards have none."""
    start, stop = (
        min(unit_count, round(unit_count * i / shard_count / alignment) * alignment)
        for i in (index, index + 1)
    )
    return range(start, unit_count if index == shard_count - 1 else stop)


def _select_units(layer: LayerLayout, units: range, lane_count: int) -> LayerLayout:
    return layer._replace(
        unit_count=len(units),
        padded_unit_count=round_up(len(units), lane_count),
        first_unit_index=layer.first_unit_index + units.start,
        bias=layer.bias + units.start if layer.bias >= 0 else -1,
        delta=layer.delta + units.start,
        delta_transposed=layer.delta_transposed + units.start * layer.delta_transposed_stride,
    )


def _select_inputs(layer: LayerLayout, inputs: range, lane_count: int) -> LayerLayout:
    """Return the record of a partial product, whose weights are packed as a matrix of their own."""
    row_size = layer.unit_count if layer.kind == SKINNY else layer.padded_unit_count
    return layer._replace(
        input_count=len(inputs),
        padded_input_count=round_up(len(inputs), lane_count),
        unit_count=layer.unit_count if inputs else 0,  # The product is never written, and stays 0.
        padded_unit_count=layer.padded_unit_count if inputs else 0,
        weights=layer.weights + inputs.start * row_size,
        bias=-1,
        fused_relu=False,
        calls_activation=False,
    )


def split_blocks(
    layout: MemoryLayout, architecture: Architecture, shards: list[Shard]
) -> tuple[list[ParameterBlock], Array]:
    """Return the blocks in the order of shards and stages, and each shard's row of bounds."""
    stage_count = len(architecture.layers) - 1
    blocks: list[ParameterBlock] = []
    bounds = []
    for shard_index, (layers, unit_ranges) in enumerate(shards):
        stage_blocks: list[list[ParameterBlock]] = [[] for _ in range(stage_count)]
        for tensor_index, tensor in reversed(list(enumerate(architecture.tensors))):
            # The hidden layer whose units select the shard's part of the tensor.
            owner = tensor.layer - (tensor.name == "weights" and tensor.layer > 0)
            layer, units = layers[owner + tensor.layer], unit_ranges[owner]
            if not units or (owner == stage_count and shard_index):  # The output bias is not split.
                continue
            start = tensor.start + units.start * (tensor.shape[1] if owner < tensor.layer else 1)
            part = tensor._replace(start=start, stop=start + len(units))
            offset = layer.weights if tensor.name == "weights" else layer.bias
            stage_blocks[max(0, stage_count - 1 - owner)] += split_tensor(
                layout, layer, part, tensor_index, offset
            )
        bounds.append(np.cumsum([len(blocks), *map(len, stage_blocks)]))
        blocks += (block for group in stage_blocks for block in group)
    return blocks, np.array(bounds, np.int64)
