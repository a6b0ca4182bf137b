"""Constructor parameters: their storage, and the constraints that several estimators share."""

from numbers import Integral, Real
from typing import Any

from sklearn.utils._param_validation import Interval, StrOptions

from fastmlp.engines import DEVICES

COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
FRACTION = Interval(Real, 0, 1, closed="left")

CLASS_WEIGHT_CONSTRAINT = [dict, StrOptions({"balanced"}), None]
COMMON_CONSTRAINTS: dict[str, list[Any]] = {
    "random_state": ["random_state"],
    "verbose": ["verbose"],
    "device": [StrOptions(set(DEVICES))],
    "n_threads": [COUNT, None],
}


def store_parameters(estimator: Any, arguments: dict[str, Any]) -> None:
    """Set an attribute for each parameter in `arguments`, the `locals()` of a constructor."""
    vars(estimator).update((name, value) for name, value in arguments.items() if name != "self")
