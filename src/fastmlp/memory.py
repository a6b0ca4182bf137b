"""The memory limits of this process."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

RUNTIME_BYTES = 2**28  # The resident size of Python and the libraries.
RESERVED_ADDRESS_BYTES = 2**31  # The address space that they reserve in addition.
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


@cache
def get_total_memory() -> int:
    """Return the bytes of physical memory, or the limit of the process's cgroup if it is lower."""
    limits = [_get_physical_memory()]
    membership = CGROUP_MEMBERSHIP_FILE.read_text() if CGROUP_MEMBERSHIP_FILE.exists() else ""
    for line in membership.splitlines():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"  # cgroups v1 or v2.
        for directory in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # The file is absent, or it contains "max".
                limits.append(int(Path(f"{CGROUP_ROOT}/{controller}{directory}", name).read_text()))
    return min(limits)


def get_usable_memory() -> int:
    """Return the bytes available for data. It depends on limits only, so it is reproducible."""
    limits = [get_total_memory()]
    with suppress(ImportError):  # Windows has no `resource` module.
        import resource

        caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        limits += [cap - RESERVED_ADDRESS_BYTES for cap in caps if cap != resource.RLIM_INFINITY]
    return max(RUNTIME_BYTES, min(limits) - RUNTIME_BYTES)


def _get_physical_memory() -> int:
    if sys.platform == "win32":
        # MEMORYSTATUSEX: 64 bytes that start with their own size, and have the total at offset 8.
        status = (ctypes.c_uint64 * 8)(64)
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            raise ctypes.WinError()
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
