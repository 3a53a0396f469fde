"""The forms that compute: affine maps, arithmetic by column, and link functions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from stacklite.forms.base import Form, RejectedValue
from stacklite.forms.sparse import SparseRows

_ONE = np.ones(())


def _as_row(values: np.ndarray) -> np.ndarray:
    """Reshape a vector so that numpy need not broadcast it against one row, which is three times slower."""
    return values.reshape(() if len(values) == 1 else (1, -1))


@dataclass(frozen=True, eq=False)
class Affine(Form):
    """Computes `x @ weights + bias`, with float64 `weights` of shape (k, m) and `bias` of shape (m,)."""

    weights: np.ndarray
    bias: np.ndarray

    def check(self, width: int, nesting: int = 0) -> int:
        weights = self._array("weights", np.float64, width, None)
        bias = self._array("bias", np.float64, weights.shape[1])
        self._demand(np.isfinite(weights).all() and np.isfinite(bias).all(), "its numbers must be finite")
        return self._width(len(bias))

    def apply(self, x: np.ndarray) -> np.ndarray:
        if len(x) == 1:
            return x.dot(self.weights) + self._bias
        # Transposed, so that columns come out contiguous: numpy is slow along short rows.
        out = np.dot(self.weights.T, x.T).T
        out += self._bias
        return out

    @cached_property
    def _bias(self) -> np.ndarray:
        return _as_row(self.bias)

    def apply_sparse(self, x: SparseRows) -> np.ndarray:
        return np.add(x @ self.weights, self._bias, order="F")

    def outputs(self, width: int) -> int:
        return len(self.bias)


OPERATIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "add": np.add,
    "multiply": np.multiply,
    "divide": np.divide,
    "remainder": np.remainder,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "greater": lambda x, operand: (x > operand).astype(np.float64),
    "fill": lambda x, operand: np.where(np.isnan(x), operand, x),
    "mask": lambda x, operand: np.where(x == operand, np.nan, x),
    "blank": lambda x, operand: np.where(np.abs(x) <= operand, np.nan, x),
}


@dataclass(frozen=True, eq=False)
class Columnwise(Form):
    """Applies one of `OPERATIONS` to each value and its column's float64 `operand`, of shape (k,) or (1,)."""

    operation: str
    operand: np.ndarray
    keeps_columns = True

    def check(self, width: int, nesting: int = 0) -> int:
        self._choice("operation", OPERATIONS)
        operand = self._array("operand", np.float64, None)
        self._demand(len(operand) in (1, width), f"it has {len(operand)} operands for {width} columns")
        return width

    def apply(self, x: np.ndarray) -> np.ndarray:
        return OPERATIONS[self.operation](x, self._operand)

    @cached_property
    def _operand(self) -> np.ndarray:
        return _as_row(self.operand)

    @cached_property
    def _keeps_zeros(self) -> bool:
        return not self.apply(np.zeros((1, 1))).any()

    def apply_sparse(self, x: SparseRows) -> SparseRows | None:
        if self.operation == "mask" and self.operand.tolist() == [0]:
            return x.without_zeros()
        if not self._keeps_zeros:
            return None
        return x.with_data(OPERATIONS[self.operation](x.data, self.operand.take(x.indices, mode="clip")))


def _round_to_float32(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float32).astype(np.float64)


# Probabilities near 1 differ mostly by rounding, and a tree that is fitted on them splits on that rounding.
# So these functions take the same steps as the estimators do. `keep` can round each step to float32.


def _sigmoid(x: np.ndarray, keep: Callable[..., np.ndarray] = np.asarray) -> np.ndarray:
    return keep(np.reciprocal(keep(keep(np.exp(-x)) + _ONE)))


def _softmax(x: np.ndarray, keep: Callable[..., np.ndarray] = np.asarray) -> np.ndarray:
    out = keep(np.exp(x - np.maximum.reduce(x, axis=1, keepdims=True)))
    return keep(out / keep(np.add.reduce(out, axis=1, keepdims=True)))


