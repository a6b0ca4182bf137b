"""Parameters and labels as strict JSON. Other types are tagged as {"$": type, "value": ...}."""

import math
from collections.abc import Callable, Mapping
from datetime import date, datetime
from typing import Any

import numpy as np

TAG_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "bytes": bytes.fromhex,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "datetime64": np.datetime64,
    "timedelta64": lambda pair: np.timedelta64(*pair),
}


def to_json(value: Any) -> Any:
    """Encode `value` as JSON data; arrays become lists. Raise TypeError for unsupported types."""
    match value:
        case np.datetime64():
            return _tag_value("datetime64", str(value))
        case np.timedelta64():
            return _tag_value(
                "timedelta64", [int(value.astype(np.int64)), np.datetime_data(value)[0]]
            )
        case float() | np.floating():
            return float(value) if math.isfinite(value) else _tag_value("float", str(float(value)))
        case np.integer() | np.bool_() | np.str_():
            return value.item()
        case None | int() | str():
            return value
        case bytes():
            return _tag_value("bytes", value.hex())
        case date():
            return _tag_value(
                "datetime" if isinstance(value, datetime) else "date", value.isoformat()
            )
        case tuple():
            return _tag_value("tuple", to_json(list(value)))
        case Mapping() if all(isinstance(key, str) and key != "$" for key in value):
            return {str(key): to_json(item) for key, item in value.items()}
        case Mapping():
            return _tag_value("dict", to_json([list(pair) for pair in value.items()]))
        case _ if isinstance(value, list | range | set) or hasattr(value, "__array__"):
            return [to_json(item) for item in value]
    raise TypeError(f"A model file cannot store a value of type {type(value).__name__}.")


def from_json(value: Any) -> Any:
    """Decode the output of `to_json`. Raise ValueError for an invalid tagged value."""
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$" not in value:
        return {key: from_json(item) for key, item in value.items()}
    try:
        return TAG_DECODERS[value["$"]](from_json(value["value"]))
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{ascii(value)[:80]} is not a valid tagged value.") from error


def _tag_value(type_name: str, value: Any) -> dict[str, Any]:
    return {"$": type_name, "value": value}
