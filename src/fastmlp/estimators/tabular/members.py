"""The factories that build the members of an ensemble: tuned networks, or plain ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.base import is_regressor

from fastmlp.data.dataset import Dataset
from fastmlp.engines.arrays.embedding import compute_unscaled_tables
from fastmlp.engines.threads import get_default_thread_count
from fastmlp.estimators.tabular import monotonic
from fastmlp.estimators.tabular.derived_features import Supervision, fit_derived_features
from fastmlp.estimators.tabular.ensemble import Member
from fastmlp.estimators.tabular.network_inputs import (
    EmbeddingInput,
    NumericInput,
    build_dense_inputs,
    build_embedding_inputs,
    build_numeric_input,
    limit_one_hot_levels,
)
from fastmlp.estimators.tabular.presets import (
    EFFORTS,
    MAX_TINY_ROW_COUNT,
    OVERRIDES,
    RESIDUAL,
    Preset,
    adapt_preset,
    get_member_count,
)
from fastmlp.estimators.tabular.screening import WIDE_FEATURE_COUNT, compute_feature_gates
from fastmlp.estimators.targets import Head
from fastmlp.model.architecture import PRECISIONS, Architecture, Model
from fastmlp.model.builder import build_dense_layers
from fastmlp.model.initializers import initialize_fan_in
from fastmlp.model.layers import CHANNEL_COUNT, Embedding
from fastmlp.model.primitives import Array
from fastmlp.model.updates import OptimizerConstants
from fastmlp.tables.encoding import Curve, TableEncoding
from fastmlp.tables.frames import FrameAdapter
from fastmlp.tables.schema import Schema
from fastmlp.training.settings import Settings

DERIVED_KNOT_COUNT = 6
WIDE_KNOT_COUNT = 8
WIDE_SCALE_RATE = 0.5  # Low, so that noise does not undo the gates.
MIN_WIDE_RELU_ROW_COUNT = 1000  # With fewer rows, SiLU's nearly linear start generalises better.
MIN_EPOCH_COUNT = 24  # A time limit reduces the member count before it reduces epochs below this.
CORE_THROUGHPUT = 2e10  # Approximate parameters times rows that one core trains per second.

type MemberFactory = TunedMemberFactory | PlainMemberFactory


def create_member_factory(
    estimator: Any,
    schema: Schema,
    sample: FrameAdapter,
    features: Array,
    supervision: Supervision,
    row_count: int,
    rng: np.random.RandomState,
) -> tuple[MemberFactory, TableEncoding, Array]:
    """Return the factory, an encoding without curves, and all its features for `sample`.

    `features` is `schema.transform(sample)`, and `sample` is of the `row_count` training rows.
    """
    dtype = PRECISIONS[estimator.precision]
    overrides = {name: getattr(estimator, name) for name in OVERRIDES}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    directions = monotonic.resolve_directions(estimator, schema, sample)
    if directions.any():
        overrides.setdefault("activation", monotonic.DEFAULT_ACTIVATION)
    if estimator.preset == "plain":
        schema = limit_one_hot_levels(schema, features)
        features = schema.transform(sample) if any(f.levels for f in schema.features) else features
        curves = tuple(build_dense_inputs(schema, features))
        directions = _get_input_directions(curves, directions)
        factory = PlainMemberFactory(
            curves, directions, dtype, get_member_count(estimator), **overrides
        )
        return factory, TableEncoding(schema, ()), features

    effort = EFFORTS[estimator.effort]
    encoding, derived = fit_derived_features(schema, sample, features, supervision, directions)
    member_count, gates = get_member_count(estimator), None
    selected, knot_count = np.arange(features.shape[1]), effort.knot_count
    if features.shape[1] >= WIDE_FEATURE_COUNT:
        fold_indices = range(supervision.folds.max() + 1)[-member_count:]
        gates = compute_feature_gates(features, supervision, fold_indices, rng)
        selected, knot_count = np.flatnonzero(gates.any(axis=0)), WIDE_KNOT_COUNT
        # Together, the derived features start with an eighth of the others' variance.
        gain = math.sqrt(np.count_nonzero(gates[0]) / 8 / max(1, derived.shape[1]))
        gates = np.pad(gates, [(0, 0), (0, derived.shape[1])], constant_values=max(1, gain))
        overrides["scale_rate"] = WIDE_SCALE_RATE
        if row_count >= MIN_WIDE_RELU_ROW_COUNT:
            overrides.setdefault("activation", "relu")
    inputs = (
        *build_embedding_inputs(encoding, features, selected.tolist(), knot_count),
        *(
            build_numeric_input(index, values, DERIVED_KNOT_COUNT)
            for index, values in enumerate(derived.T, features.shape[1])
        ),
    )
    presets = tuple(
        adapt_preset(preset, row_count, is_regressor(estimator))._replace(**overrides)
        for preset in effort.presets[: 1 if row_count <= MAX_TINY_ROW_COUNT else None]
    )
    directions = np.pad(directions, (0, derived.shape[1]))
    directions = _get_input_directions([item.curve for item in inputs], directions)
    tuned = TunedMemberFactory(inputs, directions, presets, dtype, member_count, gates)
    if estimator.time_limit and not estimator.n_estimators:
        budget = estimator.time_limit * (estimator.n_threads or get_default_thread_count())
        affordable = budget / tuned.estimate_seconds(row_count, MIN_EPOCH_COUNT)
        tuned = replace(tuned, member_count=2 * max(1, int(min(member_count, affordable)) // 2))
    return tuned, encoding, np.hstack([features, derived])


def _get_input_directions(curves: Sequence[Curve], feature_directions: Array) -> Array:
    """Return each input's monotonic direction. A missing-value indicator, one point, has none."""
    return np.array([feature_directions[curve.feature] * (len(curve.x) > 1) for curve in curves])


