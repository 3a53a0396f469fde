"""Sparse rows with numpy alone, so that wide one-hot and text models need neither scipy nor much memory."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

# With fewer entries, making a scipy matrix takes longer than its faster product saves.
_SCIPY_ENTRIES = 4096


class SparseRows:
    """A float64 matrix in compressed sparse row layout. No row has two entries in one column.

    Row i has the values `data[indptr[i]:indptr[i + 1]]`, in the columns that `indices` lists there.
    `native` is the class of the scipy matrix that the rows came from, if any. It does large products.
    `absent` is the value of an entry that is not stored. It is NaN only on the way into trees.
    """

    def __init__(
        self,
        data: np.ndarray,
        indices: np.ndarray,
        indptr: np.ndarray,
        width: int,
        native: Callable[..., Any] | None = None,
        absent: float = 0.0,
    ) -> None:
        self.data, self.indices, self.indptr, self.native = data, indices, indptr, native
        self.shape, self.absent = (len(indptr) - 1, width), absent

    @classmethod
    def of(cls, x: Any, distinct: bool = False) -> "SparseRows":
        """Convert a dense array or a scipy CSR matrix. `distinct` promises that no entry repeats."""
        if isinstance(x, SparseRows):
            return x
        if isinstance(x, np.ndarray):
            rows, columns = x.nonzero()
            return cls.from_entries(x[rows, columns], rows, columns, x.shape)
        if not distinct and not x.has_canonical_format:
            x = x.copy()
            x.sum_duplicates()
        return cls(x.data, x.indices, x.indptr, x.shape[1], type(x))

    @classmethod
    def from_entries(
        cls, data: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]
    ) -> "SparseRows":
        """Build the matrix with these entries, which must be sorted by row."""
        return cls(data, columns, rows.searchsorted(np.arange(shape[0] + 1)), shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "SparseRows":
        indptr = self.indptr[rows.start : rows.stop + 1]
        own = slice(indptr[0], indptr[-1])
        return SparseRows(
            self.data[own], self.indices[own], indptr - indptr[0], self.shape[1], self.native, self.absent
        )

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        """Return the dense product with a matrix of shape (width, m)."""
        if self.native is not None and len(self.data) > _SCIPY_ENTRIES:
            matrix = self.native((self.data, self.indices, self.indptr), shape=self.shape)
            # scipy's product with a matrix is slow while that has only a few columns.
            return (
                np.array([matrix @ w for w in weights.T]).T if 0 < weights.shape[1] <= 3 else matrix @ weights
            )
        if len(self) == 1:
            return self.data.dot(weights.take(self.indices, axis=0))[None]
        out = np.empty((len(self), weights.shape[1]), order="F")
        if weights.shape[1] <= 8:
            for column, own in enumerate(weights.T):
                out[:, column] = self.row_sums(own[self.indices] * self.data)
            return out
        # Rows with the same number of entries make one batch of small dense products.
        order = np.argsort(self.counts, kind="stable")
        for same in np.split(order, np.flatnonzero(np.diff(self.counts[order])) + 1):
            count = int(self.counts[same].max(initial=0))
            step = 1 + 2**17 // (1 + count * weights.shape[1])
            for start in range(0, len(same), step):
                rows = same[start : start + step]
                entries = self.indptr[rows, None] + np.arange(count)
                out[rows] = (self.data[entries][:, None] @ weights.take(self.indices[entries], axis=0))[:, 0]
        return out

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of entries in each row."""
        return self.indptr[1:] - self.indptr[:-1]

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.arange(len(self)).repeat(self.counts)

    def row_sums(self, values: np.ndarray, joining: np.ufunc = np.add) -> np.ndarray:
        """Sum the values, one for each entry, within each row. `joining` can replace the addition."""
        sums, filled = np.zeros(len(self)), self.counts.nonzero()[0]
        sums[filled] = joining.reduceat(values, self.indptr[filled])
        return sums

    def with_data(self, data: np.ndarray) -> "SparseRows":
        """Return the matrix that has other values in the same places."""
        return SparseRows(data, self.indices, self.indptr, self.shape[1], self.native, self.absent)

    def without_zeros(self) -> "SparseRows":
        """Return the matrix with NaN in place of every zero, stored or absent."""
        data = np.where(self.data == 0, np.nan, self.data)
        return SparseRows(data, self.indices, self.indptr, self.shape[1], absent=np.nan)

    def moved(self, places: np.ndarray, width: int) -> "SparseRows":
        """Move each entry to the column that `places` gives it, and drop it where that is -1."""
        kept = (places >= 0).nonzero()[0]
        return SparseRows(self.data[kept], places[kept], kept.searchsorted(self.indptr), width, self.native)

    def toarray(self) -> np.ndarray:
        out = np.full(self.shape, self.absent, order="F")
        out[self.rows, self.indices] = self.data
        return out


def dense_side_by_side(parts: Sequence[np.ndarray]) -> np.ndarray:
    if len(parts[0]) == 1:
        return np.concatenate(parts, axis=1)
    return np.concatenate([part.T for part in parts]).T  # so that columns stay contiguous


def sparse_side_by_side(parts: Sequence[np.ndarray | SparseRows]) -> SparseRows:
    """Join dense or sparse matrices with the same rows into one sparse matrix."""
    blocks = [SparseRows.of(part) for part in parts]
    indptr = sum((block.indptr for block in blocks), np.zeros(1, np.intp))
    data, indices = np.empty(indptr[-1]), np.empty(indptr[-1], np.intp)
    free, width = indptr[:-1], 0
    for block in blocks:
        places = (free - block.indptr[:-1]).repeat(block.counts) + np.arange(len(block.data))
        data[places], indices[places] = block.data, block.indices + width
        free, width = free + block.counts, width + block.shape[1]
    return SparseRows(data, indices, indptr, width, next((b.native for b in blocks if b.native), None))
