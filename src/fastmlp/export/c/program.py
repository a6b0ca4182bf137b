"""The header under construction. `$` and `@` stand for the prefixes of its names and its macros."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files

from fastmlp.export.c import syntax
from fastmlp.model.primitives import Array


@dataclass
class Program:
    """The parts of the header, in their order."""

    interface: list[str] = field(default_factory=list)
    macros: list[str] = field(default_factory=list)
    constants: list[str] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)

    def add_macros(self, **values: object) -> None:
        self.macros += [f"#define @_{name} {value}" for name, value in values.items()]

    def add_constant(self, name: str, values: Array) -> str:
        """Define a constant array and return its C name."""
        self.constants.append(syntax.format_array(name, values))
        return f"$_{name}"

    def add_records(
        self, name: str, types: Mapping[str, str], records: Sequence[Sequence[object]]
    ) -> None:
        """Define the struct `$_name`, the array `$_names` and its length `@_NAME_COUNT`."""
        fields = (f"{c_type} {field_name};" for field_name, c_type in types.items())
        rows = ("{" + ", ".join(map(str, record)) + "}" for record in records)
        self.add_macros(**{f"{name.upper()}_COUNT": len(records)})
        self.constants += [
            syntax.format_struct(name, fields),
            syntax.format_definition(f"$_{name} $_{name}s[{len(records)}]", rows),
        ]

    def add_function(self, signature: str, statements: Iterable[str]) -> None:
        self.functions.append(syntax.format_function(signature, statements))

    def add_public_function(self, comment: str, signature: str, statements: Iterable[str]) -> None:
        self.interface.append(f"/* {comment} */\nstatic inline {signature};")
        self.add_function(signature, statements)

    def add_template(self, name: str) -> None:
        """Append the functions of `templates/name.h`."""
        path = files(__package__) / "templates" / f"{name}.h"
        self.functions.append(path.read_text("ascii").strip())
