"""The file from which a killed run resumes: its fingerprints, and each model's snapshot."""

import hashlib
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fastmlp.data.rows import iter_content_blocks
from fastmlp.files import write_atomically
from fastmlp.storage.container import Tensors, build_container, read_container

FORMAT_VERSION = 2
MIN_INTERVAL_SECONDS = 5.0  # Between writes.
MAX_WRITE_FRACTION = 0.05  # The interval grows if writing would exceed this fraction of the time.
IGNORED_PARAMETERS = ("checkpoint", "n_threads", "verbose")  # They do not change the result.


class _CheckpointFile:
    """The contents of the file, which all namespaces share."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock, self.is_frozen = path, threading.Lock(), False
        self.metadata: dict[str, Any] = {"version": FORMAT_VERSION}
        self.tensors: Tensors = {}
        self.write_time, self.interval = time.monotonic(), MIN_INTERVAL_SECONDS
        if path.exists():
            try:
                description, self.tensors = read_container(path)
                self.metadata = dict(description["checkpoint"])
            except (ValueError, KeyError, TypeError, IsADirectoryError) as error:
                raise ValueError(
                    f"{path} is not a fastmlp checkpoint, or is a corrupt one. It was not "
                    "modified. Name another file, or delete it to start again."
                ) from error
        if (version := self.metadata.get("version", 1)) != FORMAT_VERSION:
            raise ValueError(
                f"The checkpoint {path} has format version {version}, and this release of fastmlp "
                f"reads version {FORMAT_VERSION}. Finish the run with the release that started it, "
                "or delete the file to start again."
            )

    def write_contents(self) -> None:
        if not self.is_frozen:
            start_time = time.monotonic()
            with write_atomically(self.path) as temporary:
                temporary.write_bytes(build_container({"checkpoint": self.metadata}, self.tensors))
            self.write_time = time.monotonic()
            duration = self.write_time - start_time
            self.interval = max(MIN_INTERVAL_SECONDS, duration / MAX_WRITE_FRACTION)


@dataclass
class Checkpoint:
    """A namespace in a checkpoint file. Each thread may use a namespace of its own."""

    _file: _CheckpointFile
    _prefix: str = ""
    _save_time: float = field(default_factory=time.monotonic)

    def create_namespace(self, name: object) -> Checkpoint:
        return Checkpoint(self._file, f"{self._prefix}{name}/")

    def verify_fingerprint(self, key: str, fingerprint: Mapping[str, Any]) -> None:
        """Store `fingerprint` under `key`. Raise ValueError if a different one is stored there."""
        names = (name for name in fingerprint if name not in IGNORED_PARAMETERS)
        current = {name: _describe_value(fingerprint[name]) for name in names}
        with self._file.lock:
            stored = self._file.metadata.setdefault(self._prefix + key, current)
        # A name that only one side has is a difference too, so a renamed field cannot pass.
        pairs = {n: (stored.get(n, "unset"), current.get(n, "unset")) for n in current | stored}
        if differences := [
            f"other {name}" if "#" in (old[:1], new[:1]) else f"{name}={old}, not {new}"
            for name, (old, new) in pairs.items()
            if old != new
        ]:
            raise ValueError(
                f"The checkpoint {self._file.path} is from a run with {'; '.join(differences)}. "
                "Repeat that run, name another file, or delete it to start again."
            )

    def restore_rng_state(self, rng: np.random.RandomState) -> None:
        """Set `rng` to the state that it had at this point of the first run."""
        with self._file.lock:
            state = self._file.metadata.setdefault(f"{self._prefix}rng", _serialize_rng(rng))
            rng.set_state(json.loads(state))
            self._file.write_contents()  # An unwritable path fails now, before any training.

    def load_state(self) -> Tensors:
        """Return the values of the last `save_state` in this namespace, as arrays."""
        with self._file.lock:
            entries = [(*key.rpartition(":"), value) for key, value in self._file.tensors.items()]
        return {name: value for prefix, _, name, value in entries if prefix == self._prefix}

    def is_due(self) -> bool:
        """Return whether the write interval has elapsed since the last `save_state`."""
        return time.monotonic() - self._save_time >= self._file.interval

    def save_state(self, values: Mapping[str, Any]) -> None:
        """Copy the `values` that are not None. They are written to disk when a write is due."""
        file, names = self._file, [name for name, value in values.items() if value is not None]
        with file.lock:
            file.tensors |= {
                f"{self._prefix}:{name}": np.array(values[name], ndmin=1) for name in names
            }
            if self.is_due() or time.monotonic() - file.write_time >= file.interval:
                file.write_contents()
        self._save_time = time.monotonic()

    def freeze_file(self) -> None:
        """Prevent further writes and the final deletion, so an interrupted run can be resumed."""
        self._file.is_frozen = True


@contextmanager
def open_checkpoint(
    source: str | os.PathLike[str] | Checkpoint | None, parameters: Mapping[str, Any]
) -> Iterator[Checkpoint | None]:
    """Open a path or a namespace, and verify that it is from a run with the same `parameters`.

    The training loop verifies the data and the settings. A file that is opened by its path is
    deleted when the context exits normally.
    """
    if source is None or isinstance(source, Checkpoint):
        if source:
            source.verify_fingerprint("parameters", parameters)
        yield source
        return
    path = Path(source).expanduser().resolve()
    is_new, file = not path.exists(), _CheckpointFile(path)
    try:
        with open_checkpoint(Checkpoint(file), parameters) as checkpoint:
            yield checkpoint
    except Exception:
        if is_new and not file.tensors:  # It has no snapshot, and would refuse a corrected call.
            path.unlink(missing_ok=True)
        raise
    if not file.is_frozen:
        path.unlink(missing_ok=True)


def _describe_value(value: Any) -> str:
    """Return the `repr` of a setting, or "#" and the SHA-256 digest of a value with arrays."""
    if isinstance(value, np.random.RandomState):
        value = np.frombuffer(_serialize_rng(value).encode(), np.uint8)
    if callable(value):  # A function's repr contains its address.
        return getattr(value, "__qualname__", type(value).__qualname__)
    digest, has_arrays = hashlib.sha256(), False
    for block in map(np.ascontiguousarray, iter_content_blocks(value)):
        digest.update(f"{block.shape} {block.dtype}".encode())
        digest.update(repr(block.tolist()).encode() if block.dtype.hasobject else block.data)
        has_arrays = True
    return f"#{digest.hexdigest()}" if has_arrays else repr(value)


def _serialize_rng(rng: np.random.RandomState) -> str:
    return json.dumps(rng.get_state(legacy=False), default=np.ndarray.tolist)
