"""From a file to batches of its data rows, before any column is parsed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import Any

from fastmlp.tables.reading import combining, containers, rows
from fastmlp.tables.reading.cells import RawBatch, ReaderContext
from fastmlp.tables.reading.delimited import read_delimited
from fastmlp.tables.reading.sources import (
    Source,
    Sources,
    check_not_forked,
    get_source_name,
    name_source_in_errors,
    open_source,
)

READERS = {
    "delimited": read_delimited,
    "workbook": containers.read_workbook,
    "parquet": containers.read_parquet,
    "json lines": containers.read_json_lines,
}


def read_raw_batches(
    source: Sources, context: ReaderContext, block_bytes: int | None
) -> Iterator[RawBatch]:
    """Yield non-empty batches of about `block_bytes`, or a single batch if that is None."""
    if not isinstance(source, list):
        yield from _read_file(source, context, block_bytes)
    elif block_bytes is not None:
        yield from _read_files(source, context, block_bytes)
    elif batches := list(_read_files(source, context, None)):
        yield combining.concatenate_batches(batches)


def _read_files(
    sources: list[Source], context: ReaderContext, block_bytes: int | None
) -> Iterator[RawBatch]:
    """Yield each file's batches with the columns of the first, in its order and spelling."""
    expected, first_file = list[str](), ""
    for source in sources:
        file_context, file_name, matches = replace(context, notes=[]), get_source_name(source), None
        with name_source_in_errors(source):
            for batch in _read_file(source, file_context, block_bytes):
                if matches is None:
                    names = [  # A trailing separator makes a column without name or values.
                        column.name
                        for column in batch.frame
                        if column.count() or column.name not in file_context.unnamed
                    ]
                    if not expected:
                        expected, first_file = names, file_name
                    matches = combining.match_columns(expected, names, first_file)
                yield combining.align_batch(batch, matches, file_name)
        context.notes += [f"{file_name}: {note}" for note in file_context.notes]
    context.has_header = file_context.has_header


def _read_file(
    source: Source, context: ReaderContext, block_bytes: int | None
) -> Iterator[RawBatch]:
    check_not_forked()
    with open_source(source) as (path, file_format):

        def read_data_rows(context: ReaderContext) -> Iterator[RawBatch]:
            batches: Iterator[Any] = chain(READERS[file_format](path, context, block_bytes), [None])
            for index, (batch, next_batch) in enumerate(pairwise(batches)):
                if file_format in ("delimited", "workbook"):
                    batch = rows.drop_layout_rows(batch, context, is_last=next_batch is None)
                    if next_batch is None:  # The second pass is lazy: it runs only for a total.
                        earlier = islice(read_data_rows(replace(context, notes=[])), index)
                        batch = rows.drop_total_rows(batch, context, earlier)
                    batch = rows.resolve_ragged_rows(batch, context)
                yield batch

        yield from (batch for batch in read_data_rows(context) if len(batch.frame))
