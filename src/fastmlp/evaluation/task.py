"""What is predicted from what: the kind of task, the targets and each column's role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from fastmlp.estimators.tabular.base import BaseTabular
from fastmlp.estimators.tabular.classifier import TabularClassifier
from fastmlp.estimators.tabular.regressor import TabularRegressor
from fastmlp.model.primitives import Array
from fastmlp.serving.decisions import choose_positive_class, find_positive_class
from fastmlp.tables.frames import convert_series
from fastmlp.tables.inference import is_text_candidate
from fastmlp.tables.messages import warn_caller
from fastmlp.tables.reading.options import ReadOptions, find_columns
from fastmlp.tables.schema import Schema
from fastmlp.tables.training_table import (
    Notify,
    TrainingTable,
    are_integers,
    read_training_table,
)

CLASSIFICATION, REGRESSION = "classification", "regression"
MAX_CODE_COUNT = 20
MAX_TAIL_FRACTION = 0.05  # The rows with the largest count, over those with the commonest.

_CLASS_NAME = re.compile(r"class|label|categor|species|digit|cluster|(\b|_)(type|code)\b", re.I)
_AMOUNT_NAME = re.compile(r"rating|score|quality|count(?!r|y)|number|amount|quantity", re.I)
_BIRTH_NAME = re.compile(r"birth|born|\bdob\b", re.I)


@dataclass(frozen=True, eq=False)
class Task:
    """The result of `load_task`: what is predicted from what.

    Attributes
    ----------
    kind
        "classification" or "regression".
    reason
        Why `kind` was chosen, as a clause of a message.
    y
        The labels, (rows,), or the numbers, (rows, targets).
    ignore
        The excluded columns, including the group and weight columns.
    categorical
        The columns whose numbers are codes.
    group
        The group column, or None.
    time
        The time column, given or inferred, or None.
    positive
        The positive class, given or inferred, or None.
    seed
        The seed of the split and the estimator.
    monotonic_cst
        The constraints, as the estimator takes them.

    Examples
    --------
    >>> import polars as pl
    >>> from fastmlp.evaluation import load_task
    >>> load_task(pl.DataFrame({"x": range(20), "y": ["no", "yes"] * 10}), "y").positive
    'yes'
    """

    table: TrainingTable
    y: Array  # Labels, (rows,), or numbers, (rows, targets).
    kind: str
    reason: str  # For `kind`, as a clause of a message.
    ignore: Sequence[str]  # With the group column: it says nothing about new groups.
    categorical: Sequence[str]
    group: str | None
    time: str | None
    positive: str | None  # The class that precision, recall and a threshold refer to.
    seed: int
    monotonic_cst: dict[str, int] | None = None  # As the estimator takes it.

    @cached_property
    def schema(self) -> Schema:
        return Schema.infer(self.table.inputs, categorical=self.categorical, ignore=self.ignore)

    @property
    def used_names(self) -> list[str]:
        return [column.name for column in self.schema.columns if column.used]

    @cached_property
    def text_names(self) -> list[str]:
        """The columns that `schema` leaves out, but that a fit uses if their words are relevant."""
        return [
            column.name
            for column, values in zip(self.schema.columns, self.table.inputs, strict=True)
            if not column.used
            and column.type == "text"
            and column.use != "ignored"
            and is_text_candidate(column, convert_series(values, column.name))
        ]

    @property
    def key_names(self) -> list[str]:
        """The columns in which duplicate rows are equal. Names count only if they are all."""
        sentence_names = [each.name for each in self.schema.columns if each.use == "free text"]
        return self.used_names + sentence_names or self.text_names

    @cached_property
    def weights(self) -> Array | None:
        return self.table.get_weights(self.table.frame)

    @property
    def identifier_names(self) -> list[str]:
        """The columns that show which row a prediction belongs to."""
        return [
            column.name
            for column, values in zip(self.schema.columns, self.table.inputs, strict=True)
            if column.use == "identifier"
            or column.name == self.group
            or (
                column.use == "ignored"
                and column.name != self.table.weight_name
                and _are_unique_keys(values)
            )
        ]

    def build_estimator(self, **parameters: Any) -> BaseTabular:
        """Create the table estimator for this task, with its seed and its constraints.

        Parameters
        ----------
        **parameters
            Further parameters of the estimator.

        Returns
        -------
        TabularClassifier or TabularRegressor
            An unfitted estimator, for `evaluate_holdout`.

        Examples
        --------
        >>> import polars as pl
        >>> from fastmlp.evaluation import load_task
        >>> task = load_task(pl.DataFrame({"x": range(20), "y": ["no", "yes"] * 10}), "y")
        >>> task.build_estimator(effort="fast")
        TabularClassifier(effort='fast', random_state=0)
        """
        estimator_class = TabularClassifier if self.kind == CLASSIFICATION else TabularRegressor
        if self.monotonic_cst:
            parameters = {"monotonic_cst": self.monotonic_cst} | parameters
        return estimator_class(random_state=self.seed).set_params(**parameters)


def load_task(
    source: Any,
    target: str | Sequence[str],
    *,
    kind: str | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
    weight: str | None = None,
    positive: str | None = None,
    increasing: Sequence[str] = (),
    decreasing: Sequence[str] = (),
    seed: int = 0,
    options: ReadOptions | None = None,
    notify: Notify = warn_caller,
) -> Task:
    """Read a table, infer the kind of task and assign column roles, as `fastmlp train` does.

    Parameters
    ----------
    source
        A path, a list of paths or a Polars frame.
    target
        The column to predict, or several numeric columns.
    kind
        "classification" or "regression". None infers it from the target.
    ignore
        Columns to exclude.
    categorical
        Columns whose numbers are codes.
    group
        A column whose groups are held out whole. It is not an input.
    time
        The column by which the latest rows are held out. None looks for a date column, and "none"
        splits at random.
    weight
        The column of row weights. It is not an input.
    positive
        The class that precision, recall and constraints refer to. None infers it.
    increasing
        Columns in which the prediction must be non-decreasing.
    decreasing
        Columns in which the prediction must be non-increasing.
    seed
        Seeds the split and the estimator.
    options
        The reader's options.
    notify
        Receives the text of each note. By default a note is a `TableWarning`.

    Returns
    -------
    Task
        The table and its columns' roles.

    Examples
    --------
    >>> import polars as pl
    >>> from fastmlp.evaluation import load_task
    >>> load_task(pl.DataFrame({"x": range(20), "y": ["a", "b"] * 10}), "y").kind
    'classification'
    """
    targets = [target] if isinstance(target, str) else target
    if isinstance(source, pl.DataFrame):
        table = TrainingTable.from_frame(source, targets, notify)
    else:
        options = replace(options or ReadOptions(), categorical=categorical)
        table = read_training_table(source, targets, options, seed, notify)

    def find_inputs(option: str, *requested: str | None) -> list[str]:
        names = find_columns(option, filter(None, requested), table.frame.columns)
        for name in set(names) & set(table.target_names):
            raise ValueError(f"{option} {name!r} is a target, so it can have no other role.")
        return names

    group_names = find_inputs("--group", group)
    weight_names = find_inputs("--weight", weight)
    table = replace(table, weight_name=next(iter(weight_names), None))
    time_names = (
        [] if time == "none" else find_inputs("--time", time or _find_date_column(table.inputs))
    )
    kind, reason = _resolve_kind(table.targets, kind)
    y = table.get_y(table.frame, kind == REGRESSION)
    task = Task(
        table,
        y,
        kind,
        reason,
        ignore=find_inputs("--ignore", *ignore) + group_names + weight_names,
        categorical=find_inputs("--categorical", *categorical),
        group=next(iter(group_names), None),
        time=next(iter(time_names), None),
        positive=_resolve_positive(y, kind, positive),
        seed=seed,
    )
    if task.weights is not None and not task.weights.any():
        raise ValueError(f"--weight {table.weight_name!r} is 0 in every row.")
    if not task.key_names:
        reasons = " ".join(task.schema.describe_unused_columns())
        raise ValueError(f"No column is of use for prediction. {reasons}")
    names = find_inputs("--increasing", *increasing), find_inputs("--decreasing", *decreasing)
    return replace(task, monotonic_cst=_resolve_constraints(task, *names)) if any(names) else task


def _resolve_constraints(
    task: Task, increasing: list[str], decreasing: list[str]
) -> dict[str, int]:
    """Return `monotonic_cst`. The options refer to the positive class, and it to the second."""
    for name in (name for name in increasing if name in decreasing):
        raise ValueError(f"Column {name!r} is both --increasing and --decreasing. Choose one.")
    uses = {column.name: column.use for column in task.schema.columns}
    for option, names in {"--increasing": increasing, "--decreasing": decreasing}.items():
        if names and task.kind == CLASSIFICATION and task.positive is None:
            raise ValueError(
                f"{option} needs a regression or two classes, but the target has "
                f"{len(np.unique(task.y)):,} classes. If they are ordered, use --task regression."
            )
        for name in (name for name in names if uses[name] != "number"):
            raise ValueError(
                f"{option} {name!r} needs a column that is used as a number, not as "
                f"{uses[name]!r}. Write it as numbers, such as 0 for no and 1 for yes."
            )
    sign = -1 if task.positive is not None and task.positive == str(np.unique(task.y)[0]) else 1
    return dict.fromkeys(increasing, sign) | dict.fromkeys(decreasing, -sign)


def _find_date_column(inputs: pl.DataFrame) -> str | None:
    """Return the column that most likely says when each row happened."""
    candidates = [
        column
        for column in inputs
        if column.dtype in (pl.Date, pl.Datetime)
        and column.count() > 0.9 * len(column)
        and column.drop_nulls().n_unique() > 1
        and not _BIRTH_NAME.search(column.name)
    ]
    return min(candidates, key=pl.Series.null_count).name if candidates else None


def _resolve_kind(targets: pl.DataFrame, requested: str | None) -> tuple[str, str]:
    """Return the kind of task, and the reason for it."""
    for target in targets:
        if target.dtype.is_temporal():
            raise ValueError(f"The target {target.name!r} holds dates. Predict a number instead.")
        if target.n_unique() == 1:
            raise ValueError(
                f"The target {target.name!r} is always {target[0]!r}: nothing to learn."
            )
    if requested not in (None, CLASSIFICATION, REGRESSION):
        raise ValueError(f"kind={requested!r} is not {CLASSIFICATION!r} or {REGRESSION!r}.")
    if requested:
        return requested, "as asked"
    return (
        _infer_kind(targets.to_series())
        if targets.width == 1
        else (REGRESSION, "as there are several")
    )


def _infer_kind(target: pl.Series) -> tuple[str, str]:
    distinct_count = target.n_unique()
    is_repeated = 2 * distinct_count <= len(target)
    if distinct_count == 2:
        return CLASSIFICATION, "as it has two values"
    if not target.dtype.is_numeric():
        if distinct_count > MAX_CODE_COUNT and not is_repeated:
            raise ValueError(
                f"The target {target.name!r} is text that hardly repeats ({distinct_count:,} "
                f"values in {len(target):,} rows), such as {target[0]!r}. If these are classes, "
                "use --task classification."
            )
        return CLASSIFICATION, f"as it has {distinct_count:,} labels"
    is_integer = are_integers(target)
    if is_integer and is_repeated and not _AMOUNT_NAME.search(target.name):
        values, counts = np.unique(target.to_numpy(), return_counts=True)
        is_numbered = (
            values[0] in (-1, 0, 1) and np.ptp(values) + 1 == distinct_count <= MAX_CODE_COUNT
        )
        if _CLASS_NAME.search(target.name) or (
            is_numbered and not (values[0] == 0 and _has_count_shape(counts))
        ):
            reason = (
                f"as its {distinct_count:,} integers look like codes (if not: --task regression)"
            )
            return CLASSIFICATION, reason
    hint = " (if they are codes: --task classification)" * (
        is_integer and distinct_count <= MAX_CODE_COUNT
    )
    return REGRESSION, f"as it has {distinct_count:,} different numbers{hint}"


def _has_count_shape(frequencies: Array) -> bool:
    """Return whether frequencies rise to one mode and then decay, as those of counts do."""
    mode = int(frequencies.argmax())
    steps = np.diff(frequencies) * np.where(np.arange(len(frequencies) - 1) < mode, 1, -1)
    noise = 2 * np.sqrt(frequencies[1:] + frequencies[:-1])
    has_tail = (
        len(frequencies) - mode > 2 and frequencies[-1] <= MAX_TAIL_FRACTION * frequencies[mode]
    )
    # A last class that is merely rare falls off a plateau, where a count's tail thins out.
    is_gradual = frequencies[-2] <= frequencies[mode] / 2
    return bool(has_tail and is_gradual and (steps >= -noise).all())


def _resolve_positive(y: Array, kind: str, requested: str | None) -> str | None:
    if kind == REGRESSION:
        if requested is not None:
            raise ValueError("--positive is for two classes, but this is a regression.")
        return None
    labels, counts = np.unique(y, return_counts=True)
    if requested is not None:
        return str(labels[find_positive_class(labels, requested)])
    return str(labels[choose_positive_class(labels, counts)]) if len(labels) == 2 else None


def _are_unique_keys(values: pl.Series) -> bool:
    is_key_type = values.dtype.is_integer() or values.dtype in (pl.String, pl.Categorical)
    return is_key_type and values.is_unique().all()
