"""The form of support vector machines and kernel regressions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stacklite.forms.distances import TrainingRows

KERNELS = ("laplacian", "poly", "rbf", "sigmoid")
# From this value of gamma * (distance to the center) ** 2 on, a matrix product loses digits that matter.
_FAR = 256
# Below this exponent a training row adds nothing.
_NEGLIGIBLE = -80


@dataclass(frozen=True, eq=False)
class Kernel(TrainingRows):
    """Compares a row with each training row, and adds up the results with `weights`.

    Attributes
    ----------
    sizes, positions, entries
        The s training rows, as `stored_rows` gives them.
    weights : float64 array of shape (s, m)
    function : {"rbf", "laplacian", "poly", "sigmoid"}
    gamma, coef0, degree : float
        The function's parameters, with their meaning in scikit-learn.
    """

    weights: np.ndarray
    function: str
    gamma: float
    coef0: float = 0.0
    degree: float = 1.0

    @property
    def n_rows(self) -> int:
        return len(self.weights)

    def check(self, width: int, nesting: int = 0) -> int:
        weights = self._array("weights", np.float64, None, None)
        self._demand(weights.size and np.isfinite(weights).all(), "it needs finite weights")
        self._check_rows(width)
        self._choice("function", KERNELS)
        for name, lowest in (("gamma", 0), ("coef0", -np.inf), ("degree", 0)):
            self._number(name, lowest)
        return self._width(weights.shape[1])

    def apply(self, x: Any) -> np.ndarray:
        if len(x) == 1 and self.is_dense:
            return self._similarities(x).dot(self.weights)
        out = np.empty((len(x), self.weights.shape[1]))
        for where, block in self._blocks(x):
            self._similarities(block).dot(self.weights, out=out[where])
        return out

    def outputs(self, width: int) -> int:
        return self.weights.shape[1]

    def _similarities(self, x: Any) -> np.ndarray:
        if self.function in ("rbf", "laplacian"):
            out = self._exponents(x)
            return np.exp(out, out=out)
        out = self._products(x)
        out *= self.gamma
        out += self.coef0
        if self.function == "sigmoid":
            return np.tanh(out, out=out)
        if self.degree not in range(2, 9):
            return np.power(out, self.degree, out=out)
        power = out * out  # A few products are much faster than `np.power`.
        for _ in range(2, int(self.degree)):
            power *= out
        return power

    def _exponents(self, x: Any) -> np.ndarray:
        if not self.is_dense:
            return self._power_sums(x, 1 if self.function == "laplacian" else 2) * -self.gamma
        if self.function == "laplacian":
            # -abs(x - r) is 2 * min(x, r) - x - r, which takes one pass less for each column.
            x, (columns, sums) = 2 * self.gamma * (x - self.center), self._scaled_columns
            out = sums - x.sum(axis=1, keepdims=True) / 2
            for values, column in zip(x.T, columns):
                out += np.minimum(values[:, None], column)
            return out
        out, norms = self._rough_squares(x, self._table)
        if self.gamma * max(norms.tolist()) > _FAR:
            far = np.flatnonzero(self.gamma * norms > _FAR)
            new, old = np.nonzero(~(out[far] < _NEGLIGIBLE - 1e-12 * self.gamma * norms[far, None]))
            out[far] = -np.inf
            out[far[new], old] = -self.gamma * self._exact_squares(x, far[new], old)
        return out

    @cached_property
    def _scaled_columns(self) -> tuple[np.ndarray, np.ndarray]:
        columns = np.ascontiguousarray(2 * self.gamma * (self.rows - self.center).T)
        return columns, -columns.sum(axis=0) / 2

    @cached_property
    def _table(self) -> np.ndarray:
        return -self.gamma * self._square_table()
