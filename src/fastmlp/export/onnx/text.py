"""ONNX nodes for a column of strings: its normal forms, numbers, tokens and hashes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastmlp.export.onnx.graph import CONTRIB_DOMAIN, Graph
from fastmlp.export.symbols import Symbol
from fastmlp.tables.columns import FIRST_NUMBER
from fastmlp.tables.hashing import (
    END_MARK,
    MAX_NUMERIC_TEXT_LENGTH,
    NUMERIC_TEXT,
    TOKEN_PATTERNS,
    Tokenizer,
)

# The string operators fail on a batch that is empty or all blank. This row prevents that, and it
# has a number and enough tokens for the longest n-gram.
SENTINEL_ROW = "0 0 0 0"
NOT_A_NUMBER = "1e300"  # Larger than any number that is matched by its value.
BLANK_PATTERN = r"[\t-\r\x1c-\x1f\x85\pZ]*"  # The characters that `str.strip` removes.
OVERLONG_PATTERN = f"(?s).{{{MAX_NUMERIC_TEXT_LENGTH}}}.+"


@dataclass(frozen=True, eq=False)
class TextColumn:
    """A string input. Every symbol has a last row for `SENTINEL_ROW`: see `remove_sentinel`."""

    graph: Graph
    cells: Symbol

    @classmethod
    def from_input(cls, graph: Graph, values: Symbol) -> Self:
        return cls(
            graph, graph.add_node("Concat", values, np.array([SENTINEL_ROW], object), axis=0)
        )

    def remove_sentinel(self, values: Symbol) -> Symbol:
        return self.graph.slice_axis(values, 0, -1, axis=0)

    @cached_property
    def is_blank(self) -> Symbol:
        return self._match_pattern(BLANK_PATTERN)

    @cached_property
    def stripped(self) -> Symbol:
        """The cells without leading and trailing spaces, and "" for a blank one."""
        cells = self.graph.where(self.is_blank, "", self.cells)
        parts = self.graph.add_node("StringSplit", cells, maxsplit=0, extra_output_count=1)
        return self.graph.add_node("Gather", parts, np.int64(0), axis=1)

    @cached_property
    def lowered(self) -> Symbol:
        """The stripped cells with their ASCII letters in lower case."""
        return self.graph.add_node(
            "StringNormalizer", self.stripped, case_change_action="LOWER", locale="C"
        )

    @cached_property
    def numbers(self) -> Symbol:
        """Each cell's value in float64, or that of `NOT_A_NUMBER`."""
        text = self.graph.where(self._match_pattern(NUMERIC_TEXT), self.cells, NOT_A_NUMBER)
        text = self.graph.where(self._match_pattern(OVERLONG_PATTERN), NOT_A_NUMBER, text)
        return self.graph.cast(text, np.float64)

    def find_first_numbers(self) -> Symbol:
        """The counterpart of `find_first_number`."""
        matches = self._find_matches(self.cells, FIRST_NUMBER, padding="nan")
        first_matches = self.graph.add_node("Gather", matches, np.int64(0), axis=1)
        return self.graph.cast(first_matches, np.float64)

    def split_tokens(self, tokenizer: Tokenizer) -> Symbol:
        """The counterpart of `split_tokens`: a (rows, tokens) matrix, padded with ""."""
        text = self.graph.add_node("StringConcat", self.lowered, np.array(END_MARK, object))
        text = self.graph.add_node("StringConcat", np.array(END_MARK, object), text)
        return self._find_matches(text, TOKEN_PATTERNS[tokenizer], padding="")

    def _match_pattern(self, pattern: str) -> Symbol:
        return self.graph.add_node("RegexFullMatch", self.cells, dtype=bool, pattern=pattern)

    def _find_matches(self, text: Symbol, pattern: str, padding: str) -> Symbol:
        options: dict[str, Any] = {
            "tokenexp": pattern,
            "pad_value": padding,
            "mark": 0,
            "mincharnum": 1,
        }
        return self.graph.add_node("Tokenizer", text, domain=CONTRIB_DOMAIN, **options)


def hash_strings(graph: Graph, text: Symbol) -> Symbol:
    """Return the unsigned 32-bit MurmurHash3 of each string, in int64."""
    hashes = graph.add_node("MurmurHash3", text, dtype=np.uint32, domain=CONTRIB_DOMAIN, positive=1)
    return graph.cast(hashes, np.int64)
