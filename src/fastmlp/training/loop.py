"""The training loop, which every interface uses."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from fastmlp.engines.contract import Engine
from fastmlp.memory import get_total_memory
from fastmlp.model.architecture import Architecture
from fastmlp.training.job import TrainingJob
from fastmlp.training.monitor import Monitor
from fastmlp.training.state import TrainingResult
from fastmlp.training.trainer import Trainer


class TrainingSession:
    """Jobs bound to an open engine: `jobs[i]` trains `engine.models[i]`."""

    def __init__(self, engine: Engine, jobs: Sequence[TrainingJob]) -> None:
        self.engine = engine
        for model, job in zip(engine.models, jobs, strict=True):
            check_memory(model.architecture, model.parameters.dtype, job.settings.solver)
        self._monitors = [Monitor(engine, member, job) for member, job in enumerate(jobs)]

    def run_jobs(self) -> list[TrainingResult]:
        """Train the models in place, and update the jobs' states.

        Ctrl-C ends the training with a warning, and keeps the current parameters. After any other
        exception, such as `DivergenceError`, the parameters are restored and the moments dropped.
        """
        monitors = self._monitors
        initial_parameters = [monitor.model.parameters.copy() for monitor in monitors]
        try:
            try:
                self._run_solvers()
            except KeyboardInterrupt:
                for monitor in monitors:
                    monitor.stop_reason = "interrupted"
                    if monitor.job.checkpoint:
                        monitor.job.checkpoint.freeze_file()
            results = [monitor.finish_training() for monitor in monitors]
        except Exception:
            self.engine.close()
            for monitor, parameters in zip(monitors, initial_parameters, strict=True):
                monitor.model.parameters[:], monitor.job.state.moments = parameters, None
            raise
        if monitors[0].stop_reason == "interrupted":
            warnings.warn("Training interrupted by user.", stacklevel=3)
        return results

    def _run_solvers(self) -> None:
        trainers, runs = {}, {}
        for member, monitor in enumerate(self._monitors):
            if monitor.job.settings.solver == "lbfgs":
                from fastmlp.training.lbfgs import run_lbfgs  # SciPy is slow to import.

                run_lbfgs(monitor)
            elif monitor.job.settings.solver == "lm":
                from fastmlp.training.levenberg_marquardt import run_levenberg_marquardt

                run_levenberg_marquardt(monitor)
            else:
                trainers[member] = Trainer(monitor)
                if run := trainers[member].start_training():
                    runs[member] = run
        while runs:
            for member, cost_sums in self.engine.run_steps(runs).items():
                if run := trainers[member].finish_run(cost_sums.tolist()):
                    runs[member] = run
                else:
                    del runs[member]


def check_memory(architecture: Architecture, dtype: DTypeLike, solver: str) -> None:
    """Raise MemoryError if training cannot fit. Linux would overcommit, and kill the process."""
    # The parameters, their backup, and the engine's parameters and gradient. Adam's two moments
    # are also held twice, and L-BFGS holds more.
    required = (4 if solver == "sgd" else 8) * architecture.size * np.dtype(dtype).itemsize
    if required > get_total_memory():
        raise MemoryError(
            f"Training {architecture.size:,} parameters takes {required / 2**30:.1f} GiB or more, "
            f"and this machine has {get_total_memory() / 2**30:.1f} GiB. "
            "Use smaller layers, or precision='float32'."
        )
