"""A fitted model as plain data: how rows are encoded, the networks, and what the outputs mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastmlp.engines import Backend, build_interpolator, open_prediction_engine, pack_ensemble
from fastmlp.engines.contract import Engine
from fastmlp.model.architecture import Model
from fastmlp.model.primitives import Array
from fastmlp.model.validation import validate_array
from fastmlp.posterior import Posterior
from fastmlp.quantiles import Intervals, measure_novelty  # Old pickles name Intervals here.
from fastmlp.tables.encoding import TableEncoding
from fastmlp.tables.scaling import Scaling

if TYPE_CHECKING:
    from fastmlp.engines.compiled.runtime.packed_ensemble import PackedEnsemble

# A probability of exactly 0 is a rounding artefact, and would make the log loss infinite.
MIN_PROBABILITY = float(np.finfo(np.float32).eps) ** 2


@dataclass(frozen=True, eq=False)
class Classes:
    """Outputs are probabilities: one for each label, or for two labels just the second's."""

    labels: Array
    multilabel: bool = False

    def compute_probabilities(self, outputs: Array) -> Array:
        if outputs.shape[1] == 1 and not self.multilabel:
            return np.concatenate([1 - outputs, outputs], axis=1)
        return outputs

    def compute_positive_probabilities(self, outputs: Array) -> Array:
        result = np.maximum(self.compute_probabilities(outputs.astype(np.float64)), MIN_PROBABILITY)
        return result / result.sum(axis=1, keepdims=True)

    def decode(self, outputs: Array) -> Array:
        if self.multilabel:
            return (outputs > 0.5).astype(int)
        if outputs.shape[1] > 1:
            return self.labels[outputs.argmax(axis=1)]
        return self.labels.take(outputs[:, 0] > 0.5, mode="clip")  # There may be just one label.


@dataclass(frozen=True, eq=False)
class Numbers:
    """Outputs are the targets, perhaps standardised."""

    scaling: Scaling | None = None
    floor: Array | None = None  # The least that each target is predicted to be.

    def decode(self, outputs: Array) -> Array:
        if self.scaling is not None:
            outputs = self.scaling.decode(outputs)
        if self.floor is not None:
            outputs = np.maximum(outputs, self.floor)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs


class Baseline(NamedTuple):
    """The means over the training rows from which a table model's contributions are measured."""

    embeddings: Array  # (models, inputs of the first dense layer).
    offsets: Array  # (outputs, network inputs): the mean contributions before centring.
    values: Array  # (outputs,): the mean prediction, in the contributions' units.


@dataclass(eq=False)
class Predictor:
    encoding: Scaling | TableEncoding | None
    models: list[Model]
    target: Classes | Numbers
    intervals: Intervals | None = None
    backend: Backend = "compiled"
    baseline: Baseline | None = None
    posterior: Posterior | None = None  # Of the parameters, after a Levenberg-Marquardt fit.

    def compute_outputs(self, X: Any, n_threads: int | None = None) -> Array:
        """Return the networks' mean output, (rows, outputs)."""
        return self._map_inputs(X, lambda inputs: self.compute_mean_output(inputs, n_threads))

    def compute_mean_output(self, inputs: Array, n_threads: int | None = None) -> Array:
        """Return the networks' mean output for rows that are already encoded."""
        if self.backend == "compiled" and (result := self.packed_ensemble.try_predict(inputs)):
            outputs = result[0]
        else:
            engine = open_prediction_engine(n_threads, self.backend)
            if len(self.models) == 1:
                return engine.predict(self.models[0], inputs)
            outputs = _predict_each(self.models, inputs, engine)
        member_count = len(outputs)
        return np.add.reduce(outputs, 0, float) / member_count if member_count > 1 else outputs[0]

    def predict(self, X: Any, n_threads: int | None = None) -> Array:
        return self._map_inputs(
            X, lambda inputs: self.target.decode(self.compute_mean_output(inputs, n_threads))
        )

    def predict_quantiles(self, X: Any, quantiles: Any, n_threads: int | None = None) -> Array:
        """Return quantiles shaped like the predictions, with a last axis for `quantiles`."""
        levels = validate_array("quantiles", quantiles, np.float64)
        if levels.ndim != 1 or not levels.size or not 0 < levels.min() <= levels.max() < 1:
            raise ValueError(
                f"quantiles must be a list of numbers above 0 and below 1, got {quantiles}."
            )
        return self._predict_levels(X, levels, n_threads)[..., :-1]

    def predict_interval(self, X: Any, coverage: float, n_threads: int | None = None) -> Array:
        """Return two central quantiles, widened if necessary to contain the prediction."""
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must be between 0 and 1, got {coverage}.")
        levels = 0.5 + np.array([-coverage, coverage]) / 2
        low, high, mean = np.moveaxis(self._predict_levels(X, levels, n_threads), -1, 0)
        return np.stack([np.minimum(low, mean), np.maximum(high, mean)], axis=-1)

    def _predict_levels(self, X: Any, levels: Array, n_threads: int | None) -> Array:
        """Return the quantile at each of `levels` and then the prediction, on a last axis."""
        intervals, encoding = self.intervals, self.encoding
        if intervals is None or not isinstance(encoding, TableEncoding):
            raise ValueError(
                "This model has no intervals or quantiles. Only a regression on a table has them."
            )
        predict_each = partial(
            _predict_each, engine=open_prediction_engine(n_threads, self.backend)
        )

        def predict_block(inputs: Array, features: Array) -> Array:
            members = predict_each(self.models, inputs).astype(np.float64)
            novelty = measure_novelty(encoding.schema, features)
            values = intervals.compute_quantiles(inputs, members, novelty, levels, predict_each)
            return np.stack([*map(self.target.decode, [*values, members.mean(axis=0)])], axis=-1)

        value_count = len(encoding.schema.columns) + 8 * len(levels) * intervals.ratios.shape[1]
        return encoding.apply(X, predict_block, 1 + value_count // len(encoding.curves))

    def _map_inputs(self, X: Any, function: Callable[[Array], Array]) -> Array:
        """Return `function` of the encoded rows. A table's blocks bound the members' outputs."""
        if isinstance(self.encoding, TableEncoding):
            output_count = len(self.models) * self.models[0].architecture.output.units
            cost = 1 + output_count // len(self.encoding.curves)
            if self.backend != "compiled":
                return self.encoding.apply(X, lambda inputs, _: function(inputs), cost)
            interpolate = self._interpolator
            return self.encoding.map_features(X, lambda values: function(interpolate(values)), cost)
        return function(X if self.encoding is None else self.encoding.encode(X))

    @cached_property
    def packed_ensemble(self) -> PackedEnsemble:
        """It follows writes to the parameters. For other `models`, create another `Predictor`."""
        return pack_ensemble(self.models)

    @cached_property
    def _interpolator(self) -> Callable[[Array], Array]:
        assert isinstance(self.encoding, TableEncoding)
        dtype = np.result_type(*(model.parameters for model in self.models))
        return build_interpolator(self.encoding.curves, dtype)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the caches, which hold compiled code and memory addresses."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _predict_each(models: Sequence[Model], inputs: Array, engine: Engine) -> Array:
    """Return (models, rows, outputs)."""
    return np.stack([engine.predict(model, inputs) for model in models])
