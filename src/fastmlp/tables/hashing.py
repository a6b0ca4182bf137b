"""Turn a column's cells into integer keys: one for a level, and one for each n-gram of a text.

A model stores the keys and never the text. The ONNX export computes the same keys.
"""

import re
from array import array
from functools import partial
from typing import Any, Literal, NamedTuple

import mmh3
import numpy as np

from fastmlp.model.primitives import Array, Values
from fastmlp.tables.columns import RARE_CODE, Column
from fastmlp.tables.labels import NUMERIC_LABEL, format_label
from fastmlp.tables.values import ColumnValues

type Tokenizer = Literal["words", "characters"]

KEY_MODULUS = 2**40 - 87  # A prime, and small enough that `combine_keys` fits in 64 bits.
KEY_MULTIPLIER = 4_194_301
MAX_NUMERIC_LEVEL = 1e15  # A larger number is hashed as text, as float64 would round it.
NUMERIC_LEVEL_SCALE = 1000  # Numeric levels are told apart to 3 decimals.
MAX_NUMERIC_TEXT_LENGTH = 200  # ONNX Runtime cannot parse a number beyond float64's range.
NUMERIC_TEXT = rf"[\t-\r ]*{NUMERIC_LABEL}[\t-\r ]*"

# The syntax is common to Python and to RE2, which ONNX Runtime uses. A word is a run of letters
# or of digits, or one character of a script without spaces, or one emoji.
TOKEN_PATTERNS: dict[Tokenizer, str] = {
    "words": "[a-z\u00c0-\u1fff]+|[0-9]+|[!?\u3040-\ud7af\U0001f300-\U0001faff]",
    "characters": "[^\n]",
}
NGRAM_LENGTHS: dict[Tokenizer, tuple[int, ...]] = {"words": (1, 2), "characters": (2, 3, 4)}
END_MARK = "\x03"  # Is put around a text that is split into characters.

_NUMERIC_TEXT = re.compile(NUMERIC_TEXT)
_TOKEN_REGEXES = {name: re.compile(pattern) for name, pattern in TOKEN_PATTERNS.items()}


class Terms(NamedTuple):
    """A sparse (rows, keys) matrix in coordinate form. Equal coordinates add up."""

    row_indices: Array
    keys: Array
    scales: Array  # One for each row, as the value of all its entries.


def combine_keys(first: Values, second: Values) -> Values:
    """Return the key of an ordered pair of keys."""
    return (first * KEY_MULTIPLIER + second) % KEY_MODULUS


def hash_levels(column: Column, values: ColumnValues) -> Array:
    """Return each row's key."""
    return values.map_cells(partial(hash_level, column)).astype(np.int64)


def hash_level(column: Column, cell: Any) -> int:
    """Return a cell's key. Every spelling of a level has the same one."""
    if (code := column.find_code(cell)) != RARE_CODE:
        return int(combine_keys(-code, 0))
    label = "" if cell is None else format_label(cell)
    is_number = len(label) <= MAX_NUMERIC_TEXT_LENGTH and _NUMERIC_TEXT.fullmatch(label)
    if is_number and abs(float(label)) < MAX_NUMERIC_LEVEL:
        return int(combine_keys(round(float(label) * NUMERIC_LEVEL_SCALE), 0))
    return int(combine_keys(_hash_text(_lower_ascii(label.strip(" "))), 0))


def hash_ngrams(values: ColumnValues, tokenizer: Tokenizer) -> Terms:
    """Return the n-grams of each distinct cell."""
    keys, counts, scales = array("q"), [], []
    for cell in values.distinct[0]:
        cell_keys, scale = hash_cell_ngrams(cell, tokenizer)
        keys.fromlist(cell_keys)
        counts.append(len(cell_keys))
        scales.append(scale)
    return Terms(np.arange(len(counts)).repeat(counts), np.array(keys, np.int64), np.array(scales))


def hash_cell_ngrams(cell: Any, tokenizer: Tokenizer) -> tuple[list[int], float]:
    """Return the keys of a cell's n-grams, and their scale: 1 / sqrt(its number of tokens)."""
    lengths, result = NGRAM_LENGTHS[tokenizer], []
    keys = token_keys = list(map(_hash_text, split_tokens(cell, tokenizer)))
    for length in range(1, lengths[-1] + 1):
        if length > 1:
            keys = list(map(combine_keys, keys, token_keys[length - 1 :], strict=False))
        if length in lengths:
            result += keys
    return result, max(len(token_keys), 1) ** -0.5


def split_tokens(cell: Any, tokenizer: Tokenizer) -> list[str]:
    text = _lower_ascii("" if cell is None else format_label(cell).strip(" "))
    return _TOKEN_REGEXES[tokenizer].findall(f"{END_MARK}{text}{END_MARK}")


def _lower_ascii(text: str) -> str:
    """Lower the letters that ONNX Runtime lowers in every locale."""
    return text.encode(errors="replace").lower().decode()


def _hash_text(text: str) -> int:
    return mmh3.hash(text, 0, False)
