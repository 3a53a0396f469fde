"""The forms that send each value through a fitted curve."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stacklite.forms.base import Form

MAX_TERMS = 256


@dataclass(frozen=True, eq=False)
class Interpolate(Form):
    """Applies a piecewise linear function to each column. It is constant beyond its first and last knot.

    Attributes
    ----------
    sizes : int32 array of shape (k,)
        The number of knots of each column, at least 1.
    keys, values : float64 arrays of shape (sum(sizes),)
        The knots, column after column. A column's keys never fall, and a repeated key makes a jump.
    """

    sizes: np.ndarray
    keys: np.ndarray
    values: np.ndarray
    keeps_columns = True

    def check(self, width: int, nesting: int = 0) -> int:
        keys, sizes = self._array("keys", np.float64, None), self._array("sizes", np.int32, width)
        values = self._array("values", np.float64, len(keys))
        self._demand(np.isfinite(keys).all() and np.isfinite(values).all(), "its knots must be finite")
        self._within("sizes", sizes, 1, len(keys) + 1)
        self._runs("keys", sizes, keys, strictly=False)
        return width

    @cached_property
    def _knots(self) -> list[tuple[np.ndarray, np.ndarray]]:
        # numpy copies read-only knots in every call.
        ends = self.sizes.cumsum()[:-1]
        return list(zip(np.split(self.keys.copy(), ends), np.split(self.values.copy(), ends)))

    def apply(self, x: np.ndarray) -> np.ndarray:
        out = np.empty(x.shape, order="F")
        for place, (column, (keys, values)) in enumerate(zip(x.T, self._knots)):
            out[:, place] = np.interp(column, keys, values) if len(keys) > 1 else values + 0 * np.sign(column)
        return out


@dataclass(frozen=True, eq=False)
class Chebyshev(Form):
    """Applies to each value the Chebyshev series with these float64 `coefficients`, lowest degree first.

    It stands for smooth functions on -1 to 1 that `Link` lacks, such as the normal distribution's quantiles.
    """

    coefficients: np.ndarray
    keeps_columns = True

    def check(self, width: int, nesting: int = 0) -> int:
        terms = self._array("coefficients", np.float64, None)
        sound = 1 <= len(terms) <= MAX_TERMS and np.isfinite(terms).all()
        self._demand(sound, f"it needs 1 to {MAX_TERMS} finite coefficients")
        return width

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.polynomial.chebyshev.chebval(x, self.coefficients)
