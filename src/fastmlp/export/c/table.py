"""A table's encoding in C: from a row's struct to the networks' inputs, and its derivative."""

from functools import partial

import numpy as np

from fastmlp.export.c import syntax
from fastmlp.export.c.categories import add_level_tables, add_lookups
from fastmlp.export.c.program import Program
from fastmlp.export.c.row import add_row_struct
from fastmlp.tables.dates import build_offset_table, compute_calendar_part
from fastmlp.tables.encoding import Curve, TableEncoding
from fastmlp.tables.messages import format_list
from fastmlp.tables.schema import Schema

DOUBLE = np.dtype(np.float64)
CURVE_FIELDS = {"feature": "long", "first": "long", "last": "long", "missing": "double"}
NUMBER_FIELDS = {"offset": "size_t", "size": "size_t", "feature": "long"}
CATEGORY_FIELDS = {
    "offset": "size_t",
    "feature": "long",
    "missing_code": "long",
    "has_number": "int",
}


def add_table_encoding(program: Program, encoding: TableEncoding) -> None:
    """Define `$_row`, `$_clear_row`, `$_encode_row` and `$_add_gradient`.

    `$_encode_row` fills one array with the networks' inputs, followed by the features.
    """
    schema, curves = encoding.schema, list(encoding.curves)
    _check_columns(schema)
    names = add_row_struct(program, schema)
    # The index of each column's first feature.
    starts = {each.column: index for index, each in reversed(list(enumerate(schema.features)))}
    categories = [index for index in names if schema.columns[index].use == "category"]
    numbers = sorted(names.keys() - set(categories))
    feature_count = len(encoding.list_feature_sources())
    program.add_macros(FEATURE_COUNT=feature_count, NETWORK_INPUT_COUNT=len(curves))
    program.constants.append(
        syntax.format_string_array("columns", [column.name for column in schema.columns])
    )
    encode_statements = ["double *features = inputs + @_NETWORK_INPUT_COUNT;"]
    clear_statements = []
    if numbers:
        records = [
            (
                f"offsetof($_row, {names[i]})",
                f"{schema.columns[i].length or 1} * sizeof(double)",
                starts[i],
            )
            for i in numbers
        ]
        program.add_records("number_field", NUMBER_FIELDS, records)
        program.add_template("numbers")
        clear_statements.append("$_clear_numbers(row);")
        encode_statements.append("$_read_numbers(row, features);")
        encode_statements += _add_missing_codes(program, schema, starts)
        encode_statements += _add_calendar_parts(program, schema, starts, curves)
    if categories:
        columns = [schema.columns[index] for index in categories]
        category_records = [
            (f"offsetof($_row, {names[i]})", starts[i], column.missing_code, int(column.has_number))
            for i, column in zip(categories, columns, strict=True)
        ]
        program.add_records("category_field", CATEGORY_FIELDS, category_records)
        add_level_tables(program, columns)
        program.add_template("strings")
        program.add_template("categories")
        clear_statements += [f"row->{names[index]} = NULL;" for index in categories]
        encode_statements.append("$_read_categories(row, features);")
    if encoding.lookups:
        add_lookups(program, encoding, categories)
        encode_statements.append("$_evaluate_lookups(row, features);")
    if encoding.projection:
        for name, values in encoding.projection._asdict().items():
            program.add_constant(f"projection_{name}", values.astype(DOUBLE))
        program.add_macros(
            COLUMN_FEATURE_COUNT=len(schema.features),
            PROJECTION_COUNT=encoding.projection.weights.shape[1],
        )
        program.add_template("projection")
        encode_statements.append("$_project_features(features);")
    _add_curves(program, curves)
    encode_statements.append(
        syntax.format_loop(
            "@_NETWORK_INPUT_COUNT", "inputs[j] = $_evaluate_curve(&$_curves[j], features)"
        )
    )
    program.add_function("void $_encode_row(const $_row *row, double *inputs)", encode_statements)
    program.add_public_function(
        "Set every field to a missing value.", "void $_clear_row($_row *row)", clear_statements
    )
    _add_gradient(program, encoding, feature_count)


def _check_columns(schema: Schema) -> None:
    if names := [repr(column.name) for column in schema.columns if column.use == "text"]:
        raise ValueError(
            f"A C header takes no column with use='text': {format_list(names, len(names))}. "
            "Export to ONNX, or train without such columns (ignore=, or --ignore)."
        )


def _add_missing_codes(program: Program, schema: Schema, starts: dict[int, int]) -> list[str]:
    """Return the statements that replace the number columns' `na` codes by NAN."""
    records = [
        (starts[index], syntax.format_number(code, DOUBLE))
        for index, column in enumerate(schema.columns)
        if column.use == "number"
        for code in column.missing_codes
    ]
    if not records:
        return []
    program.add_records("na_code", {"feature": "long", "value": "double"}, records)
    feature = "features[$_na_codes[j].feature]"
    statement = f"if ({feature} == $_na_codes[j].value) {feature} = NAN"
    return [syntax.format_loop("@_NA_CODE_COUNT", statement)]


def _add_calendar_parts(
    program: Program, schema: Schema, starts: dict[int, int], curves: list[Curve]
) -> list[str]:
    """Return the statements that compute the dates' parts. Append zones' offsets to `curves`."""
    statements = []
    for index, column in enumerate(schema.columns):
        if not column.parts:
            continue
        local_seconds = f"features[{starts[index]}]"
        if table := build_offset_table(column.zone):
            local_seconds += f" + $_evaluate_curve(&$_curves[{len(curves)}], features)"
            curves.append(Curve(starts[index], *table, 0.0))
        for feature, part in enumerate(column.parts, starts[index] + 1):
            name = f"compute_{part.replace(' ', '_')}"
            formula = partial(compute_calendar_part, part=part)
            program.functions.append(syntax.format_formula(name, formula, DOUBLE))
            statements.append(f"features[{feature}] = $_{name}({local_seconds});")
    return statements


def _add_curves(program: Program, curves: list[Curve]) -> None:
    stops = np.cumsum([len(curve.x) for curve in curves])
    records = [
        (curve.feature, stop - len(curve.x), stop - 1, syntax.format_number(curve.missing, DOUBLE))
        for curve, stop in zip(curves, stops, strict=True)
    ]
    program.add_records("curve", CURVE_FIELDS, records)
    program.add_constant("curve_x", np.concatenate([curve.x for curve in curves], dtype=DOUBLE))
    program.add_constant("curve_y", np.concatenate([curve.y for curve in curves], dtype=DOUBLE))
    program.add_template("curves")


def _add_gradient(program: Program, encoding: TableEncoding, feature_count: int) -> None:
    """Define `$_add_gradient`, which backpropagates from one network input to the columns."""
    schema, feature_columns = encoding.schema, np.full(feature_count, -1, np.int64)
    for index, feature in enumerate(schema.features):
        if schema.columns[feature.column].use == "number":
            feature_columns[index] = feature.column
    program.add_constant("feature_columns", feature_columns)
    statements = [
        "const double *features = inputs + @_NETWORK_INPUT_COUNT;",
        "const long feature = $_curves[i].feature;",
        "derivative *= $_compute_slope(&$_curves[i], features);",
        "if ($_feature_columns[feature] >= 0) gradient[$_feature_columns[feature]] += derivative;",
    ]
    if encoding.projection:
        statements.append("$_backpropagate_projection(features, feature, derivative, gradient);")
    program.add_function(
        "void $_add_gradient(const double *inputs, long i, double derivative, double *gradient)",
        statements,
    )