def _posterior(x: np.ndarray, keep: Callable[..., np.ndarray] = np.asarray) -> np.ndarray:
    top = np.maximum.reduce(x, axis=1, keepdims=True)
    below = x != top
    ties = x.shape[1] - 1.0 - np.add.reduce(below, axis=1, keepdims=True, dtype=np.int32)
    others = np.add.reduce(np.exp(x - top) * below, axis=1, keepdims=True) + ties
    return keep(np.exp(x - keep(top + np.log1p(others))))


def _positive(x: np.ndarray) -> np.ndarray:
    if (refused := x <= 0).any():
        raise RejectedValue("zero or a negative number", int(refused.argmax() % x.shape[1]))
    return x


def _normalize(x: np.ndarray) -> np.ndarray:
    total = np.add.reduce(x, axis=1, keepdims=True)
    return np.where(total == 0, 1 / x.shape[1], x / total)


# A row's length: a function of each value, the way in which those are joined, and a function of the result.
_NORMS: dict[str, tuple[Any, Any, Any]] = {
    "unit_l1": (np.abs, np.add, np.asarray),
    "unit_l2": (np.square, np.add, np.sqrt),
    "unit_max": (np.abs, np.maximum, np.asarray),
}


def _unit_length(of_value: Any, joining: Any, of_total: Any, x: np.ndarray) -> np.ndarray:
    lengths = of_total(joining.reduce(of_value(x), axis=1, keepdims=True))
    return x / np.where(lengths == 0, 1, lengths)


VALUE_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "abs": np.abs,
    "arcsinh": np.arcsinh,
    "exp": np.exp,
    "expm1": np.expm1,
    "float32": _round_to_float32,
    "isnan": lambda x: np.isnan(x).astype(np.float64),
    "log": np.log,
    "log1p": np.log1p,
    "mark_zeros": np.asarray,  # it changes only sparse rows
    "positive": _positive,
    "sigmoid": _sigmoid,
    "sigmoid32": partial(_sigmoid, keep=_round_to_float32),
    "signed_square": lambda x: x * np.abs(x),
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "square": np.square,
    "sublinear": lambda x: np.where(x == 0, 0.0, np.log(x) + 1),
    "tanh": np.tanh,
}
ROW_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "argmax": lambda x: x.argmax(axis=1, keepdims=True).astype(np.float64),
    "normalize": _normalize,
    "posterior": _posterior,
    "posterior32": partial(_posterior, keep=_round_to_float32),
    "softmax": _softmax,
    "softmax32": partial(_softmax, keep=_round_to_float32),
    **{name: partial(_unit_length, *functions) for name, functions in _NORMS.items()},
}
LINKS = VALUE_LINKS | ROW_LINKS


@dataclass(frozen=True, eq=False)
class Link(Form):
    """Applies a fixed function to each value (`VALUE_LINKS`) or to each row (`ROW_LINKS`)."""

    function: str

    def check(self, width: int, nesting: int = 0) -> int:
        self._choice("function", LINKS)
        self._demand(width > 0 or self.function in VALUE_LINKS, f"{self.function} needs a column")
        return self.outputs(width)

    def apply(self, x: np.ndarray) -> np.ndarray:
        return LINKS[self.function](x)

    def apply_sparse(self, x: SparseRows) -> SparseRows | None:
        if self.function == "mark_zeros":  # so that they differ from absent entries once the rows are dense
            return x.with_data(np.where(x.data == 0, np.nextafter(0, 1), x.data))
        if self.function in _NORMS:
            of_value, joining, of_total = _NORMS[self.function]
            lengths = of_total(x.row_sums(of_value(x.data), joining)).repeat(x.counts)
            return x.with_data(x.data / np.where(lengths == 0, 1, lengths))
        if self.function in (*ROW_LINKS, "positive") or self.apply(np.zeros((1, 1))).any():
            return None
        return x.with_data(self.apply(x.data))

    def outputs(self, width: int) -> int:
        return 1 if self.function == "argmax" else width

    def origin(self, column: int) -> int | None:
        return column if self.function in VALUE_LINKS else None
