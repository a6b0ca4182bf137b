"""The tables that find a category's code and its lookups' values. They hold hashes, not text."""

import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from enum import IntEnum
from functools import cache, reduce

import numpy as np

from fastmlp.export.c import syntax
from fastmlp.export.c.program import Program
from fastmlp.tables import hashing
from fastmlp.tables.columns import FIRST_LEVEL_CODE, RARE_CODE, Column
from fastmlp.tables.encoding import TableEncoding
from fastmlp.tables.labels import LabelIndex, get_label_key, normalize_text
from fastmlp.tables.parsing import BOOLEANS, MISSING_MARKERS

FNV_OFFSET_BASIS, FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3
CODE_POINT_LIMIT = 0x30000  # No character from here on has a case or a decomposition.
NUMBER_CHARACTERS = "0123456789+-.,e"
LOOKUP_FIELDS = {
    "*keys": "const uint64_t",
    "*values": "const float",
    **dict.fromkeys(["key_count", "width", "feature", "first", "second"], "long"),
    **dict.fromkeys(["min_length", "max_length", "splits_characters"], "int"),  # Of n-grams.
}


class Form(IntEnum):
    """What a key is the hash of."""

    EXACT, FOLDED, NUMERIC, MARKER = range(4)


def add_level_tables(program: Program, columns: Sequence[Column]) -> None:
    """Define the data of `$_find_code`, the counterpart of `Column.find_code`."""
    code_by_key = {_hash_values(0, Form.MARKER, marker.encode()): 0 for marker in MISSING_MARKERS}
    folded_texts = [NUMBER_CHARACTERS]
    for index, column in enumerate(columns):
        for label in (*column.categories, *column.na):
            key = _hash_values(index, Form.EXACT, _encode_text(label))
            code_by_key[key] = column.find_code(label if label.strip() else None)
        codes = _get_codes_by_label_key(column)
        for label_key, code in codes.items():
            if isinstance(label_key, Decimal | float):
                digits = _list_significant_digits(Decimal(label_key))
                code_by_key[_hash_values(index, Form.NUMERIC, digits)] = code
        for spelling in _list_spellings(column):
            if (label_key := get_label_key(spelling)) in codes:
                folded_texts.append("".join(map(_fold_character, spelling)))
                key = _hash_values(index, Form.FOLDED, _encode_text(folded_texts[-1]))
                code_by_key[key] = codes[label_key]
    keys = sorted(code_by_key)
    program.add_constant("level_keys", np.array(keys, np.uint64))
    program.add_constant("level_codes", np.array([code_by_key[key] for key in keys], np.int64))
    characters = _select_characters("\n".join(folded_texts))
    program.add_constant("characters", np.array(list(map(ord, characters)), np.uint64))
    program.constants.append(
        syntax.format_string_array("folded_characters", list(characters.values()))
    )
    max_length = max(len(_encode_text(text)) for text in folded_texts)
    program.add_macros(
        **{form.name: form.value for form in Form},
        FORM_COUNT=len(Form),
        RARE_CODE=RARE_CODE,
        LEVEL_KEY_COUNT=len(keys),
        CHARACTER_COUNT=len(characters),
        MAX_FOLDED_LENGTH=max(max_length, hashing.MAX_NUMERIC_TEXT_LENGTH),
    )


def add_lookups(program: Program, encoding: TableEncoding, column_indices: Sequence[int]) -> None:
    """Define `$_evaluate_lookups`. `column_indices` has the schema's index of each category."""
    records, feature = [], len(encoding.schema.features)
    for index, lookup in enumerate(encoding.lookups):
        first, second, *_ = (*map(column_indices.index, lookup.columns), -1)
        lengths = hashing.NGRAM_LENGTHS[lookup.tokenizer] if lookup.tokenizer else (0,)
        records.append((
            program.add_constant(f"lookup_keys{index}", lookup.keys.astype(np.uint64)),
            program.add_constant(f"lookup_values{index}", lookup.values.astype(np.float32)),
            *lookup.values.shape, feature, first, second,
            min(lengths), max(lengths), int(lookup.tokenizer == "characters"),
        ))  # fmt: skip
        feature += lookup.values.shape[1]
    program.add_records("lookup", LOOKUP_FIELDS, records)
    program.add_macros(
        KEY_MODULUS=f"{hashing.KEY_MODULUS}ull",
        KEY_MULTIPLIER=f"{hashing.KEY_MULTIPLIER}ull",
        MAX_NUMERIC_LEVEL=hashing.MAX_NUMERIC_LEVEL,
        NUMERIC_LEVEL_SCALE=hashing.NUMERIC_LEVEL_SCALE,
        MAX_NUMERIC_TEXT_LENGTH=hashing.MAX_NUMERIC_TEXT_LENGTH,
        MAX_NGRAM_LENGTH=max(map(max, hashing.NGRAM_LENGTHS.values())),
        END_MARK=syntax.format_string(hashing.END_MARK),
    )
    program.add_template("lookups")


def _get_codes_by_label_key(column: Column) -> dict[Hashable, int]:
    """Return the code for each unambiguous key. A level wins over a marker."""
    levels = {key: FIRST_LEVEL_CODE + index for key, index in column.level_index.by_key.items()}
    return dict.fromkeys(LabelIndex(column.na).by_key, column.missing_code) | levels


def _list_spellings(column: Column) -> Iterator[str]:
    """Yield the spellings that folding does not relate: with and without a final period."""
    for label in (*column.categories, *column.na, *BOOLEANS):
        if text := normalize_text(label):
            yield from (text, f"{text}.")


def _list_significant_digits(number: Decimal) -> list[int]:
    """Return what `$_parse_number` hashes: the digits, then the exponent and the sign as one."""
    sign, digits, exponent = number.as_tuple()
    significant = bytes(digits).rstrip(b"\0")
    last_exponent = int(exponent) + len(digits) - len(significant)
    return [*significant, 2 * last_exponent + sign] if significant else []


def _hash_values(category_index: int, form: Form, values: Iterable[int]) -> int:
    """Return the 64-bit FNV-1a hash of a seed and `values`."""
    seeded_values = (len(Form) * category_index + form, *values)
    return reduce(lambda h, value: (h ^ value) * FNV_PRIME % 2**64, seeded_values, FNV_OFFSET_BASIS)


def _encode_text(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _fold_character(character: str) -> str:
    """Return a character's normal form, decomposed so that it does not depend on its neighbours."""
    return unicodedata.normalize("NFD", normalize_text(character)) or " "


def _select_characters(folded_text: str) -> dict[str, str]:
    """Return the non-ASCII characters that fold to a part of `folded_text`, with their forms."""
    alphabet = set(folded_text)
    return {
        character: folded
        for character, folded in _list_foldable_characters()
        if alphabet.issuperset(folded) and folded in folded_text
    }


@cache
def _list_foldable_characters() -> list[tuple[str, str]]:
    candidates = (
        character
        for character in map(chr, range(0x80, CODE_POINT_LIMIT))
        if unicodedata.normalize("NFKD", character).casefold() != character
    )
    return [(each, folded) for each in candidates if (folded := _fold_character(each)) != each]
