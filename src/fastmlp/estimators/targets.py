"""What differs between classification and regression: the target's description and encoding."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import type_of_target

from fastmlp.blocks import map_row_blocks
from fastmlp.estimators.scaling import compute_scale
from fastmlp.model.primitives import Array
from fastmlp.predictor import Classes, Numbers
from fastmlp.tables.scaling import Scaling
from fastmlp.tables.values import is_missing

BLOCK_ROW_COUNT = 2**16  # y is processed in blocks, so that no temporary array is as long as y.
MAX_PADDED_LABEL_LENGTH = 64  # Longer text labels are objects, as NumPy pads all to the longest.
NUMERIC_TYPES = (bool, int, float)

type Target = Classes | Numbers


class Head(NamedTuple):
    """The output layer of a network and its loss."""

    unit_count: int
    activation: str
    loss: str
    loss_setting: float | None = None


def convert_target(y: Any, is_regression: bool = False) -> Array:
    """Return y as a dense array without missing values, keeping the type of each label.

    Python strings stay objects. For regression, durations and dates become counts of their unit.
    """
    is_text = str(getattr(y, "dtype", "")).startswith(("String", "Categorical", "Enum"))
    dtype = object if is_text or isinstance(y, list | tuple) else None
    values = y.toarray() if sparse.issparse(y) else np.asarray(y, dtype)
    if values.dtype == object and all(
        cell_type in NUMERIC_TYPES or issubclass(cell_type, np.number | np.bool_ | np.datetime64)
        for cell_type in set(map(type, values.flat))
    ):
        values = np.array(values.tolist())
    if values.dtype == object:
        missing_count = sum(map(is_missing, values.flat))
    else:
        missing_count = int((values != values).sum()) if values.dtype.kind in "fmM" else 0
    if missing_count := missing_count or (np.ma.isMaskedArray(y) and int(np.sum(y.mask))):
        raise ValueError(
            f"y contains NaN or another missing value in {missing_count} of its rows. Drop them."
        )
    return values.astype(np.float64) if is_regression and values.dtype.kind in "mM" else values


def validate_target(estimator: Any, y: Any) -> Array:
    """Return y as (rows, targets) floats for a regressor, or (rows,) labels for a classifier."""
    y = convert_target(y, is_regressor(estimator))
    if is_regressor(estimator):
        return reshape_to_columns(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))
    return column_or_1d(y, warn=True)


def reshape_to_columns(y: Array, output_count: int | None = None) -> Array:
    """Return a numeric y with shape (rows, targets). `output_count` is the expected width."""
    if y.dtype.kind not in "fiub":
        raise ValueError(f"y must be numeric, got dtype {y.dtype}. For labels, use MLPClassifier.")
    y = y.reshape(len(y), -1)
    if output_count not in (None, y.shape[1]):
        raise ValueError(f"y has {y.shape[1]} targets, but the network has {output_count}.")
    return y


def describe_numbers(y: Array) -> Numbers:
    """Return a standardised target, with a floor of 0 for each non-negative column of y."""
    mean, value_range = y.mean(axis=0), np.ptp(y, axis=0)
    scale = compute_scale(y - mean, np.where(value_range > 0, value_range, 1))
    return Numbers(Scaling(mean, scale), np.where(y.min(axis=0) >= 0, 0, -np.inf))


def describe_classes(y: Array, max_class_count: int) -> Classes:
    """Return the sorted labels of y, or the column indices of a multilabel y."""
    is_multilabel = y.ndim > 1
    if is_multilabel:
        kind = type_of_target(y, input_name="y", raise_unknown=True)
    else:
        is_continuous = y.dtype.kind == "f" and not (np.isfinite(y) & (y == np.rint(y))).all()
        kind = "continuous" if is_continuous else "multiclass"
    if kind not in ("multiclass", "multilabel-indicator"):
        raise ValueError(
            f"Unknown label type: {kind}. y must contain one label per row, or one column of 0 and "
            "1 per label. To predict numbers, use a regressor."
        )
    labels = np.arange(y.shape[1]) if is_multilabel else _find_labels(y, max_class_count)
    if len(labels) > max_class_count:
        raise ValueError(
            f"y has at least {len(labels):,} classes; the limit is {max_class_count:,}. "
            "To predict numbers, use a regressor."
        )
    return Classes(labels, is_multilabel)


def _find_labels(y: Array, max_count: int) -> Array:
    """Return the sorted distinct values of y, or some of them once there are over `max_count`."""
    if y.dtype != object:
        labels = y[:0]
        for start in range(0, len(y), BLOCK_ROW_COUNT):
            if len(labels) <= max_count:
                labels = np.union1d(labels, y[start : start + BLOCK_ROW_COUNT])
        return labels
    values = list(dict.fromkeys(y.tolist()))[: max_count + 1]
    try:
        values = sorted(values)
    except TypeError:  # The members of an Enum, or values of several types.
        values = sorted(values, key=repr)
    if all(type(x) in (str, np.str_) and len(x) <= MAX_PADDED_LABEL_LENGTH for x in values):
        return np.array(values)
    return np.fromiter(values, object)


def warn_if_continuous(classes: Classes, y: Array) -> None:
    """Warn if y is numeric and few labels repeat, as with integer prices."""
    class_count = len(classes.labels)
    if y.ndim == 1 and y.dtype.kind in "iuf" and class_count > max(len(y) / 2, 20):
        warnings.warn(
            f"y has {class_count:,} classes in {len(y):,} rows. To predict numbers, use a "
            "regressor.",
            stacklevel=2,
        )


def count_outputs(target: Target, y: Array) -> int:
    """Return the number of output units. Two mutually exclusive classes share one."""
    if isinstance(target, Numbers):
        return y.size // len(y)
    return len(target.labels) if len(target.labels) > 2 or target.multilabel else 1


def build_head(target: Target, output_count: int) -> Head:
    """Return the default head: linear with squared error, or sigmoid or softmax for classes."""
    if isinstance(target, Numbers):
        return Head(output_count, "identity", "squared_error")
    is_exclusive = output_count > 1 and not target.multilabel
    return Head(output_count, "softmax" if is_exclusive else "sigmoid", "cross_entropy")


def encode_target(target: Target, y: Array, output_count: int, dtype: DTypeLike) -> Array:
    """Return y in the engines' format: class indices for a softmax, else (rows, outputs) floats."""
    if isinstance(target, Classes):
        return _encode_labels(target, y, dtype)
    y = reshape_to_columns(y, output_count)
    return np.ascontiguousarray(y if target.scaling is None else target.scaling.encode(y), dtype)


