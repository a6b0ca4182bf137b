"""A limit of one BLAS thread, which concurrent fits share."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_LOCK = threading.Lock()
_limiters: dict[object, Any] = {}  # The shared limiter, under one key per running call.


def call_with_one_blas_thread[T](function: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """Call `function`. BLAS threads would spin on the cores, and change the order of sums.

    The limit is process-wide: the first of several concurrent calls sets it, and the last lifts it.
    This is no context manager, because Ctrl-C on entry to `__exit__` would skip the cleanup.
    """
    key = object()
    try:
        with _LOCK:
            shared_limiter = next(iter(_limiters.values()), None)
            _limiters[key] = shared_limiter or _find_blas_libraries().limit(limits=1)
        return function(*arguments, **options)
    finally:
        with _LOCK:
            if (limiter := _limiters.pop(key, None)) and not _limiters:
                limiter.restore_original_limits()


@cache
def _find_blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
