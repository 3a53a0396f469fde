"""What the forms that hold training rows share: the rows, and their distances to new ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stacklite.forms.base import Form, starts_of
from stacklite.forms.sparse import SparseRows

# A block has at least so many rows, since a product of fewer is slow, and at most so many pairs of rows.
_FEWEST_ROWS, _MOST_PAIRS = 16, 2**22
# Zeros are left out where fewer than this share of the values are not zero, unless the table is small anyway.
_SPARSE, _SMALL = 0.05, 2**14


@dataclass(frozen=True, eq=False)
class TrainingRows(Form):
    """A form that holds s training rows of k columns, either all their values or only those that are not 0.

    Attributes
    ----------
    sizes : int32 array of shape (k,)
        How many values of each column are stored.
    positions : int32 array of shape (sum(sizes),) or (0,)
        The row of each value, rising within a column. It is empty if every column has all s values.
    entries : float64 array of shape (sum(sizes),)
        The values, column after column.
    """

    holds_rows = True
    #: How many pairs of a new row and a training row are worked on together.
    pairs = 2**16

    sizes: np.ndarray
    positions: np.ndarray
    entries: np.ndarray

    @property
    def n_rows(self) -> int:
        raise NotImplementedError

    @cached_property
    def is_dense(self) -> bool:
        return len(self.entries) == self.n_rows * len(self.sizes) and not len(self.positions)

    @cached_property
    def rows(self) -> np.ndarray:
        """The training rows as a dense matrix of shape (s, k)."""
        if self.is_dense:
            return self.entries.reshape(len(self.sizes), self.n_rows).T
        return self.sample(self.n_rows).toarray()

    def sample(self, n_rows: int) -> Any:
        """Return at most so many training rows, evenly spread, as an array or as `SparseRows`."""
        step = -(-self.n_rows // n_rows)
        if self.is_dense:
            return self.rows[::step]
        kept = np.flatnonzero(self.positions % step == 0)
        kept = kept[self.positions[kept].argsort(kind="stable")]
        columns = np.arange(len(self.sizes)).repeat(self.sizes)
        shape = -(-self.n_rows // step), len(self.sizes)
        return SparseRows.from_entries(self.entries[kept], self.positions[kept] // step, columns[kept], shape)

    @cached_property
    def center(self) -> np.ndarray:
        """A point amid dense training rows. Products lose fewer digits if they are taken from there."""
        return np.median(self.sample(256), axis=0)

    def apply_sparse(self, x: Any) -> Any:
        return None if self.is_dense else self.apply(x)

    def _check_rows(self, width: int) -> None:
        sizes, entries = self._array("sizes", np.int32, width), self._array("entries", np.float64, None)
        positions = self._array("positions", np.int32, None)
        self._demand(width and self.n_rows and np.isfinite(entries).all(), "it needs finite training rows")
        if self.is_dense:
            self._demand((sizes == self.n_rows).all(), "without positions, each column needs every row")
        else:
            self._demand(len(positions) == len(entries), "each entry needs a position")
            self._within("positions", positions, 0, self.n_rows)
            self._runs("positions", sizes, positions)

    def _blocks(self, x: Any) -> Iterator[tuple[slice, Any]]:
        """Yield some rows at a time, in the layout of the training rows, and where they are in x."""
        if self.is_dense:
            step = max(self.pairs // self.n_rows, _FEWEST_ROWS, x.shape[1])
            step = min(step, 1 + _MOST_PAIRS // self.n_rows)
        else:
            x, step = SparseRows.of(x), 1 + self.pairs // max(self.n_rows, len(self.entries) // 16)
        for start in range(0, len(x), step):
            yield slice(start, start + step), x[start : start + step]

    def _products(self, x: Any) -> np.ndarray:
        return x.dot(self.rows.T) if self.is_dense else self._over_shared(x, np.multiply)

    def _over_shared(self, x: SparseRows, term: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """For each pair of a new row and a training row, sum a term over the columns that both store."""
        counts = self.sizes[x.indices]
        met = np.arange(counts.sum()) + (self._starts[x.indices] - starts_of(counts)).repeat(counts)
        pairs = (x.rows * self.n_rows).repeat(counts) + self.positions.take(met)
        sums = np.bincount(pairs, term(x.data.repeat(counts), self.entries.take(met)), len(x) * self.n_rows)
        return sums.astype(np.float64, copy=False).reshape(len(x), -1)

    @cached_property
    def _starts(self) -> np.ndarray:
        return starts_of(self.sizes)

    def _power_sums(self, x: Any, p: float) -> np.ndarray:
        """Sum abs(difference) ** p for each pair of a new row and a training row. For 0, take the maximum."""
        if not self.is_dense:
            if p == 2:
                out = self._products(x)
                out *= -2
            else:
                out = self._over_shared(x, lambda a, b: sized(a - b, p) - sized(a, p) - sized(b, p))
            if p not in self._norms:
                self._norms[p] = np.bincount(self.positions, sized(self.entries.copy(), p), self.n_rows)
            out += self._norms[p]
            out += np.bincount(x.rows, sized(x.data.copy(), p), len(x))[:, None]
            return np.maximum(out, 0, out=out)
        out, join = np.zeros((len(x), self.n_rows)), np.add if p else np.maximum
        for values, column in zip(x.T, self.rows.T):
            join(out, sized(values[:, None] - column, p), out=out)
        return out

    @cached_property
    def _norms(self) -> dict[float, np.ndarray]:
        return {}

    def _rough_squares(self, x: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return all squared distances from one matrix product, and those of x to the center.

        `table` is a multiple of `_square_table()`. The rounding error grows with the distance to the center.
        """
        extended = np.ones((len(x), x.shape[1] + 2))
        centered = np.subtract(x, self.center, out=extended[:, 2:])
        extended[:, 0] = norms = np.vecdot(centered, centered)
        return extended.astype(table.dtype, copy=False).dot(table), norms

    def _square_table(self) -> np.ndarray:
        centered = self.rows - self.center
        return np.vstack([np.ones(self.n_rows), np.vecdot(centered, centered), -2 * centered.T])

    def _exact_squares(self, x: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        """Return the squared distances between `x[new]` and the training rows `old`, from differences."""
        out, step = np.empty(len(new)), 1 + self.pairs // x.shape[1]
        for some in (slice(start, start + step) for start in range(0, len(new), step)):
            differences = np.subtract(x[new[some]], self.rows[old[some]], order="C")
            out[some] = np.add.reduce(differences * differences, axis=1)
        return out


def sized(values: np.ndarray, p: float) -> np.ndarray:
    """Overwrite values with abs(values) ** p, or with abs(values) if p is 0."""
    if p == 2:
        return np.square(values, out=values)
    np.abs(values, out=values)
    return values if p in (0, 1) else np.power(values, p, out=values)


def stored_rows(rows: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `sizes`, `positions` and `entries` of training rows in an array or a scipy matrix.

    A large scipy matrix that is nearly all zeros is stored without them.
    """
    if hasattr(rows, "tocsc"):
        if rows.nnz < _SPARSE * (rows.shape[0] * rows.shape[1] - _SMALL):
            rows = rows.tocsc().astype(np.float64, copy=True)
            rows.sum_duplicates()
            return np.diff(rows.indptr).astype(np.int32), rows.indices.astype(np.int32), rows.data
        rows = rows.toarray()
    rows = np.asarray(rows, np.float64)
    return np.full(rows.shape[1], len(rows), np.int32), np.empty(0, np.int32), rows.T.ravel()
