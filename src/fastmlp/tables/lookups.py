"""Features that are looked up by key: statistics of levels and their pairs, and scores of text."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from fastmlp.model.primitives import Array
from fastmlp.tables.frames import FrameAdapter
from fastmlp.tables.hashing import (
    Tokenizer,
    combine_keys,
    hash_cell_ngrams,
    hash_level,
    hash_levels,
    hash_ngrams,
)
from fastmlp.tables.schema import Schema
from fastmlp.tables.values import Cells


class Lookup(NamedTuple):
    """A row's features are the sum of `values` over its keys. An unknown key adds 0."""

    columns: tuple[int, ...]  # Indices in the schema: one column, or a pair of categories.
    tokenizer: Tokenizer | None  # None: a row has one key, that of its level or pair of levels.
    keys: Array  # Increasing.
    values: Array  # (keys, features).

    def find_values(self, keys: Array) -> Array:
        indices = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return self.values[indices] * (self.keys[indices] == keys)[:, None]


class LookupEvaluator:
    """Evaluates a model's lookups on the keys of `hashing`: of few cells, or of whole columns."""

    def __init__(self, lookups: Sequence[Lookup], schema: Schema) -> None:
        self._lookups, self._schema = lookups, schema
        self._columns = {index for lookup in lookups for index in lookup.columns}
        self._level_columns = {i for each in lookups if not each.tokenizer for i in each.columns}
        # Python bisects a memoryview sooner than NumPy starts to search an array.
        self._key_views = [np.require(each.keys, np.int64, ["C", "A"]).data for each in lookups]

    def evaluate(self, table: FrameAdapter) -> list[Array]:
        """Return (rows, features) matrices that hold the lookups' features in order."""
        sources, columns = self._schema.locate_columns(table), self._schema.columns
        if all_cells := table.cells:
            cells = {i: each for i in self._columns if (each := all_cells[sources[i]])}
            if len(cells) == len(self._columns):
                return [np.array([self._evaluate_row(cells, i) for i in range(len(table.data))])]
        get_values = cache(lambda index: table.get_values(sources[index]))
        get_keys = cache(lambda index: hash_levels(columns[index], get_values(index)))

        def evaluate_lookup(lookup: Lookup) -> Array:
            if lookup.tokenizer is None:
                return lookup.find_values(reduce(combine_keys, map(get_keys, lookup.columns)))
            values = get_values(lookup.columns[0])
            cell_indices, keys, scales = hash_ngrams(values, lookup.tokenizer)
            terms = lookup.find_values(keys).T
            sums = [np.bincount(cell_indices, each, len(scales)) for each in terms]
            return (scales * np.array(sums)).T[values.distinct[1]]

        return list(map(evaluate_lookup, self._lookups))

    def _evaluate_row(self, cells: dict[int, Cells], row_index: int) -> list[float]:
        columns, features = self._schema.columns, []
        level_keys = {i: hash_level(columns[i], cells[i][row_index]) for i in self._level_columns}
        for (indices, tokenizer, _, values), known_keys in zip(
            self._lookups, self._key_views, strict=True
        ):
            if tokenizer:
                keys, scale = hash_cell_ngrams(cells[indices[0]][row_index], tokenizer)
            else:
                keys, scale = [reduce(combine_keys, [level_keys[index] for index in indices])], 1.0
            sums = [0.0] * values.shape[1]
            for key in keys:
                index = bisect_left(known_keys, key, 0, len(known_keys) - 1)
                if known_keys[index] == key:
                    for column in range(len(sums)):
                        sums[column] += values.item(index, column)
            features += [scale * total for total in sums]
        return features
