"""ONNX nodes that find a category's code, and the spellings that they match."""

import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import product
from typing import Any

from fastmlp.export.onnx.graph import Graph
from fastmlp.export.onnx.text import TextColumn
from fastmlp.export.symbols import Symbol
from fastmlp.model.primitives import where
from fastmlp.tables.columns import RARE_CODE, Column
from fastmlp.tables.labels import format_label, get_label_key, normalize_text
from fastmlp.tables.parsing import BOOLEANS, MISSING_MARKERS

NOT_FOUND = -1
MAX_EXACT_INTEGER = 2**53  # Beyond it, float64 merges integers that differ as text.

_CASE_CONVERSIONS: tuple[Callable[[str], str], ...] = (str, str.lower, str.upper, str.title)
_TO_FULL_WIDTH = {code: code + 0xFEE0 for code in range(ord("!"), ord("~") + 1)}
_WIDTH_TRANSLATIONS: tuple[dict[int, int], ...] = (
    {},
    _TO_FULL_WIDTH,
    _TO_FULL_WIDTH | {ord(" "): 0x3000},
)


def find_number_codes(graph: Graph, column: Column, values: Symbol) -> Symbol:
    """The counterpart of `Column.find_code` for a column of numbers."""
    codes = _look_up_codes(graph, column, values, list_numbers(column), RARE_CODE)
    return where(graph.equal(values, values), codes, column.missing_code)


def find_text_codes(graph: Graph, column: Column, text: TextColumn) -> Symbol:
    """The counterpart of `Column.find_code` for strings: try each normal form in turn."""
    codes = _look_up_codes(graph, column, text.stripped, MISSING_MARKERS, RARE_CODE)
    numbers = [number for number in list_numbers(column) if abs(number) < MAX_EXACT_INTEGER]
    for values, keys in (  # In rising order of precedence.
        (text.numbers, _select_unambiguous(column, numbers)),
        (text.lowered, _select_unambiguous(column, _list_spellings(column))),
        (text.cells, column.categories),
    ):
        found = _look_up_codes(graph, column, values, keys, NOT_FOUND)
        codes = where(found > NOT_FOUND, found, codes)
    return text.remove_sentinel(codes)


def _look_up_codes(
    graph: Graph, column: Column, values: Symbol, keys: Iterable[Any], default: int
) -> Symbol:
    """Return `column.find_code` for the values that are among `keys`, and else `default`."""
    return graph.map_values(values, {key: column.find_code(key) for key in keys}, default)


def list_numbers(column: Column) -> list[float]:
    """Return the values of the labels that are numbers."""
    keys = map(get_label_key, (*column.categories, *column.na))
    return [0.0, *(float(key) for key in keys if isinstance(key, Decimal | float))]


def _list_spellings(column: Column) -> list[str]:
    """Return the labels' common spellings, with ASCII letters in lower case like `lowered`."""
    spellings = (
        (change_case(text) + suffix).translate(translation)
        for label in (*column.categories, *column.na, *BOOLEANS)
        for text, change_case, suffix, translation in product(
            _list_text_forms(label.strip()),
            _CASE_CONVERSIONS,
            ("", "."),
            _WIDTH_TRANSLATIONS,
        )
    )
    return list(dict.fromkeys(text.encode().lower().decode() for text in spellings))


def _list_text_forms(label: str) -> list[str]:
    normalized = normalize_text(label)
    forms = label, label.replace(".", ","), normalized, unicodedata.normalize("NFD", normalized)
    return list(dict.fromkeys(forms))


def _select_unambiguous(column: Column, cells: Iterable[Any]) -> list[Any]:
    """Return the cells that match a level or a marker by more than their exact spelling."""
    keys = column.level_index.by_key.keys() | map(get_label_key, column.na)
    return [
        cell
        for cell in cells
        if get_label_key(format_label(cell)) in keys and column.find_code(cell) != RARE_CODE
    ]
