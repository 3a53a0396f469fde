"""The rows to predict. Simple inputs are read into one numpy array, which avoids the cost of pandas."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.schema import Index, Schema, as_index
from stacklite.data.tables import Table

# Beyond this many rows, pandas reads categories and text faster than a loop over the values does.
FEW_ROWS = 256
# A longer list of dicts becomes a frame, and is then read in blocks like any other.
_MOST_DICTS = 4096
_SCALARS = (float, int, str, type(None), np.generic, type(pd.NA), datetime)


class Layout:
    """Knows which columns of the training table the models read, and takes those out of new rows."""

    def __init__(self, source: Schema, chosen: Iterable[Sequence[int]]) -> None:
        self.source = source
        used = np.zeros(len(source), bool)
        for own in chosen:
            used[as_index(own)] = True
        self.positions = np.flatnonzero(used)
        self._index = as_index(self.positions)
        self._named, self._sparse = source.container == "frame", source.container == "sparse"
        self.names = [source.names[p] for p in self.positions.tolist()] if self._named else []
        self._numeric = self._sparse or all(source.types[p].kind == "number" for p in self.positions)
        self._mixed = self._named and any(column.kind != "number" for column in source.distinct)
        self._last: tuple[Any, Index | None] = (None, None)
        self._headers: dict[tuple[Hashable, ...], Index | None] = {}

    def index_of(self, positions: Sequence[int]) -> Index:
        """Where these columns of the training table are in the array that `values` returns."""
        return as_index(np.searchsorted(self.positions, np.arange(len(self.source))[as_index(positions)]))

    def values(self, X: Any) -> np.ndarray | None:
        """The columns in use, as float64 or as objects. None means that X must be read as a table."""
        kind = type(X)
        if kind is pd.DataFrame:
            return self._of_frame(X)
        if kind is dict:
            return self._of_dicts([X])
        if kind is list and X and type(X[0]) is dict:
            return self._of_dicts(X) if len(X) <= _MOST_DICTS else None
        if self.source.joined:
            return None
        if kind is list and len(X) == len(self.source) > 1 and set(map(type, X)) <= {float, int}:
            return self.values(np.array(X, None if self._numeric else object))
        if kind is not np.ndarray or X.ndim not in (1, 2) or X.shape[-1] != len(self.source) or not X.size:
            return None
        values = (X if X.ndim == 2 else X[None])[:, self._index]
        # As floats, large integer codes would merge.
        return _floats_or_objects(
            values if self._numeric or X.dtype.kind not in "iu" else values.astype(object)
        )

    def _of_frame(self, X: pd.DataFrame) -> np.ndarray | None:
        columns, index = self._last
        if not X.columns.is_(columns):
            index = self._locate(tuple(X.columns.tolist()))
            self._last = X.columns, index
        if index is None or not (n := len(X)):
            return None
        if n > FEW_ROWS and not self._numeric:
            return None
        # pandas gives one row of strings and categories three times as fast as a frame of one row.
        if n == 1 and self._mixed and (row := X.iloc[0].to_numpy()).dtype == object:
            return row[None, index]
        # Picking the columns first takes longer than converting a few that are not needed.
        unused = len(X.columns) - len(self.positions)
        if n == 1 or n * max(unused, 1) <= FEW_ROWS:
            return _floats_or_objects(X.to_numpy(None if self._numeric else object)[:, index])
        chosen = X if not unused and isinstance(index, slice) else X.iloc[:, index]
        if self._numeric and all(isinstance(t, np.dtype) and t.kind in "biuf" for t in set(chosen.dtypes)):
            return np.asarray(chosen.to_numpy(np.float64), order="F")
        return chosen.to_numpy(object) if n <= FEW_ROWS else None

    def _locate(self, header: tuple[Hashable, ...]) -> Index | None:
        index = self._headers.get(header)
        if index is None:
            places = {name: place for place, name in enumerate(header)}
            if len(places) < len(header) or not set(map(type, header)) <= {str, int}:
                return None
            if self._named and all(name in places for name in self.names):
                index = as_index([places[name] for name in self.names])
            elif not self._named and len(header) == len(self.source):
                index = self._index
            self._headers = {header: index}
        return index

    def _of_dicts(self, rows: list[Any]) -> np.ndarray | None:
        if not self.names or set(map(type, rows)) != {dict}:
            return None
        pick = itemgetter(*self.names, self.names[0])  # with one name only it would give no tuple
        try:
            cells = [value for row in rows for value in pick(row)]
        except KeyError:
            return None
        if not all(issubclass(kind, _SCALARS) for kind in set(map(type, cells))):
            return None
        return np.array(cells, dtype=object).reshape(len(rows), -1)[:, :-1]


def _floats_or_objects(values: np.ndarray) -> np.ndarray | None:
    if values.dtype.kind in "biuf":
        return np.asarray(values, dtype=np.float64, order="F")
    return values if values.dtype == object else None


class Rows:
    """A batch of rows: as `Layout.values` gave them, if it did, and as a table that is made on first use."""

    def __init__(self, values: np.ndarray | None, make_table: Callable[[], Table]) -> None:
        self.values, self._make_table = values, make_table
        self.count = self.table.shape[0] if values is None else len(values)

    @cached_property
    def table(self) -> Table:
        return self._make_table()
