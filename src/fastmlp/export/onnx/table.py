"""A table's encoding as ONNX nodes: from raw columns to a network's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from fastmlp.export.onnx.categories import find_number_codes, find_text_codes
from fastmlp.export.onnx.graph import Graph
from fastmlp.export.onnx.lookups import (
    find_values,
    hash_number_levels,
    hash_text_levels,
    sum_ngram_values,
)
from fastmlp.export.onnx.text import TextColumn
from fastmlp.export.symbols import Symbol
from fastmlp.model.primitives import maximum, minimum, where
from fastmlp.tables.columns import Column
from fastmlp.tables.dates import build_offset_table, compute_calendar_part
from fastmlp.tables.encoding import Curve, Projection, TableEncoding
from fastmlp.tables.hashing import combine_keys
from fastmlp.tables.lookups import Lookup
from fastmlp.tables.schema import Schema


@dataclass(frozen=True, eq=False)
class ColumnInput:
    """A column's input, and the symbols that several of its features share."""

    graph: Graph
    column: Column
    values: Symbol

    @cached_property
    def text(self) -> TextColumn:
        return TextColumn.from_input(self.graph, self.values)

    @cached_property
    def codes(self) -> Symbol:
        if self.values.dtype == object:
            return find_text_codes(self.graph, self.column, self.text)
        return find_number_codes(self.graph, self.column, self.values)

    @cached_property
    def level_keys(self) -> Symbol:
        if self.values.dtype == object:
            return hash_text_levels(self.graph, self.codes, self.text)
        return hash_number_levels(self.graph, self.column, self.codes, self.values)

    def transform(self) -> list[Symbol]:
        """The counterpart of `Column.transform`. Each symbol is a (rows, features) matrix."""
        graph, column = self.graph, self.column
        if column.use == "vector":
            return [self.values]
        if column.use in ("number", "date"):
            features = _transform_numbers(graph, column, self.values)
        else:
            features = [graph.cast(self.codes, np.float64)] if column.use == "category" else []
            if column.has_number:
                features.append(self.text.remove_sentinel(self.text.find_first_numbers()))
        return [graph.unsqueeze(feature, axis=1) for feature in features]


def add_table_encoding(graph: Graph, encoding: TableEncoding) -> Symbol:
    """Declare the graph's inputs, and return the networks' (rows, curves) inputs in float64."""
    inputs = _declare_inputs(graph, encoding.schema)
    features = [matrix for each in inputs.values() for matrix in each.transform()]
    derived = [_evaluate_lookup(graph, lookup, inputs) for lookup in encoding.lookups]
    if encoding.projection:
        matrix = graph.add_node("Concat", *features, axis=1)
        derived.append(_project_features(graph, encoding.projection, matrix))
        features = [matrix]
    matrix = graph.add_node("Concat", *features, *derived, axis=1)
    return _evaluate_curves(graph, encoding.curves, matrix)


def _declare_inputs(graph: Graph, schema: Schema) -> dict[int, ColumnInput]:
    """Return the input of each used column, by its index in `schema.columns`."""
    used = {index: column for index, column in enumerate(schema.columns) if column.used}
    is_matrix = not schema.named and not any(
        column.type in ("text", "date") or column.length or column.has_number
        for column in used.values()
    )
    matrix = graph.add_input("X", np.float64, [len(schema.columns)]) if is_matrix else None

    def declare_values(index: int, column: Column) -> Symbol:
        if matrix is not None:
            return graph.add_node("Gather", matrix, np.int64(index), axis=1)
        dtype = object if column.use in ("category", "text") else np.float64
        return graph.add_input(column.name, dtype, [column.length] if column.length else [])

    # All the inputs are declared before any node, so that they keep the columns' names.
    return {
        index: ColumnInput(graph, column, declare_values(index, column))
        for index, column in used.items()
    }


def _transform_numbers(graph: Graph, column: Column, values: Symbol) -> list[Symbol]:
    for code in column.missing_codes:
        values = where(graph.equal(values, code), np.nan, values)
    local_seconds = values
    if column.parts and (table := build_offset_table(column.zone)):
        offsets = _evaluate_curves(graph, [Curve(0, *table, 0.0)], graph.unsqueeze(values, axis=1))
        local_seconds = values + graph.add_node("Gather", offsets, np.int64(0), axis=1)
    return [values, *(compute_calendar_part(local_seconds, part) for part in column.parts)]


def _evaluate_lookup(graph: Graph, lookup: Lookup, inputs: dict[int, ColumnInput]) -> Symbol:
    if lookup.tokenizer is not None:
        return sum_ngram_values(graph, lookup, inputs[lookup.columns[0]].text)
    keys = reduce(combine_keys, (inputs[index].level_keys for index in lookup.columns))
    return find_values(graph, lookup, keys)


def _project_features(graph: Graph, projection: Projection, features: Symbol) -> Symbol:
    """The counterpart of `Projection.project`."""
    offsets = where(graph.equal(features, features), features - projection.center, 0)
    clipped = minimum(maximum(offsets, -projection.limit), projection.limit)
    return graph.add_node("MatMul", clipped, projection.weights.astype(np.float64))


def _evaluate_curves(graph: Graph, curves: Sequence[Curve], features: Symbol) -> Symbol:
    """Evaluate all the curves at once, by a binary search among each one's points."""
    step_count = (max(len(curve.x) for curve in curves) - 1).bit_length()
    x, y, slopes = np.zeros((3, len(curves), 2**step_count))
    x[:] = np.inf
    for row, curve in enumerate(curves):
        points = row, slice(len(curve.x))
        x[points], y[points], slopes[points] = curve.x, curve.y, curve.compute_slope(curve.x)
    feature_indices = np.array([curve.feature for curve in curves], np.int64)
    values = graph.add_node("Gather", features, feature_indices, axis=1)
    is_present, first, last = graph.equal(values, values), x[:, 0], [c.x[-1] for c in curves]
    values = minimum(maximum(where(is_present, values, first), first), last)

    knots = graph.add_constant(x.ravel())
    index = graph.add_constant(np.arange(len(curves)) * 2**step_count, np.int64)
    for step in reversed(range(step_count)):
        next_index = index + 2**step
        index = where(values >= graph.add_node("Gather", knots, next_index), next_index, index)
    x0, y0, slope = (
        graph.add_node("Gather", each, index) for each in (knots, y.ravel(), slopes.ravel())
    )
    return where(is_present, y0 + slope * (values - x0), [curve.missing for curve in curves])
