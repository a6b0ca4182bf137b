"""The table that `fastmlp predict` writes: the carried columns, and then the predictions."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fastmlp.explain.reasons import get_max_row_count, rank_reasons
from fastmlp.model.primitives import Array
from fastmlp.predictor import Classes
from fastmlp.serving.decisions import decide_classes
from fastmlp.serving.loaded_model import LoadedModel
from fastmlp.tables.reading.cells import convert_to_text
from fastmlp.tables.reading.options import ReadOptions, find_columns
from fastmlp.tables.reading.sources import Source


class Request(NamedTuple):
    """The options of `fastmlp predict` that determine the result columns."""

    positive: str | None = None
    threshold: float | None = None
    coverage: float | None = None
    quantiles: Sequence[float] | None = None
    reason_count: int | None = None


def predict_file(
    model: LoadedModel,
    source: Source,
    options: ReadOptions,
    keep: Sequence[str],
    request: Request,
    is_text_output: bool,
) -> Iterator[pl.DataFrame]:
    """Yield one output row for each row of `source`, a batch at a time.

    With `is_text_output`, kept numbers stay as they are typed, so 12.50 does not become 12.5.
    """
    positive_index = model.find_positive_index(request.positive, request.threshold)
    _check_request(model, request)
    columns = model.schema.columns if model.schema else ()
    numeric_names = {
        column.name for column in columns if column.type == "number" and not column.used
    }
    for batch in model.read_batches(source, options, (), keep if is_text_output else ()):
        kept_names = find_columns("--keep", keep, batch.frame.columns)
        inputs = model.select_inputs(batch.frame, kept_names, "--keep")
        if model.classes:
            results = dict(_predict_classes(model, model.classes, inputs, positive_index, request))
        else:
            results = dict(_predict_numbers(model, inputs, request))
        carried = {}
        for column in batch.raw.frame:
            if (name := column.name) in model.identifier_names or name in kept_names:
                while name in results or name in carried:
                    name = f"input_{name}"
                if column.dtype.is_nested():
                    carried[name] = convert_to_text(column) if is_text_output else column
                else:
                    is_numeric = column.name in numeric_names
                    carried[name] = _restore_integers(column) if is_numeric else column
        yield pl.DataFrame(carried | results)


def _check_request(model: LoadedModel, request: Request) -> None:
    coverages = None if request.coverage is None else [request.coverage]
    for option, fractions in {"--interval": coverages, "--quantiles": request.quantiles}.items():
        if fractions is not None and model.predictor.intervals is None:
            raise ValueError(f"{option} is for a regression trained on a table.")
        for fraction in fractions or ():
            if not 0 < fraction < 1:
                raise ValueError(f"{option} takes fractions between 0 and 1, not {fraction:g}.")
    if request.quantiles is not None and not request.quantiles:
        raise ValueError("--quantiles needs at least one fraction, as in 0.1,0.5,0.9.")
    if request.reason_count and model.schema is None:
        raise ValueError(
            f"--explain needs a table model, but this is a saved {model.stored.kind}. Train one "
            "with `fastmlp train`, TabularClassifier or TabularRegressor."
        )


def _predict_classes(
    model: LoadedModel, classes: Classes, inputs: Any, positive_index: int | None, request: Request
) -> Iterator[tuple[str, Any]]:
    outputs = model.compute_outputs(inputs)
    probabilities = classes.compute_probabilities(outputs.astype(np.float64))
    predicted = decide_classes(probabilities, positive_index, request.threshold)
    if classes.multilabel:
        for label, values in zip(classes.labels, classes.decode(outputs).T, strict=True):
            yield f"prediction_{label}", values
    else:
        yield "prediction", pl.Series(classes.labels.tolist(), strict=False).gather(predicted)
    for label, values in zip(classes.labels, probabilities.T, strict=False):
        yield f"probability_{label}", values.astype(np.float32)
    if request.reason_count:
        explained = predicted if positive_index is None else np.full_like(predicted, positive_index)
        yield from _list_reasons(model, inputs, explained[:, None], [""], request.reason_count)


def _predict_numbers(
    model: LoadedModel, inputs: Any, request: Request
) -> Iterator[tuple[str, Any]]:
    target_count = model.architecture.output.units
    results = {"prediction": model.predictor.target.decode(model.compute_outputs(inputs))}
    if request.coverage is not None:
        bounds = model.compute_interval(inputs, request.coverage)
        results |= {"lower": bounds[..., 0], "upper": bounds[..., 1]}
    if request.quantiles:
        levels = sorted(set(request.quantiles))
        quantiles = model.compute_quantiles(inputs, levels)
        results |= {f"quantile_{each}": quantiles[..., index] for index, each in enumerate(levels)}
    names = model.target_names or range(1, target_count + 1)
    suffixes = [f"_{name}" for name in names] if target_count > 1 else [""]
    for index, suffix in enumerate(suffixes):
        for name, values in results.items():
            yield name + suffix, values.reshape(-1, target_count)[:, index]
    if request.reason_count:
        explained = np.tile(np.arange(target_count), (len(inputs), 1))
        yield from _list_reasons(model, inputs, explained, suffixes, request.reason_count)


def _list_reasons(
    model: LoadedModel, inputs: pl.DataFrame, outputs: Array, suffixes: Sequence[str], count: int
) -> Iterator[tuple[str, Any]]:
    """Yield `count` reasons per suffix. `outputs` is (rows, suffixes) target or class indices."""
    assert model.schema is not None
    index_blocks, value_blocks = [], []
    for start in range(0, len(inputs), block_row_count := get_max_row_count(model.predictor)):
        rows = slice(start, start + block_row_count)
        values = model.compute_contributions(inputs[rows])
        values = np.take_along_axis(values, outputs[rows, :, None], 1)
        index_blocks.append(rank_reasons(values, count).copy())
        value_blocks.append(np.take_along_axis(values, index_blocks[-1], 2))
    indices, values = np.concatenate(index_blocks), np.concatenate(value_blocks)
    # A model that takes its columns by position has no names of its own.
    names = model.input_names or [
        name
        for name, column in zip(inputs.columns, model.schema.columns, strict=True)
        if column.used
    ]
    for output, rank in np.ndindex(indices.shape[1:]):
        suffix = f"{rank + 1}{suffixes[output]}"
        yield f"reason_{suffix}", pl.Series(names).gather(indices[:, output, rank])
        yield f"contribution_{suffix}", values[:, output, rank]


def _restore_integers(column: pl.Series) -> pl.Series:
    """Return text as integers, as in training, unless that would change how a cell is written."""
    integers = column.cast(pl.Int64, strict=False)
    return (
        integers
        if column.dtype == pl.String and integers.cast(pl.String).equals(column)
        else column
    )
