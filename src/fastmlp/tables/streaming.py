"""A file too large for memory: whether it is, and the one pass that samples it."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from fastmlp.memory import get_usable_memory
from fastmlp.model.primitives import Array
from fastmlp.tables.messages import TableError
from fastmlp.tables.reading.cells import ReaderContext, convert_to_text
from fastmlp.tables.reading.combining import concatenate_frames
from fastmlp.tables.reading.containers import scan_parquet
from fastmlp.tables.reading.options import find_columns
from fastmlp.tables.reading.raw import read_raw_batches
from fastmlp.tables.reading.sources import Sources, name_source_in_errors
from fastmlp.tables.reading.table import ReadResult, parse_batch

SAMPLE_ROW_COUNT, SAMPLE_CELL_COUNT = 200_000, 2**21
MAX_LABEL_COUNT = 20_000  # Past so many distinct values, the target is no longer counted.
BLOCK_BYTES = 2**22
# The memory that training on a whole table takes.
BYTES_PER_CELL, BYTES_PER_ROW, BYTES_PER_TEXT_BYTE, BYTES_PER_GZIP_BYTE = 24, 200, 8, 32


class FileSample(NamedTuple):
    """A uniform sample of a file, plus the first row with each value of the first target."""

    rows: ReadResult  # Its row IDs are indices in the file.
    is_uniform: Array  # Whether each row belongs to the uniform sample.
    label_counts: Array  # For the first row with a target value, the file's rows with it; else 0.
    file_row_count: int


def is_too_large(source: Sources) -> bool:
    """Return whether training on all rows of the files at once might run out of memory."""
    required_bytes = 0
    for path in source if isinstance(source, list) else [source]:
        if not (isinstance(path, str | os.PathLike) and Path(path).expanduser().is_file()):
            return False  # A pipe can be read only once.
        required_bytes += _estimate_required_bytes(Path(path).expanduser())
    return required_bytes > get_usable_memory()


def _estimate_required_bytes(path: Path) -> int:
    bytes_per_byte = BYTES_PER_GZIP_BYTE if path.suffix == ".gz" else BYTES_PER_TEXT_BYTE
    required_bytes = path.stat().st_size * bytes_per_byte
    with suppress(pl.exceptions.PolarsError):  # It is not Parquet.
        scan = scan_parquet(path)
        cell_count = sum(  # Each item of a list counts as a cell.
            max(1, column.explode().len() // max(1, len(column)))
            if column.dtype in (pl.List, pl.Array)
            else 1
            for column in scan.head(100).collect()
        )
        row_bytes = BYTES_PER_ROW + BYTES_PER_CELL * cell_count
        required_bytes = scan.select(pl.len()).collect().item() * row_bytes
    return required_bytes


def sample_file(
    source: Sources, context: ReaderContext, targets: Sequence[str], seed: int
) -> FileSample:
    """Read the file once, and infer each column's format from a sample of its raw rows.

    Each row draws a random key, and the sample is the rows with the smallest keys.
    """
    rng, threshold, row_count = np.random.default_rng(seed), 1.0, 0
    parts: list[tuple[pl.DataFrame, Array, Array]] = []  # Rows, their indices and their keys.
    counts, first_indices = Counter[str](), dict[str, int]()

    def keep_sampled(
        frame: pl.DataFrame, indices: Array, keys: Array
    ) -> tuple[pl.DataFrame, Array, Array]:
        is_kept = (keys < threshold) | np.isin(indices, list(first_indices.values()))
        return frame.filter(is_kept), indices[is_kept], keys[is_kept]

    with name_source_in_errors(source):
        for batch in read_raw_batches(source, context, BLOCK_BYTES):
            frame = batch.frame
            if targets and len(counts) <= MAX_LABEL_COUNT:
                target = frame[find_columns("--target", targets, frame.columns)[0]]
                labels = convert_to_text(target).to_frame("label").with_row_index()
                groups = labels.group_by("label", maintain_order=True).agg(
                    pl.first("index"), pl.len()
                )
                for label, index, count in groups.head(MAX_LABEL_COUNT + 1).iter_rows():
                    first_indices.setdefault(label, row_count + index)
                    counts[label] += count
            indices = np.arange(row_count, row_count := row_count + len(frame))
            parts.append(keep_sampled(frame, indices, rng.random(len(frame))))
            sample_size = min(SAMPLE_ROW_COUNT, 1 + SAMPLE_CELL_COUNT // frame.width)
            if threshold * row_count > 1.25 * sample_size:
                threshold = sample_size / row_count
                parts = [keep_sampled(*part) for part in parts]
        if not parts:
            raise TableError("There are no rows of data.")
        frames, index_parts, key_parts = zip(*parts, strict=True)
        indices = np.concatenate(index_parts)
        sample = replace(
            batch,
            frame=concatenate_frames(frames),
            row_ids=pl.Series(indices),
            format_location=lambda index: f"data row {index + 1}",
        )
        rows = parse_batch(sample, context, {})
    row_ids = rows.raw.row_ids.to_numpy()
    count_by_index = {index: counts[label] for label, index in first_indices.items()}
    label_counts = np.array([count_by_index.get(index, 0) for index in row_ids.tolist()])
    keys = np.concatenate(key_parts)[indices.searchsorted(row_ids)]
    return FileSample(rows, keys < threshold, label_counts, row_count)
