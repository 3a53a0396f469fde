"""The target: what is predicted, and the one encoding of its labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.vectors import read_numbers, read_rows
from stacklite.errors import InputError, blaming, listing, quote
from stacklite.frozen import Value
from stacklite.types import Task


@dataclass(frozen=True, eq=False, repr=False)
class Target(Value):
    """What a stack predicts.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,) or None
        The labels, sorted; estimators see their positions. None for regression. With several outputs,
        the two values that mean absent and present.
    outputs : tuple or None
        The names of y's columns, where it has several.
    """

    classes: np.ndarray | None = None
    outputs: tuple[str | int, ...] | None = None

    @property
    def task(self) -> Task:
        return "regression" if self.classes is None else "classification"

    @property
    def n_classes(self) -> int:
        """How many classes a single output has; 0 for regression and multi-label targets."""
        return 0 if self.classes is None or self.outputs else len(self.classes)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Target)
            and self.outputs == other.outputs
            and np.asarray(self.classes).tolist() == np.asarray(other.classes).tolist()
        )

    def __hash__(self) -> int:
        return hash((self.task, self.outputs))

    def __repr__(self) -> str:
        classes = f", classes {listing(self.classes.tolist())}" if self.classes is not None else ""
        return f"Target({self.task}{f', outputs {listing(self.outputs)}' if self.outputs else classes})"


def is_numeric(y: Any) -> bool:
    """Tell whether y holds numbers. Booleans and categoricals are labels."""
    y = y if hasattr(y, "shape") or isinstance(y, str | None) else np.asarray(y, dtype=object)
    values = read_rows("y", y, np.shape(y)[0] if np.shape(y) else 0, None)
    kinds = {pd.api.types.infer_dtype(column) for _, column in pd.DataFrame(values).items()}
    return kinds <= {"integer", "floating", "mixed-integer-float", "decimal"}


def read_target(y: Any, task: str, n_rows: int, index: pd.Index | None) -> tuple[Target, np.ndarray]:
    """Describe y, and return it as estimators get it: floats, class positions, or a matrix of 0 and 1."""
    values = read_rows("y", y, n_rows, index)
    outputs = None
    if values.ndim == 2:
        outputs = tuple(name if type(name) is int else str(name) for name in values.columns.tolist())
        if len(set(outputs)) < max(len(outputs), 1):
            raise InputError("y must have at least one column, and no duplicate column names")
    if task == "regression":
        return Target(None, outputs), read_numbers("y of a regression", values)
    if outputs:
        return _read_indicators(values, outputs)
    with blaming("y must hold one label per row, or a column of 0 and 1 for each label"):
        codes, uniques = pd.factorize(values)
    labels = uniques.tolist()
    if len({isinstance(label, str) for label in labels}) > 1:
        raise InputError(f"y mixes text with other labels: {listing(labels)}")
    if fractional := [label for label in labels if isinstance(label, float) and label % 1 != 0]:
        raise InputError(
            f"y is continuous ({listing(fractional, 3)}), but the task is classification; "
            "use regressors, or give the classes names"
        )
    if len(labels) < 2:
        raise InputError(f"y has only one class, {quote(labels[0])}; classification needs at least two")
    found = np.asarray(uniques)
    if isinstance(y, np.ndarray) and y.dtype.kind in "US":
        found = found.astype(y.dtype)
    elif found.dtype == object and not isinstance(labels[0], str):
        found = np.asarray(pd.Series(labels))
    classes, places = np.unique(found, return_inverse=True)
    return Target(classes), places[codes]


def _read_indicators(values: pd.DataFrame, outputs: tuple[str | int, ...]) -> tuple[Target, np.ndarray]:
    if not values.isin([0, 1, False, True]).to_numpy(dtype=bool).all():
        raise InputError("y with several columns must hold only 0 and 1 (multi-label) to be classified")
    dtype = np.asarray(values.iloc[:, 0].tolist()[:1]).dtype
    return Target(np.array([0, 1], dtype=dtype), outputs), values.to_numpy(dtype=np.int64)
