"""The work after each epoch: record the loss, validate, keep the best, and decide to stop."""

import math
from typing import Any

import numpy as np

from fastmlp.engines.arrays import head
from fastmlp.engines.contract import Engine, ModelView
from fastmlp.model.validation import is_finite
from fastmlp.training.job import TrainingJob, Validation
from fastmlp.training.state import Epoch, TrainingResult

MIN_ADAPTIVE_LEARNING_RATE = 1e-6


class DivergenceError(ValueError):
    def __init__(self, epoch: int) -> None:
        self.epoch = epoch
        # Programs written for scikit-learn match the second and third sentences.
        super().__init__(
            f"Training diverged at epoch {epoch}. Solver produced non-finite parameter weights. "
            "The input data may contain large values and need to be preprocessed. "
            "Try a lower learning rate, or scale the inputs and targets."
        )

    def __reduce__(self) -> tuple[type[DivergenceError], tuple[int]]:
        return DivergenceError, (self.epoch,)


class Monitor:
    """Follows the epochs of `job`, which trains `engine.models[member]`."""

    epoch_count = 0  # In the current call.
    stop_reason = ""  # Set when training must stop before `max_epochs`.
    solver_message = ""
    loss = math.nan  # The last one.
    alpha = math.nan  # Levenberg-Marquardt's, in the last epoch.
    best_alpha: float | None = None  # In the epoch of `best_parameters`.
    # These two are in the engine's memory.
    scored_parameters: Any = None  # A copy, or the moving average: see `Validation.ema_decay`.
    best_parameters: Any = None

    def __init__(self, engine: Engine, member: int, job: TrainingJob) -> None:
        self.engine, self.member, self.model, self.job = engine, member, engine.models[member], job

    def count_unobserved_epochs(self) -> float:
        """Return how many epochs may run before one could stop training or need the parameters."""
        job = self.job
        remaining = job.settings.n_iter_no_change + 1 - job.state.no_improvement_count
        return 1 if job.validation or job.callbacks else max(1, remaining)

    def record_epoch(self, loss: float, penalty: float) -> None:
        """Record an epoch's `loss`, which includes `penalty`. Set `stop_reason` if needed."""
        job, previous_loss, self.loss = self.job, self.loss, loss
        self.epoch_count += 1
        if not math.isfinite(loss):
            raise DivergenceError(self.epoch_count)
        job.state.history.loss.append(loss)
        job.state.history.penalty.append(penalty)
        if job.log:  # Formatting takes longer than an epoch of a tiny network.
            job.log(f"Iteration {self.epoch_count}, loss = {loss:.8f}")
        metrics = self._validate_epoch(job.validation) if job.validation else ()
        if job.validation and job.validation.early_stopping:
            gain = self._keep_best_epoch(job.validation)
            self._update_early_stopping(
                gain, "Validation score", job.state.history.validation_loss[-1]
            )
        elif job.settings.solver == "lm":  # The loss also rises, when a learned penalty does.
            gain = abs(loss - previous_loss) if self.epoch_count > 1 else math.inf
            self._update_early_stopping(gain, "Training loss", loss)
        elif job.settings.solver != "lbfgs":
            gain, job.state.best_score = (
                -loss - job.state.best_score,
                max(job.state.best_score, -loss),
            )
            self._update_early_stopping(gain, "Training loss", loss)
        for callback in job.callbacks:
            self.engine.download_parameters(self.member)
            result = callback(Epoch(self.epoch_count, loss, *metrics))
            if result is True or result is np.True_:  # Not a count from `file.write`, for example.
                self.stop_reason = "callback"

    def finish_training(self) -> TrainingResult:
        """Leave the final or the best parameters in the model, and the moments in the state."""
        self.engine.download_parameters(self.member)
        self.engine.download_moments(self.member)
        if not is_finite(self.model.parameters):
            raise DivergenceError(max(1, self.epoch_count))
        if self.best_parameters is not None:
            self.model.parameters[:] = self.best_parameters
        stop_reason = self.stop_reason or "max_epochs"
        alpha = self.alpha if self.best_alpha is None else self.best_alpha
        return TrainingResult(self.epoch_count, stop_reason, self.loss, self.solver_message, alpha)

    def _validate_epoch(self, validation: Validation) -> tuple[float, float]:
        """Record and return the validation loss and score."""
        engine, architecture, history = self.engine, self.model.architecture, self.job.state.history
        self.scored_parameters = engine.average_parameters(
            self.member,
            self.scored_parameters if validation.ema_decay else None,
            max(1 - validation.ema_decay, 1 / self.epoch_count),
        )
        linear = ModelView(architecture.linear_output_architecture, self.scored_parameters)
        chunks = validation.dataset.iter_chunks()
        z = np.concatenate([engine.predict(linear, c.inputs, c.row_indices) for c in chunks])
        targets, weights = validation.dataset.gather_targets()
        with np.errstate(all="ignore"):
            outputs = head.compute_outputs(architecture, z)
            mean_loss = np.average(
                head.compute_losses(architecture, z, targets)[0], weights=weights
            )
        if not np.isfinite(mean_loss):
            raise DivergenceError(self.epoch_count)
        if validation.is_custom_score:
            engine.download_parameters(self.member)
        loss = float(mean_loss) * self.job.settings.loss_scale
        score = float(validation.compute_score(outputs)) if validation.compute_score else -loss
        history.validation_epochs.append(len(history.loss))
        history.validation_loss.append(loss)
        history.validation_score.append(score)
        self._log_line(f"Validation score: {score:f}")
        return loss, score

    def _keep_best_epoch(self, validation: Validation) -> float:
        """Keep the last epoch's parameters if they are the best. Return its gain over the best."""
        state, history = self.job.state, self.job.state.history
        loss, score = history.validation_loss[-1], history.validation_score[-1]
        score_gain, loss_gain = score - state.best_score, state.best_validation_loss - loss
        is_at_chance = max(score, state.best_score) <= validation.chance_score
        is_flat = validation.is_custom_score and history.validation_score[-2:-1] == [score]
        gain = loss_gain if is_at_chance or is_flat else score_gain
        if gain > 0 and (is_at_chance or score_gain >= 0):
            state.best_score, self.best_parameters = score, self.scored_parameters
            self.best_alpha = self.alpha
        state.best_validation_loss = min(state.best_validation_loss, loss)
        return gain

    def _update_early_stopping(self, gain: float, score_name: str, loss: float) -> None:
        """Count the epochs whose `gain` is below the tolerance, and act on too many of them."""
        _, settings, state = self.job[:3]
        # Levenberg-Marquardt reaches losses far below any absolute tolerance.
        has_improved = gain >= settings.tolerance * (loss if settings.solver == "lm" else 1)
        state.no_improvement_count = 0 if has_improved else state.no_improvement_count + 1
        if state.no_improvement_count > settings.n_iter_no_change:
            message = (
                f"{score_name} did not improve more than tol={settings.tolerance:f} "
                f"for {settings.n_iter_no_change:.0f} consecutive epochs."
            )
            rate = settings.learning_rate * state.learning_rate_scale
            if settings.schedule == "adaptive" and rate > MIN_ADAPTIVE_LEARNING_RATE:
                state.learning_rate_scale /= 5
                state.no_improvement_count = 0
                self._log_line(f"{message} Setting learning rate to {rate / 5:f}")
            else:
                self.stop_reason = "converged"
                self._log_line(f"{message} Stopping.")

    def _log_line(self, line: str) -> None:
        if self.job.log:
            self.job.log(line)
