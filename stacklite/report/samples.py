"""The rows that a stack is judged on: its members' predictions beside the truth."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stacklite.artifact import StackArtifact
from stacklite.data.casting import level_positions
from stacklite.data.labels import Target, read_target
from stacklite.data.tables import Table, index_of, table_to_predict
from stacklite.data.vectors import read_rows, read_weights
from stacklite.errors import InputError, blaming, listing
from stacklite.predictions import MetaMatrix
from stacklite.serving.predict import OutsideColumns, checked_stack, meta_matrix

OR_HELD_OUT = "; pass held-out X and y"


@dataclass(frozen=True, eq=False)
class Sample:
    """A meta matrix with its rows' encoded targets and weights."""

    matrix: MetaMatrix
    y: np.ndarray
    weights: np.ndarray | None


def checked_count(what: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InputError(f"{what} must be a whole number, 1 or more, not {value!r}")
    return int(value)


def weights_of(weights: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if weights is None else weights[rows]


def has_training_sample(stack: StackArtifact) -> bool:
    return checked_stack(stack).folds is not None and stack.meta.y is not None


def training_sample(stack: StackArtifact, remedy: str = "") -> Sample:
    """The out-of-fold predictions of all training rows; those never held out are NaN."""
    if checked_stack(stack).folds is None or stack.meta.matrix is None or stack.meta.y is None:
        raise InputError(
            f"this stack has no out-of-fold results, which a file keeps only with save(..., oof=True){remedy}"
        )
    return Sample(stack.meta.matrix, stack.meta.y, stack.meta.sample_weight)


def held_out_sample(
    stack: StackArtifact, X: Any, y: Any, sample_weight: Any, outside: OutsideColumns
) -> Sample | None:
    """The serving models' predictions of the given rows, or None if there are none."""
    if X is None and y is None and sample_weight is None and outside is None:
        return None
    table, encoded, weights = read_held_out(stack, X, y, sample_weight)
    return Sample(meta_matrix(stack, table, outside), encoded, weights)


def read_held_out(
    stack: StackArtifact, X: Any, y: Any, sample_weight: Any
) -> tuple[Table, np.ndarray, np.ndarray | None]:
    """X as a table, y in the stack's own encoding, and the weights."""
    if X is None or y is None:
        raise InputError("held-out rows need both X and y; sample_weight and outside belong to those rows")
    table = table_to_predict(X, checked_stack(stack).schema)
    n_rows, index = table.shape[0], index_of(table)
    return table, _encoded(y, stack.target, n_rows, index), read_weights(sample_weight, n_rows, index)


def _encoded(y: Any, target: Target, n_rows: int, index: pd.Index | None) -> np.ndarray:
    values = read_rows("y", y, n_rows, index)
    given, wanted = 1 if values.ndim == 1 else values.shape[1], len(target.outputs or "y")
    if given != wanted:
        raise InputError(f"y has {given} columns, but the stack predicts {wanted}")
    if target.classes is not None and target.n_classes:
        with blaming("y must hold one label per row"):
            codes, labels = pd.factorize(values)
        places = np.array(level_positions(labels.tolist(), target.classes.tolist()))
        if (places < 0).any():
            raise InputError(
                f"y has the labels {listing(labels[places < 0].tolist())}, which the stack never saw; "
                f"its classes are {listing(target.classes.tolist())}"
            )
        return places[codes]
    found, encoded = read_target(values, target.task, n_rows, None)
    theirs, ours = found.outputs or (), target.outputs or ()
    if tuple(range(wanted)) in (theirs, ours) or not ours:  # without names on both sides, by position
        return encoded
    if set(theirs) != set(ours):
        raise InputError(f"y has the columns {listing(theirs)}, but the stack predicts {listing(ours)}")
    return encoded[:, [theirs.index(name) for name in ours]]