def _encode_labels(classes: Classes, y: Array, dtype: DTypeLike) -> Array:
    labels = classes.labels
    if y.shape[1:] != ((len(labels),) if classes.multilabel else ()):
        expected = f"{len(labels)} columns of 0 and 1" if classes.multilabel else "a label per row"
        raise ValueError(f"y has shape {y.shape}, but this network expects {expected}.")
    if classes.multilabel:
        if not np.isin(y, (0, 1)).all():
            raise ValueError(f"A multilabel y must contain only 0 and 1, got {np.unique(y)}.")
        return np.ascontiguousarray(y, dtype)
    if len(y) > BLOCK_ROW_COUNT:
        compact_dtype = np.int32 if len(labels) > 2 else dtype
        return map_row_blocks(
            lambda block: _encode_labels(classes, block, dtype).astype(compact_dtype),
            y,
            BLOCK_ROW_COUNT,
        )
    class_indices = get_class_indices(labels, y)
    return class_indices if len(labels) > 2 else class_indices.astype(dtype)[:, None]


def get_class_indices(labels: Array, y: Array) -> Array:
    """Return the index in `labels` of each value of y. Raise ValueError for an unknown value."""
    if y.dtype.kind == labels.dtype.kind != "O":
        class_indices = labels.searchsorted(y)
        is_known = labels.take(class_indices, mode="clip") == y
    else:
        index_by_label = {label: index for index, label in enumerate(labels)}
        class_indices = np.fromiter((index_by_label.get(label, -1) for label in y), np.intp)
        is_known = class_indices >= 0
    if not is_known.all():
        unknown_labels = sorted(set(y[~is_known].tolist()), key=str)
        raise ValueError(
            f"`y` has classes not in `self.classes_`: {unknown_labels[:10]} are not in {labels}. "
            "The first call to fit or partial_fit must include every class."
        )
    return class_indices


def decode_outputs(target: Target, outputs: Array) -> Array:
    """Return an ensemble's outputs in the target's units, or as positive probabilities."""
    if isinstance(target, Numbers):
        return target.decode(outputs)
    return target.compute_positive_probabilities(outputs)


def get_strata(target: Target, encoded_targets: Array) -> Array:
    """Return each row's class index, or zeros for a regression or multilabel target."""
    if isinstance(target, Numbers) or target.multilabel:
        return np.zeros(len(encoded_targets), np.intp)
    return encoded_targets.reshape(-1).astype(np.intp, copy=False)


def compute_class_weights(
    classes: Classes, class_weight: Any, y: Array, sample_weight: Array | None
) -> Array:
    """Return the weight that the `class_weight` parameter gives each of `classes.labels`."""
    if classes.multilabel:
        raise ValueError("class_weight does not support a multilabel y. Use sample_weight.")
    labels = classes.labels
    if class_weight == "balanced":
        totals = np.bincount(get_class_indices(labels, y), sample_weight, len(labels))
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    # A key may be absent from y, as in one fold of a search, if every class has a key.
    unknown_keys = class_weight.keys() - set(labels)
    if unknown_keys and len(class_weight) - len(unknown_keys) < len(labels):
        raise ValueError(f"class_weight has keys {unknown_keys} that are not among {labels}.")
    weights = np.array([class_weight.get(label, 1) for label in labels], np.float64)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, got {class_weight}.")
    if not weights.any():
        raise ValueError(f"class_weight={class_weight} gives every class a weight of zero.")
    return weights
