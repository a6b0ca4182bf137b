"""The contents of a model file, and the functions that write and read it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastmlp.files import write_atomically
from fastmlp.model.primitives import Array
from fastmlp.predictor import Predictor
from fastmlp.storage.container import Tensors, build_container, read_container
from fastmlp.storage.fields import FieldReader, extract_tensors
from fastmlp.storage.json_values import from_json, to_json
from fastmlp.storage.migration import migrate_file_formats, migrate_tabular_parameters
from fastmlp.storage.serialization import deserialize_predictor, serialize_predictor
from fastmlp.storage.validation import check_length, validate_predictor
from fastmlp.tables.encoding import TableEncoding

HISTORY_KEYS = ("loss", "validation_loss", "validation_score")
OPTIONAL_HISTORY_KEYS = ("penalty", "validation_epochs")


@dataclass(frozen=True, eq=False)
class Stored:
    """A fitted model as plain data.

    Attributes
    ----------
    kind
        The class name, such as "MLPClassifier".
    predictor
        The encoding and the networks. `predictor.predict(X)` needs no scikit-learn.
    parameters
        The constructor's arguments.
    attributes
        Fitted numbers, such as `n_iter_`.
    histories
        The fields of each network's `History`.
    feature_names
        None if the input columns had no names.
    importances
        One for each input column, or None.
    table
        The metadata of `save(table=...)`, or of the command line.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmlp import Network, storage
    >>> Network([2, 1], initializer="zeros").save("network.fastmlp")
    >>> storage.read("network.fastmlp").predictor.predict(np.ones((1, 2))).item()
    0.5
    """

    kind: str  # The class name, such as "MLPClassifier".
    predictor: Predictor
    parameters: Mapping[str, Any] = field(default_factory=dict)
    attributes: Mapping[str, float | None] = field(default_factory=dict)  # Such as `n_iter_`.
    histories: Sequence[Mapping[str, list[float]]] = ()  # The fields of each `History`.
    feature_names: Sequence[str] | None = None  # None if the input columns had no names.
    importances: Array | None = None  # One per input column.
    table: Mapping[str, Any] = field(default_factory=dict)  # Metadata of the command line.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, table=migrate_file_formats(state["predictor"], state["table"]))


def write(path: str | os.PathLike[str], stored: Stored) -> None:
    """Write `stored` to `path` atomically, omitting parameters that `to_json` rejects."""
    with prefix_errors(f"Cannot save the model as {path}"):
        tensors: Tensors = {}
        description = extract_tensors(_serialize_stored(stored), tensors)
        _deserialize_stored(FieldReader(description, tensors))  # Validate before overwriting.
        data = build_container(description, tensors)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def read(path: str | os.PathLike[str]) -> Stored:
    """Read a model file as plain data, without importing scikit-learn.

    Parameters
    ----------
    path
        A file that `save` or `fastmlp train` wrote.

    Returns
    -------
    Stored
        The predictor and the file's metadata.

    Raises
    ------
    ValueError
        If the file is corrupt or inconsistent.

    Examples
    --------
    >>> from fastmlp import Network, storage
    >>> Network([2, 1]).save("network.fastmlp")
    >>> storage.read("network.fastmlp").kind
    'Network'
    """
    with prefix_errors(f"Cannot load {path}"):
        description, tensors = read_container(path)
        stored = _deserialize_stored(FieldReader(description, tensors))
        if description["version"] == 1 and isinstance(stored.predictor.encoding, TableEncoding):
            return replace(
                stored,
                parameters=migrate_tabular_parameters(stored.parameters, ["preset"]),
                table=migrate_file_formats(stored.predictor, stored.table),
            )
        return stored


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Re-raise the block's validation errors as ValueError with `prefix` before the message."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{prefix}: {error}") from error
    except RecursionError:
        raise ValueError(f"{prefix}: its description is nested too deeply.") from None


def _serialize_stored(stored: Stored) -> dict[str, Any]:
    parameters = {}
    for name, value in stored.parameters.items():
        with suppress(TypeError):
            parameters[name] = to_json(value)
    return {
        "kind": stored.kind,
        **serialize_predictor(stored.predictor),
        "parameters": parameters,
        "attributes": to_json(stored.attributes),
        "histories": [
            {
                name: np.array(history[name], np.float64)
                for name in HISTORY_KEYS + OPTIONAL_HISTORY_KEYS
                if name in history
            }
            for history in stored.histories
        ],
        "feature_names": to_json(stored.feature_names),
        "importances": stored.importances,
        "table": to_json(stored.table),
    }


def _deserialize_stored(fields: FieldReader) -> Stored:
    kind, predictor = fields.get_value("kind", str), deserialize_predictor(fields)
    validate_predictor(kind, predictor)
    stored = Stored(
        kind,
        predictor,
        parameters=_decode_mapping(fields, "parameters"),
        attributes=_decode_mapping(fields, "attributes"),
        histories=[_deserialize_history(history) for history in fields.get_objects("histories")],
        feature_names=fields.get_list("feature_names", str)
        if fields.has_value("feature_names")
        else None,
        importances=fields.get_finite_tensor("importances")
        if fields.has_value("importances")
        else None,
        table=_decode_mapping(fields, "table"),
    )
    column_count = predictor.models[0].architecture.inputs
    if isinstance(predictor.encoding, TableEncoding):
        column_count = len(predictor.encoding.schema.columns)
    check_length("feature_names", stored.feature_names, column_count)
    check_length("importances", stored.importances, column_count)
    is_numeric = all(isinstance(value, int | float | None) for value in stored.attributes.values())
    fields.check_field("attributes", is_numeric, "must all be numbers or null")
    fields.check_field(
        "histories",
        len(stored.histories) in (0, len(predictor.models)),
        "must be empty or have one entry per network",
    )
    return stored


def _deserialize_history(fields: FieldReader) -> dict[str, list[float]]:
    history = {name: fields.get_tensor(name).tolist() for name in HISTORY_KEYS}
    for name, curve_name in zip(OPTIONAL_HISTORY_KEYS, HISTORY_KEYS, strict=False):
        if fields.has_value(name):
            history[name] = fields.get_tensor(name).tolist()
            check_length(f"histories.{name}", history[name], len(history[curve_name]))
    return history


def _decode_mapping(fields: FieldReader, name: str) -> dict[str, Any]:
    mapping = from_json(fields.get_value(name, dict))
    fields.check_field(name, isinstance(mapping, dict), "must be of type dict")
    return mapping
