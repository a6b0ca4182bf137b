"""Several files with the same columns as one table, before any column is parsed."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import polars as pl

from fastmlp.tables.messages import TableError, format_list, quote_text
from fastmlp.tables.reading.cells import RawBatch, convert_to_text
from fastmlp.tables.reading.options import match_names


def match_columns(expected: Sequence[str], names: Sequence[str], first_file: str) -> dict[str, str]:
    """Map the `expected` columns of `first_file` to `names`, or raise if the two sets differ."""
    matches = match_names(expected, names)
    matched_names = set(matches.values())
    differences = {
        "lacks": [name for name in expected if name not in matches],
        "adds": [name for name in names if name not in matched_names],
    }
    if clauses := [
        f"{verb} {format_list(map(quote_text, columns), len(columns))}"
        for verb, columns in differences.items()
        if columns
    ]:
        raise TableError(
            f"Its columns differ from those of {first_file}: it {' and '.join(clauses)}. "
            "Give every file the same columns, in any order."
        )
    return {name: matches[name] for name in expected}


def align_batch(batch: RawBatch, matches: dict[str, str], file_name: str) -> RawBatch:
    """Return `batch` with the keys of `matches` as columns, and `file_name` in its locations."""
    return replace(
        batch,
        frame=pl.DataFrame({name: batch.frame[own_name] for name, own_name in matches.items()}),
        format_location=lambda row_id: f"{batch.format_location(row_id)} of {file_name}",
        has_stored_fractions=lambda name: batch.has_stored_fractions(matches[name]),
    )


def concatenate_batches(batches: Sequence[RawBatch]) -> RawBatch:
    """Return aligned `batches` as one, whose rows keep their locations."""
    starts = [0, *accumulate(len(batch.frame) for batch in batches)]

    def format_location(row_id: int) -> str:
        index = bisect_right(starts, row_id) - 1
        return batches[index].describe_row(row_id - starts[index])

    return RawBatch(
        concatenate_frames([batch.frame for batch in batches]),
        pl.int_range(starts[-1], eager=True),
        format_location,
        any(batch.is_point_ambiguous for batch in batches),
        has_stored_fractions=lambda name: any(each.has_stored_fractions(name) for each in batches),
    )


def concatenate_frames(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Stack raw frames. A column whose dtypes are incompatible becomes text, to be parsed."""
    return pl.DataFrame(list(map(_concatenate_columns, zip(*frames, strict=True))))


def _concatenate_columns(parts: Sequence[pl.Series]) -> pl.Series:
    filled = [part for part in parts if part.count()] or parts[:1]
    # Polars would combine dates with integers, or zoned with naive times, by reinterpreting them.
    families = {
        "number" if dtype.is_numeric() else "list" if dtype.is_nested() else dtype
        for dtype in (part.dtype for part in filled)
    }
    if len(families) > 1:
        return pl.concat(map(convert_to_text, parts), rechunk=True)
    frames = ((part if part.count() else filled[0].clear(len(part))).to_frame() for part in parts)
    return pl.concat(frames, how="vertical_relaxed", rechunk=True).to_series()
