"""The rows to predict. Simple inputs are read into one numpy array, which avoids the cost of pandas."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from stacklite.data.cells import seconds_of
from stacklite.data.schema import Index, Schema, as_index
from stacklite.data.tables import Table, is_plain_number

# Up to this many cells, a loop over a frame's values is quicker than finding each column's distinct ones.
_FEW_CELLS = 4096
# Converting so many cells that are not needed is quicker than picking the right columns first.
_SPARE_CELLS = 256
# A longer list of dicts becomes a frame, and is then read in blocks like any other.
_MOST_DICTS = 4096
_SCALARS = (float, int, str, type(None), np.generic, type(pd.NA), datetime)

#: For some columns, by their place in a batch's values, the distinct values that they hold.
Distinct = dict[int, list[Any]]


class Batch:
    """Holds rows to predict as an array of `values`, if possible, and makes a table of them on first use.

    `values` has the columns in use, as float64 or as the user's own objects. If `distinct` is not None, they
    are all floats: dates are seconds, and a column that `distinct` lists has positions in its list, or -1.
    """

    def __init__(
        self,
        make_table: Callable[[], Table],
        values: np.ndarray | None = None,
        distinct: Distinct | None = None,
    ) -> None:
        self._make_table, self.values, self.distinct = make_table, values, distinct
        self.count = self.table.shape[0] if values is None else len(values)

    @cached_property
    def table(self) -> Table:
        return self._make_table()

    def columns(self, index: Index, first: int = 0) -> tuple[np.ndarray, Distinct | None]:
        """Pick columns of `values`, and their part of `distinct` with places that start at `first`."""
        values: Any = self.values
        if not self.distinct:
            return values[:, index], self.distinct
        places = enumerate(np.arange(values.shape[1])[index].tolist(), first)
        return values[:, index], {new: self.distinct[old] for new, old in places if old in self.distinct}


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
        """Find these columns of the training table in a batch's values."""
        return as_index(np.searchsorted(self.positions, np.arange(len(self.source))[as_index(positions)]))

    def batch(self, X: Any, make_table: Callable[[], Table]) -> Batch | None:
        """Read the columns of X that are in use. None means that X must be read as a table."""
        if type(X) is not pd.DataFrame:
            values = self._values(X)
        elif (index := self._index_in(X)) is None or not len(X):
            return None
        elif self._is_small(*X.shape):
            values = self._of_small_frame(X, index)
        else:
            is_whole = isinstance(index, slice) and len(self.positions) == len(X.columns)
            chosen = X if is_whole else X.iloc[:, index]
            if self._numeric or chosen.size > _FEW_CELLS:
                return self._by_column(chosen, make_table)
            values = chosen.to_numpy(object)
        return None if values is None else Batch(make_table, values)

    def _values(self, X: Any) -> np.ndarray | None:
        kind = type(X)
        if kind is dict:
            return self._of_dicts([X])
        if kind is list and X and type(X[0]) is dict:
            return self._of_dicts(X) if len(X) <= _MOST_DICTS else None
        if self.source.joined:
            return None
        if kind is list and len(X) == len(self.source) > 1 and set(map(type, X)) <= {float, int}:
            return self._values(np.array(X, None if self._numeric else object))
        if kind is not np.ndarray or X.ndim not in (1, 2) or X.shape[-1] != len(self.source) or not X.size:
            return None
        values = (X if X.ndim == 2 else X[None])[:, self._index]
        # As floats, large integer codes would merge.
        return _floats_or_objects(
            values if self._numeric or X.dtype.kind not in "iu" else values.astype(object)
        )

    def _is_small(self, n_rows: int, n_columns: int) -> bool:
        """Tell whether converting a whole frame of this shape is quickest."""
        spare = n_rows * max(n_columns - len(self.positions), 1)
        return n_rows == 1 or (spare <= _SPARE_CELLS and (self._numeric or n_rows * n_columns <= _FEW_CELLS))

    def _of_small_frame(self, X: pd.DataFrame, index: Index) -> np.ndarray | None:
        # pandas gives one row of strings and categories three times as fast as a frame of one row.
        if len(X) == 1 and self._mixed and (row := X.iloc[0].to_numpy()).dtype == object:
            return row[None, index]
        return _floats_or_objects(X.to_numpy(None if self._numeric else object)[:, index])

    def _by_column(self, X: pd.DataFrame, make_table: Callable[[], Table]) -> Batch | None:
        """Read all plain numbers at once, and each other column by its distinct values."""
        plain = [is_plain_number(dtype) for dtype in X.dtypes.tolist()]
        if self._numeric and all(plain):
            return Batch(make_table, np.asarray(X.to_numpy(np.float64), order="F"))
        types = [self.source.types[position] for position in self.positions.tolist()]
        numbers = np.array([is_plain and own.kind == "number" for is_plain, own in zip(plain, types)])
        values, distinct = np.empty(X.shape, order="F"), {}
        values[:, numbers] = X.iloc[:, numbers].to_numpy(np.float64)
        for place in np.flatnonzero(~numbers).tolist():
            column, own = X.iloc[:, place], types[place]
            if own.kind == "datetime" and column.dtype.kind == "M":
                if (column.dt.tz is not None) != own.has_zone:
                    return None
                values[:, place] = seconds_of(column)
                continue
            try:
                values[:, place], uniques = pd.factorize(column)
            except (TypeError, NotImplementedError):  # cells that cannot be hashed
                return None
            distinct[place] = uniques.tolist()
        return Batch(make_table, values, distinct)

    def _index_in(self, X: pd.DataFrame) -> Index | None:
        columns, index = self._last
        if not X.columns.is_(columns):
            index = self._locate(tuple(X.columns.tolist()))
            self._last = X.columns, index
        return index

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
