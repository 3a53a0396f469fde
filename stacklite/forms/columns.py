"""The forms that pick, test and encode columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stacklite.data.schema import Index, as_index
from stacklite.forms.base import MAX_WIDTH, Form, RejectedValue, all_finite, starts_of
from stacklite.forms.sparse import SparseRows


@dataclass(frozen=True, eq=False)
class Select(Form):
    """Picks the inputs at the positions in `columns`, an int32 array of shape (m,)."""

    columns: np.ndarray

    def check(self, width: int, nesting: int = 0) -> int:
        self._within("columns", self._array("columns", np.int32, None), 0, width)
        return self._width(len(self.columns))

    @cached_property
    def _index(self) -> Index:
        return as_index(self.columns)

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x[:, self._index]

    @cached_property
    def _places(self) -> np.ndarray | None:
        """The output that each input becomes, or -1. It is None if an input is picked twice.

        The last entry stands for all the inputs after the last one that is picked.
        """
        places = np.full(int(self.columns.max(initial=0)) + 2, -1)
        places[self.columns] = np.arange(len(self.columns))
        return places if np.count_nonzero(places >= 0) == len(self.columns) else None

    def apply_sparse(self, x: SparseRows) -> SparseRows | None:
        if self._places is None:
            return None
        return x.moved(self._places.take(x.indices, mode="clip"), len(self.columns))

    def outputs(self, width: int) -> int:
        return len(self.columns)

    def origin(self, column: int) -> int | None:
        return int(self.columns[column])


@dataclass(frozen=True, eq=False)
class Finite(Form):
    """Hands its input on, but refuses infinity, and NaN too unless `allow_nan`."""

    allow_nan: bool
    keeps_columns = True

    def check(self, width: int, nesting: int = 0) -> int:
        self._flag("allow_nan")
        return width

    def apply(self, x: np.ndarray) -> np.ndarray:
        if not all_finite(x) and (bad := self._refused(x)).any():
            row, column = np.unravel_index(bad.argmax(), bad.shape)
            raise self._refusal(x[row, column], column)
        return x

    def apply_sparse(self, x: SparseRows) -> SparseRows:
        if not all_finite(x.data) and (bad := self._refused(x.data)).any():
            raise self._refusal(x.data[bad.argmax()], x.indices[bad.argmax()])
        return x

    def _refused(self, values: np.ndarray) -> np.ndarray:
        return np.isinf(values) if self.allow_nan else ~np.isfinite(values)

    def _refusal(self, value: float, column: Any) -> RejectedValue:
        cause = "a missing value (NaN)" if np.isnan(value) else "infinity or a value too large"
        return RejectedValue(cause, int(column))


@dataclass(frozen=True, eq=False)
class Lookup(Form):
    """Replaces each value by the entry for it in its column's table.

    Attributes
    ----------
    sizes : int32 array of shape (k,)
        The number of entries of each column.
    keys, values : float64 arrays of shape (sum(sizes),)
        The entries, column after column; each column's keys are finite and rise.
    missing, unknown : float64 arrays of shape (k,)
        What NaN becomes, and what any other value without an entry becomes.
    strict
        Refuse a value without an entry instead.
    """

    sizes: np.ndarray
    keys: np.ndarray
    values: np.ndarray
    missing: np.ndarray
    unknown: np.ndarray
    strict: bool
    keeps_columns = True

    def check(self, width: int, nesting: int = 0) -> int:
        keys = self._array("keys", np.float64, None)
        self._demand(np.isfinite(keys).all(), "keys must be finite")
        self._runs("keys", self._array("sizes", np.int32, width), keys)
        self._array("values", np.float64, len(keys))
        self._array("missing", np.float64, width)
        self._array("unknown", np.float64, width)
        self._flag("strict")
        return width

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (column, key) pairs, the keys and the values, prepared for searching.

        A pair is a complex number. The keys and values end in NaN, for searches that pass the last entry.
        """
        keys, values = np.append(self.keys, np.nan), np.append(self.values, np.nan)
        return np.repeat(np.arange(len(self.sizes)), self.sizes) + self.keys * 1j, keys, values

    @cached_property
    def _spans(self) -> tuple[np.ndarray, np.ndarray]:
        return starts_of(self.sizes), np.cumsum(self.sizes, dtype=np.intp)

    def apply(self, x: np.ndarray) -> np.ndarray:
        (pairs, keys, values), (starts, ends) = self._table, self._spans
        if len(x) < 32:  # On few rows, one search for all columns is faster than one search for each.
            wanted = np.empty(x.shape, np.complex128)
            wanted.real, wanted.imag = np.arange(x.shape[1]), x
            places = pairs.searchsorted(wanted)
        else:
            places = np.empty(x.shape, np.intp, order="F")
            for column, (start, end) in enumerate(zip(starts, ends)):
                places[:, column] = keys[start:end].searchsorted(x[:, column]) + start
        found = (keys[places] == x) & (places < ends)
        if np.count_nonzero(found) == x.size:
            return values[places]
        missing = np.isnan(x)
        if self.strict and (unknown := ~(found | missing)).any():
            raise RejectedValue(
                "a category that was not seen at fit time", int(unknown.argmax() % x.shape[1])
            )
        return np.where(found, values[places], np.where(missing, self.missing, self.unknown))


@dataclass(frozen=True, eq=False)
class OneHot(Form):
    """Column j becomes `sizes[j]` columns (int32, shape (k,)); the i-th is 1 where the value is i, else 0."""

    sizes: np.ndarray

    def check(self, width: int, nesting: int = 0) -> int:
        self._within("sizes", self._array("sizes", np.int32, width), 0, MAX_WIDTH + 1)
        return self._width(self.outputs(width))

    @cached_property
    def tests(self) -> tuple[np.ndarray, np.ndarray]:
        """For each output, the input that it reads and the value that makes it 1."""
        sources = np.repeat(np.arange(len(self.sizes)), self.sizes)
        return sources, (np.arange(len(sources)) - starts_of(self.sizes)[sources]).astype(np.float64)[:, None]

    def apply(self, x: np.ndarray) -> np.ndarray:
        sources, codes = self.tests
        out = x.T.take(sources, axis=0)
        return np.equal(out, codes, out=out).T

    @cached_property
    def _starts(self) -> tuple[np.ndarray, int]:
        return starts_of(self.sizes), self.outputs(len(self.sizes))

    def sparse_outputs(self, x: np.ndarray) -> SparseRows:
        """Do as `apply` does, but return sparse rows."""
        (starts, width), codes = self._starts, x.astype(np.intp)
        rows, columns = ((codes == x) & (codes >= 0) & (codes < self.sizes)).nonzero()
        places = codes[rows, columns] + starts[columns]
        return SparseRows.from_entries(np.ones(len(rows)), rows, places, (len(x), width))

    def outputs(self, width: int) -> int:
        return int(self.sizes.sum(dtype=np.int64))

    def origin(self, column: int) -> int | None:
        return int(self.tests[0][column])
