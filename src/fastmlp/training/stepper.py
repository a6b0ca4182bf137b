"""Repeated single steps on small batches, where the training loop would cost more than the step."""

import math
from typing import Any

from fastmlp.data.dataset import Dataset
from fastmlp.engines.contract import Engine
from fastmlp.model.validation import is_finite
from fastmlp.training.job import TrainingJob
from fastmlp.training.monitor import DivergenceError, Monitor
from fastmlp.training.trainer import Trainer


class Stepper:
    """Repeats a job of one descent step on a CPU engine, with new rows of the same shape."""

    _run: Any = None

    def __init__(self, engine: Engine, job: TrainingJob) -> None:
        self._engine, self._model, self._state = engine, engine.models[0], job.state
        dataset = job.dataset.gather_rows(job.dataset.row_indices)
        self._trainer = Trainer(Monitor(engine, 0, job._replace(dataset=dataset)))

    def take_step(self, dataset: Dataset, learning_rate: float, l2_penalty: float) -> float:
        """Return the cost before the step. After an error, the parameters are unchanged."""
        state, parameters, run = self._state, self._model.parameters, self._run
        # Plan again if another solver has run since, or if the step needs new dropout masks.
        if not run or run.moments is not state.moments or self._model.architecture.has_dropout:
            self._run = self._trainer.start_training()
            run = self._run
            self._hyperparameters = run.steps["learning_rate"], run.steps["l2_penalty"]
        run.dataset.inputs[...], run.dataset.targets[...] = dataset.inputs, dataset.targets
        self._hyperparameters[0][0], self._hyperparameters[1][0] = learning_rate, l2_penalty
        initial_parameters, row_count = parameters.copy(), len(dataset.targets)
        [[loss, penalty]] = self._engine.run_steps({0: run})[0].tolist()
        cost = (loss + penalty) / row_count
        if not (math.isfinite(cost) and is_finite(parameters)):
            parameters[:] = initial_parameters
            self._engine.close()
            raise DivergenceError(1)
        state.rows_seen += row_count
        state.history.loss.append(cost)
        state.history.penalty.append(penalty / row_count)
        return cost
