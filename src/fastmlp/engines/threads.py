"""The default thread count of this process."""

import os
from functools import cache


@cache
def get_default_thread_count() -> int:
    """Return the core count that affinity, CPU quota and joblib's per-worker limit allow."""
    from joblib import cpu_count

    limits = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"))
    return max(1, min([cpu_count(), *(int(limit) for limit in limits if limit.isdecimal())]))
