"""Choosing each layer's kind, and laying the network out in memory as `records` describes."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastmlp.engines.compiled.codegen.basic_kernel import BASIC_FORMULAS
from fastmlp.engines.compiled.codegen.host import (
    CACHE_LINE_BYTES,
    PANEL_VECTORS,
    USES_SPARSE_GEMM,
    VECTOR_BYTES,
)
from fastmlp.engines.compiled.codegen.prefetch import QUEUE_BYTES
from fastmlp.engines.compiled.gemm.sparse_gemm import L1_BLOCK_ROWS, L1_BLOCK_VECTORS
from fastmlp.engines.compiled.layers.records import (
    BFLOAT16,
    CSR,
    DENSE,
    EMBEDDING,
    HEAD_ROWS,
    MICROBATCH_GRADIENTS,
    SKINNY,
    TRANSPOSED_GEMM_ROWS,
    LayerLayout,
    MemoryLayout,
    ParameterBlock,
)
from fastmlp.engines.compiled.runtime.partition import (
    BLOCK_ROWS,
    ArenaAllocator,
    round_up,
    split_tensor,
)
from fastmlp.engines.compiled.runtime.sharding import (
    choose_shard_count,
    interleave_layers,
    split_blocks,
    split_layers,
)
from fastmlp.model.activations import ACTIVATIONS
from fastmlp.model.architecture import Architecture, Tensor
from fastmlp.model.layers import CHANNEL_COUNT, Dense, Embedding
from fastmlp.model.losses import LOSSES, get_loss_key
from fastmlp.model.primitives import Array

MAX_CHUNK_SIZE = 512  # Rows in the activation buffers. A larger batch is summed chunk by chunk.
MAX_PREDICTION_BLOCK_SIZE = 5 * HEAD_ROWS  # The same, for prediction.
MAX_MICROBATCH_COUNT = 4
SMALL_NETWORK_SIZE = 8192  # Up to this many parameters fit in the cache and are cheap to replicate.
SMALL_BATCH_SIZE = 16  # Up to this many rows, packing the weights costs more than it saves.
MIN_BFLOAT16_SIZE = 48  # With fewer rows, inputs or units, the conversions could outweigh the gain.


class Workload(NamedTuple):
    """What an `ExecutionPlan` depends on, besides the architecture."""

    dtype: np.dtype[Any]
    is_training: bool
    batch_size: int
    is_sparse: bool = False
    uses_bfloat16: bool = False


class ExecutionPlan:
    """The layout records of one architecture and workload. `records` are kernel arguments."""

    def __init__(self, architecture: Architecture, workload: Workload) -> None:
        self.workload, batch_size = workload, workload.batch_size
        self._lane_count = VECTOR_BYTES // workload.dtype.itemsize
        self._cache_line_size = CACHE_LINE_BYTES // workload.dtype.itemsize
        kinds = [
            self._choose_kind(architecture, index) for index in range(len(architecture.layers))
        ]
        is_small = architecture.size <= SMALL_NETWORK_SIZE
        uses_sparse_gemm = (
            USES_SPARSE_GEMM
            and not is_small
            and (workload.is_training or batch_size > SMALL_BATCH_SIZE)
            and not workload.uses_bfloat16
        )
        self._l1_block_width = L1_BLOCK_VECTORS * self._lane_count * uses_sparse_gemm
        self._microbatch_count = 0
        if (
            workload.is_training
            and is_small
            and batch_size >= 128
            and kinds[0] not in (CSR, EMBEDDING)
        ):
            self._microbatch_count = MAX_MICROBATCH_COUNT if batch_size == MAX_CHUNK_SIZE else 2
        self._shard_count = 0
        if workload.is_training and not is_small and {EMBEDDING, BFLOAT16}.isdisjoint(kinds):
            self._shard_count = choose_shard_count(architecture, batch_size)
        self._row_block_size = (
            batch_size // (self._microbatch_count or 1)
            if workload.is_training
            else min(batch_size, MAX_PREDICTION_BLOCK_SIZE)
        )

        parameters, activations = (ArenaAllocator(self._cache_line_size) for _ in range(2))
        packed_offsets = {
            tensor[:2]: parameters.allocate(self._get_packed_size(tensor, kinds[tensor.layer]))
            for tensor in architecture.tensors
            if not self._is_read_unpacked(tensor, kinds[tensor.layer], architecture.size)
        }
        layers = list(self._build_layer_layouts(architecture, kinds, packed_offsets, activations))
        shards = []
        if self._shard_count:
            shard_shape = self._shard_count, self._row_block_size, self._lane_count
            shards = split_layers(layers, *shard_shape, activations)
        self.layout = self._build_memory_layout(architecture, layers, parameters.size, activations)
        if shards:
            blocks, self.shard_bounds = split_blocks(self.layout, architecture, shards)
        else:
            blocks = [
                block
                for index, tensor in enumerate(architecture.tensors)
                if (offset := packed_offsets.get(tensor[:2])) is not None
                for block in split_tensor(self.layout, layers[tensor.layer], tensor, index, offset)
            ]

        embedding_inputs = np.zeros((1, 2), np.int64)
        if isinstance(first_layer := architecture.layers[0], Embedding):
            embedding_inputs = np.column_stack([first_layer.starts, [*first_layer.ordered, False]])
        self.blocks = build_record_array(ParameterBlock, blocks)
        self.records = (
            build_record_array(MemoryLayout, [self.layout]),
            build_record_array(LayerLayout, interleave_layers(shards) if shards else layers),
            embedding_inputs,
            self.blocks,
        )
        # The head computes softmax without the output layer's formula.
        elementwise_layers = layers[: len(layers) - self.layout.has_softmax]
        formulas = {list(ACTIVATIONS)[layer.activation_index] for layer in elementwise_layers}
        self.suits_basic_kernel = (
            formulas | {list(LOSSES)[self.layout.loss_index]} <= BASIC_FORMULAS
            and set(kinds) <= {DENSE, SKINNY}
            and not self.layout.has_signs
        )

    def _choose_kind(self, architecture: Architecture, layer_index: int) -> int:
        layer = architecture.layers[layer_index]
        if isinstance(layer, Embedding):
            return EMBEDDING
        if self.workload.is_sparse and layer_index == 0:
            return CSR
        if layer_index == len(architecture.layers) - 1 and 2 * layer.units <= self._lane_count:
            return SKINNY
        is_large = min(layer.inputs, layer.units, self.workload.batch_size) >= MIN_BFLOAT16_SIZE
        return BFLOAT16 if self.workload.uses_bfloat16 and is_large else DENSE

    def _is_read_unpacked(self, tensor: Tensor, kind: int, parameter_count: int) -> bool:
        # The last vector of a row extends past the tensor, and must stay inside the flat vector.
        if (
            self.workload.is_training
            or tensor.name != "weights"
            or tensor.stop + self._lane_count > parameter_count
        ):
            return False
        return kind == CSR or (kind == DENSE and self.workload.batch_size <= SMALL_BATCH_SIZE)

    def _uses_transposed_gradient(self, input_count: int, unit_count: int) -> bool:
        return (
            self.workload.is_training
            and self.workload.batch_size > L1_BLOCK_ROWS
            and unit_count >= L1_BLOCK_ROWS
            and 0 < self._l1_block_width <= input_count
            and input_count * unit_count >= 4 * L1_BLOCK_ROWS**2
        )

    def _pad_to_vectors(self, count: int) -> int:
        return round_up(count, self._lane_count)

    def _get_packed_size(self, tensor: Tensor, kind: int) -> int:
        if tensor.name != "weights":
            return self._pad_to_vectors(tensor.stop - tensor.start)
        input_count, unit_count = tensor.shape
        return self._pad_to_vectors(input_count) * (
            unit_count if kind == SKINNY else self._pad_to_vectors(unit_count)
        )

    def _get_row_stride(self, column_count: int) -> int:
        """Avoid multiples of 8 cache lines, which would map a column to few cache sets."""
        # Shards write to the same rows, and must not share a cache line.
        width = round_up(
            column_count, self._cache_line_size if self._shard_count else self._lane_count
        )
        return width + self._cache_line_size * (width % (8 * self._cache_line_size) == 0)

    def _build_layer_layouts(
        self,
        architecture: Architecture,
        kinds: list[int],
        packed_offsets: dict[Any, int],
        activations: ArenaAllocator,
    ) -> Iterator[LayerLayout]:
        row_count = self._row_block_size + self._lane_count  # The head reads full vectors of rows.
        flat_offsets = {tensor[:2]: tensor.start for tensor in architecture.tensors}
        x_stride = 0 if self.workload.is_sparse else self._get_row_stride(architecture.inputs)
        x, first_unit_index = activations.allocate(row_count * x_stride), 0
        # Prediction needs no earlier activations, so its layers alternate between two buffers.
        max_stride = max(self._get_row_stride(layer.units) for layer in architecture.layers)
        ping_pong = (
            []
            if self.workload.is_training
            else [activations.allocate(row_count * max_stride) for _ in range(2)]
        )
        for index, (layer, kind) in enumerate(zip(architecture.layers, kinds, strict=True)):
            stride, pair_count = (
                self._get_row_stride(layer.units),
                row_count // 2 * (kind == BFLOAT16),
            )
            weights, bias, scale = (*layer.shapes, "", "")[:3]
            layout = LayerLayout(
                kind=kind,
                input_count=layer.inputs,
                unit_count=layer.units,
                padded_input_count=self._pad_to_vectors(layer.inputs),
                padded_unit_count=self._pad_to_vectors(layer.units),
                first_unit_index=first_unit_index,
                has_unpacked_weights=(index, weights) not in packed_offsets,
                weights=packed_offsets.get((index, weights), flat_offsets[index, weights]),
                bias=packed_offsets.get((index, bias), -1),
                scale=packed_offsets.get((index, scale), -1),
                reads_inputs=index == 0,
                x=x,
                x_stride=x_stride,
                a=ping_pong[index % 2] if ping_pong else activations.allocate(row_count * stride),
                delta=-1 if ping_pong else activations.allocate(row_count * stride),
                stride=stride,
                x_bfloat16=activations.allocate(pair_count * x_stride),
                delta_bfloat16=activations.allocate(pair_count * stride),
            )
            if isinstance(layer, Dense):
                is_hidden = index < len(kinds) - 1
                can_fuse = is_hidden and kind != CSR and not (layer.dropout or layer.residual)
                fused_relu = layer.activation == "relu" and can_fuse
                layout = layout._replace(
                    activation_index=list(ACTIVATIONS).index(
                        architecture.get_activation_key(index)
                    ),
                    fused_relu=fused_relu,
                    calls_activation=is_hidden and not fused_relu,
                    has_mask=layer.mask is not None,
                    dropout_rate=layer.dropout,
                    residual_scale=layer.residual,
                )
            if kind == DENSE and self._uses_transposed_gradient(layer.inputs, layer.units):
                transposed_stride = self._get_row_stride(self._row_block_size)
                layout = layout._replace(
                    delta_transposed=activations.allocate(layer.units * transposed_stride),
                    delta_transposed_stride=transposed_stride,
                )
            yield layout
            x, x_stride, first_unit_index = layout.a, stride, first_unit_index + layer.units

    def _build_memory_layout(
        self,
        architecture: Architecture,
        layers: list[LayerLayout],
        packed_size: int,
        activations: ArenaAllocator,
    ) -> MemoryLayout:
        dtype, is_training, batch_size, _, uses_bfloat16 = self.workload
        row_count, panel_width = self._row_block_size, PANEL_VECTORS * self._lane_count
        first_layer, last_layer = architecture.layers[0], layers[-1]
        max_unit_count = max(layer.padded_unit_count for layer in layers)
        max_width = max(max_unit_count, layers[0].padded_input_count)
        table_size = (
            CHANNEL_COUNT * sum(first_layer.knots) if isinstance(first_layer, Embedding) else 0
        )
        # An odd count of cache lines maps a weight and its moments to different cache sets.
        buffer_size = (packed_size // self._cache_line_size | 1) * self._cache_line_size
        bfloat16_stride = self._get_row_stride(max_width // 2) * uses_bfloat16
        losses = activations.allocate(self._pad_to_vectors(row_count))
        memory, scratch = (ArenaAllocator(self._cache_line_size) for _ in range(2))
        memory.allocate(
            buffer_size * (MICROBATCH_GRADIENTS + 2 * self._microbatch_count if is_training else 1)
        )
        scratch.allocate(0 if is_training else activations.size)  # Per thread in prediction.
        gemm_row_count = max(row_count, TRANSPOSED_GEMM_ROWS * is_training)
        int64_column_size = gemm_row_count * 8 // dtype.itemsize
        head_size = (4 * last_layer.padded_unit_count + 1) * HEAD_ROWS
        max_block_size = max(
            max(BLOCK_ROWS, self._l1_block_width) * panel_width,
            max_unit_count,
            last_layer.unit_count * last_layer.padded_input_count * (last_layer.kind == SKINNY),
        )
        return MemoryLayout(
            lane_count=self._lane_count,
            panel_width=panel_width,
            l1_block_width=self._l1_block_width,
            row_alignment_log2=self._lane_count.bit_length() - 1
            if self._shard_count or any(layer.delta_transposed_stride for layer in layers)
            else 1,
            packed_buffer_size=buffer_size,
            chunk_size=batch_size,
            row_block_size=row_count,
            microbatch_count=self._microbatch_count,
            shard_count=self._shard_count,
            uses_prefetch=architecture.size > SMALL_NETWORK_SIZE,
            loss_index=list(LOSSES).index(
                get_loss_key(architecture.loss, architecture.output.activation)
            ),
            loss_setting=architecture.loss_setting,
            has_softmax=architecture.output.activation == "softmax",
            has_signs=architecture.signs is not None,
            zeros=memory.allocate(max(max_unit_count, panel_width, self._l1_block_width)),
            embedding_tables=memory.allocate(3 * table_size),
            activations=memory.allocate(activations.size * is_training),
            scratch=memory.size,
            losses=losses,
            grad_output=scratch.allocate(
                self._get_row_stride(max_unit_count) * (row_count if is_training else 1)
            ),
            grad_output_stride=self._get_row_stride(max_unit_count),
            bfloat16_a=scratch.allocate(bfloat16_stride * row_count),
            bfloat16_a_stride=bfloat16_stride,
            transposed=scratch.allocate(
                max(max_unit_count, TRANSPOSED_GEMM_ROWS)
                * max(panel_width, self._l1_block_width)
                * is_training
            ),
            partial_sums=scratch.allocate(gemm_row_count * self._l1_block_width),
            prefetch_queue=scratch.allocate(QUEUE_BYTES // dtype.itemsize),
            nonzeros=scratch.allocate(
                max_width if batch_size == SMALL_BATCH_SIZE else int64_column_size
            ),
            row_indices=scratch.allocate(int64_column_size),
            block_gradient=scratch.allocate(max_block_size * is_training),
            head=scratch.allocate(
                max(head_size, self._lane_count * row_count * bool(self._shard_count))
            ),
            scratch_size=scratch.size,
        )


def build_record_array(record_class: Any, records: Sequence[tuple[Any, ...]]) -> Array:
    """Return `records` as a structured array, whose fields a kernel reads by the same names."""
    return np.array(records, _get_record_dtype(record_class))


@cache
def _get_record_dtype(record_class: Any) -> np.dtype[Any]:
    fields = record_class.__annotations__.items()
    return np.dtype([(name, "f8" if t is float else "i8") for name, t in fields], align=True)


_plan_cache: WeakKeyDictionary[Architecture, dict[Workload, ExecutionPlan]] = WeakKeyDictionary()


def get_plan(architecture: Architecture, workload: Workload) -> ExecutionPlan:
    """Return the cached plan, for `workload.batch_size` rounded up to a power of 2 and clipped."""
    batch_size = min(
        MAX_CHUNK_SIZE, max(SMALL_BATCH_SIZE, 1 << (workload.batch_size - 1).bit_length())
    )
    workload = Workload(*workload[:2], batch_size, *workload[3:])
    plans = _plan_cache.get(architecture) or _plan_cache.setdefault(architecture, {})
    if workload not in plans:
        plans[workload] = ExecutionPlan(architecture, workload)
    return plans[workload]
