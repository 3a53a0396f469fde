"""The forms that combine the columns of a row with each other."""

from dataclasses import dataclass
from functools import cached_property
from operator import mul
from typing import Any

import numpy as np

from stacklite.forms.base import Form
from stacklite.forms.numeric import OPERATIONS

MAX_CLASSES = 256


@dataclass(frozen=True, eq=False)
class Combine(Form):
    """Cuts a row into equal `parts`, and joins them from left to right with an operation of `Columnwise`.

    After a `Concat`, it adds, multiplies or divides the results of the branches.
    """

    operation: str
    parts: int

    def check(self, width: int, nesting: int = 0) -> int:
        self._demand(type(self.operation) is str and self.operation in OPERATIONS, "unknown operation")
        fits = type(self.parts) is int and 1 <= self.parts <= width and width % self.parts == 0
        self._demand(fits, f"parts must be a whole number that divides its {width} columns")
        return self.outputs(width)

    def apply(self, x: np.ndarray) -> np.ndarray:
        step, operation = x.shape[1] // self.parts, OPERATIONS[self.operation]
        out = x[:, :step]
        for start in range(step, x.shape[1], step):
            out = operation(out, x[:, start : start + step])
        return out

    def outputs(self, width: int) -> int:
        return width // self.parts


@dataclass(frozen=True, eq=False)
class Median(Form):
    """Takes the weighted median of a row, with float64 `weights` of shape (k,)."""

    weights: np.ndarray

    def check(self, width: int, nesting: int = 0) -> int:
        weights = self._array("weights", np.float64, width)
        self._demand(width and np.isfinite(weights).all(), "it needs a column, and finite weights")
        return 1

    def apply(self, x: np.ndarray) -> np.ndarray:
        order, rows = x.argsort(axis=1), np.arange(len(x))
        reached = self.weights[order].cumsum(axis=1)
        middle = (reached >= 0.5 * reached[:, -1:]).argmax(axis=1)
        return x[rows, order[rows, middle]][:, None]

    def outputs(self, width: int) -> int:
        return 1


@dataclass(frozen=True, eq=False)
class Coupling(Form):
    """Turns a probability for each pair of `classes` into a probability for each class.

    This is the second method of Wu, Lin and Weng (2004). It stops as early as LIBSVM does, because the
    result would otherwise differ from LIBSVM's in the third digit.
    """

    classes: int

    def check(self, width: int, nesting: int = 0) -> int:
        c = self.classes
        self._demand(type(c) is int and 2 <= c <= MAX_CLASSES, f"it needs 2 to {MAX_CLASSES} classes")
        self._demand(width == c * (c - 1) // 2, "it needs one column for each pair of classes")
        return c

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        return [(i, j) for i in range(self.classes) for j in range(i + 1, self.classes)]

    def apply(self, x: np.ndarray) -> np.ndarray:
        # The same steps run on vectors with a value for each row or, ten times faster, on one row's floats.
        c, one_row = self.classes, len(x) == 1
        x = np.minimum(np.maximum(x, 1e-7), 1 - 1e-7)
        q: Any = [[0.0] * c for _ in range(c)] if one_row else np.zeros((c, c, len(x)))
        p: Any = [1 / c] * c if one_row else np.full((c, len(x)), 1 / c)
        dot = _dot_floats if one_row else _dot_vectors
        for (i, j), wins in zip(self._pairs, x[0].tolist() if one_row else x.T):
            loses = 1 - wins
            q[i][j] = q[j][i] = -wins * loses
            q[i][i] += loses * loses
            q[j][j] += wins * wins
        total: Any = 1.0
        for _ in range(max(100, c)):
            slopes = [dot(row, p) for row in q]
            loss, unsettled = dot(p, slopes), False
            mean, tolerance = loss / total, 0.005 / c * total
            for slope in slopes:
                unsettled = unsettled | (abs(slope - mean) >= tolerance)
            if not (unsettled if one_row else np.any(unsettled)):
                break
            for t, row in enumerate(q):
                slope = dot(row, p)
                step = unsettled * (loss / total - slope) / row[t]
                p[t] += step
                total, loss = total + step, loss + step * (step * row[t] + 2 * slope)
        # NaN in a row reaches its loss, and so its answer.
        return (np.array(p, ndmin=2) if one_row else p.T) / np.reshape(total + 0 * loss, (-1, 1))

    def outputs(self, width: int) -> int:
        return self.classes

    def widest(self, width: int) -> int:
        return self.classes**2


def _dot_floats(left: Any, right: Any) -> Any:
    return sum(map(mul, left, right))


def _dot_vectors(left: Any, right: Any) -> Any:
    return np.einsum("cn,cn->n", left, right)
