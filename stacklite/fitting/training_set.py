"""The training rows, checked and converted once, and shared by every job."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.casting import Recast, normalise, recast_columns
from stacklite.data.labels import Target, read_target
from stacklite.data.schema import Schema
from stacklite.data.tables import Table, index_of, is_sparse, take_columns, take_rows
from stacklite.data.vectors import read_weights
from stacklite.errors import InputError
from stacklite.values.folds import Folds
from stacklite.values.predictions import MetaMatrix, Predictions


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """X with its schema, encoded targets, and what inner splits and column selectors must respect."""

    X: Table
    schema: Schema
    target: Target
    y: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    time_ordered: bool = False
    gap: int = 0
    recast: Recast = ()

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @property
    def index(self) -> pd.Index | None:
        return None if (index := index_of(self.X)) is None else index.copy()  # which can be renamed in place

    @cached_property
    def incomplete(self) -> frozenset[int]:
        """The positions of the columns that have missing values."""
        if is_sparse(self.X):
            return frozenset(self.X.indices[np.isnan(self.X.data)].tolist())
        return frozenset(np.flatnonzero(np.asarray(pd.isna(self.X)).any(axis=0)).tolist())

    def subset(self, rows: np.ndarray | None) -> "TrainingSet":
        """A copy of these rows; the set itself for None."""
        if rows is None:
            return self
        by_row = {name: getattr(self, name) for name in ("X", "y", "weights", "groups")}
        return replace(self, **{name: take_rows(v, rows) for name, v in by_row.items() if v is not None})

    def columns(self, positions: Sequence[int]) -> "TrainingSet":
        """These columns; the set itself for all of them."""
        if (schema := self.schema.select(positions)) is self.schema:
            return self
        return replace(self, X=take_columns(self.X, positions), schema=schema)

    def behind(self, predictions: Iterable[Predictions]) -> MetaMatrix:
        """The meta matrix of these predictions, with the set's columns as the raw ones."""
        return MetaMatrix(tuple(predictions), self.X if len(self.schema) else None, self.recast)


def without_columns(target: Target, y: np.ndarray, **rest: Any) -> TrainingSet:
    """All but the table, which a meta model gets from its meta matrix."""
    return TrainingSet(None, Schema("array", (), ()), target, y, **rest)


def read_training_set(table: Table, y: Any, task: str, sample_weight: Any, folds: Folds) -> TrainingSet:
    n_rows, index = table.shape[0], index_of(table)
    target, encoded = read_target(y, task, n_rows, index)
    weights = read_weights(sample_weight, n_rows, index)
    if weights is not None and not all(weights[train].any() for train, _ in folds):
        raise InputError("sample_weight is zero for all the training rows of a fold")
    X, schema = normalise(table)
    order = folds.groups, folds.time_ordered, folds.gap
    return TrainingSet(X, schema, target, encoded, weights, *order, recast=recast_columns(table, X))
