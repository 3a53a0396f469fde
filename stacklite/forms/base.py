"""What every array form is, and the checks that they share."""

from collections.abc import Collection
from typing import ClassVar

import numpy as np

from stacklite.errors import InputError, StackliteError
from stacklite.forms.sparse import SparseRows
from stacklite.frozen import Value

MAX_NESTING = 32
MAX_WIDTH = 2**24


class FormError(StackliteError, ValueError):
    """An array form is not well formed."""


class RejectedValue(InputError):
    """A form met a value that its estimator refuses too.

    `column` is the position of the form's input that holds it, or None if it is computed from several.
    """

    def __init__(self, cause: str, column: int | None = None) -> None:
        super().__init__(cause)
        self.column = column


class Form(Value):
    """A pure function from a float64 matrix of shape (n, k) to one of shape (n, m), row by row.

    Fields are read-only arrays, plain scalars, forms and tuples of forms. Constructing a form checks
    nothing: call `check` before anything else on one that comes from outside.
    """

    #: Whether its arrays hold rows of the training table.
    holds_rows: ClassVar[bool] = False
    #: Whether each output is computed from the input at the same position alone.
    keeps_columns: ClassVar[bool] = False

    def check(self, width: int, nesting: int = 0) -> int:
        """Return the number of outputs for `width` inputs, or raise FormError if a field is malformed."""
        raise NotImplementedError

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Compute the outputs for a block of rows, without changing the block."""
        raise NotImplementedError

    def apply_sparse(self, x: SparseRows) -> np.ndarray | SparseRows | None:
        """Compute dense or sparse outputs for sparse rows, or return None if the form needs dense rows.

        Which of the three it does must not depend on the rows.
        """
        return None

    def outputs(self, width: int) -> int:
        """Return the number of outputs for `width` inputs. The form must have passed `check`."""
        return width

    def widest(self, width: int) -> int:
        """Return the most values that the form holds for one row at any step, which decides block sizes."""
        return self.outputs(width)

    def origin(self, column: int) -> int | None:
        """Return the input that an output is computed from, or None if it depends on several."""
        return column if self.keeps_columns else None

    def _demand(self, holds: object, rule: str) -> None:
        if not holds:
            raise FormError(f"malformed {type(self).__name__} form: {rule}")

    def _array(self, name: str, dtype: type, *shape: int | None) -> np.ndarray:
        """Return a field after checking its dtype and shape. None in the shape allows any length."""
        array = getattr(self, name)
        self._demand(type(array) is np.ndarray and array.dtype == dtype, f"{name} must hold {dtype.__name__}")
        fits = array.ndim == len(shape) and all(n in (None, size) for n, size in zip(shape, array.shape))
        self._demand(fits, f"{name} has shape {array.shape}, not {shape}")
        return array

    def _within(self, name: str, values: np.ndarray, low: int, end: int) -> None:
        inside = values.size == 0 or (low <= int(values.min()) and int(values.max()) < end)
        self._demand(inside, f"{name} must lie in {low} to {end - 1}")

    def _number(self, name: str, lowest: float) -> float:
        value = getattr(self, name)
        sound = type(value) in (int, float) and lowest <= value and abs(value) < 1e308
        self._demand(sound, f"{name} must be a finite number of at least {lowest}")
        return value

    def _flag(self, name: str) -> None:
        self._demand(type(getattr(self, name)) is bool, f"{name} must be true or false")

    def _choice(self, name: str, choices: Collection[str]) -> None:
        self._demand(type(value := getattr(self, name)) is str and value in choices, f"unknown {name}")

    def _runs(self, name: str, sizes: np.ndarray, values: np.ndarray, strictly: bool = True) -> None:
        """Check that `values`, cut into runs of these sizes, rises within each run."""
        self._within(f"the sizes of {name}", sizes, 0, len(values) + 1)
        self._demand(
            sizes.sum(dtype=np.int64) == len(values), f"the sizes must add up to the number of {name}"
        )
        run = np.repeat(np.arange(len(sizes)), sizes)
        rises = values[1:] > values[:-1] if strictly else values[1:] >= values[:-1]
        self._demand((rises | (run[1:] > run[:-1])).all(), f"{name} must rise")

    def _width(self, width: int) -> int:
        self._demand(width <= MAX_WIDTH, f"it has {width} outputs, and the limit is {MAX_WIDTH}")
        return width


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Return where each run begins when runs of these sizes are laid end to end."""
    return np.cumsum(sizes, dtype=np.intp) - sizes


def all_finite(x: np.ndarray) -> bool:
    # A search of the bytes takes half as long as `all()` on one row, and no longer on many.
    return 0 not in np.isfinite(x).tobytes("A")
