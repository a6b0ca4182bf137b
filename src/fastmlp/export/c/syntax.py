"""Formatting of C literals, arrays and functions. `$` and `@` stand for the header's prefixes."""

import math
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from fastmlp.export.symbols import Symbol, Writer
from fastmlp.model.primitives import Array, Values

C_TYPES = {"float32": "float", "float64": "double", "int64": "long", "uint64": "uint64_t"}
EXPRESSIONS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "maximum": "{0} < {1} ? {1} : {0}",
    "minimum": "{0} > {1} ? {1} : {0}",
    "where": "{} ? {} : {}",
    "ones_like": "1",
    "abs": "fabs{f}({})",
}
"""Any other operation has the same name in math.h."""


def make_identifier(text: str, default_prefix: str) -> str:
    """Return `text` as a C identifier. Non-ASCII letters become code points, to stay distinct."""
    name = re.sub(r"[\W_]+", "_", text.encode("ascii", "backslashreplace").decode()).strip("_")
    return name if name[:1].isalpha() else f"{default_prefix}_{name}".rstrip("_")


def get_float_suffix(dtype: np.dtype[Any]) -> str:
    return "f" if dtype == np.float32 else ""


def format_number(value: float, dtype: np.dtype[Any]) -> str:
    """Return the shortest C literal that round-trips `value` in `dtype`."""
    if dtype.kind in "iu":
        return f"{value}{'ull' * (dtype.kind == 'u')}"
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{dtype.type(value)!s}{get_float_suffix(dtype)}"


def format_string(text: str) -> str:
    """Return a UTF-8 C string literal. Octal escapes replace quotes, trigraphs and non-ASCII."""
    characters = text.encode(errors="backslashreplace").decode("latin-1")
    return (
        '"'
        + re.sub(r"[^A-Za-z0-9 _.,:+()-]", lambda match: f"\\{ord(match[0]):03o}", characters)
        + '"'
    )


def format_array(name: str, values: Array) -> str:
    literals = [format_number(value, values.dtype) for value in values.flat]
    rows = (", ".join(literals[start : start + 6]) for start in range(0, len(literals), 6))
    return format_definition(f"{C_TYPES[values.dtype.name]} $_{name}[{values.size}]", rows)


def format_string_array(name: str, texts: list[str]) -> str:
    return format_definition(f"char *const $_{name}[{len(texts)}]", map(format_string, texts))


def format_struct(name: str, fields: Iterable[str]) -> str:
    return "typedef struct {\n    " + "\n    ".join(fields) + f"\n}} $_{name};"


def format_loop(count: int | str, statement: str) -> str:
    """Return a loop that runs `statement` for j in range(count)."""
    return f"for (long j = 0; j < {count}; j++) {statement};"


def format_function(signature: str, statements: Iterable[str]) -> str:
    body = textwrap.indent("\n".join(statements), "    ")
    return f"static inline {signature}\n{{\n{body}\n}}"


def format_formula(
    name: str,
    formula: Callable[[Values], Values],
    dtype: np.dtype[Any],
    expressions: Mapping[str, str] = EXPRESSIONS,
) -> str:
    """Return the definition of a C function `name` that computes `formula`."""
    writer, real = _StatementWriter(dtype, expressions), C_TYPES[dtype.name]
    result = formula(Symbol(writer, "z", dtype))
    used_names = {result.name}
    statements = [f"return {result.name};"]
    for variable, declaration in reversed(writer.declarations.items()):
        if variable in used_names:  # An unused variable would cause a warning.
            statements.insert(0, declaration)
            used_names.update(re.findall(r"\w+", declaration))
    return format_function(
        f"{real} $_{name}({real} z)", ["(void)z;"] * ("z" not in used_names) + statements
    )


class _StatementWriter(Writer):
    """Records each operation as the declaration of a C constant."""

    def __init__(self, dtype: np.dtype[Any], expressions: Mapping[str, str]) -> None:
        self.dtype, self.expressions = dtype, expressions
        self.declarations: dict[str, str] = {}

    def write(self, operation: str, *operands: Any) -> Symbol:
        terms = [
            operand.name if isinstance(operand, Symbol) else format_number(operand, self.dtype)
            for operand in operands
        ]
        template = self.expressions.get(operation, operation + "{f}({})")
        expression = template.format(*terms, f=get_float_suffix(self.dtype))
        c_type = "int" if operation.startswith("greater") else C_TYPES[self.dtype.name]
        name = f"t{len(self.declarations)}"
        self.declarations[name] = f"const {c_type} {name} = {expression};"
        return Symbol(self, name, self.dtype)


def format_definition(declaration: str, rows: Iterable[str]) -> str:
    return f"static const {declaration} = {{\n    " + ",\n    ".join(rows) + "\n};"
