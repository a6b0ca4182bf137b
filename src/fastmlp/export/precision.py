"""The dtype of an exported model's inputs and outputs."""

from typing import Any

import numpy as np

from fastmlp.predictor import Numbers, Predictor
from fastmlp.tables.encoding import TableEncoding


def get_io_dtype(predictor: Predictor) -> np.dtype[Any]:
    """Return the parameters' dtype, or float64 if a scaling or a table encoding needs it."""
    if isinstance(predictor.encoding, TableEncoding):
        return np.dtype(np.float64)
    target = predictor.target
    scalings = [predictor.encoding, target.scaling if isinstance(target, Numbers) else None]
    return np.result_type(
        predictor.models[0].parameters, *(scaling.mean for scaling in scalings if scaling)
    )
