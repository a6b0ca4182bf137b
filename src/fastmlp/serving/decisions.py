"""From probabilities to a class: the positive class and its threshold."""

import re

import numpy as np

from fastmlp.model.primitives import Array
from fastmlp.tables.labels import LabelIndex

_AFFIRMATIVE_LABELS = {"1", "yes", "y", "true", "t", "positive", "pos"}
_NEGATION = r"no[nt]?[ _-]*"  # As in "not spam", "no_churn" and "nonsmoker".


def decide_classes(
    probabilities: Array, positive_index: int | None, threshold: float | None
) -> Array:
    """Return each row's likeliest class index, or `positive_index` from `threshold` up."""
    if threshold is None or positive_index is None:
        return probabilities.argmax(axis=1)
    return np.where(
        probabilities[:, positive_index] >= threshold, positive_index, 1 - positive_index
    )


def find_positive_class(labels: Array, requested: str) -> int:
    """Return the index of `requested` among two labels, in any spelling."""
    if len(labels) != 2:
        raise ValueError(f"--positive needs two classes, not {len(labels):,}.")
    if (index := LabelIndex(labels).find_index(requested)) is None:
        raise ValueError(
            f"--positive {requested!r} is neither {str(labels[0])!r} nor {str(labels[1])!r}."
        )
    return index


def choose_positive_class(labels: Array, counts: Array) -> int:
    """Return the index of the affirmative label, or of the one that is negated, or of the rarer."""
    first, second = (str(label).casefold() for label in labels)
    is_affirmative = [
        label in _AFFIRMATIVE_LABELS
        or re.fullmatch(_NEGATION + re.escape(label), other) is not None
        for label, other in ((first, second), (second, first))
    ]
    return is_affirmative.index(True) if any(is_affirmative) else int(counts[1] <= counts[0])
