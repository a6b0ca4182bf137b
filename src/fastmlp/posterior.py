"""A Gaussian posterior of a network's parameters, and the predictive standard deviation."""

import zlib
from dataclasses import dataclass

import numpy as np

from fastmlp.blocks import map_row_blocks
from fastmlp.engines.arrays.row_gradients import BLOCK_ROW_COUNT, iter_row_gradients
from fastmlp.engines.contract import ModelView
from fastmlp.model.architecture import Model
from fastmlp.model.primitives import Array

MAX_EXCESS = 1e50  # Its cube is finite.


def compute_checksum(model: Model) -> int:
    return zlib.crc32(model.parameters)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The Laplace approximation around the fitted parameters, in the network's own units."""

    checksum: int  # Of those parameters. Users and other solvers may change them in place.
    alpha: float  # The L2 penalty with which they were fitted.
    parameter_indices: Array  # Of the trainable parameters.
    factor: Array  # Lower triangular. The covariance is the noise variance times factorᵀ factor.
    noise_variances: Array  # (outputs,), for a row of mean weight.
    target_variances: Array  # (outputs,)
    low: Array  # (inputs,): the range of the training rows.
    high: Array

    def describes_model(self, model: Model) -> bool:
        return self.checksum == compute_checksum(model)

    def compute_std(self, model: Model, inputs: Array) -> Array:
        """Return the standard deviation of a new target, noise included: (rows, outputs)."""
        view = ModelView(model.architecture, model.parameters.astype(np.float64))
        half_range = np.where(self.high > self.low, (self.high - self.low) / 2, 1)

        def compute_block(block: Array) -> Array:
            block = block if isinstance(block, np.ndarray) else block.toarray()
            leverages = [
                np.square(self.factor @ gradients).sum(axis=0)
                for gradients in iter_row_gradients(view, block, self.parameter_indices)
            ]
            # Saturated units have no gradient, so the leverage stops growing outside the training
            # range. The variance of an integrated Brownian motion, distance³, continues it.
            excess = np.maximum(self.low - block, block - self.high) / half_range
            distance = np.linalg.norm(excess.clip(0, MAX_EXCESS), axis=1, keepdims=True)
            variances = self.noise_variances * (1 + np.transpose(leverages))
            return np.sqrt(variances + self.target_variances * distance**3)

        return map_row_blocks(compute_block, inputs, BLOCK_ROW_COUNT)
