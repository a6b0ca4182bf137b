"""ONNX nodes for the features that are looked up by key: hashed levels, pairs and n-grams."""

import numpy as np

from fastmlp.export.onnx.categories import list_numbers
from fastmlp.export.onnx.graph import Graph
from fastmlp.export.onnx.text import TextColumn, hash_strings
from fastmlp.export.symbols import Symbol
from fastmlp.model.primitives import maximum, where
from fastmlp.tables.columns import RARE_CODE, Column
from fastmlp.tables.hashing import (
    KEY_MODULUS,
    MAX_NUMERIC_LEVEL,
    NGRAM_LENGTHS,
    NUMERIC_LEVEL_SCALE,
    combine_keys,
)
from fastmlp.tables.lookups import Lookup

INT64_LIMIT = 2.0**63
NO_KEY = -1


def hash_text_levels(graph: Graph, codes: Symbol, text: TextColumn) -> Symbol:
    """The counterpart of `hash_levels` for strings."""
    return _hash_levels(graph, codes, *map(text.remove_sentinel, (text.numbers, text.lowered)))


def hash_number_levels(graph: Graph, column: Column, codes: Symbol, values: Symbol) -> Symbol:
    """The counterpart of `hash_levels` for numbers. A large one is hashed by its digits."""
    if any(abs(number) >= INT64_LIMIT for number in list_numbers(column)):
        raise ValueError(
            f"Column {column.name!r} has category codes of 2**63 or more, which ONNX cannot hash "
            "as numbers. Train on a table that holds them as text."
        )
    integers = graph.cast(where(abs(values) >= INT64_LIMIT, 0, values), np.int64)
    text = graph.where(graph.equal(values, values), graph.cast(integers, object), "")
    return _hash_levels(graph, codes, values, text)


def _hash_levels(graph: Graph, codes: Symbol, numbers: Symbol, text: Symbol) -> Symbol:
    is_number = graph.greater(MAX_NUMERIC_LEVEL, abs(numbers))
    scaled = graph.add_node("Round", where(is_number, numbers, 0) * NUMERIC_LEVEL_SCALE)
    keys = where(is_number, graph.cast(scaled, np.int64), hash_strings(graph, text))
    return combine_keys(where(graph.equal(codes, RARE_CODE), keys, -codes) % KEY_MODULUS, 0)


def find_values(graph: Graph, lookup: Lookup, keys: Symbol) -> Symbol:
    """The counterpart of `Lookup.find_values`, for `keys` of any shape."""
    index_by_key = {key: index for index, key in enumerate(lookup.keys.tolist())}
    indices = graph.map_values(keys, index_by_key, default=len(lookup.keys))
    values = np.pad(lookup.values, [(0, 1), (0, 0)])  # An unknown key gets a row of zeros.
    return graph.cast(graph.add_node("Gather", values, indices), np.float64)


def sum_ngram_values(graph: Graph, lookup: Lookup, text: TextColumn) -> Symbol:
    """The counterpart of `LookupEvaluator` for a lookup with a tokenizer."""
    assert lookup.tokenizer is not None
    lengths, token_axis = NGRAM_LENGTHS[lookup.tokenizer], np.array([1], np.int64)
    tokens = text.split_tokens(lookup.tokenizer)
    is_token = graph.add_node("Not", graph.equal(tokens, ""))
    keys = token_keys = hash_strings(graph, tokens)
    parts = []
    for length in range(1, max(lengths) + 1):
        if length > 1:
            last_keys = graph.slice_axis(token_keys, length - 1, None, axis=1)
            keys = combine_keys(graph.slice_axis(keys, 0, -1, axis=1), last_keys)
        if length in lengths:
            parts.append(where(graph.slice_axis(is_token, length - 1, None, axis=1), keys, NO_KEY))
    values = find_values(graph, lookup, graph.add_node("Concat", *parts, axis=1))
    token_counts = graph.add_node("ReduceSum", graph.cast(is_token, np.float64), token_axis)
    sums = graph.add_node("ReduceSum", values, token_axis, keepdims=0)
    return text.remove_sentinel(sums / graph.sqrt(maximum(token_counts, 1)))