@dataclass(frozen=True)
class TunedMemberFactory:
    """Members based on RealMLP (Holzmüller et al., 2024), with piecewise-linear embeddings."""

    inputs: tuple[EmbeddingInput, ...]
    directions: Array  # Of the inputs: see `monotonic`.
    presets: tuple[Preset, ...]  # The current one, then any larger one.
    dtype: Any
    member_count: int
    gates: Array | None = None  # For a wide table, (folds, features) factors on the embeddings.

    @property
    def curves(self) -> tuple[Curve, ...]:
        return tuple(item.curve for item in self.inputs)

    @property
    def larger_factory(self) -> Self | None:
        return replace(self, presets=self.presets[1:]) if self.presets[1:] else None

    def estimate_seconds(self, row_count: int, max_epochs: float = math.inf) -> float:
        """Return roughly how long one core takes to train one member."""
        preset = self.presets[0]
        sizes = [CHANNEL_COUNT * len(self.inputs), *preset.hidden_layer_sizes, 1]
        weight_count = sum(map(math.prod, pairwise(sizes)))
        return weight_count * row_count * min(preset.epochs, max_epochs) / CORE_THROUGHPUT

    def build_member(
        self,
        head: Head,
        training: Dataset,
        validation: Dataset,
        rng: np.random.RandomState,
        index: int = 0,
    ) -> Member:
        preset = self.presets[0]
        sizes = [int(size) for size in preset.hidden_layer_sizes]
        tables = [_initialize_embedding_table(item, rng) for item in self.inputs]
        is_ordered = tuple(isinstance(item, NumericInput) for item in self.inputs)
        embedding = Embedding(tuple(map(len, tables)), is_ordered)
        layers = build_dense_layers(
            [embedding.units, *sizes, head.unit_count],
            [preset.activation] * len(sizes) + [head.activation],
            dropout=[preset.dropout * (preset.solver != "lbfgs")] * len(sizes) + [0.0],
            residual=[float(a == b) for a, b in pairwise([0, *sizes])] + [0.0],
        )
        architecture = Architecture((embedding, *layers), head.loss, head.loss_setting or 0.0)
        model = Model(architecture, np.zeros(architecture.size, self.dtype))
        model.views[0]["base"][:], model.views[0]["scale"][:] = np.concatenate(tables), 1
        if self.gates is not None:  # With a base and a scale of 0, an input gets no gradient.
            gates = self.gates[index % len(self.gates), [curve.feature for curve in self.curves]]
            model.views[0]["base"] *= gates.repeat(list(map(len, tables)))[:, None]
            model.views[0]["scale"].reshape(len(gates), -1)[gates == 0] = 0
        for tensors in model.views[1:-1]:
            weights, bias = tensors["weights"], tensors["bias"]
            weights[:] = rng.normal(0, 0.7 * len(weights) ** -0.5, weights.shape)
            bias[:] = rng.normal(0, 0.3, bias.shape)
        model = monotonic.constrain_model(model, self.directions)
        settings = Settings(
            solver=preset.solver,
            max_epochs=preset.epochs,
            batch_size=_balance_batch_size(training.row_count, preset.batch_size),
            learning_rate=preset.learning_rate,
            schedule=preset.schedule,
            constants=OptimizerConstants(beta_2=0.95),
            weight_decay=preset.weight_decay,
            anneal_regularization=preset.schedule == "cycles",
            get_tensor_scales=preset.get_tensor_scales,
            n_iter_no_change=preset.n_iter_no_change,
        )
        return Member(model, settings, preset.ema_decay, rng.randint(2**31), training, validation)

    def finalize_model(self, model: Model) -> None:
        """Extrapolate each numeric embedding to its outer knots, which no training row reaches."""
        embedding, tensors = model.architecture.layers[0], model.views[0]
        assert isinstance(embedding, Embedding)
        tables = np.split(compute_unscaled_tables(embedding, tensors), embedding.starts[1:-1])
        bases = np.split(tensors["base"], embedding.starts[1:-1])
        for item, table, base in zip(self.inputs, tables, bases, strict=True):
            if isinstance(item, NumericInput) and item.extrapolates:
                x = item.curve.x
                for outer, edge in ((0, 1), (-1, -2)):
                    mirrored = [np.interp(2 * x[edge] - x[outer], x, row) for row in table.T]
                    base[outer] += 2 * table[edge] - mirrored - table[outer]

    def build_residual_factory(
        self, extra_inputs: Sequence[NumericInput]
    ) -> tuple[Self, tuple[Curve, ...]]:
        """Return a factory of small networks with `extra_inputs` appended, and their curves."""
        inputs, curves = (*self.inputs, *extra_inputs), tuple(item.curve for item in extra_inputs)
        return replace(
            self, inputs=inputs, directions=np.zeros(0), presets=(RESIDUAL,), gates=None
        ), curves


