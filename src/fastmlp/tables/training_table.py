"""A table with its target columns, as `fit(path)` and `fastmlp train` both read it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from fastmlp.model.primitives import Array
from fastmlp.tables import streaming
from fastmlp.tables.messages import format_option, quote_text
from fastmlp.tables.reading.cells import ReaderContext, convert_to_text
from fastmlp.tables.reading.options import ReadOptions, find_columns
from fastmlp.tables.reading.sources import Sources
from fastmlp.tables.reading.table import ReadResult, load_table, read_batches
from fastmlp.tables.schema import FileSchema

type Notify = Callable[[str], object]  # Receives each note for the user.
type RowFilter = Callable[[pl.DataFrame, Array], Array]  # From rows and their indices to a mask.

MAX_STREAM_NOTE_COUNT = 20  # Batch after batch may give the same note, with other line numbers.


@dataclass
class FileStream:
    """How to read all the rows of a file that is too large for memory."""

    source: Sources
    options: ReadOptions
    notify: Notify
    labels: pl.Series  # The first target's distinct raw values, parsed...
    raw_labels: pl.Series  # ...and as the file spells them...
    label_counts: Array  # ...and their numbers of rows.
    row_filter: RowFilter | None = None
    # Counted by a complete pass: the rows with a target, and those of them that `row_filter` kept.
    target_row_count: int = 0
    kept_row_count: int = 0


@dataclass(frozen=True, eq=False)
class TrainingTable:
    frame: pl.DataFrame  # The rows that have every target. With a `stream`, a uniform sample.
    target_names: list[str]
    row_indices: Array  # Of `frame`'s rows among those read.
    read_row_count: int
    file_schema: FileSchema = field(default_factory=FileSchema)  # Empty if it is not from a file.
    stream: FileStream | None = None
    is_distributed: bool = False  # Whether to train on the current Dask cluster.
    weight_name: str | None = None  # The column of sample weights.

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, targets: Sequence[str], notify: Notify) -> Self:
        """Find the `targets` among the columns, and leave out the rows without a value for them."""
        if not targets:
            raise ValueError(f"Name the column to predict, as in --target {frame.columns[-1]!r}.")
        target_names = find_columns("--target", targets, frame.columns)
        if frame.width == len(target_names):
            raise ValueError("The table has no column to predict from besides the target.")
        for name in (name for name in target_names if frame[name].dtype.is_nested()):
            raise ValueError(f"The target {name!r} holds lists. Give each item its own column.")
        has_target = find_rows_with_target(frame.select(target_names), notify)
        return cls(frame.filter(has_target), target_names, np.flatnonzero(has_target), len(frame))

    @property
    def inputs(self) -> pl.DataFrame:
        return self.frame.drop(self.target_names)

    @property
    def targets(self) -> pl.DataFrame:
        return self.frame.select(self.target_names)

    def get_y(self, frame: pl.DataFrame, is_regression: bool) -> Array:
        """Return the targets of `frame`, which holds rows of this table, as an estimator's y."""
        targets = frame.select(self.target_names)
        if not is_regression and targets.width > 1:
            raise ValueError(
                "Several targets must all be numbers. For classes, train a model for each."
            )
        return (
            convert_to_numbers(targets) if is_regression else convert_to_labels(targets.to_series())
        )

    def get_weights(self, frame: pl.DataFrame) -> Array | None:
        """Return the sample weights of `frame`, which holds rows of this table."""
        return None if self.weight_name is None else convert_to_weights(frame[self.weight_name])

    def select_rows(self, indices: Array, row_filter: RowFilter | None = None) -> Self:
        """Return some rows of `frame`. A stream then yields the rows that pass `row_filter`."""
        stream = self.stream and replace(self.stream, row_filter=row_filter)
        return replace(
            self, frame=self.frame[indices], row_indices=self.row_indices[indices], stream=stream
        )

    def read_stream(self) -> Iterator[tuple[pl.DataFrame, Array]]:
        """Yield the file's rows that have a target and pass the filter, with their indices."""
        stream, first_name = self.stream, self.target_names[0]
        assert stream is not None
        context = ReaderContext(stream.options, self.file_schema)
        start = stream.target_row_count = stream.kept_row_count = 0
        for batch in read_batches(stream.source, context, streaming.BLOCK_BYTES):
            frame, indices = batch.frame, np.arange(start, start := start + len(batch.frame))
            if self.file_schema.columns[first_name].type == "text":
                raw_labels = frame[first_name].cast(pl.String)
                labels = raw_labels.replace_strict(stream.raw_labels, stream.labels, default=None)
                frame = frame.with_columns(labels)
            is_kept = _has_every_value(frame.select(self.target_names))
            stream.target_row_count += int(is_kept.sum())
            if stream.row_filter:
                is_kept = is_kept & stream.row_filter(frame, indices)
            stream.kept_row_count += int(is_kept.sum())
            if is_kept.any():
                yield frame.filter(is_kept), indices[is_kept]
        for note in list(dict.fromkeys(context.notes))[:MAX_STREAM_NOTE_COUNT]:
            stream.notify(note)


