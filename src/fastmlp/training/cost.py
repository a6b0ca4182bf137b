"""The cost of a whole dataset, and its gradient."""

from typing import NamedTuple

from fastmlp.data.dataset import Dataset
from fastmlp.engines.contract import Engine
from fastmlp.model.architecture import Model
from fastmlp.model.primitives import Array
from fastmlp.training.settings import Settings


class Cost(NamedTuple):
    loss: float  # The weighted mean over the rows.
    penalty: float
    gradient: Array  # Of `total`.

    @property
    def total(self) -> float:
        return self.loss + self.penalty


def compute_cost(engine: Engine, model: Model, dataset: Dataset, settings: Settings) -> Cost:
    """Return the cost of `model` on `dataset`, with the L2 penalty of `settings`."""
    total_weight, penalty = dataset.total_weight, 0.0
    chunk_results = (engine.compute_gradient(model, chunk) for chunk in dataset.iter_chunks())
    loss, gradient = next(chunk_results)
    for chunk_loss, chunk_gradient in chunk_results:
        loss, gradient = loss + chunk_loss, gradient + chunk_gradient
    gradient /= total_weight
    l2_penalty = settings.l2_penalty + settings.batch_l2_penalty / total_weight
    for tensor in model.architecture.tensors:
        if factor := l2_penalty * settings.get_tensor_scales(tensor)[1]:
            w = model.parameters[tensor.start : tensor.stop]
            gradient[tensor.start : tensor.stop] += factor * w
            penalty += factor / 2 * float((w * w).sum())
    return Cost(loss / total_weight, penalty, gradient)
