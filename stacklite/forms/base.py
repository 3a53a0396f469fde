"""What every array form is, and the checks that they share."""

from typing import Any

import numpy as np

from stacklite.errors import InputError, StackliteError
from stacklite.frozen import Value

MAX_NESTING = 32
MAX_WIDTH = 2**24


class FormError(StackliteError, ValueError):
    """An array form is not well formed."""


class RejectedValue(InputError):
    """A form met a value that its estimator refuses too.

    `column` counts the inputs of the form that raised it; None where the value comes from several.
    """

    def __init__(self, cause: str, column: int | None = None) -> None:
        super().__init__(cause)
        self.column = column


class Form(Value):
    """A pure function from a float64 matrix of shape (n, k) to one of shape (n, m), row by row.

    Fields are read-only arrays, plain scalars, forms and tuples of forms. Constructing a form checks
    nothing: call `check` before anything else on one that comes from outside.
    """

    def check(self, width: int, nesting: int = 0) -> int:
        """The number of outputs for `width` inputs. Raises FormError unless every field is sound."""
        raise NotImplementedError

    def apply(self, x: np.ndarray) -> np.ndarray:
        """The outputs for a block of rows, which is left unchanged."""
        raise NotImplementedError

    def apply_sparse(self, x: Any) -> Any:
        """`apply` for a CSR matrix; the result is dense or CSR. None where the form needs dense rows."""
        return None

    def outputs(self, width: int) -> int:
        """The number of outputs of a checked form."""
        return width

    def widest(self, width: int) -> int:
        """The most columns that a row has on its way from the inputs."""
        return self.outputs(width)

    def origin(self, column: int, width: int) -> int | None:
        """The one input that an output is made from, if there is one."""
        return None

    def _demand(self, holds: object, rule: str) -> None:
        if not holds:
            raise FormError(f"malformed {type(self).__name__} form: {rule}")

    def _array(self, name: str, dtype: type, *shape: int | None) -> np.ndarray:
        """A field, once it is known to be an array of this dtype and shape (None for any length)."""
        array = getattr(self, name)
        self._demand(type(array) is np.ndarray and array.dtype == dtype, f"{name} must hold {dtype.__name__}")
        fits = array.ndim == len(shape) and all(n in (None, size) for n, size in zip(shape, array.shape))
        self._demand(fits, f"{name} has shape {array.shape}, not {shape}")
        return array

    def _within(self, name: str, values: np.ndarray, low: int, end: int) -> None:
        inside = values.size == 0 or (low <= int(values.min()) and int(values.max()) < end)
        self._demand(inside, f"{name} must lie in {low} to {end - 1}")

    def _runs(self, name: str, sizes: np.ndarray, values: np.ndarray) -> None:
        """Demand that `values` is one strictly rising run for each of `sizes`."""
        self._within(f"the sizes of {name}", sizes, 0, len(values) + 1)
        self._demand(
            sizes.sum(dtype=np.int64) == len(values), f"the sizes must add up to the number of {name}"
        )
        run = np.repeat(np.arange(len(sizes)), sizes)
        self._demand(((values[1:] > values[:-1]) | (run[1:] > run[:-1])).all(), f"{name} must rise")

    def _width(self, width: int) -> int:
        self._demand(width <= MAX_WIDTH, f"it has {width} outputs, and the limit is {MAX_WIDTH}")
        return width


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where each of several runs begins when they are laid end to end."""
    return np.cumsum(sizes, dtype=np.intp) - sizes


def all_finite(x: np.ndarray) -> bool:
    # A search of the bytes takes half as long as `all()` on one row, and no longer on many.
    return 0 not in np.isfinite(x).tobytes("A")


def with_data(x: Any, data: np.ndarray) -> Any:
    """A CSR matrix with the pattern of `x` and other values."""
    return type(x)((data, x.indices, x.indptr), shape=x.shape)
