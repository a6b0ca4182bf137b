"""Upgrades of what earlier releases saved or pickled. Every migration is here."""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from fastmlp.predictor import Predictor
from fastmlp.tables.encoding import TableEncoding
from fastmlp.tables.formats import ColumnFormat
from fastmlp.tables.schema import FileSchema

_VERSION_1_TYPES: dict[str, Any] = {"integer": "number", "datetime": "date", "verbatim": "text"}

_ADDED_TABULAR_PARAMETERS = {
    "preset": "tuned",
    "n_estimators": None,
    "dropout": None,
    "batch_size": None,
    "loss": "squared_error",
    "power": 1.5,
    "monotonic_cst": None,
}
_PLAIN_NETWORK_PARAMETERS = (
    "hidden_layer_sizes", "activation", "solver", "learning_rate", "weight_decay", "epochs",
)  # fmt: skip

RENAMED_STATE_FIELDS = {
    "random": "rng",
    "draws": "dropout_step_count",
    "rule": "update_rule",
    "steps": "step_count",
    "slowdown": "learning_rate_scale",
    "best": "best_score",
    "stale": "no_improvement_count",
}
"""The field names of `training.state.State` in pickles of release 0.1.0, and their new names."""


def migrate_tabular_parameters(values: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    """Return `values` with those of the parameters `names` that release 0.1.0 did not have.

    That release had no `preset`: setting any hyperparameter selected the plain network.
    """
    defaults = {name: value for name, value in _ADDED_TABULAR_PARAMETERS.items() if name in names}
    if any(values.get(name) is not None for name in _PLAIN_NETWORK_PARAMETERS):
        defaults["preset"] = "plain"
    return {**defaults, **values}


def migrate_file_formats(predictor: Predictor, table: Mapping[str, Any]) -> Mapping[str, Any]:
    """Move version 1's `table["formats"]` into the predictor's schema, and return the rest.

    The labels that it listed are dropped: they include the values of columns that were left out.
    """
    encoding = predictor.encoding
    if not (
        isinstance(encoding, TableEncoding) and {"formats", "targets", "held_out"} <= table.keys()
    ):
        return table
    if old := table["formats"]:
        try:
            formats = {
                each["name"]: ColumnFormat(
                    each["name"],
                    _VERSION_1_TYPES.get(each["type"], each["type"]),
                    convention=each.get("convention"),
                    unit=each.get("unit"),
                    na=tuple(old["na"]),
                )
                for each in old["columns"]
            }
            file_schema = FileSchema(formats, bool(old["header"]), old["encoding"])
            schema = encoding.schema.add_file_schema(file_schema, table["targets"])
        except (KeyError, TypeError) as error:
            raise ValueError(f"table.formats is malformed: {error!r}.") from error
        predictor.encoding = replace(encoding, schema=schema)
    return {key: value for key, value in table.items() if key != "formats"}