def read_training_table(
    source: Any, targets: Sequence[str], options: ReadOptions, seed: int, notify: Notify
) -> TrainingTable:
    """Read a file or a list of files whole or, if too large, a sample that `seed` selects."""
    if isinstance(source, list | tuple):
        if not source:
            raise ValueError("The list of files is empty.")
        source = list(source) if len(source) > 1 else source[0]
    sample = None
    if streaming.is_too_large(source):
        sample = streaming.sample_file(source, ReaderContext(options, FileSchema()), targets, seed)
    result = sample.rows if sample else load_table(source, options)
    for note in dict.fromkeys(result.notes):
        notify(note)
    for name in find_columns("--target", targets, result.frame.columns):
        _warn_dropped_labels(result, name, notify)
    if sample is None:
        table = TrainingTable.from_frame(result.frame, targets, notify)
        return replace(table, file_schema=result.file_schema)

    # The schema must not parse a text column whose sample happens to look like numbers.
    formats = result.file_schema.columns
    frame = result.frame.cast(
        {name: pl.Categorical for name in formats if formats[name].type == "text"}
    )
    table = TrainingTable.from_frame(frame.filter(sample.is_uniform), targets, lambda _: None)
    name = table.target_names[0]
    is_label = (sample.label_counts > 0) & _has_every_value(result.frame.select(name))
    labels, raw_labels = (each[name].filter(is_label) for each in (result.frame, result.raw.frame))
    return replace(
        table,
        row_indices=result.raw.row_ids.to_numpy()[sample.is_uniform][table.row_indices],
        read_row_count=sample.file_row_count,
        file_schema=result.file_schema,
        stream=FileStream(
            source,
            options,
            notify,
            labels,
            raw_labels.cast(pl.String),
            sample.label_counts[is_label],
        ),
    )


def _warn_dropped_labels(result: ReadResult, name: str, notify: Notify) -> None:
    """Note a word such as NA or null that a text target lost as a marker of a missing value."""
    column_format = result.file_schema.columns[name]
    dropped = result.raw.frame[name].filter(result.frame[name].is_null()).drop_nulls().unique()
    words = sorted(word for word in set(map(str, dropped)) - {*column_format.na} if word.isalpha())
    if words and column_format.type == "text":
        notify(
            f"In the target {name!r}, {words[0]!r} was read as missing. "
            f"If it is a class, use {format_option('text', name)}."
        )


def find_rows_with_target(targets: pl.DataFrame, notify: Notify) -> Array:
    """Return a mask of the rows that have every target, with a note on the rest."""
    has_target, names = _has_every_value(targets), " or ".join(map(repr, targets.columns))
    if not has_target.any():
        raise ValueError(f"No row has a value for {names}.")
    if missing_count := len(has_target) - has_target.sum():
        notify(
            f"Left out {missing_count:,} of {len(has_target):,} rows, for lack of a value for "
            f"{names}."
        )
    return has_target


def convert_to_labels(target: pl.Series) -> Array:
    """Return a target as class labels: integers, booleans or text."""
    if target.dtype.is_float() and are_integers(target):
        target = target.cast(pl.Int64)
    if target.dtype.is_integer() or target.dtype.is_temporal() or target.dtype == pl.Boolean:
        return target.to_numpy()
    return target.cast(pl.String).to_numpy()


def convert_to_numbers(targets: pl.DataFrame) -> Array:
    """Return the targets of a regression, as a (rows, targets) matrix."""
    for target in targets:
        if not (target.dtype.is_numeric() or target.dtype == pl.Boolean):
            words = target.filter(target.cast(pl.String).cast(pl.Float64, strict=False).is_null())
            raise ValueError(
                f"Regression needs numbers, but the target {target.name!r} holds text, such as "
                f"{(words if len(words) else target)[0]!r}. If that means missing, name it with "
                "--na. For classes, train on this target alone, with --task classification."
            )
    return targets.cast(pl.Float64).to_numpy()


def convert_to_weights(column: pl.Series) -> Array:
    """Return a column as sample weights, which must be finite and not negative."""
    requirement = f"--weight {column.name!r} needs a number of 0 or more in every row with a target"
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean) and column.count():
        example = convert_to_text(column.drop_nulls())[0]
        raise ValueError(f"{requirement}, but holds {quote_text(example)}.")
    weights = column.cast(pl.Float64).to_numpy()
    if missing_count := np.count_nonzero(~np.isfinite(weights)):
        raise ValueError(f"{requirement}, but is missing in {missing_count:,} of them.")
    if weights.min() < 0:
        raise ValueError(f"{requirement}, but holds {weights.min():g}.")
    return weights


def are_integers(numbers: pl.Series) -> bool:
    values = numbers.cast(pl.Float64).to_numpy()
    return bool(((values == np.floor(values)) & (abs(values) < 2**53)).all())


def _has_every_value(frame: pl.DataFrame) -> Array:
    return (
        frame.fill_nan(None)
        .select(pl.all_horizontal(pl.all().is_not_null()))
        .to_series()
        .to_numpy()
    )
