"""The training rows and their task: checked and converted once, and shared by every job."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from stacklite.adapters.traits import declared_task
from stacklite.data.casting import Recast, normalise, recast_columns
from stacklite.data.labels import Target, is_numeric, read_target
from stacklite.data.levels import warn_of_stray_spellings
from stacklite.data.schema import Schema
from stacklite.data.tables import Table, index_of, is_sparse, take_columns, take_rows, training_table
from stacklite.data.vectors import read_numbers, read_rows, read_weights
from stacklite.errors import InputError, check_choice
from stacklite.types import ColumnLike, TableLike, Task
from stacklite.values.folds import Folds
from stacklite.values.origins import Origin
from stacklite.values.predictions import MetaMatrix, Predictions, provenance_of
from stacklite.values.snapshots import peek
from stacklite.values.specs import TASKS, MetaModel, ModelSpec


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """X, y and the weights after reading, with the groups and time order that inner splits must respect.

    The steps take it in place of X and of y, so that `fit_stack` reads those only once.
    """

    X: Table
    schema: Schema
    target: Target
    y: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    time_ordered: bool = False
    gap: int = 0
    recast: Recast = ()
    copies: np.ndarray | None = None
    keeps_copies: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, len(self.schema)

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @property
    def units(self) -> np.ndarray | None:
        """Codes for the rows that a random split must keep together: groups, and copies of a row."""
        return self.groups if self.copies is None or self.time_ordered else self.copies

    @property
    def index(self) -> pd.Index | None:
        return None if (index := index_of(self.X)) is None else index.copy()  # which can be renamed in place

    @cached_property
    def origin(self) -> Origin:
        return Origin.of(self.y, self.X)

    @cached_property
    def incomplete(self) -> frozenset[int]:
        """The positions of the columns that have missing values."""
        if is_sparse(self.X):
            return frozenset(self.X.indices[np.isnan(self.X.data)].tolist())
        return frozenset(np.flatnonzero(np.asarray(pd.isna(self.X)).any(axis=0)).tolist())

    def split_by(self, folds: Folds) -> "TrainingSet":
        """The set with the groups and time order of these folds."""
        if self.weights is not None and not all(self.weights[train].any() for train, _ in folds):
            raise InputError("sample_weight is zero for all the training rows of a fold")
        ordered = replace(self, groups=folds.groups, time_ordered=folds.time_ordered, gap=folds.gap)
        return replace(ordered, copies=folds.copies, keeps_copies=folds.keeps_copies)

    def subset(self, rows: np.ndarray | None) -> "TrainingSet":
        """A copy of these rows; the set itself for None."""
        if rows is None:
            return self
        by_row = {name: getattr(self, name) for name in ("X", "y", "weights", "groups", "copies")}
        return replace(self, **{name: take_rows(v, rows) for name, v in by_row.items() if v is not None})

    def columns(self, positions: Sequence[int]) -> "TrainingSet":
        """These columns; the set itself for all of them."""
        if (schema := self.schema.select(positions)) is self.schema:
            return self
        return replace(self, X=take_columns(self.X, positions), schema=schema)

    def behind(self, predictions: Iterable[Predictions]) -> MetaMatrix:
        """The meta matrix of these predictions, with the set's columns as the raw ones."""
        return MetaMatrix(tuple(predictions), self.X if len(self.schema) else None, self.recast)


def rows_of_matrix(
    matrix: MetaMatrix | Table, target: Target, y: np.ndarray, weights: np.ndarray | None
) -> TrainingSet:
    """A training set without X for a meta model, with the groups and time order that its matrix knows."""
    known = provenance_of(matrix)
    order = known.get("time_ordered", False), known.get("gap", 0)
    groups, copies = (matrix.groups, matrix.copies) if isinstance(matrix, MetaMatrix) else (None, None)
    kept = copies is not None and all(block.folds.keeps_copies for block in matrix.predictions if block.folds)
    no_columns = Schema("array", (), ())
    return TrainingSet(None, no_columns, target, y, weights, groups, *order, copies=copies, keeps_copies=kept)


def read_training_set(
    X: TableLike, y: ColumnLike, task: Task, sample_weight: ColumnLike | None = None
) -> TrainingSet:
    """Check and convert X, y and the weights. A set that was read already, given as y, is returned."""
    if isinstance(y, TrainingSet):
        return y
    table = training_table(X)
    n_rows, index = table.shape[0], index_of(table)
    target, encoded = read_target(y, task, n_rows, index)
    weights = read_weights(sample_weight, n_rows, index)
    normalised, schema = normalise(table)
    warn_of_stray_spellings(normalised, schema)
    return TrainingSet(normalised, schema, target, encoded, weights, recast=recast_columns(table, normalised))


def decide_task(
    task: Task | None, meta: "MetaModel | None", models: Sequence[ModelSpec] | None, y: ColumnLike
) -> Task:
    """Return the first answer among the given task, the meta model, the members and y.

    `models` is None where they are not known yet, as in `make_folds` and `starter_spec`. Only then can
    numbers in y be taken for classes without a classifier to say so.
    """
    check_choice("task", task, (*TASKS, None))
    if decided := task or declared_task(meta):
        return cast(Task, decided)
    if not is_numeric(y) or (models is None and _looks_like_classes(_numbers_in(y))):
        return "classification"
    kinds = {
        declared_task(peek(m, "estimator")) if m.method in ("auto", "predict") else "classification"
        for m in models or ()
    }
    # Beside regressors on fractions, the classifier is the slip, and its recipe will say so.
    is_slip = {"classification", "regression"} <= kinds and (_numbers_in(y) % 1).any()
    return "classification" if "classification" in kinds and not is_slip else "regression"


def _numbers_in(y: ColumnLike) -> np.ndarray:
    return read_numbers("y", read_rows("y", y, np.shape(y)[0], None))


def _looks_like_classes(numbers: np.ndarray) -> bool:
    """Whether the numbers are a few whole ones that repeat, or evenly used codes from 0 or 1 up."""
    distinct, counts = np.unique(numbers, return_counts=True)
    if numbers.ndim == 2:
        return set(distinct) <= {0, 1}
    if (distinct % 1).any() or not 1 < len(distinct) <= len(numbers) / 2:
        return False
    # A count or an age thins out towards its ends; class codes do not.
    is_even = counts.min() >= max(10, counts.max() / 5)
    return len(distinct) <= 20 or (distinct[0] in (0, 1) and np.ptp(distinct) < len(distinct) and is_even)
