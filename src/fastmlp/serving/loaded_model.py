"""A model file as the commands use it: which columns it takes, and how a file is read for it."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from fastmlp import storage
from fastmlp.engines import select_cold_start_backend
from fastmlp.explain.formatting import format_count, format_names
from fastmlp.explain.reasons import compute_column_contributions
from fastmlp.model.primitives import Array
from fastmlp.predictor import Classes
from fastmlp.serving.decisions import find_positive_class
from fastmlp.tables.drift import DriftWarning
from fastmlp.tables.encoding import TableEncoding
from fastmlp.tables.formats import ColumnFormat
from fastmlp.tables.messages import suggest_name
from fastmlp.tables.reading.cells import ReaderContext
from fastmlp.tables.reading.labels import strip_and_nullify
from fastmlp.tables.reading.options import ReadOptions, match_names
from fastmlp.tables.reading.sources import Source
from fastmlp.tables.reading.table import ReadResult, read_batches
from fastmlp.tables.schema import FileSchema
from fastmlp.tables.training_table import Notify


class LoadedModel:
    def __init__(self, path: str | os.PathLike[str], n_threads: int | None, notify: Notify) -> None:
        self.stored, self.n_threads, self._notify = storage.read(path), n_threads, notify
        self.predictor = self.stored.predictor
        encoding, target = self.predictor.encoding, self.predictor.target
        self.schema = encoding.schema if isinstance(encoding, TableEncoding) else None
        self.classes = target if isinstance(target, Classes) else None
        self.architecture = self.predictor.models[0].architecture
        columns, targets = (self.schema.columns, self.schema.targets) if self.schema else ((), ())
        self._target_formats = {each.name: each for each in targets}
        self.target_names: list[str] = self.stored.table.get("targets", list(self._target_formats))
        identifier_names = [column.name for column in columns if column.use == "identifier"]
        self.identifier_names: list[str] = self.stored.table.get("identifiers", identifier_names)
        # None if the model takes its columns by position.
        self.input_names = self.stored.feature_names
        if self.schema and self.schema.named:
            self.input_names = [column.name for column in columns if column.used]
        self._drifted_names: set[str] = set()

    def find_positive_index(self, requested: str | None, threshold: float | None) -> int | None:
        """Return the index of the positive class, if there are two classes."""
        if threshold is not None and not 0 <= threshold <= 1:
            raise ValueError(f"--threshold is a probability from 0 to 1, not {threshold:g}.")
        if self.classes is None or self.classes.multilabel or len(self.classes.labels) != 2:
            if requested is not None or threshold is not None:
                raise ValueError("--threshold and --positive are for a model of two classes.")
            return None
        label = self.stored.table.get("positive") if requested is None else requested
        return 1 if label is None else find_positive_class(self.classes.labels, label)

    def list_constraints(self) -> dict[str, int]:
        """Return each constrained column's direction, for the positive class if there are two."""
        constraints = self.stored.parameters.get("monotonic_cst")
        if constraints is None or self.schema is None:
            return {}
        columns = self.schema.columns
        names = [column.name for column in columns]
        if not isinstance(constraints, Mapping):
            constraints = dict(zip(names, constraints, strict=True))
        directions = {
            (str(key) if str(key) in names else names[key]): value
            for key, value in constraints.items()
        }
        sign = -1 if self.find_positive_index(None, None) == 0 else 1
        return {
            column.name: sign * int(direction)
            for column in columns
            if column.used and (direction := directions.get(column.name))
        }

    def read_batches(
        self,
        source: Source,
        options: ReadOptions,
        truth_names: Sequence[str] = (),
        verbatim_names: Sequence[str] = (),
        weight_name: str | None = None,
    ) -> Iterator[ReadResult]:
        """Yield batches with the inputs and the true values parsed, and the rest as typed."""
        file_schema = FileSchema(
            {name: ColumnFormat(name, "number") for name in self.input_names or ()}
        )
        if self.schema and self.schema.named:
            file_schema = self.schema.build_file_schema()
        if formats := dict(file_schema.columns):
            # With its levels, the reader can tell a label such as "Total" from a summary row.
            formats |= {
                column.name: column
                for column in (self.schema.columns if self.schema else ())
                if column.categories and column.type == "text"
            }
            spellings = match_names(truth_names, formats)
            for name in (spellings.get(name, name) for name in truth_names):
                default = ColumnFormat(name, "text" if self.classes else "number")
                formats[name] = self._target_formats.get(name, default)
            if weight_name is not None:
                name = match_names([weight_name], formats).get(weight_name, weight_name)
                if name not in (self.input_names or ()):
                    formats[name] = ColumnFormat(name, "number")
        context = ReaderContext(
            options,
            replace(file_schema, columns=formats),
            [*self.target_names, *truth_names],
            verbatim_names,
        )
        yield from read_batches(source, context)
        for note in dict.fromkeys(context.notes):
            self._notify(note)

    def clean_labels(self, truth: pl.Series) -> pl.Series:
        """Return true labels with null for each marker of a missing value that is not a class."""
        if truth.dtype != pl.String or self.classes is None:
            return truth
        na = [marker for each in self._target_formats.values() for marker in each.na]
        is_class = truth.is_in(list(map(str, self.classes.labels))).fill_null(False)
        return truth.zip_with(is_class, strip_and_nullify(truth, na))

    def select_inputs(self, frame: pl.DataFrame, other_names: Sequence[str], option: str) -> Any:
        """Return the predictor's input. `option` is how a user gives `other_names`, the rest."""
        if self.input_names is None:
            frame = frame.drop(other_names)
            input_count = len(self.schema.columns) if self.schema else self.architecture.inputs
            if frame.width != input_count:
                raise ValueError(
                    f"The model takes {format_count(input_count, 'column')}, by position, but the "
                    f"file has {frame.width}."
                    + f" Name the others with {option}."
                    * (frame.width > input_count)
                )
        elif absent := [name for name in self.input_names if name not in frame.columns]:
            hint = suggest_name(
                absent[0], [name for name in frame.columns if name not in self.input_names]
            )
            raise ValueError(
                f"The file lacks columns that the model needs: {format_names(absent)}.{hint}"
            )
        else:
            frame = frame.select(self.input_names)
        return frame if self.schema else self._convert_to_matrix(frame)

    def compute_outputs(self, inputs: Any) -> Array:
        self.predictor.backend = select_cold_start_backend(self.predictor.models, len(inputs))
        with self._report_drift_once(), np.errstate(all="ignore"):
            outputs = self.predictor.compute_outputs(inputs, self.n_threads)
        if not np.isfinite(outputs).all():
            raise ValueError("Some inputs are so large that the model's outputs overflow.")
        return outputs

    def compute_interval(self, inputs: Any, coverage: float) -> Array:
        with self._report_drift_once():
            return self.predictor.predict_interval(inputs, coverage, self.n_threads)

    def compute_quantiles(self, inputs: Any, quantiles: Sequence[float]) -> Array:
        with self._report_drift_once():
            return self.predictor.predict_quantiles(inputs, quantiles, self.n_threads)

    def compute_contributions(self, inputs: pl.DataFrame) -> Array:
        """Return (rows, targets or classes, used columns)."""
        return compute_column_contributions(self.predictor, inputs, self.n_threads)

    def _convert_to_matrix(self, frame: pl.DataFrame) -> Array:
        for column in frame:
            if column.null_count() or not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
                raise ValueError(
                    f"Column {column.name!r} has "
                    f"{'missing values' if column.null_count() else 'text'}, "
                    f"but this {self.stored.kind} takes only numbers. A model from `fastmlp "
                    f"train` takes both."
                )
        return frame.cast(pl.Float64).to_numpy(order="c", writable=True)

    @contextmanager
    def _report_drift_once(self) -> Iterator[None]:
        """Each batch would warn of the same column again, with its own percentage."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield
        for warning in (each.message for each in caught):
            key = warning.column_name if isinstance(warning, DriftWarning) else str(warning)
            if key not in self._drifted_names:
                self._drifted_names.add(key)
                self._notify(str(warning))
