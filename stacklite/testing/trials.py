"""What the checks share: a data set, a subject as a spec, and a stack's answers side by side."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

import stacklite as sl
from stacklite.adapters.label_codes import encode_labels
from stacklite.data.tables import to_dense
from stacklite.errors import InputTypeError, ModelError
from stacklite.types import ColumnLike, Estimator, Shaped, TableLike, Task

#: What a check takes. An estimator or a `ModelSpec` is checked as the only member of a stack.
Subject: TypeAlias = Estimator | sl.ModelSpec | sl.StackSpec


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A table to fit on, and rows to predict. `datasets` draws one; you can also make your own.

    Parameters
    ----------
    X : table of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    X_new : table of shape (n_new, n_columns)
    task : {"classification", "regression"}
    groups, sample_weight : array-like of shape (n_rows,), optional
    """

    X: Shaped
    y: ColumnLike
    X_new: Shaped
    task: Task
    groups: ColumnLike | None = None
    sample_weight: ColumnLike | None = None

    def fit(self, spec: sl.StackSpec, n_jobs: int = 1) -> sl.StackArtifact:
        """Call `fit_stack` on this data set, with its groups and weights."""
        return sl.fit_stack(
            spec, self.X, self.y, groups=self.groups, sample_weight=self.sample_weight, n_jobs=n_jobs
        )

    def __repr__(self) -> str:
        notes = ", grouped" * (self.groups is not None) + ", weighted" * (self.sample_weight is not None)
        y = np.asarray(self.y)
        return f"Dataset({self.task}, {type(self.X).__name__} {self.X.shape}, y {y.shape}{notes})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))  # Otherwise Hypothesis prints every number of a failing example.


def answers(stack: sl.StackArtifact, X: TableLike) -> dict[str, Any]:
    """Return the results of `transform` and of each predicting function that the stack has, by name.

    Parameters
    ----------
    stack, X
        As for `predict`.
    """
    return {name: getattr(sl, name)(stack, X) for name in ("transform", *stack.meta.methods)}


def assert_same(
    actual: TableLike, expected: TableLike, what: str = "the results", tolerance: float = 1e-9
) -> None:
    """Assert that two tables, or two results of `answers`, agree: numbers nearly, all else exactly.

    NaN equals NaN.

    Parameters
    ----------
    actual, expected : table or dict
    what : str
        What the error's message calls them.
    tolerance : float
        It is absolute for numbers below 1, and relative above.

    Examples
    --------
    >>> assert_same({"predict": [1.0, np.nan]}, {"predict": [1.0 + 1e-12, np.nan]})
    """
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        require(set(actual) == set(expected), f"{what} differ: {sorted(actual)} against {sorted(expected)}")
        for name in expected:
            assert_same(actual[name], expected[name], f"{what} ({name})", tolerance)
        return
    if isinstance(actual, pd.DataFrame) and isinstance(expected, pd.DataFrame):
        require(actual.columns.equals(expected.columns), f"{what} differ in their column names")
        require(actual.index.equals(expected.index), f"{what} differ in their index")
    ours, theirs = np.asarray(to_dense(actual)), np.asarray(to_dense(expected))
    require(ours.shape == theirs.shape, f"{what} differ in shape: {ours.shape} against {theirs.shape}")
    for left, right in zip(*(table.reshape(len(table), -1).T for table in (ours, theirs))):
        left, right = (pd.Series(column).infer_objects().to_numpy() for column in (left, right))
        if left.dtype.kind == right.dtype.kind == "f":
            same = np.isclose(left, right, tolerance, 0) | np.isclose(left, right, 0, tolerance)
        else:
            same = left == right
        for row in np.flatnonzero(~(same | (pd.isna(left) & pd.isna(right))))[:1]:
            raise AssertionError(f"{what} differ, first at row {row}: {left[row]} against {right[row]}")


def require(condition: object, complaint: str) -> None:
    """Do as `assert` does, also under `python -O`."""
    if not condition:
        raise AssertionError(complaint)


def as_spec(subject: Subject, data: Dataset) -> sl.StackSpec:
    """Return a `StackSpec` as it is, and make anything else the only member of a stack."""
    if not isinstance(data, Dataset):
        raise InputTypeError(f"data must be a Dataset, not a {type(data).__name__}")
    if isinstance(subject, sl.StackSpec):
        return subject
    model = subject if isinstance(subject, sl.ModelSpec) else sl.ModelSpec("subject", subject)
    return sl.StackSpec((model,), cv=3, task=data.task)


def respell_labels(estimator: Any, stack: sl.StackArtifact) -> None:
    """Prepare an estimator that names labels in its parameters for a fit on the stack's encoded ones."""
    if stack.target.classes is not None and stack.target.n_classes:
        encode_labels(estimator, stack.target.classes, range(stack.target.n_classes))


@contextmanager
def as_failure(kind: type[Exception] = ModelError) -> Iterator[None]:
    """Turn the error that stacklite raises for a misbehaving model into a failed check."""
    try:
        yield
    except kind as error:
        raise AssertionError(str(error)) from error