@dataclass(frozen=True)
class PlainMemberFactory:
    """Networks of dense layers, on standardised numbers and one-hot categories."""

    curves: tuple[Curve, ...]
    directions: Array
    dtype: Any
    member_count: int
    hidden_layer_sizes: Sequence[int] = (128, 128)
    activation: str = "relu"
    solver: str = "adam"
    learning_rate: float | None = None
    weight_decay: float = 0.0
    epochs: int = 100
    dropout: float = 0.0
    batch_size: int | None = None

    larger_factory = None

    def build_member(
        self,
        head: Head,
        training: Dataset,
        validation: Dataset,
        rng: np.random.RandomState,
        index: int = 0,
    ) -> Member:
        row_count = training.row_count
        layers = build_dense_layers(
            [len(self.curves), *map(int, self.hidden_layer_sizes), head.unit_count],
            [self.activation] * len(self.hidden_layer_sizes) + [head.activation],
            dropout=[self.dropout] * len(self.hidden_layer_sizes) + [0.0],
        )
        settings = Settings(
            solver=self.solver,
            max_epochs=self.epochs,
            batch_size=_balance_batch_size(
                row_count, self.batch_size or min(200, max(16, row_count // 16))
            ),
            learning_rate=self.learning_rate or (0.01 if self.solver == "sgd" else 0.002),
            l2_penalty=self.weight_decay * (self.solver != "adamw"),
            weight_decay=self.weight_decay * (self.solver == "adamw"),
        )
        model = initialize_fan_in(
            Architecture(tuple(layers), head.loss, head.loss_setting or 0.0), rng, self.dtype
        )
        model = monotonic.constrain_model(model, self.directions)
        return Member(model, settings, 0.0, rng.randint(2**31), training, validation)

    def finalize_model(self, model: Model) -> None:
        """Do nothing: a plain network has no embedding to extrapolate."""

    def build_residual_factory(
        self, extra_inputs: Sequence[NumericInput]
    ) -> tuple[PlainMemberFactory, tuple[Curve, ...]]:
        """Return a factory of small networks with `extra_inputs` appended, and their curves."""
        curves = tuple(item.curve._replace(y=item.scaled_knots) for item in extra_inputs)
        return PlainMemberFactory(
            (*self.curves, *curves),
            np.zeros(0),
            self.dtype,
            2,
            (32,),
            learning_rate=0.005,
            epochs=30,
        ), curves


def _initialize_embedding_table(item: EmbeddingInput, rng: np.random.RandomState) -> Array:
    """Return a number's knots in channel 0, or a category's one-hot codes if they fit."""
    if isinstance(item, NumericInput):
        return 2 * item.scaled_knots[:, None] * np.eye(1, CHANNEL_COUNT)
    table = np.zeros((len(item.is_observed), CHANNEL_COUNT))
    shape = item.is_observed.sum(), CHANNEL_COUNT
    total_channel_count = CHANNEL_COUNT * item.part_count
    if shape[0] <= total_channel_count:
        table[item.is_observed] = np.eye(*shape, -CHANNEL_COUNT * item.part_index)
    else:
        table[item.is_observed] = rng.normal(0, 1 / math.sqrt(total_channel_count), shape)
    return table


def _balance_batch_size(row_count: int, batch_size: int) -> int:
    """Return a size near `batch_size` that avoids a small, noisy last batch in each epoch."""
    return math.ceil(row_count / max(1, round(row_count / batch_size)))
