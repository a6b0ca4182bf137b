"""The functions that run on the device: the array engine's steps, in loops that JAX compiles.

JAX compiles once per set of shapes, so arrays are padded and their lengths are passed as values.
"""

from dataclasses import astuple, dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fastmlp.engines.arrays.passes import DropoutState, forward
from fastmlp.engines.arrays.steps import apply_update, compute_loss_and_gradient
from fastmlp.engines.contract import ModelView, OptimizerConfig
from fastmlp.model.architecture import Architecture
from fastmlp.model.updates import OptimizerConstants

type MemberState = tuple[Any, Any]
"""The parameters and the moments of one model."""


@dataclass(frozen=True)
class ArchitectureKey:
    """A static `jit` argument that compares by value, so equal architectures compile once."""

    architecture: Architecture = field(compare=False)
    description: tuple[Any, ...]

    @classmethod
    def from_architecture(cls, architecture: Architecture) -> Self:
        layers = tuple(
            tuple(v.tobytes() if isinstance(v, np.ndarray) else v for v in astuple(layer))
            for layer in architecture.layers
        )
        signs = None if architecture.signs is None else architecture.signs.tobytes()
        return cls(architecture, (layers, signs, architecture.loss, architecture.loss_setting))


class DeviceData(NamedTuple):
    inputs: Any
    targets: Any
    weights: Any


class ChunkShape(NamedTuple):
    """A batch is processed in `chunk_count` chunks of `row_count` rows."""

    chunk_count: int
    row_count: int


class PaddedRun(NamedTuple):
    tensor_scales: Any
    row_indices: Any
    steps: dict[str, Any]  # The fields of `STEP_DTYPE`, and "start". Padding steps have no rows.


@partial(jax.jit, static_argnames="key")
def predict(key: ArchitectureKey, parameters: Any, inputs: Any, row_indices: Any) -> Any:
    return forward(ModelView(key.architecture, parameters), inputs[row_indices]).outputs


@partial(jax.jit, static_argnames=("key", "chunk_shape"))
def compute_gradient(
    key: ArchitectureKey,
    chunk_shape: ChunkShape,
    parameters: Any,
    data: DeviceData,
    row_indices: Any,
    row_count: Any,
) -> tuple[Any, Any]:
    model = ModelView(key.architecture, parameters)
    return _compute_batch_gradient(model, chunk_shape, data, row_indices, 0, row_count, None)


@partial(jax.jit, static_argnames=("key", "rule", "constants", "chunk_shape", "scan_length"))
def run_steps(
    key: ArchitectureKey,
    rule: str,
    constants: OptimizerConstants,
    chunk_shape: ChunkShape,
    scan_length: int,
    data: DeviceData,
    states: list[MemberState],
    runs: PaddedRun,
    step_count: Any,
) -> tuple[list[MemberState], Any]:
    """Take `step_count` steps of the stacked `runs`. Return the new states and each step's costs.

    Within a scan of `scan_length` steps, the host does not synchronize with the device.
    """

    def run_member(initial_state: MemberState, run: PaddedRun) -> tuple[MemberState, Any]:
        optimizer = OptimizerConfig(rule, constants, run.tensor_scales)
        initial_parameters, initial_moments = initial_state

        # The loops carry each moment as its own array, which XLA updates in place in one kernel.
        # It would write a stacked array to a temporary buffer, and copy that back at every step.
        def stack_moments(moments: list[Any]) -> Any:
            return jnp.asarray(moments, initial_moments.dtype).reshape(initial_moments.shape)

        def run_step(state: MemberState, step: dict[str, Any]) -> tuple[MemberState, Any]:
            model = ModelView(key.architecture, state[0])
            dropout = DropoutState(step["dropout"], step["key"].astype("uint32"))
            loss, gradient = _compute_batch_gradient(
                model, chunk_shape, data, run.row_indices, step["start"], step["end"], dropout
            )
            parameters, moments, cost = apply_update(
                model, stack_moments(state[1]), loss, gradient, step, optimizer
            )
            select_unless_padding = partial(jnp.where, step["end"] > step["start"])
            return jax.tree.map(select_unless_padding, (parameters, list(moments)), state), cost

        def run_scan(index: Any, carry: tuple[MemberState, Any]) -> tuple[MemberState, Any]:
            steps = jax.tree.map(lambda values: values.reshape(-1, scan_length)[index], run.steps)
            state, costs = lax.scan(run_step, carry[0], steps)
            return state, carry[1].at[index].set(costs)

        costs = jnp.zeros((len(run.steps["end"]) // scan_length, scan_length, 2))
        scan_count = -(-step_count // scan_length)
        state = initial_parameters, list(initial_moments)
        (parameters, moments), costs = lax.fori_loop(0, scan_count, run_scan, (state, costs))
        return (parameters, stack_moments(moments)), costs.reshape(-1, 2)

    stacked_states = jax.tree.map(lambda *arrays: jnp.stack(arrays), *states)
    (parameters, moments), costs = jax.vmap(run_member)(stacked_states, runs)
    return list(zip(parameters, moments, strict=True)), costs


def _compute_batch_gradient(
    model: ModelView,
    chunk_shape: ChunkShape,
    data: DeviceData,
    row_indices: Any,
    start: Any,
    end: Any,
    dropout: DropoutState | None,
) -> tuple[Any, Any]:
    """Return the loss and gradient of `row_indices[start:end]`, padded with rows of weight 0."""

    def add_chunk(chunk_index: Any, sums: tuple[Any, Any]) -> tuple[Any, Any]:
        chunk_offset = chunk_index * chunk_shape.row_count
        positions = start + chunk_offset + jnp.arange(chunk_shape.row_count)
        rows = row_indices[jnp.minimum(positions, end - 1)]
        weights = (positions < end) * (1 if data.weights is None else data.weights[rows])
        chunk_dropout = dropout and dropout._replace(first_row=jnp.uint32(chunk_offset))
        chunk_sums = compute_loss_and_gradient(
            model, data.inputs[rows], data.targets[rows], weights, chunk_dropout
        )
        return jax.tree.map(jnp.add, sums, chunk_sums)

    zeros = (0.0, jnp.zeros_like(model.parameters))
    return lax.fori_loop(0, chunk_shape.chunk_count, add_chunk, zeros)
