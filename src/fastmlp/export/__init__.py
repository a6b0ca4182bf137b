"""Export of a fitted model to other runtimes: an ONNX graph or a C header."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fastmlp.files import write_atomically
from fastmlp.model.architecture import Model
from fastmlp.predictor import Predictor


def write_onnx(path: str | os.PathLike[str], source: Predictor | Model) -> None:
    """Write `source` to `path` as an ONNX model. Requires the `onnx` extra."""
    try:
        from fastmlp.export.onnx.model import serialize_model
    except ModuleNotFoundError as error:
        raise ImportError(
            "Exporting to ONNX needs the onnx extra: pip install 'fastmlp[onnx]'"
        ) from error
    _write_export(path, source, serialize_model)


def write_c(path: str | os.PathLike[str], source: Predictor | Model) -> None:
    """Write `source` to `path` as a C99 header whose identifiers start with the file's stem."""
    from fastmlp.export.c.header import generate_header

    _write_export(
        path, source, lambda model: generate_header(model, Path(path).stem).encode("ascii")
    )


def _write_export(
    path: str | os.PathLike[str],
    source: Predictor | Model,
    serialize: Callable[[Predictor | Model], bytes],
) -> None:
    models = [source] if isinstance(source, Model) else source.models
    if not all(np.isfinite(model.parameters).all() for model in models):
        raise ValueError("The weights contain NaN or infinity. Assign finite values, or retrain.")
    # `legacy` is the only print option that affects the str of a NumPy scalar: it rounds it.
    with np.printoptions(legacy=False), write_atomically(path) as temporary_path:
        temporary_path.write_bytes(serialize(source))
