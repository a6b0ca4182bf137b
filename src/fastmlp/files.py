"""Atomic file writes."""

import errno
import os
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

REPLACE_TIMEOUT_SECONDS = 2.0


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file next to `path`, and rename it to `path` if the block succeeds.

    On any failure, including a full disk, `path` is unchanged and the temporary file is removed.
    If the process is killed, the next write to `path` removes it. A replaced file keeps its
    permissions, and a symbolic link to it is preserved.
    """
    target_path = Path(path).resolve()
    if target_path.exists() and not target_path.is_file():
        raise ValueError(f"Cannot write to {path}: it is a directory or a device. Name a file.")
    # A hash, because the name plus a prefix could exceed the file system's length limit.
    prefix = f".{zlib.crc32(os.fsencode(target_path.name)):08x}-"
    partial_suffix = f".partial{target_path.suffix}"
    for other_lock_path in target_path.parent.glob(f"{prefix}{'?' * 16}.lock"):
        _remove_if_abandoned(other_lock_path, other_lock_path.with_suffix(partial_suffix))

    # The lock is a separate file, because some libraries replace the file that they write to.
    lock_path = target_path.with_name(f"{prefix}{os.urandom(8).hex()}.lock")
    temporary_path = lock_path.with_suffix(partial_suffix)
    try:
        lock_file = lock_path.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        if sys.platform != "win32":
            # If the file system has no locks, _remove_if_abandoned cannot lock either.
            with suppress(OSError):
                fcntl.flock(lock_file, fcntl.LOCK_EX)
        temporary_path.touch(exist_ok=False)
        permissions = (target_path if target_path.exists() else temporary_path).stat().st_mode
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if sys.platform == "win32":  # There, chmod could make the temporary file undeletable.
            _replace_when_closed(temporary_path, target_path)
        else:
            temporary_path.chmod(permissions)
            temporary_path.replace(target_path)
    finally:
        lock_file.close()
        temporary_path.unlink(missing_ok=True)
        lock_path.unlink(missing_ok=True)


def _replace_when_closed(temporary_path: Path, target_path: Path) -> None:
    """Retry the rename, which Windows refuses while a reader or a virus scanner has a file open."""
    deadline = time.monotonic() + REPLACE_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            temporary_path.replace(target_path)
            return
        time.sleep(0.02)
    raise PermissionError(
        errno.EACCES,
        "The file is open in another program, or is read-only. Close it, or use another name",
        os.fspath(target_path),
    )


def _remove_if_abandoned(lock_path: Path, temporary_path: Path) -> None:
    """Remove both files, unless a live writer holds `lock_path`. The OS releases a dead one's."""
    with suppress(OSError), ExitStack() as stack:
        if sys.platform != "win32":
            fcntl.flock(stack.enter_context(lock_path.open("rb+")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        lock_path.unlink()  # On Windows this fails while the writer has the file open.
        temporary_path.unlink()
