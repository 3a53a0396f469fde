"""Functions that build common forms from array-likes, for converters and for estimators' own forms."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from stacklite.forms.base import Form
from stacklite.forms.columns import Lookup, OneHot, Select
from stacklite.forms.combining import Combine
from stacklite.forms.compose import chain, concat
from stacklite.forms.curves import Interpolate
from stacklite.forms.numeric import Affine, Columnwise, Link

# One column's keys, their values, the value for NaN, and the value for anything else.
Entries = tuple[Sequence[float], Iterable[float], float, float]


class FormInputs(Protocol):
    """What an estimator's `__stacklite_form__(method, inputs)` is told about the columns that its form gets.

    A number arrives as itself and a missing value as NaN. Text and categories arrive as codes.
    """

    #: The number of columns.
    width: int

    def codes(self, column: int, values: Iterable[Any]) -> list[float]:
        """Return the numbers that stand for these values, none of them missing, in the column at a position.

        Any other value arrives as a number that is not among them.
        """

    def form_of(self, estimator: Any, method: str, width: int | None = None) -> Form:
        """Return the form of a method of a fitted estimator, which may be "transform".

        That estimator must get the same table as the one that asks or, if `width` is given, an array with
        so many float64 columns. If it has no form, then neither has the one that asks.
        """


def floats(values: Any) -> np.ndarray:
    return np.array(values, dtype=np.float64, ndmin=1, order="C")


def affine(weights: Any, bias: Any = 0.0) -> Affine:
    """Build `x @ weights + bias`, from weights of shape (k, m) and one bias or m of them."""
    weights = floats(weights)
    return Affine(weights, floats(np.broadcast_to(np.ravel(bias), weights.shape[1:])))


def columnwise(operation: str, operand: Any) -> Columnwise:
    """Build an operation, such as "add" or "maximum", with one operand or with one for each column."""
    return Columnwise(operation, floats(operand))


def select(positions: Iterable[int]) -> Select:
    """Build the form that picks the columns at these positions."""
    return Select(np.fromiter(positions, np.int32))


def lookup(tables: Sequence[Entries], strict: bool = False) -> Lookup:
    """Build a `Lookup`, which replaces each value by its entry in a table for its column.

    Parameters
    ----------
    tables : sequence of (keys, values, missing, unknown)
        For each column: its keys, their values, the value for NaN, and the value for any other key.
    strict : bool
        Refuse a key that has no entry, instead of giving `unknown`.
    """
    in_order = [pair for keys, values, _, _ in tables for pair in sorted(zip(keys, values))]
    pairs = floats(in_order).reshape(-1, 2)
    sizes = np.array([len(table[0]) for table in tables], np.int32)
    missing, unknown = (floats([table[part] for table in tables]) for part in (2, 3))
    return Lookup(sizes, pairs[:, 0], pairs[:, 1], missing, unknown, strict)


def one_hot(*sizes: int) -> OneHot:
    return OneHot(np.array(sizes, np.int32))


def constant(row: Any) -> Form:
    """Build the form that gives the same outputs for every row."""
    return chain(select(()), affine(np.empty((0, len(row))), row))


def interpolate(knots: Sequence[tuple[Any, Any]]) -> Interpolate:
    """Build piecewise linear functions from a pair of keys and values for each column."""
    keys, values = (floats(np.concatenate(part)) for part in zip(*knots))
    return Interpolate(np.array([len(own) for own, _ in knots], np.int32), keys, values)


def at_least(bound: Any) -> Form:
    """Give 1 for a value that is not below the bound, and 0 for any other."""
    return columnwise("greater", np.nextafter(floats(bound), -np.inf))


def clipped(low: Any, high: Any) -> Form:
    return chain(columnwise("maximum", low), columnwise("minimum", high))


def combined(operation: str, *forms: Form) -> Form:
    """Apply equally wide forms to the same input, and join their results from left to right."""
    return forms[0] if len(forms) == 1 else chain(concat(*forms), Combine(operation, len(forms)))


def divided_by(size: Form, width: int, negligible: float = 0.0) -> Form:
    """Divide a row of this width by the one output of `size`, unless that is at most `negligible`."""
    divisor = chain(size, columnwise("blank", negligible), columnwise("fill", 1), select([0] * width))
    return combined("divide", chain(), divisor)


def logit() -> Form:
    """Turn probabilities into log odds."""
    complement = chain(columnwise("multiply", -1), columnwise("add", 1))
    return chain(combined("divide", chain(), complement), Link("log"))


def rounded(dtype: str, *steps: Form) -> Form:
    """Chain steps that compute in `dtype`. Rounding after each step reproduces float32 arithmetic."""
    return chain(*(chain(step, Link("float32")) if dtype == "float32" else step for step in steps))


def on_columns(form: Form, positions: Sequence[int], width: int) -> Form:
    """Replace the columns at these rising positions by the form's result, which must be as wide."""
    if len(positions) in (0, width):
        return form if len(positions) else chain()
    order = np.arange(width)
    order[list(positions)] = width + np.arange(len(positions))
    return chain(concat(chain(), chain(select(positions), form)), select(order))


def both_classes() -> Form:
    """Turn the probability of the second class into the probabilities of both."""
    return affine([[-1.0, 1.0]], [1.0, 0.0])


def label_if_asked(method: str) -> Form:
    """Turn a column for each class into the position of the highest, if the method is `predict`."""
    return Link("argmax") if method == "predict" else chain()


def classify(method: str, n_scores: int, *to_probability: Form) -> Form:
    """Turn a classifier's scores into the answer of `method`. Two classes have a single score."""
    if method == "decision_function":
        return chain()
    if method == "predict":
        return columnwise("greater", 0) if n_scores == 1 else Link("argmax")
    return chain(*to_probability, both_classes() if n_scores == 1 else chain())


def logistic(n_scores: int) -> Form:
    return Link("sigmoid" if n_scores == 1 else "softmax")
