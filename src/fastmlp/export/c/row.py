"""The struct that holds one row of a table, with a field for each column that is used."""

import re
import unicodedata
from itertools import count

from fastmlp.export.c import syntax
from fastmlp.export.c.program import Program
from fastmlp.tables.columns import Column
from fastmlp.tables.schema import Schema

MAX_FIELD_NAME_LENGTH = 56  # With a suffix, it stays within C99's 63 significant characters.
# The keywords of C and C++, and the lower-case macros of common compilers and system headers.
RESERVED_NAME = re.compile(
    r"""
    alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|char(8|16|32)_t
    |class|co_await|co_return|co_yield|compl|concept|const|const_cast|consteval|constexpr
    |constinit|continue|contract_assert|decltype|default|delete|do|double|dynamic_cast|else|enum
    |explicit|export|extern|false|float|for|friend|goto|if|inline|int|long|mutable|namespace|new
    |noexcept|not|not_eq|nullptr|operator|or|or_eq|private|protected|public|register
    |reinterpret_cast|requires|restrict|return|short|signed|sizeof|static|static_assert
    |static_cast|struct|switch|template|this|thread_local|throw|true|try|typedef|typeid|typename
    |typeof|typeof_unqual|union|unsigned|using|virtual|void|volatile|wchar_t|while|xor|xor_eq
    |complex|errno|imaginary|math_errhandling|noreturn|stderr|stdin|stdout|st_[acm]time
    |cdecl|far|i386|interface|linux|mips|near|pascal|small|sparc|sun|unix
    """,
    re.VERBOSE,
)


def add_row_struct(program: Program, schema: Schema) -> dict[int, str]:
    """Define `$_row`, and return each field's name by its column's index."""
    names = _assign_field_names(schema)
    fields = [_format_field(schema.columns[index], name) for index, name in names.items()]
    comment = (
        "/* One row. A missing value is NAN or NULL, and a date is seconds since 1970, UTC. */"
    )
    program.interface.append(f"{comment}\n{syntax.format_struct('row', fields)}")
    return names


def _format_field(column: Column, name: str) -> str:
    c_type = "const char *" if column.use == "category" else "double "
    length = f"[{column.length}]" if column.length else ""
    # The literal escapes the characters that could end the comment.
    return f"{c_type}{name}{length}; /* {column.use}: {syntax.format_string(column.name)} */"


def _assign_field_names(schema: Schema) -> dict[int, str]:
    """Return distinct identifiers. A column whose name is already valid keeps that name."""
    stems = {i: _make_field_name(each.name) for i, each in enumerate(schema.columns) if each.used}
    names = {i: stem for i, stem in stems.items() if stem == schema.columns[i].name}
    assigned = set(names.values())
    for index in sorted(stems.keys() - names.keys()):
        name, suffixes = stems[index], count(2)
        while name in assigned:
            name = f"{stems[index].rstrip('_')}_{next(suffixes)}"
        names[index] = name
        assigned.add(name)
    return dict(sorted(names.items()))


def _make_field_name(column_name: str) -> str:
    """Return an identifier without accents, and in lower case so that it is not a macro's name."""
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", column_name).casefold())
    name = syntax.make_identifier(re.sub(r"\W", "_", text), "column")[:MAX_FIELD_NAME_LENGTH]
    return f"{name}_" if RESERVED_NAME.fullmatch(name) else name
