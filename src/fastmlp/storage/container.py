"""The file container: safetensors, with a JSON description, a version and a checksum."""

import hashlib
import json
import os
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from fastmlp.model.primitives import Array

FORMAT_VERSION = 2
MAX_HEADER_BYTES = 32 * 2**20  # The JSON description plus the tensor index.
TENSOR_DTYPES = ("F32", "F64", "I64", "U8")

Tensors = dict[str, Array]


def build_container(description: dict[str, Any], tensors: Tensors) -> bytes:
    """Return the file contents for `description` and `tensors`, with version and checksum."""
    text = json.dumps(
        {"version": FORMAT_VERSION, **description}, allow_nan=False, separators=(",", ":")
    )
    # A single metadata key makes the output of safetensors deterministic.
    data = safetensors.numpy.save(
        {**tensors, "checksum": _compute_checksum(text, tensors)}, {"fastmlp": text}
    )
    _check_header_size(int.from_bytes(data[:8], "little"))
    return data


def read_container(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Tensors]:
    """Return the description and tensors at `path`, after verifying version and checksum."""
    with open(path, "rb") as binary_file:
        header_bytes, header_prefix = (
            int.from_bytes(binary_file.read(8), "little"),
            binary_file.read(2),
        )
    if header_prefix != b'{"' or header_bytes >= 2**32:
        raise ValueError("it is not a fastmlp model. `save` and `fastmlp train` write model files.")
    _check_header_size(header_bytes)
    try:
        with safe_open(path, framework="np") as file:
            text = (file.metadata() or {}).get("fastmlp")
            if text is None:
                raise ValueError("it is a safetensors file, but not a fastmlp model.")
            description, names = json.loads(text), file.keys()
            _check_version(description)
            if any(file.get_slice(name).get_dtype() not in TENSOR_DTYPES for name in names):
                raise _build_corruption_error("a tensor has an unsupported dtype")
            tensors = {name: file.get_tensor(name) for name in names}
    except (SafetensorError, json.JSONDecodeError) as error:
        raise _build_corruption_error(ascii(str(error))[1:-1][:200]) from error
    if not np.array_equal(tensors.pop("checksum", []), _compute_checksum(text, tensors)):
        raise _build_corruption_error("its checksum does not match")
    return description, tensors


def _compute_checksum(text: str, tensors: Tensors) -> Array:
    """Return the SHA-256 of `text` and of each tensor's name, dtype, shape and bytes."""
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        tensor = tensors[name]
        digest.update(f"\n{name} {tensor.dtype.name} {list(tensor.shape)}\n".encode())
        digest.update(np.ascontiguousarray(tensor, tensor.dtype.newbyteorder("<")).data)
    return np.frombuffer(digest.digest(), np.uint8)


def _check_header_size(header_bytes: int) -> None:
    if header_bytes > MAX_HEADER_BYTES:
        raise ValueError(
            f"its description takes {header_bytes:,} bytes, and the limit is {MAX_HEADER_BYTES:,}. "
            "Train on fewer columns, or exclude those with very many long categories."
        )


def _check_version(description: Any) -> None:
    version = description.get("version") if isinstance(description, dict) else None
    if type(version) is not int or version < 1:
        raise _build_corruption_error("version is missing or invalid")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade fastmlp."
        )


def _build_corruption_error(reason: str) -> ValueError:
    return ValueError(f"it is truncated or corrupt ({reason}). Copy it again, or save it again.")
