"""The metadata that scikit-learn routes to an estimator, and the callbacks that it sets on one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.callback._callback_support import callback_management_context
from sklearn.utils.metadata_routing import AutoRequestMixin, process_routing

VALIDATION_PARAMETERS = {"X_val", "y_val", "sample_weight_val"}

type TaskCallback = Callable[[Callable[[], dict[str, Any]] | None], bool]
"""Ends a subtask, and returns whether to stop.

Its argument returns the attributes that make a copy of the estimator predict as it would now.
"""


class RoutedEstimator(AutoRequestMixin, BaseEstimator):
    """Requests sample weights and a validation set by default, as scikit-learn's estimators do."""

    def _get_metadata_request(self) -> Any:
        request = super()._get_metadata_request()
        request.fit.add_auto_request(*VALIDATION_PARAMETERS & request.fit.requests.keys())
        return request


@contextmanager
def open_sklearn_callbacks(
    estimator: Any, task_name: str, task_count: int, X: Any, y: Any, **metadata: Any
) -> Iterator[TaskCallback | None]:
    """Run the hooks of `estimator.set_callbacks` around a fit of up to `task_count` subtasks.

    Yield None if there are no callbacks. `estimator` must be a `CallbackSupportMixin`.
    """
    if not hasattr(estimator, "_skl_callbacks"):
        yield None
        return
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(estimator, "fit", **metadata).callback
    else:
        routed = estimator._get_manual_callback_params(metadata["sample_weight"])
    begin, end = (
        {"estimator": estimator, "X": X, "y": y, "metadata": routed[hook]}
        for hook in ("on_fit_task_begin", "on_fit_task_end")
    )

    subtask: Any

    def end_subtask(get_attributes: Callable[[], dict[str, Any]] | None) -> bool:
        nonlocal subtask
        should_stop = subtask.call_on_fit_task_end(**end, reconstruction_attributes=get_attributes)
        subtask = root.subcontext(task_name).call_on_fit_task_begin(**begin)
        return should_stop

    with callback_management_context(estimator):
        # Which subtask is the last is unknown until it ends, so an empty one follows it.
        root = estimator._init_callback_context(max_subtasks=task_count + 1)
        root.call_on_fit_task_begin(**begin)
        subtask = root.subcontext(task_name).call_on_fit_task_begin(**begin)
        yield end_subtask
        subtask.call_on_fit_task_end(**end)
        root.call_on_fit_task_end(**end, reconstruction_attributes={})
