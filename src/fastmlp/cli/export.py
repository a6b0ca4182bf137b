"""`fastmlp export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fastmlp.cli import options, terminal


def export(
    model: options.ModelPath,
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT", help="A .onnx file, or a .h file for C.")
    ],
    as_json: options.Json = False,
) -> None:
    """Write a model for ONNX Runtime, or as a C header."""
    from fastmlp import storage
    from fastmlp.export import write_c, write_onnx

    options.check_outputs({"-o": output}, [model])
    write = {".onnx": write_onnx, ".h": write_c}.get(output.suffix.lower())
    if write is None:
        raise ValueError(f"Cannot infer the format of {output.name!r}. End it in .onnx or .h.")
    write(output, storage.read(model).predictor)
    size = output.stat().st_size
    if as_json:
        terminal.print_json({"output": str(output), "bytes": size})
    else:
        terminal.print_status(f"Wrote {size:,} bytes to {output}.")
