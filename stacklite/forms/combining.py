"""The forms that combine the columns of a row with each other."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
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
        self._choice("operation", OPERATIONS)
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
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(self.classes, 1)

    def apply(self, x: np.ndarray) -> np.ndarray:
        c, (first, second) = self.classes, self._pairs
        r = np.zeros((c, c, len(x)))
        r[first, second] = wins = np.minimum(np.maximum(x.T, 1e-7), 1 - 1e-7)
        r[second, first] = 1 - wins
        q = -r * r.transpose(1, 0, 2)
        q.reshape(c * c, len(x))[:: c + 1] = np.add.reduce(r * r)
        if len(x) > 10:
            return np.transpose(
                _settled(q, np.full((c, len(x)), 1 / c), partial(np.einsum, "cn,cn->n"), np.any)
            )
        # On so few rows, Python's floats are faster than numpy's calls.
        rows = [_settled(own, [1 / c] * c, _dot, bool) for own in q.transpose(2, 0, 1).tolist()]
        return np.array(rows).reshape(len(x), c)

    def outputs(self, width: int) -> int:
        return self.classes

    def widest(self, width: int) -> int:
        return self.classes**2


def _settled(q: Any, p: Any, dot: Callable[[Any, Any], Any], any_of: Callable[[Any], Any]) -> list[Any]:
    """Minimize p' Q p over the probabilities p. Each number is a float, or a vector with one for each row."""
    total = 1.0  # p is divided by its sum only at the end.
    for _ in range(max(100, len(q))):
        slopes = [dot(row, p) for row in q]
        loss, unsettled = dot(p, slopes), False
        mean, tolerance = loss / total, 0.005 / len(q) * total
        for slope in slopes:
            unsettled = unsettled | (abs(slope - mean) >= tolerance)
        if not any_of(unsettled):
            break
        for t, row in enumerate(q):
            slope = dot(row, p)
            step = unsettled * (loss / total - slope) / row[t]
            p[t] += step
            total, loss = total + step, loss + step * (step * row[t] + 2 * slope)
    total = total + 0 * loss  # NaN among the inputs reaches the loss, and from there the answer.
    return [share / total for share in p]


def _dot(left: list[float], right: list[float]) -> float:
    return sum(map(mul, left, right))
