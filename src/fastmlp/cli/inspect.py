"""`fastmlp inspect`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from fastmlp.cli import options, terminal
from fastmlp.explain.formatting import format_count, format_names, format_number

if TYPE_CHECKING:
    from fastmlp.tables.reading import ReadOptions


@options.add_read_options
def inspect(
    read_options: ReadOptions,
    file: Annotated[
        str, Argument(metavar="FILE_OR_MODEL", help="A table, - for standard input, or a model.")
    ],
    as_json: options.Json = False,
) -> None:
    """Show how a table is read and would be used, or what a model holds."""
    if _is_model(Path(file)):
        result, print_result = _describe_model(Path(file)), _print_model
    else:
        result, print_result = _describe_table(file, read_options), _print_table
    (terminal.print_json if as_json else print_result)(result)


def _is_model(path: Path) -> bool:
    """Return whether `path` is a model, which starts with an 8-byte length and then JSON."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"' or path.suffix == ".fastmlp"


def _describe_table(file: str, read_options: ReadOptions) -> dict[str, Any]:
    from fastmlp.tables.reading.table import load_table
    from fastmlp.tables.schema import Schema
    from fastmlp.tables.summary import summarize_columns

    table = load_table(file, read_options)
    terminal.Notes().add(*table.notes)
    columns = summarize_columns(table.frame, Schema.infer(table.frame).columns)
    return {"rows": len(table.frame), "columns": columns}


def _print_table(table: Mapping[str, Any], /) -> None:
    columns = table["columns"]
    terminal.print_lines(
        f"{format_count(table['rows'], 'row')}, {format_count(len(columns), 'column')}", ""
    )
    rows = [
        (c["name"], c["type"], f"{c['missing']:,}", format_number(c["mean"]), c["use"])
        for c in columns
    ]
    terminal.print_table([("Column", "Type", "Missing", "Mean", "Use"), *rows], "<<>><")


def _describe_model(path: Path) -> dict[str, Any]:
    from fastmlp.explain.summary import summarize_architecture
    from fastmlp.serving.loaded_model import LoadedModel

    loaded = LoadedModel(path, None, terminal.print_note)
    summary, importances = summarize_architecture(loaded.architecture), loaded.stored.importances
    if loaded.schema is None:
        names = loaded.input_names or [f"x{index}" for index in range(summary.inputs)]
        columns = [(name, "number", "number") for name in names]
    else:
        columns = [(column.name, column.type, column.use) for column in loaded.schema.columns]
    labels = [str(label) for label in loaded.classes.labels] if loaded.classes else []
    positive_index = loaded.find_positive_index(None, None)
    return {
        "kind": loaded.stored.kind,
        "targets": loaded.target_names,
        "classes": labels or None,
        "positive": None if positive_index is None else labels[positive_index],
        "constraints": {
            name: "increasing" if direction > 0 else "decreasing"
            for name, direction in loaded.list_constraints().items()
        },
        "rows": loaded.schema and loaded.schema.rows,
        "networks": len(loaded.predictor.models),
        "layers": [layer._asdict() for layer in summary.layers],
        "parameters": sum(
            summarize_architecture(m.architecture).parameters for m in loaded.predictor.models
        ),
        "columns": [
            {
                "name": name,
                "type": column_type,
                "use": use,
                "importance": None if importances is None else float(importances[index]),
            }
            for index, (name, column_type, use) in enumerate(columns)
        ],
        "held_out": loaded.stored.table.get("held_out"),
        "scores": loaded.stored.table.get("scores", []),
    }


def _print_model(model: Mapping[str, Any], /) -> None:
    networks, layers = format_count(model["networks"], "network"), model["layers"]
    terminal.print_lines(
        f"{model['kind']}: {networks}, {format_count(model['parameters'], 'parameter')}"
    )
    fields = {
        "Layers": ", ".join(f"{layer['units']} {layer['kind']}" for layer in layers),
        "Predicts": format_names(model["targets"]),
        "Classes": format_names(model["classes"] or []),
        "Trained on": model["rows"] and format_count(model["rows"], "row"),
    }
    subject = "prediction" if model["positive"] is None else f"probability of {model['positive']!r}"
    for direction in ("increasing", "decreasing"):
        names = [name for name, each in model["constraints"].items() if each == direction]
        fields[f"The {subject} is {direction} in"] = format_names(names, len(names))
    terminal.print_lines(*(f"{name}: {value}" for name, value in fields.items() if value), "")
    rows = [
        (
            c["name"],
            c["type"],
            c["use"],
            "-" if c["importance"] is None else f"{c['importance']:.1%}",
        )
        for c in model["columns"]
    ]
    terminal.print_table([("Column", "Type", "Use", "Importance"), *rows], "<<<>")
    if model["held_out"]:
        terminal.print_lines("")
        terminal.print_holdout(model["held_out"], model["scores"])
